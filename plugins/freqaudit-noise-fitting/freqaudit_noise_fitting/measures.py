"""A wave's measures, with intervals that cover both the seeds and the choice of validation images."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from freqaudit import stats

_JACKKNIFE_GROUPS = 50
_VARIANCE_OF_A_FLAT_WAVE = 1e-10


@dataclass(frozen=True)
class Measure:
    """A quantity that was measured in several trainings, on the validation images and on subsets of them."""

    values: stats.Floats
    """Its values, as (subsets, repeats) and then any axes of its own.

    The first subset is all of the validation images, and each other lacks one group of them, as in `means`.
    """

    def __sub__(self, other: "Measure") -> "Measure":
        """Return the difference, paired by repeat and by image. Both need the same seed and validation sample."""
        return Measure(self.values - other.values)

    def estimate(self, level: float = stats.LEVEL) -> stats.Estimate:
        """Return the mean over the repeats, with an interval of ± √(a² + b²). One repeat gives no interval.

        a = t s / √R is Student's half-width, for R repeats with the sample deviation s.
        b = t σ √(G − 1) is the jackknife's, where σ is the deviation of the G values that each lack a group of images.
        Each t is the quantile of Student's distribution, with R − 1 or G − 1 degrees of freedom.
        """
        by_repeat = self.values[0]
        by_group_left_out = self.values[1:].mean(axis=1)
        repeats = len(by_repeat)
        groups = len(by_group_left_out)
        value = by_repeat.mean(axis=0)
        half_width = np.nan
        if repeats > 1 and groups > 1:
            quantile = (1 + level) / 2
            from_seeds = stdtrit(repeats - 1, quantile) * by_repeat.std(axis=0, ddof=1) / np.sqrt(repeats)
            from_images = stdtrit(groups - 1, quantile) * by_group_left_out.std(axis=0) * np.sqrt(groups - 1)
            half_width = np.hypot(from_seeds, from_images)
        return stats.Estimate(value=value, low=value - half_width, high=value + half_width, n=repeats)


@dataclass(frozen=True)
class WaveMeasures:
    """All that is measured of one wave."""

    by_epoch: dict[str, Measure]
    """The measures by name, each with values of (subsets, repeats, epochs)."""
    swing: float
    """The standard deviation of the smoothing over the validation images."""

    @classmethod
    def of(cls, rows: pd.DataFrame, wave: str) -> Self:
        """Return the measures of the wave with this name, from rows in the order of repeat, epoch and image.

        Noise fitting is the clean loss less the noisy one (Fridovich-Keil et al., 2022). The fit is the slope of
        confidence on 1 − S, less the control's.
        """
        wave_rows = rows[rows["wave"] == wave]
        shape = (wave_rows["repeat"].nunique(), wave_rows["epoch"].nunique(), -1)

        def column(name: str) -> stats.Floats:
            """Return one column of the wave's rows as (repeats, epochs, images)."""
            return wave_rows[name].to_numpy(float).reshape(shape)

        label_weight = 1 - column("smoothing")
        slope = _relative_slope(column("confidence"), label_weight)
        control_slope = _relative_slope(column("control_confidence"), label_weight)
        by_epoch = {
            "clean_loss": means(column("clean_loss")),
            "noisy_loss": means(column("noisy_loss")),
            "noise_fitting": means(column("clean_loss") - column("noisy_loss")),
            "accuracy": means(column("correct")),
            "control_noise_fitting": means(column("control_clean_loss") - column("control_noisy_loss")),
            "control_accuracy": means(column("control_correct")),
            "fit": slope - control_slope,
        }
        weight_by_image = label_weight[0, 0]  # It is the same in every repeat and epoch.
        return cls(
            by_epoch={name: Measure(values) for name, values in by_epoch.items()}, swing=float(weight_by_image.std())
        )

    def overall(self) -> dict[str, Measure]:
        """Return the measures of a whole training: the lowest noise fitting, the last fit and the mean fit."""
        fit = self.by_epoch["fit"].values
        return {
            "min_noise_fitting": Measure(self.by_epoch["noise_fitting"].values.min(axis=2)),
            "fit": Measure(fit[:, :, -1]),
            "mean_fit": Measure(fit.mean(axis=2)),
        }


def means(values: stats.Floats) -> stats.Floats:
    """Return the means over the last axis, which is the images, along a new first axis of subsets.

    The first subset has all the images. Each other lacks one of up to 50 random groups, for the jackknife.
    """
    images = values.shape[-1]
    group_of_image = np.random.default_rng(0).permutation(images) % _JACKKNIFE_GROUPS
    groups = min(images, _JACKKNIFE_GROUPS) if images > 1 else 0
    subsets = [np.ones(images, bool), *(group_of_image != group for group in range(groups))]
    weights = np.array([subset / subset.sum() for subset in subsets])
    return np.moveaxis(values @ weights.T, -1, 0)


def _relative_slope(confidence: stats.Floats, label_weight: stats.Floats) -> stats.Floats:
    """Return the least-squares slope of the confidence c on the label's weight w = 1 − S, each over its mean.

    That is cov(c, w) / var(w) × mean(w) / mean(c). It is 1 where c is in proportion to w, and NaN for a flat wave.
    Both arguments are (repeats, epochs, images), and the result is (subsets, repeats, epochs).
    """
    mean_confidence = means(confidence)
    mean_weight = means(label_weight)
    variance = means(label_weight**2) - mean_weight**2
    with np.errstate(divide="ignore", invalid="ignore"):
        covariance = means(confidence * label_weight) - mean_confidence * mean_weight
        slope = covariance / variance * mean_weight / mean_confidence
    return np.where(variance > _VARIANCE_OF_A_FLAT_WAVE, slope, np.nan)
