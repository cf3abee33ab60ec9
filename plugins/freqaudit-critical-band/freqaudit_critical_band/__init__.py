"""critical-band: Subramanian, Sizikova, Majaj and Pelli (2023)."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier, hookimpl
from freqaudit_critical_band.summary import summarize_search
from freqaudit_critical_band.thresholds import FAINTEST, REFERENCE, STRONGEST

_CONTRAST, _BACKGROUND = 0.2, 0.449
_LUMA = (0.299, 0.587, 0.114)
_LOWEST_CENTRE = 1.5

Trials = tuple[tuple[float, float], ...]
"""Each is an octave's centre and the noise's standard deviation."""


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
        return len(run) * (1 + len(_centres(run.shape)) * (3 + self.steps))

    def collect(self, run: Run) -> pd.DataFrame:
        """Each round depends only on the rows before it, so a resumed run makes the same choices."""
        centres = _centres(run.shape)
        opening = [(centre, level) for centre in centres for level in (FAINTEST, REFERENCE, STRONGEST)]
        rows = run.sweep(self.measure, trials=((0.0, 0.0), *opening))
        for _ in range(self.steps):
            if trials := tuple(_next_trials(rows, chance=1 / run.info.classes)):
                rows = pd.concat([rows, run.sweep(self.measure, trials=trials)], ignore_index=True)
        return rows

    def measure(self, batch: Batch, model: Classifier, trials: Trials) -> Iterator[Columns]:
        for (centre, level), logits in zip(trials, model.each(_stimuli(batch, trials)), strict=True):
            yield {"centre": centre, "deviation": level, "correct": batch.correct(logits)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_search(rows)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        shown = rows[rows["deviation"].isin([0, REFERENCE])]
        trials = tuple(zip(shown["centre"], shown["deviation"], strict=True))
        for (centre, _), correct, images in zip(trials, shown["correct"], _stimuli(batch, trials), strict=True):
            caption = f"Noise of {REFERENCE} at {centre:.3g} cycles" if centre else "Grey and faint, without noise"
            yield caption + ("" if correct else ": misread"), images[0]


def _centres(shape: fourier.Shape) -> list[float]:
    """Octaves down from the finest stripes: 1.75 to 112 at 224 pixels."""
    top = min(shape) / 2
    return [top / 2**octave for octave in range(math.floor(math.log2(top / _LOWEST_CENTRE)), -1, -1)]


def _stimuli(batch: Batch, trials: Trials) -> Iterator[Tensor]:
    grey = (batch.images * batch.on_device(np.array(_LUMA, np.float32))[:, None, None]).sum(dim=1, keepdim=True)
    faint = _CONTRAST * (grey - grey.mean(dim=(2, 3), keepdim=True)) + _BACKGROUND
    # An image keeps its noise at every strength, so that the search follows a smooth curve.
    white = np.stack([rng.standard_normal((1, *batch.shape), np.float32) for rng in batch.generators("noise")])
    radius = fourier.radius(*fourier.frequencies(batch.shape), batch.shape)
    octaves = ((radius >= centre / math.sqrt(2)) & (radius < centre * math.sqrt(2)) for centre, _ in trials)
    for (_, level), noise in zip(trials, fourier.filtered(batch.on_device(white), octaves), strict=True):
        scaled = level * torch.nan_to_num(noise / noise.std(dim=(2, 3), correction=0, keepdim=True))
        yield (faint + scaled).expand(-1, 3, -1, -1)  # Clipping would spill strong noise into the other octaves.


def _next_trials(rows: pd.DataFrame, chance: float) -> Iterator[tuple[float, float]]:
    """For each octave, the middle of the first step over which accuracy falls to the target."""
    accuracy = rows.groupby(["centre", "deviation"])["correct"].mean()
    target = (accuracy[0.0, 0.0] + chance) / 2
    for centre, curve in accuracy.drop(0.0).groupby("centre"):
        levels, fallen = curve.index.get_level_values("deviation"), curve.to_numpy() <= target
        if first := int(fallen.argmax()):
            yield float(centre), math.sqrt(levels[first - 1] * levels[first])


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [CriticalBand]
