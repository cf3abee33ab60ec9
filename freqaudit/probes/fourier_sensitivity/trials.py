"""The probe's rows as arrays, with the statistics that differ between a classifier's errors and a backbone's shifts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from freqaudit import Outcome, stats, with_sampling_noise
from freqaudit.fourier import Floats, Ints

Limits = tuple[Floats, Floats]
"""The low and the high limits of some intervals."""


@dataclass(frozen=True)
class Trials(ABC):
    """Arrays with an entry for each trial, which is one wave added to one image."""

    column: ClassVar[str]
    """The name for the mean harm, in metrics and tables."""
    decimals: ClassVar[int]
    """How many decimals the stored map keeps. Rounding saves space, since it has 25,089 rows at 224 pixels."""

    image: Ints
    """The image's number, counted from 0."""
    u: Ints
    v: Ints
    harm: Floats
    """What the wave did: 1 or 0 for an error, or the embedding's shift."""
    lead: Floats
    """A score that falls as the wave does more harm. The smoothed map is fitted to it first.

    For errors, it is the label's logit less the best other. For shifts, it is the mean √shift less this trial's.
    """
    colour: Ints
    """Which of the four colours of stripes the channels' signs made."""

    @property
    def image_count(self) -> int:
        return self.image.max() + 1

    def mean_within_image(self, values: Floats) -> Floats:
        """Return, for each trial, the mean of `values` over the trials of its image."""
        return (np.bincount(self.image, values) / np.bincount(self.image))[self.image]

    @classmethod
    @abstractmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """Return the trials that the probe's rows record."""

    @abstractmethod
    def ceiling(self) -> float:
        """Return what to divide the harm by, so that it can be fitted as a share from 0 to 1."""

    @abstractmethod
    def for_bootstrap(self, harm_by_image: Floats) -> Floats:
        """Return harms, with a row for each image, as values whose spread shows all of their sampling noise."""

    @abstractmethod
    def exact_limits(self, harm_by_image: Floats) -> Limits:
        """Return the limits of each direction's mean harm, from an array of images × directions."""

    @abstractmethod
    def smoothed_limits(self, mean_harm: Floats, variance: Floats) -> Limits:
        """Return the limits of a smoothed map, which allow for the smoothing's `variance` and the choice of images."""


@dataclass(frozen=True)
class ErrorTrials(Trials):
    """Trials in which the model was right or wrong."""

    column = "error"
    decimals = 5

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        # Rows from before 0.3 have no lead or colour, so 1 for right and -1 for wrong stand in for the lead. Some of
        # them were aimed where errors were likely, and are left out since they would bias the rates.
        if "targeted" in rows:
            rows = rows[~rows["targeted"]]
        correct = rows["correct"].to_numpy()
        return cls(
            image=pd.factorize(rows["id"])[0],
            u=rows["u"].to_numpy(int),
            v=rows["v"].to_numpy(int),
            harm=1.0 - correct,
            lead=rows["lead"].to_numpy(float) if "lead" in rows else 2.0 * correct - 1,
            colour=rows["colour"].to_numpy(int) if "colour" in rows else np.zeros(len(rows), int),
        )

    def ceiling(self) -> float:
        return 1.0

    def for_bootstrap(self, harm_by_image: Floats) -> Floats:
        return harm_by_image

    def exact_limits(self, harm_by_image: Floats) -> Limits:
        return stats.wilson(harm_by_image.mean(axis=0), self.image_count)

    def smoothed_limits(self, mean_harm: Floats, variance: Floats) -> Limits:
        """Return Wilson's limits, as if each direction had been tried on the number of images that is as precise.

        1 / equivalent images = variance / (rate × (1 - rate)) + 1 / images

        The first term is the smoothing's noise, and the second is that of the choice of images.
        """
        variance_of_one_image = np.maximum(mean_harm * (1 - mean_harm), 1 / self.image_count)
        equivalent_images = 1 / (variance / variance_of_one_image + 1 / self.image_count)
        return stats.wilson(mean_harm, equivalent_images)


@dataclass(frozen=True)
class ShiftTrials(Trials):
    """Trials in which a backbone's embedding moved."""

    column = "shift"
    decimals = 7

    apart: Floats
    """Each image's distance from the others, over the usual distance. It has one entry an image, not one a trial."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        shift = rows["shift"].to_numpy(float)
        distance = np.sqrt(shift)  # Its noise varies less from one image to another than the shift's does.
        return cls(
            image=pd.factorize(rows["id"])[0],
            u=rows["u"].to_numpy(int),
            v=rows["v"].to_numpy(int),
            harm=shift,
            lead=distance.mean() - distance,
            colour=rows["colour"].to_numpy(int),
            apart=rows.drop_duplicates("id")["apart"].to_numpy(),
        )

    def ceiling(self) -> float:
        # A shift has no fixed limit. Twice the largest keeps every share at or below a half.
        return max(2 * float(self.harm.max()), 1e-12)

    def for_bootstrap(self, harm_by_image: Floats) -> Floats:
        return with_sampling_noise(harm_by_image, self.apart)

    def exact_limits(self, harm_by_image: Floats) -> Limits:
        variance = self.for_bootstrap(harm_by_image).var(axis=0, ddof=1) / self.image_count
        return self._student_limits(harm_by_image.mean(axis=0), variance)

    def smoothed_limits(self, mean_harm: Floats, variance: Floats) -> Limits:
        """Return Student's limits, for the smoothing's variance plus that from the choice of images.

        Another sample is taken to scale the whole map by as much as it scales the mean of the images' total shifts:

            variance from the images = (mean harm / mean of the totals)² × variance of the totals / images
        """
        totals = self.for_bootstrap(np.bincount(self.image, self.harm).astype(float))
        from_images = mean_harm**2 * totals.var(ddof=1) / max(totals.mean(), 1e-12) ** 2 / self.image_count
        return self._student_limits(mean_harm, variance + from_images)

    def _student_limits(self, shift: Floats, variance: Floats) -> Limits:
        margin = stdtrit(self.image_count - 1, (1 + stats.LEVEL) / 2) * np.sqrt(variance)
        return np.maximum(shift - margin, 0), shift + margin


_TRIALS_BY_COLUMN: dict[str, type[Trials]] = {"correct": ErrorTrials, "shift": ShiftTrials}


def read_trials(rows: pd.DataFrame, outcome: Outcome) -> Trials:
    return _TRIALS_BY_COLUMN[outcome.column].of(rows)
