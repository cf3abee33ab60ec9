"""shortcuts: whether a class depends on a faint pattern that its images share."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier
from freqaudit.probes.shortcuts.contrast import contrasts
from freqaudit.probes.shortcuts.design import FEWEST_IMAGES, Design
from freqaudit.probes.shortcuts.pattern import describe_pattern
from freqaudit.probes.shortcuts.search import search_sums
from freqaudit.probes.shortcuts.summary import RELIED_ON, summarize_classes

Masks = NDArray[np.bool_]
"""Sets of frequencies, whose last two axes are those of a half spectrum."""

# The data's proposal is smaller and easier to name, so it wins if it does at least this share of the other's harm.
_NEARLY_AS_HARMFUL = 0.7
_EXAMPLES = 3
_SHOWN_CONTRAST = 0.15  # The standard deviation to which a pattern is amplified.


class Shortcuts(Probe):
    """Whether a class depends on a faint pattern that its images share, such as one scanner's stripes.

    A third of each class's images is searched for such a pattern. On the others, it is swapped with other classes.
    """

    name = "shortcuts"
    cost = (
        f"under 4 passes for each image, one in five of them with a gradient; none without classes of {FEWEST_IMAGES}"
    )

    def passes(self, run: Run) -> int:
        """Return four for each searched image (two gradients and two proposals), and three for each tested one."""
        design = Design.of(run)
        if design is None:
            return 0
        return 4 * len(design.search_pairs()) + 3 * len(design.test)

    def collect(self, run: Run) -> pd.DataFrame:
        """Return a row for each image, with its class's suspected pattern and its predictions after each swap."""
        rows = run.sweep(_positions).set_index("position")
        design = Design.of(run)
        if design is None:
            return rows.reset_index(drop=True)
        masks, patterns = _find_patterns(run, design)
        predictions = self._predictions_after_swaps(run, design, masks)
        return rows.join(predictions).join(patterns, on="label").reset_index(drop=True)

    def _predictions_after_swaps(self, run: Run, design: Design, masks: Masks) -> pd.DataFrame:
        """Return a row for each tested image, by its position, with a column for each kind of swap."""
        predictions = pd.DataFrame(index=design.test)
        for name, swap in design.swaps().items():
            recipients = swap.recipients.tolist()
            pairs = list(zip(recipients, swap.donors.tolist(), strict=True))
            mask_of = dict(zip(recipients, swap.pattern_groups.tolist(), strict=True))
            swept = run.sweep(self.measure, pairs, masks=masks, mask_of=mask_of)
            predictions[name] = pd.Series(swept["prediction"].to_numpy(), index=swap.recipients)
        predictions["donor_label"] = run.labels[design.outside_donor[design.test]]
        return predictions

    def measure(self, batch: Batch, model: Classifier, masks: Masks, mask_of: dict[int, int]) -> Iterator[Columns]:
        """Yield each image's prediction after a swap with its partner. `mask_of` gives its mask, by its position."""
        masks_of_images = masks[[mask_of[position] for position in batch.positions]]
        yield {"prediction": model(_swapped(batch, masks_of_images)).argmax(dim=1)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_classes(rows)

    def new_warnings(self, earlier: Section, later: Section) -> list[str]:
        """Return the newly flagged classes whose dependence has clearly grown.

        Two models with the same borderline dependence may fall either side of the verdict.
        """
        before = {row["class"]: row for row in earlier.tables["classes"]}
        after = {row["class"]: row for row in later.tables["classes"]}
        return [
            name
            for name in super().new_warnings(earlier, later)
            if any(_has_grown(measure, before.get(name, {}), after[name]) for measure in ("lost", "gained"))
        ]

    def exhibits(self, run: Run, rows: pd.DataFrame, section: Section) -> Iterator[tuple[str, str, Tensor]]:
        """Yield a few images of each flagged class, each followed by its suspected frequencies alone, amplified.

        Images that the model gets right with the pattern and wrong without it are chosen first.
        """
        for flagged in section.tables["classes"]:
            if flagged["verdict"] != RELIED_ON:
                continue
            tested = rows[(rows["label"] == flagged["label"]) & rows["pattern_replaced"].notna()]
            needs_the_pattern = tested["clean_correct"] & (tested["pattern_replaced"] != tested["label"])
            positions = needs_the_pattern.sort_values(ascending=False, kind="stable").index[:_EXAMPLES]
            images = run.batch(positions.tolist()).images
            patterns = _only_frequencies(images, tested["frequencies"].iloc[0], run.shape)
            gain = max(1, round(_SHOWN_CONTRAST / max(float(patterns.std()), 1e-3)))
            title = f"The pattern in {flagged['class']}"
            for image, pattern in zip(images, patterns, strict=True):
                yield title, "As it is", image
                yield title, f"Its faint frequencies alone, {gain} times as strong", 0.5 + gain * pattern


def _find_patterns(run: Run, design: Design) -> tuple[Masks, pd.DataFrame]:
    """Return a mask of each tested class's suspected frequencies, by group, and a table that describes them, by label.

    Each class gets two proposals, one from its images' spectra and one from the model's gradient. Its mask is the one
    that `_prefers_the_models_proposal` picks.
    """
    class_count = len(design.labels)
    sums = [
        run.total(search_sums, design.search_pairs(group), is_tested=group < class_count) for group in design.groups
    ]
    proposals = np.stack(
        [
            (contrast.proposal_from_data(), contrast.proposal_from_model())
            for contrast in contrasts(sums, class_count, run.shape)
        ]
    )
    from_data, from_model = proposals[:, 0], proposals[:, 1]
    prefers_the_models = _prefers_the_models_proposal(run, design, proposals)
    masks = np.where(prefers_the_models[:, None, None], from_model, from_data)

    rows = []
    for group, contrast in enumerate(contrasts(sums, class_count, run.shape)):
        # The data's proposal is described too, since it may not be the one that is swapped.
        in_data = asdict(describe_pattern(contrast, from_data[group]))
        rows.append(
            {
                **asdict(describe_pattern(contrast, masks[group])),
                **{f"data_{name}": value for name, value in in_data.items()},
                "proposed_by": "model" if prefers_the_models[group] else "data",
                "without_gradient": contrast.share_without_gradient(),
                "frequencies": np.packbits(masks[group]).tobytes(),
            }
        )
    return masks, pd.DataFrame(rows, index=design.labels)


def _prefers_the_models_proposal(run: Run, design: Design, proposals: Masks) -> NDArray[np.bool_]:
    """Return, for each class, whether the data's proposal is empty or does far less harm to its searched images.

    `proposals` is an array of classes × 2 × a half spectrum. Its second axis holds the data's, and then the model's.
    """
    tried = run.sweep(_try_proposals, design.search_pairs(), proposals=proposals, group_of=design.group_of)
    harm_from_data, harm_from_model = tried.groupby(["label", "proposal"])["fall"].mean().unstack().to_numpy().T
    data_proposes_nothing = ~proposals[:, 0].any(axis=(1, 2))
    return (harm_from_data < _NEARLY_AS_HARMFUL * harm_from_model) | data_proposes_nothing


def _positions(batch: Batch, model: Classifier) -> Iterator[Columns]:
    """Yield each image's position. Sweeping this gives every image a row with the engine's columns, without a pass."""
    yield {"position": batch.positions}


def _try_proposals(batch: Batch, model: Classifier, proposals: Masks, group_of: fourier.Ints) -> Iterator[Columns]:
    """Yield how far each image's log-odds fall when each of its class's two proposals is swapped."""
    by_proposal_and_image = proposals[group_of[batch.positions]].swapaxes(0, 1)
    variants = (_swapped(batch, masks) for masks in by_proposal_and_image)
    for proposal, logits in enumerate(model.each(variants)):
        yield {"proposal": proposal, "fall": batch.margin(batch.clean_logits) - batch.margin(logits)}


def _swapped(batch: Batch, masks: Masks) -> Tensor:
    """Return each image with its partner's content at the frequencies of its mask."""
    assert batch.partner is not None
    change = fourier.half_spectrum(batch.partner.images - batch.images) * batch.on_device(masks)[:, None]
    return (batch.images + fourier.from_half_spectrum(change, batch.shape)).clamp(0, 1)


def _only_frequencies(images: Tensor, packed_mask: bytes, shape: fourier.Shape) -> Tensor:
    """Return the images, on the CPU, with only the frequencies of a mask that `np.packbits` packed."""
    spectrum = fourier.half_spectrum(images).cpu()
    one_channel = spectrum[0, 0]
    bits = np.unpackbits(np.frombuffer(packed_mask, np.uint8), count=one_channel.numel())
    return fourier.from_half_spectrum(spectrum * torch.tensor(bits).view_as(one_channel), shape)


def _has_grown(measure: str, old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Return whether `measure` is clearly higher in a class's new row than in its old, or was not measured before."""
    if old.get(measure) is None:
        return True
    if new[measure] is None:
        return False
    # The two intervals' half-widths that face each other are added in squares, as in `stats.difference`.
    margin_of_error = np.hypot(new[measure] - new[f"{measure}_low"], old[f"{measure}_high"] - old[measure])
    return bool(new[measure] - old[measure] > margin_of_error)
