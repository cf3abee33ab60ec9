"""interpolation-spectrum: Fridovich-Keil, Gontijo-Lopes and Roelofs (2022), appendix A.2."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeInt

from freqaudit import Batch, Classifier, Columns, InputError, Probe, Run, SampleInfo, Section
from freqaudit.probes.path_summary import summarize_paths
from freqaudit.probes.paths import Pairs, between_class_pairs, path_spectrum, within_class_pairs

_FLAT_CHANNEL = 1e-6
_MOST_POINTS = 10_000
_KINDS = ("within_class", "between_class")

FixedPairs = Annotated[
    tuple[tuple[NonNegativeInt, NonNegativeInt], ...] | None, Field(exclude_if=lambda own: own is None)
]


class InterpolationSpectrum(Probe):
    """How abruptly the prediction changes along the straight path from one image to another.

    These are frequencies of the model's function along the path, not of the images.
    """

    name = "interpolation-spectrum"
    cost = "about 75 passes for each pair, so 15,000 by default"
    requires_fp32 = True  # Rounding noise along a path would pass for high frequencies.
    demo_settings = {"pairs": 4}  # noqa: RUF012

    pairs: int = Field(100, ge=1)
    """The most pairs to draw of each kind: within a class, and between classes."""
    threshold: float = Field(0.05, gt=0, lt=0.5)
    """Frequencies above this, in cycles a sample, count as high."""
    step: float | None = Field(None, gt=0)
    """The distance between points, in standardised pixels. By default sqrt(H * W) / 32: 7 at 224 pixels."""
    within_class: FixedPairs = None
    """These pairs of places in the sample, in place of drawn ones. A trajectory without labels sets them."""
    between_class: FixedPairs = None
    """The same, between classes."""

    def resolve(self, run: Run) -> Self:
        step = self.step or math.sqrt(math.prod(run.shape)) / 32
        if _typical_distance(run) / step > _MOST_POINTS:
            raise InputError(
                f"{self.name}.step={step:g} gives paths over the limit of {_MOST_POINTS:,} points. Raise it."
            )
        for pairs in filter(None, [self.within_class, self.between_class]):
            if np.max(pairs) >= len(run) or len(np.unique(pairs)) < np.size(pairs):
                raise InputError(f"{self.name}: fixed pairs take places from 0 to {len(run) - 1}, none of them twice.")
        return self.model_copy(update={"step": step})

    def passes(self, run: Run) -> int:
        assert self.step is not None
        # Without labels the pairs depend on the predictions, which are not made yet.
        pairs = sum(map(len, self._draw_pairs(run).values())) if run.info.labelled else min(2 * self.pairs, len(run))
        return round(pairs * _typical_distance(run) / self.step)

    def collect(self, run: Run) -> pd.DataFrame:
        mean, square = run.mean("channel-moments", _channel_moments)
        # The sample's deviation, not the model's, so that every model walks the same paths.
        deviation = np.maximum(np.sqrt(np.maximum(square - mean**2, 0)), _FLAT_CHANNEL).tolist()
        parts = []
        for kind, pairs in self._draw_pairs(run).items():
            # A sweep of their own, with no pass: read while walking, they would make a GPU wait for each batch.
            lengths = run.sweep(_path_lengths, pairs=pairs, deviation=deviation).get("length", [])
            by_start = {start: float(length) for (start, _), length in zip(pairs, lengths, strict=True)}
            parts.append(run.sweep(self.measure, pairs=pairs, kind=kind, lengths=by_start))
        return pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)

    def measure(self, batch: Batch, model: Classifier, kind: str, lengths: dict[int, float]) -> Iterator[Columns]:
        assert batch.partner is not None
        assert self.step is not None
        changes = batch.partner.images - batch.images
        distances = [lengths[position] for position in batch.positions]
        counts = [math.floor(distance / self.step) + 1 for distance in distances]
        walked = [index for index, points in enumerate(counts) if points > 1]  # Not the same image twice, or nearly.
        # The model's own layout, which saves rearranging every point.
        starts, changes = (ends.contiguous(memory_format=torch.channels_last) for ends in (batch.images, changes))

        def stretches(step: float) -> Iterator[torch.Tensor]:
            for index in walked:
                progress = torch.arange(counts[index], device=starts.device) * (step / distances[index])
                for part in progress[:, None, None, None].split(size):
                    yield torch.addcmul(starts[index, None], part, changes[index, None])

        size = max(1, model.batch_size // 8)  # Small enough to still be in the cache when it is normalised.
        outputs = model.each(stretches(self.step))
        for index in walked:
            points = counts[index]
            logits = torch.cat([next(outputs) for _ in range(0, points, size)])
            along = logits.double().softmax(dim=1)
            for mirrored, path in ((False, along), (True, torch.cat([along, along.flip(0)]))):
                frequency, share = path_spectrum(path)
                yield {
                    "batch_index": np.full(len(share), index),
                    "position": batch.positions[index],
                    "partner_position": batch.partner.positions[index],
                    "kind": kind,
                    "points": points,
                    "mirrored": mirrored,
                    "frequency": frequency,
                    "share": share,
                }

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_paths(rows, self.threshold)

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Other pairs are another sample of the same test, which a comparison then does not pair."""
        return self.model_dump(mode="json", exclude=set(_KINDS))

    def checkpoint_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Without labels, each checkpoint would draw other pairs, by its own predictions."""
        if SampleInfo.of(rows).labelled or rows.empty:
            return {}
        pairs = rows.drop_duplicates(["kind", "position"])
        return {
            kind: pairs[pairs["kind"] == kind][["position", "partner_position"]].to_numpy().tolist() for kind in _KINDS
        }

    def _draw_pairs(self, run: Run) -> dict[str, Pairs]:
        drawn = {
            "within_class": within_class_pairs(run.labels, self.pairs, run.generator("within-class pairs")),
            "between_class": between_class_pairs(run.labels, self.pairs, run.generator("between-class pairs")),
        }
        return drawn | {kind: list(fixed) for kind in _KINDS if (fixed := getattr(self, kind)) is not None}


def _path_lengths(batch: Batch, model: Classifier, deviation: list[float]) -> Iterator[Columns]:
    assert batch.partner is not None
    by_channel = (batch.partner.images - batch.images).flatten(2).double().norm(dim=2)
    yield {"length": (by_channel / batch.on_device(np.array(deviation))).norm(dim=1)}


def _typical_distance(run: Run) -> float:
    """Between two unrelated, standardised images."""
    return math.sqrt(2 * 3 * math.prod(run.shape))


def _channel_moments(images: torch.Tensor) -> torch.Tensor:
    mean = images.mean(dim=(2, 3), keepdim=True)
    variance, mean = (images - mean).square_().mean(dim=(2, 3)).double(), mean.flatten(1).double()
    return torch.stack([mean, variance + mean.square()], dim=1)
