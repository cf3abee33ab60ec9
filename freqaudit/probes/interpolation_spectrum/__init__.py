"""interpolation-spectrum: Fridovich-Keil, Gontijo-Lopes and Roelofs (2022), appendix A.2."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, InputError, Probe, Run, SampleInfo, Section, fourier
from freqaudit.probes.interpolation_spectrum.summary import KINDS, summarize_paths

_FLAT_CHANNEL = 1e-6
_MOST_POINTS = 10_000

Pairs = list[tuple[int, int]]
FixedPairs = Annotated[tuple[tuple[NonNegativeInt, NonNegativeInt], ...] | None, Field(exclude_if=lambda x: x is None)]


class InterpolationSpectrum(Probe):
    """How abruptly the prediction changes along the straight path from one image to another.

    These are frequencies of the model's function along the path, not of the images.
    """

    name = "interpolation-spectrum"
    cost = "about 75 passes for each pair, so 7,500 by default"
    requires_fp32 = True  # Rounding noise along a path would pass for high frequencies.
    demo_settings = {"pairs": 4}
    callback_settings = {"pairs": 16}

    pairs: int = Field(50, ge=1)
    """The most pairs to draw of each kind: within a class, and between classes."""
    threshold: float = Field(0.05, gt=0, lt=0.5)
    """Frequencies above this, in cycles a sample, count as high."""
    step: float | None = Field(None, gt=0)
    """The distance between points, in standardised pixels. By default sqrt(H * W) / 32: 7 at 224 pixels."""
    always: bool = Field(False, exclude_if=lambda always: not always)
    """Walk the paths even if one kind has under two pairs, so that the kinds can't be set against each other."""
    within_class: FixedPairs = None
    """These pairs of places in the sample, in place of drawn ones. A trajectory without labels sets them."""
    between_class: FixedPairs = None
    """The same, between classes."""

    def resolve(self, run: Run) -> Self:
        if _typical_distance(run) / (step := self._step(run.shape)) > _MOST_POINTS:
            raise InputError(
                f"{self.name}.step={step:g} gives paths over the limit of {_MOST_POINTS:,} points. Raise it."
            )
        for pairs in filter(None, [self.within_class, self.between_class]):
            if np.max(pairs) >= len(run) or len(np.unique(pairs)) < np.size(pairs):
                raise InputError(f"{self.name}: fixed pairs take places from 0 to {len(run) - 1}, none of them twice.")
        return self.model_copy(update={"step": step})

    def passes(self, run: Run) -> int:
        # Without labels the pairs depend on the predictions, which are not made yet.
        pairs = sum(map(len, self._draw_pairs(run).values())) if run.info.labelled else min(2 * self.pairs, len(run))
        return round(pairs * _typical_distance(run) / self._step(run.shape))

    def settings_for(self, images: int, effort: float) -> dict[str, Any]:
        return {"pairs": round(min(max(images / 25, 2), 100) * effort)}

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
        """Walks from each image to its partner, and takes the spectrum of the softmax along the way."""
        assert batch.partner is not None
        step, distances = self._step(batch.shape), [lengths[position] for position in batch.positions]
        # A pair that is the same image twice, or nearly, has no path.
        points = {pair: math.floor(length / step) + 1 for pair, length in enumerate(distances) if length >= step}
        ends = (batch.images, batch.partner.images - batch.images)
        # In the model's own layout.
        starts, changes = (own.contiguous(memory_format=torch.channels_last)[:, None] for own in ends)
        along = {
            pair: torch.arange(count, device=model.device) * (step / distances[pair]) for pair, count in points.items()
        }
        paths = ((torch.addcmul, starts[pair], along[pair][:, None, None, None], changes[pair]) for pair in points)
        for pair, logits in zip(points, model.each(paths), strict=True):
            about = {"position": batch.positions[pair], "partner_position": batch.partner.positions[pair], "kind": kind}
            softmax = logits.double().softmax(dim=1)
            for mirrored, path in ((False, softmax), (True, torch.cat([softmax, softmax.flip(0)]))):
                frequency, share = path_spectrum(path)
                lines = {"points": points[pair], "mirrored": mirrored, "frequency": frequency, "share": share}
                yield {"batch_index": np.full(len(share), pair)} | about | lines

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_paths(rows, self.threshold)

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Other pairs are another sample of the same test, which a comparison then does not pair."""
        return self.model_dump(mode="json", exclude=set(KINDS))

    def checkpoint_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Without labels, each checkpoint would draw other pairs, by its own predictions."""
        if SampleInfo.of(rows).labelled or rows.empty:
            return {}
        pairs = rows.drop_duplicates(["kind", "position"]).set_index("kind")[["position", "partner_position"]]
        return {kind: pairs[pairs.index == kind].to_numpy().tolist() for kind in KINDS}

    def _step(self, shape: fourier.Shape) -> float:
        return self.step or math.sqrt(math.prod(shape)) / 32

    def _draw_pairs(self, run: Run) -> dict[str, Pairs]:
        drawn = {
            "within_class": within_class_pairs(run.labels, self.pairs, run.generator("within-class pairs")),
            "between_class": between_class_pairs(run.labels, self.pairs, run.generator("between-class pairs")),
        }
        fixed = {kind: list(pairs) for kind in KINDS if (pairs := getattr(self, kind)) is not None}
        can_compare = min(map(len, drawn.values())) >= min(self.pairs, 2)
        return drawn | fixed if can_compare or fixed or self.always else {kind: [] for kind in KINDS}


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


def within_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Up to `count` random pairs of one class, no image twice."""
    members = defaultdict(list)
    for position in rng.permutation(len(labels)).tolist():
        members[labels[position]].append(position)
    pairs = [pair for group in members.values() for pair in zip(group[::2], group[1::2], strict=False)]
    return [pairs[index] for index in rng.permutation(len(pairs))[:count]]


def between_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Up to `count` random pairs of two classes, no image twice."""
    pairs: Pairs = []
    waiting: list[int] = []  # Always of one class.
    for position in rng.permutation(len(labels)).tolist():
        if waiting and labels[waiting[-1]] != labels[position]:
            pairs.append((waiting.pop(), position))
        else:
            waiting.append(position)
    return pairs[:count]


def path_spectrum(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Frequencies in cycles a sample, and each one's share of the two-sided spectrum.

    `probabilities` has a row for each point of the path and a column for each class.
    """
    points = len(probabilities)
    magnitude = fourier.power(torch.fft.rfft(probabilities.double().T)).sqrt_().mean(dim=0)
    magnitude[1 : (points + 1) // 2] *= 2  # These stand for their negative twins too.
    return torch.arange(len(magnitude), dtype=torch.float64) / points, magnitude / magnitude.sum()
