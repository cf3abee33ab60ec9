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

_LEAST_DEVIATION = 1e-6  # Distances are divided by each channel's deviation, which is 0 for a flat channel.
_MOST_POINTS = 10_000

Pairs = list[tuple[int, int]]
"""Pairs of positions in the sample."""
FixedPairs = Annotated[
    tuple[tuple[NonNegativeInt, NonNegativeInt], ...] | None, Field(exclude_if=lambda pairs: pairs is None)
]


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
        step = self._step(run.shape)
        if _typical_distance(run) / step > _MOST_POINTS:
            raise InputError(
                f"{self.name}.step={step:g} gives paths over the limit of {_MOST_POINTS:,} points. Raise it."
            )
        for pairs in self._fixed_pairs().values():
            positions = np.ravel(pairs).tolist()
            if max(positions, default=0) >= len(run) or len(set(positions)) < len(positions):
                raise InputError(f"{self.name}: fixed pairs take places from 0 to {len(run) - 1}, none of them twice.")
        return self.model_copy(update={"step": step})

    def passes(self, run: Run) -> int:
        if run.info.labelled:
            pair_count = sum(len(pairs) for pairs in self._pairs_by_kind(run).values())
        else:  # The pairs then depend on the predictions, which are not made yet.
            pair_count = min(2 * self.pairs, len(run))
        return round(pair_count * _typical_distance(run) / self._step(run.shape))

    def settings_for(self, images: int, effort: float) -> dict[str, Any]:
        """Return one pair for 25 images, but from 2 to 100, times the effort."""
        return {"pairs": round(min(max(images / 25, 2), 100) * effort)}

    def collect(self, run: Run) -> pd.DataFrame:
        deviations = _channel_deviations(run)
        parts = []
        for kind, pairs in self._pairs_by_kind(run).items():
            # The lengths get a sweep of their own, which makes no pass. Reading them from the device while walking
            # the paths would make a GPU wait for each batch.
            lengths = run.sweep(_path_lengths, pairs=pairs, deviations=deviations).get("length", [])
            length_by_start = {start: float(length) for (start, _), length in zip(pairs, lengths, strict=True)}
            parts.append(run.sweep(self.measure, pairs=pairs, kind=kind, lengths=length_by_start))
        # A kind without paths gives a table without the probe's columns, so it is left out unless all are empty.
        if any(len(part) for part in parts):
            parts = [part for part in parts if len(part)]
        return pd.concat(parts, ignore_index=True)

    def measure(self, batch: Batch, model: Classifier, kind: str, lengths: dict[int, float]) -> Iterator[Columns]:
        """Walk from each image to its partner, and yield the spectrum of the softmax along the way.

        `lengths` has each path's length, by the position of its first image.
        """
        assert batch.partner is not None
        fractions_by_index = self._fractions_of_the_way(batch, lengths, model.device)
        # Channels last is the model's own layout.
        starts = batch.images.contiguous(memory_format=torch.channels_last)[:, None]
        changes = (batch.partner.images - batch.images).contiguous(memory_format=torch.channels_last)[:, None]
        # A path's images are start + fraction × change, with one fraction for each point.
        paths = (
            (torch.addcmul, starts[index], fractions[:, None, None, None], changes[index])
            for index, fractions in fractions_by_index.items()
        )
        for index, logits in zip(fractions_by_index, model.each(paths), strict=True):
            softmax = logits.double().softmax(dim=1)
            there_and_back = torch.cat([softmax, softmax.flip(0)])
            for mirrored, path in ((False, softmax), (True, there_and_back)):
                frequency, share = path_spectrum(path)
                yield {
                    "batch_index": np.full(len(share), index),
                    "position": batch.positions[index],
                    "partner_position": batch.partner.positions[index],
                    "kind": kind,
                    "points": len(softmax),
                    "mirrored": mirrored,
                    "frequency": frequency,
                    "share": share,
                }

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_paths(rows, self.threshold)

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Return the settings without any fixed pairs.

        Two runs that walked different pairs still made the same test. A comparison treats them as separate samples.
        """
        return self.model_dump(mode="json", exclude=set(KINDS))

    def checkpoint_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Return the rows' pairs if there are no labels, since each checkpoint would draw others by its predictions."""
        if SampleInfo.of(rows).labelled or rows.empty:
            return {}
        pairs = rows.drop_duplicates(["kind", "position"]).set_index("kind")[["position", "partner_position"]]
        return {kind: pairs[pairs.index == kind].to_numpy().tolist() for kind in KINDS}

    def _step(self, shape: fourier.Shape) -> float:
        return self.step or math.sqrt(math.prod(shape)) / 32

    def _fractions_of_the_way(self, batch: Batch, lengths: dict[int, float], device: torch.device) -> dict[int, Tensor]:
        """Return how far along its path each point lies, from 0 to 1, by the pair's index in the batch."""
        step = self._step(batch.shape)
        fractions_by_index = {}
        for index, position in enumerate(batch.positions):
            length = lengths[position]
            if length >= step:  # A pair that is the same image twice, or nearly, has no path.
                points = math.floor(length / step) + 1
                fractions_by_index[index] = torch.arange(points, device=device) * (step / length)
        return fractions_by_index

    def _fixed_pairs(self) -> dict[str, Pairs]:
        """Return the pairs that the settings give, by kind."""
        settings = {"within_class": self.within_class, "between_class": self.between_class}
        return {kind: list(pairs) for kind, pairs in settings.items() if pairs is not None}

    def _pairs_by_kind(self, run: Run) -> dict[str, Pairs]:
        """Return the pairs to walk. By default there are none, if one kind has too few to set against the other."""
        drawn = {
            "within_class": within_class_pairs(run.labels, self.pairs, run.generator("within-class pairs")),
            "between_class": between_class_pairs(run.labels, self.pairs, run.generator("between-class pairs")),
        }
        fixed = self._fixed_pairs()
        can_compare = all(len(pairs) >= min(self.pairs, 2) for pairs in drawn.values())
        if can_compare or fixed or self.always:
            return drawn | fixed
        return {kind: [] for kind in KINDS}


