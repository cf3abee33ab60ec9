"""The probe critical-band, after Subramanian, Sizikova, Majaj and Pelli (2023)."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier, hookimpl, verdicts
from freqaudit_critical_band.summary import summarize_search
from freqaudit_critical_band.thresholds import FAINTEST, REFERENCE, STRONGEST

# Before noise is added, a grey image keeps this share of its contrast, and gets this mean brightness.
_CONTRAST = 0.2
_BACKGROUND = 0.449
_LUMA = (0.299, 0.587, 0.114)  # The weights of red, green and blue in grey.
_LOWEST_CENTRE = 1.5  # In cycles per image.
_OPENING_DEVIATIONS = (FAINTEST, REFERENCE, STRONGEST)


class Trial(NamedTuple):
    """One noise to add to the images."""

    centre: float
    """The centre of its octave, in cycles per image."""
    deviation: float
    """Its standard deviation."""


_NO_NOISE = Trial(centre=0.0, deviation=0.0)


class CriticalBand(Probe):
    """Which octave of noise harms the model most, and how wide that band is.

    For each octave, it searches for the strength of noise that takes accuracy on faint grey images halfway to chance.
    """

    name = "critical-band"
    cost = "3 + steps passes for each image and octave: 50 an image at 224 pixels"
    requires_fp32 = True  # The faintest noise is as small as half precision's rounding.
    demo_settings = {"steps": 1}

    steps: int = Field(4, ge=0, le=12)
    """How often to halve the range in which each threshold lies, after trying 0.002, 0.02 and 0.32."""

    def passes(self, run: Run) -> int:
        trials_an_octave = len(_OPENING_DEVIATIONS) + self.steps
        # Each image is also run once without noise.
        return len(run) * (1 + len(_octave_centres(run.shape)) * trials_an_octave)

    def collect(self, run: Run) -> pd.DataFrame:
        """Return the rows of a bisection for every octave's threshold.

        Each round depends only on the rows before it, so a resumed run makes the same choices.
        """
        opening_trials = [_NO_NOISE]
        for centre in _octave_centres(run.shape):
            opening_trials += [Trial(centre, deviation) for deviation in _OPENING_DEVIATIONS]
        rows = run.sweep(self.measure, trials=opening_trials)
        for _ in range(self.steps):
            trials = _next_trials(rows, chance=1 / run.info.classes)
            if not trials:
                break
            rows = pd.concat([rows, run.sweep(self.measure, trials=trials)], ignore_index=True)
        return rows

    def measure(self, batch: Batch, model: Classifier, trials: Sequence[Trial]) -> Iterator[Columns]:
        for trial, logits in zip(trials, model.each(_stimuli(batch, trials)), strict=True):
            yield {"centre": trial.centre, "deviation": trial.deviation, "correct": batch.correct(logits)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_search(rows)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        shown = rows[rows["deviation"].isin([0, REFERENCE])]
        trials = list(map(Trial, shown["centre"], shown["deviation"]))
        for trial, verdict, images in zip(trials, verdicts(shown), _stimuli(batch, trials), strict=True):
            if trial == _NO_NOISE:
                yield f"Grey and faint, without noise{verdict}", images[0]
            else:
                yield f"Noise of {REFERENCE} at {trial.centre:.3g} cycles{verdict}", images[0]


def _octave_centres(shape: fourier.Shape) -> list[float]:
    """Return the octaves' centres in cycles per image, lowest first: 1.75 to 112 at 224 pixels.

    The highest is the frequency of the finest stripes, and each other is half of the next.
    """
    finest = min(shape) / 2
    most_halvings = math.floor(math.log2(finest / _LOWEST_CENTRE))
    return [finest / 2**halvings for halvings in range(most_halvings, -1, -1)]


def _stimuli(batch: Batch, trials: Sequence[Trial]) -> Iterator[Tensor]:
    """Yield the batch's images for each trial: 0.2 (grey − its mean) + 0.449 + noise.

    The noise is Gaussian, holds the radii from centre / √2 to centre × √2, and has the trial's standard deviation.
    """
    luma = batch.on_device(np.array(_LUMA, np.float32))[:, None, None]
    grey = (batch.images * luma).sum(dim=1, keepdim=True)
    faint = _CONTRAST * (grey - grey.mean(dim=(2, 3), keepdim=True)) + _BACKGROUND
    # An image keeps its noise at every strength, so that the search follows a smooth curve.
    white_noise = np.stack([rng.standard_normal((1, *batch.shape), np.float32) for rng in batch.generators("noise")])
    radius = fourier.radius(*fourier.frequencies(batch.shape), batch.shape)
    octaves = ((radius >= trial.centre / math.sqrt(2)) & (radius < trial.centre * math.sqrt(2)) for trial in trials)
    for trial, noise in zip(trials, fourier.filtered(batch.on_device(white_noise), octaves), strict=True):
        # The trial without noise has an empty octave, and so divides 0 by 0.
        unit_noise = torch.nan_to_num(noise / noise.std(dim=(2, 3), correction=0, keepdim=True))
        noisy = faint + trial.deviation * unit_noise  # Clipping would spill strong noise into the other octaves.
        yield noisy.expand(-1, 3, -1, -1)


def _next_trials(rows: pd.DataFrame, chance: float) -> list[Trial]:
    """Return the next trial of each octave's bisection.

    The threshold lies between the faintest deviation that takes accuracy halfway to chance and the one before it, so
    the trial is at their geometric mean. An octave gets none if its threshold lies outside the deviations tried.
    """
    accuracy = rows.groupby(["centre", "deviation"])["correct"].mean()
    target = (accuracy[_NO_NOISE.centre, _NO_NOISE.deviation] + chance) / 2
    trials = []
    for centre, curve in accuracy.drop(_NO_NOISE.centre).groupby("centre"):
        deviations = curve.index.get_level_values("deviation")
        has_fallen = curve.to_numpy() <= target
        if has_fallen.any() and not has_fallen[0]:
            first_fallen = int(has_fallen.argmax())
            middle = math.sqrt(deviations[first_fallen - 1] * deviations[first_fallen])
            trials.append(Trial(float(centre), middle))
    return trials


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [CriticalBand]
