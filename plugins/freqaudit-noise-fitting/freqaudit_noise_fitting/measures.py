"""A wave's measures, with intervals that cover both the seeds and the choice of validation images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from freqaudit import stats

_GROUPS = 50
_FLAT_WAVE = 1e-10


@dataclass(frozen=True)
class Measure:
    values: stats.Floats
    """By subset of the images, repeat and then its own axes. The first subset is whole; each other lacks a group."""

    def __sub__(self, other: "Measure") -> "Measure":
        """Paired by repeat and by image, so both need the same seed and validation sample."""
        return Measure(self.values - other.values)

    def estimate(self, level: float = stats.LEVEL) -> stats.Estimate:
        """Student's interval over the repeats and a jackknife's over the images, added in squares."""
        whole, partial = self.values[0], self.values[1:].mean(axis=1)
        repeats, groups, tail = len(whole), len(partial), (1 + level) / 2
        value, half_width = whole.mean(axis=0), np.nan
        if repeats > 1 and groups > 1:
            by_seed = stdtrit(repeats - 1, tail) * whole.std(axis=0, ddof=1) / np.sqrt(repeats)
            by_image = stdtrit(groups - 1, tail) * partial.std(axis=0) * np.sqrt(groups - 1)
            half_width = np.hypot(by_seed, by_image)
        return stats.Estimate(value, value - half_width, value + half_width, repeats)


@dataclass(frozen=True)
class WaveMeasures:
    by_epoch: dict[str, Measure]
    swing: float
    """The standard deviation of the smoothing over the validation images."""

    @classmethod
    def of(cls, rows: pd.DataFrame, wave: str) -> Self:
        own = rows[rows["wave"] == wave]
        shape = own["repeat"].nunique(), own["epoch"].nunique(), -1

        def column(name: str) -> stats.Floats:
            return own[name].to_numpy(float).reshape(shape)

        kept = 1 - column("smoothing")
        by_epoch = {name: means(column(name)) for name in ("clean_loss", "noisy_loss")}
        for prefix in ("", "control_"):
            by_epoch[f"{prefix}noise_fitting"] = means(column(f"{prefix}clean_loss") - column(f"{prefix}noisy_loss"))
            by_epoch[f"{prefix}accuracy"] = means(column(f"{prefix}correct"))
        by_epoch["fit"] = _slope(column("confidence"), kept) - _slope(column("control_confidence"), kept)
        return cls({name: Measure(values) for name, values in by_epoch.items()}, float(kept[0, 0].std()))

    def overall(self) -> dict[str, Measure]:
        fit = self.by_epoch["fit"].values
        return {
            "min_noise_fitting": Measure(self.by_epoch["noise_fitting"].values.min(axis=2)),
            "fit": Measure(fit[:, :, -1]),
            "mean_fit": Measure(fit.mean(axis=2)),
        }


def means(values: stats.Floats) -> stats.Floats:
    """Over the last axis, which is the images: of all of them, and then without each random group."""
    count = values.shape[-1]
    groups = np.random.default_rng(0).permutation(count) % _GROUPS
    subsets = groups != np.arange(-1, min(count, _GROUPS) if count > 1 else 0)[:, None]
    return np.moveaxis(values @ (subsets / subsets.sum(axis=1, keepdims=True)).T, -1, 0)


def _slope(confidence: stats.Floats, kept: stats.Floats) -> stats.Floats:
    """Of confidence on 1 − S, each over its mean. It is 1 where confidence is in proportion to 1 − S."""
    mean_confidence, mean_kept = means(confidence), means(kept)
    variance = means(kept**2) - mean_kept**2
    with np.errstate(divide="ignore", invalid="ignore"):
        slope = (means(confidence * kept) - mean_confidence * mean_kept) / variance * mean_kept / mean_confidence
    return np.where(variance > _FLAT_WAVE, slope, np.nan)
