"""Sets one class's spectrum against the others', and proposes the faint frequencies that it may depend on."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter

from freqaudit import fourier
from freqaudit.fourier import Floats, Shape
from freqaudit.probes.shortcuts.search import SearchTerms

Mask = NDArray[np.bool_]
"""A set of frequencies, as a half spectrum."""

# The shares of the images' variance that a proposal may hold. The model's may hold more, since blur, noise and JPEG
# are spread over more of the spectrum than stripes are.
DATA_BUDGET = 0.003
MODEL_BUDGET = 0.02
CLEAR_STANDARD_ERRORS = 4  # An effect must be this large to be clear, since thousands of frequencies are looked at.
_MOST_FAINT_SHARE = 0.005  # A frequency is faint if it holds no more than this share of the variance.
_EXCLUSIVE_POWER_RATIO = 5  # A frequency can be exclusive to a class that has this many times the others' power there.
_LEAST_LOG_VARIANCE = 1e-2  # Effects are divided by the deviation of the log power, so it must not be 0.
# On so few images one frequency's gain is mostly noise, so gains are blurred over this share of the spectrum's side.
_GAIN_SMOOTHING = 1 / 24
_BEYOND_BUDGET = 2  # This many of the best frequencies cost nothing, so that stronger stripes are not lost.


class Contrast:
    """One class's searched images, set against those of all the other groups. Every grid is a half spectrum."""

    def __init__(self, class_sums: Floats, all_sums: Floats, shape: Shape) -> None:
        """Both sums are totals of `search_sums`: over the class, and over every group including it."""
        self.shape = shape
        other_sums = all_sums - class_sums
        class_count = SearchTerms(*class_sums).images
        other_count = SearchTerms(*other_sums).images
        self.in_class = SearchTerms(*(class_sums / class_count))
        """The means over the class's images."""
        self.in_others = SearchTerms(*(other_sums / other_count))
        """The means over the other groups' images."""
        self.multiplicity = np.broadcast_to(fourier.multiplicity(shape), class_count.shape).copy()
        """How many frequencies each cell stands for. The mean colour counts for none, since it is no pattern."""
        self.multiplicity[0, 0] = 0

        class_variance = _variance_of_log_power(self.in_class)
        other_variance = _variance_of_log_power(self.in_others)
        pooled_deviation = np.sqrt((class_variance + other_variance) / 2)
        self.effect = (self.in_class.log_power - self.in_others.log_power) / pooled_deviation
        """The class's mean log power less the others', in standard deviations."""
        self.standard_error = np.sqrt(class_variance / class_count + other_variance / other_count) / pooled_deviation
        """The effect's standard error, in the same unit."""

        self._cost = self._share_of_variance(SearchTerms(*all_sums))
        self.is_faint = (self._cost <= _MOST_FAINT_SHARE) & (self.multiplicity > 0)
        """Whether each frequency is weak enough to be part of a proposal."""

    def proposal_from_data(self) -> Mask:
        """Return the faint frequencies at which the class's power stands out most clearly."""
        z_scores = np.where(self.is_faint, np.abs(self.effect) / self.standard_error, 0)
        return self._best_within_budget(
            z_scores, above=max(CLEAR_STANDARD_ERRORS, z_scores.max() / 4), budget=DATA_BUDGET
        )

    def proposal_from_model(self) -> Mask:
        """Return the faint frequencies whose swapping lowers the class's log-odds most for the change that it makes."""
        # The expected squared change from swapping a frequency between unrelated images is the sum of their powers.
        gain_for_change = self.in_class.gain / (self.in_class.power + self.in_others.power)
        return self._best_within_budget(_smoothed(gain_for_change, self.shape), above=0, budget=MODEL_BUDGET)

    def share_without_gradient(self) -> float:
        """Return the share of the class's searched images for which the model gave no usable gradient."""
        return float(self.in_class.without_gradient[0, 0])  # Every cell holds the same number.

    def _share_of_variance(self, all_sums: SearchTerms) -> Floats:
        """Return each frequency's share of the images' variance, which is what it costs a proposal.

        Stripes too strong to count as faint are free, if the other classes have next to nothing there.
        """
        class_power, other_power = self.in_class.power, self.in_others.power
        variance = (self.multiplicity * all_sums.power / all_sums.images).sum()
        share = self.multiplicity * (class_power + other_power) / 2 / variance
        is_faint_in_others = self.multiplicity * other_power <= _MOST_FAINT_SHARE * variance
        is_exclusive = (class_power > _EXCLUSIVE_POWER_RATIO * other_power) & is_faint_in_others
        has_strong_exclusive_stripes = (share[is_exclusive] > _MOST_FAINT_SHARE).any()
        if has_strong_exclusive_stripes:
            return np.where(is_exclusive, 0, share)
        return share

    def _best_within_budget(self, scores: Floats, *, above: float, budget: float) -> Mask:
        """Return the faint frequencies with the highest scores over `above`, as far as their costs fit `budget`."""
        best_first = np.argsort(-scores, axis=None, kind="stable")
        is_eligible = (scores > above) & self.is_faint
        best_first = best_first[is_eligible.ravel()[best_first]]
        free, charged = best_first[:_BEYOND_BUDGET], best_first[_BEYOND_BUDGET:]
        is_affordable = np.cumsum(self._cost.ravel()[charged]) <= budget
        mask = np.zeros(scores.shape, dtype=bool)
        mask.flat[free] = True
        mask.flat[charged[is_affordable]] = True
        # The columns v = 0 and v = W/2 hold both (u, v) and (-u, -v). A real image needs the two swapped together.
        holds_both = fourier.multiplicity(self.shape) == 1
        return mask | (_with_u_negated(mask) & holds_both)


def contrasts(sums_by_group: Sequence[Floats], class_count: int, shape: Shape) -> Iterator[Contrast]:
    """Yield the contrast of each of the first `class_count` groups in turn, since a list could take gigabytes."""
    all_sums = sum(sums_by_group[1:], start=sums_by_group[0])
    for class_sums in sums_by_group[:class_count]:
        yield Contrast(class_sums, all_sums, shape)


def _variance_of_log_power(means: SearchTerms) -> Floats:
    return np.maximum(means.squared_log_power - means.log_power**2, _LEAST_LOG_VARIANCE)


def _with_u_negated(grid: NDArray[Any]) -> NDArray[Any]:
    return np.roll(grid[::-1], 1, axis=0)


def _smoothed(half: Floats, shape: Shape) -> Floats:
    """Return a half spectrum after a Gaussian blur of the whole spectrum that it stands for."""
    last_mirrored_column = (shape[1] + 1) // 2 - 1
    other_half = _with_u_negated(half)[:, last_mirrored_column:0:-1]
    whole = gaussian_filter(np.hstack([half, other_half]), [_GAIN_SMOOTHING * side for side in shape], mode="wrap")
    return whole[:, : half.shape[1]]