def _path_lengths(batch: Batch, model: Classifier, deviations: list[float]) -> Iterator[Columns]:
    """Yield each pair's Euclidean distance, with each channel divided by its standard deviation."""
    assert batch.partner is not None
    by_channel = (batch.partner.images - batch.images).flatten(2).double().norm(dim=2)
    yield {"length": (by_channel / batch.on_device(np.array(deviations))).norm(dim=1)}


def _typical_distance(run: Run) -> float:
    """Return the distance between two unrelated, standardised images: each of 3HW differences has a variance of 2."""
    return math.sqrt(2 * 3 * math.prod(run.shape))


def _channel_deviations(run: Run) -> list[float]:
    """Return each channel's standard deviation over the sample.

    The deviations that a model normalises by are not used, since each model would then get other points on a path.
    """
    mean, mean_square = run.mean("channel-moments", _channel_moments)
    variance = np.maximum(mean_square - mean**2, 0)
    return np.maximum(np.sqrt(variance), _LEAST_DEVIATION).tolist()


def _channel_moments(images: Tensor) -> Tensor:
    """Return the mean and the mean square of each image's channels, as images × 2 × channels."""
    mean = images.mean(dim=(2, 3), keepdim=True)
    variance = (images - mean).square_().mean(dim=(2, 3)).double()
    mean = mean.flatten(1).double()
    return torch.stack([mean, variance + mean.square()], dim=1)


def within_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Return up to `count` random pairs of one class, with no image twice."""
    positions_by_class = defaultdict(list)
    for position in rng.permutation(len(labels)).tolist():
        positions_by_class[labels[position]].append(position)
    pairs: Pairs = []
    for positions in positions_by_class.values():
        pairs += zip(positions[::2], positions[1::2], strict=False)
    return [pairs[index] for index in rng.permutation(len(pairs))[:count]]


def between_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Return up to `count` random pairs of two classes, with no image twice."""
    pairs: Pairs = []
    waiting: list[int] = []  # These lack a partner. They are all of one class, or two would have been paired.
    for position in rng.permutation(len(labels)).tolist():
        if waiting and labels[waiting[-1]] != labels[position]:
            pairs.append((waiting.pop(), position))
        else:
            waiting.append(position)
    return pairs[:count]


def path_spectrum(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Return frequencies in cycles a sample, and each one's share of the two-sided spectrum.

    The spectrum is the DFT magnitude of each class's probability along the path, averaged over the classes.
    `probabilities` has a row for each point of the path and a column for each class.
    """
    points = len(probabilities)
    magnitude = fourier.power(torch.fft.rfft(probabilities.double().T)).sqrt_().mean(dim=0)
    magnitude[1 : (points + 1) // 2] *= 2  # These stand for their negative twins too.
    frequency = torch.arange(len(magnitude), dtype=torch.float64) / points
    return frequency, magnitude / magnitude.sum()
