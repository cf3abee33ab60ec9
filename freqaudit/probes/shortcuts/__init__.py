"""shortcuts: whether a class depends on a faint pattern that its images share."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier
from freqaudit.probes.shortcuts.design import FEWEST_IMAGES, Design
from freqaudit.probes.shortcuts.search import ClassSpectra, search_sums
from freqaudit.probes.shortcuts.summary import RELIED_ON, summarize_classes

Masks = NDArray[np.bool_]

_NEARLY_AS_HARMFUL = 0.7  # The data's proposal is smaller and easier to name, so it need not do quite as much.
_EXAMPLES = 3
_SHOWN_CONTRAST = 0.15


class Shortcuts(Probe):
    """Whether a class depends on a faint pattern that its images share, such as one scanner's stripes.

    A third of each class's images is searched for such a pattern. On the others, it is swapped with other classes.
    """

    name = "shortcuts"
    cost = (
        f"under 4 passes for each image, one in five of them with a gradient; none without classes of {FEWEST_IMAGES}"
    )

    def passes(self, run: Run) -> int:
        design = Design.of(run)
        return 4 * len(design.search_pairs()) + 3 * len(design.test) if design else 0

    def collect(self, run: Run) -> pd.DataFrame:
        rows = run.sweep(_positions).set_index("position")
        if (design := Design.of(run)) is None:
            return rows.reset_index(drop=True)
        spectra = ClassSpectra(
            [
                run.total(search_sums, design.search_pairs(group), is_tested=group < len(design.labels))
                for group in design.groups
            ],
            run.shape,
        )
        proposals = np.stack([spectra.proposals(group) for group in range(len(design.labels))])
        tried = run.sweep(_try_proposals, design.search_pairs(), proposals=proposals, group_of=design.group_of)
        from_data, from_model = tried.groupby(["label", "proposal"])["fall"].mean().unstack().to_numpy().T
        takes_the_models = (from_data < _NEARLY_AS_HARMFUL * from_model) | ~proposals[:, 0].any(axis=(1, 2))
        masks = proposals[np.arange(len(proposals)), takes_the_models.astype(int)]

        swaps = pd.DataFrame(index=design.test)
        for name, (recipients, donors, owners) in design.swaps().items():
            of_image = dict(zip(recipients.tolist(), owners.tolist(), strict=True))
            pairs = list(zip(recipients.tolist(), donors.tolist(), strict=True))
            swept = run.sweep(self.measure, pairs, masks=masks, group_of=of_image)
            swaps[name] = pd.Series(swept["prediction"].to_numpy(), recipients)
        swaps["donor_label"] = run.labels[design.stranger[design.test]]
        patterns = pd.DataFrame([spectra.describe(*own) for own in enumerate(masks)], index=design.labels)
        in_data = [
            spectra.describe(*own) for own in enumerate(proposals[:, 0])
        ]  # It may not be the one that was swapped.
        patterns = patterns.join(pd.DataFrame(in_data, index=design.labels).add_prefix("data_"))
        patterns["proposed_by"] = np.where(takes_the_models, "model", "data")
        patterns["without_gradient"] = [spectra.share_without_gradient(group) for group in range(len(masks))]
        patterns["frequencies"] = [np.packbits(mask).tobytes() for mask in masks]
        return rows.join(swaps).join(patterns, on="label").reset_index(drop=True)

    def measure(self, batch: Batch, model: Classifier, masks: Masks, group_of: dict[int, int]) -> Iterator[Columns]:
        own = masks[[group_of[position] for position in batch.positions]]
        yield {"prediction": model(_swapped(batch, own)).argmax(dim=1)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_classes(rows)

    def new_warnings(self, earlier: Section, later: Section) -> list[str]:
        """Two models with the same borderline dependence may fall either side of the verdict, so it must have grown."""
        before = {row["class"]: row for row in earlier.tables["classes"]}
        after = {row["class"]: row for row in later.tables["classes"]}

        def has_grown(name: str, measure: str) -> bool:
            old: Any = before.get(name, {})
            new: Any = after[name]
            if old.get(measure) is None or new[measure] is None:
                return old.get(measure) is None
            spread = np.hypot(new[measure] - new[f"{measure}_low"], old[f"{measure}_high"] - old[measure])
            return bool(new[measure] - old[measure] > spread)

        fresh = super().new_warnings(earlier, later)
        return [name for name in fresh if has_grown(name, "lost") or has_grown(name, "gained")]

    def exhibits(self, run: Run, rows: pd.DataFrame, section: Section) -> Iterator[tuple[str, str, Tensor]]:
        """Images that the model reads rightly only with their class's pattern, each beside that pattern, amplified."""
        for row in (row for row in section.tables["classes"] if row["verdict"] == RELIED_ON):
            own = rows[(rows["label"] == row["label"]) & rows["pattern_replaced"].notna()]
            depends = own["clean_correct"] & (own["pattern_replaced"] != own["label"])
            images = run.batch(depends.sort_values(ascending=False, kind="stable").index[:_EXAMPLES].tolist()).images
            spectrum = fourier.half_spectrum(images)
            mask = np.unpackbits(np.frombuffer(own["frequencies"].iloc[0], np.uint8), count=spectrum[0, 0].numel())
            patterns = fourier.from_half_spectrum(
                spectrum.cpu() * torch.tensor(mask).view_as(spectrum[0, 0]), run.shape
            )
            gain = max(1, round(_SHOWN_CONTRAST / max(float(patterns.std()), 1e-3)))
            for image, pattern in zip(images, patterns, strict=True):
                title = f"The pattern in {row['class']}"
                yield title, "As it is", image
                yield title, f"Its faint frequencies alone, {gain} times as strong", 0.5 + gain * pattern


def _positions(batch: Batch, model: Classifier) -> Iterator[Columns]:
    yield {"position": batch.positions}


def _try_proposals(batch: Batch, model: Classifier, proposals: Masks, group_of: fourier.Ints) -> Iterator[Columns]:
    variants = (_swapped(batch, masks) for masks in proposals[group_of[batch.positions]].swapaxes(0, 1))
    for proposal, logits in enumerate(model.each(variants)):
        yield {"proposal": proposal, "fall": batch.margin(batch.clean_logits) - batch.margin(logits)}


def _swapped(batch: Batch, masks: Masks) -> Tensor:
    """Each image, with its partner's content at the frequencies of its mask."""
    assert batch.partner is not None
    change = fourier.half_spectrum(batch.partner.images - batch.images) * batch.on_device(masks)[:, None]
    return (batch.images + fourier.from_half_spectrum(change, batch.shape)).clamp(0, 1)
