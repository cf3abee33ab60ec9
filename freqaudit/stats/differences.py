"""Intervals for the difference between two estimates."""

from collections.abc import Callable

import numpy as np

from freqaudit.stats.estimates import LEVEL, Estimate, Floats, Metric, Rivals
from freqaudit.stats.intervals import far_limits


def difference(first: Estimate, second: Estimate) -> Estimate:
    """Return `first` minus `second`, for independent samples.

    On each side, the two intervals' half-widths are added in squares (Newcombe's square-and-add).

    >>> from freqaudit.stats import rate
    >>> difference(rate(np.arange(400) < 215), rate(np.arange(400) < 200)).metric().above(0)
    False
    """
    value = first.value - second.value
    return Estimate(
        value=value,
        low=value - np.hypot(first.value - first.low, second.high - second.value),
        high=value + np.hypot(first.high - first.value, second.value - second.low),
        n=first.n + second.n,
        draws=_difference_of_draws(first, second),
        level=min(first.level, second.level),
        at_level=lambda level: difference(first.widened(level), second.widened(level)),
    )


def _difference_of_draws(first: Estimate, second: Estimate) -> Callable[[], Floats] | None:
    """Return a function that gives the draws' differences, or None if either estimate has no draws.

    Each case of the first is set against each case of the second, and each such pair is one case of the result.
    """
    first_draws, second_draws = first.draws, second.draws
    if first_draws is None or second_draws is None:
        return None
    return lambda: np.concatenate(first_draws()[:, None] - second_draws())


def paired_difference(first: Metric, second: Metric, level: float = LEVEL) -> Metric | None:
    """Return `first` minus `second`, for one statistic of the same units in the same order, or None without draws.

    Both were drawn with the same weight on each unit, so what the units do to both cancels:

    >>> from freqaudit.stats import rate
    >>> paired_difference(rate(np.arange(400) < 215).metric(), rate(np.arange(400) < 200).metric()).above(0)
    True
    """
    first_draws, second_draws = first._draws.values, second._draws.values
    if first_draws is None or second_draws is None or first.value is None or second.value is None:
        return None
    if first.n != second.n or first.n < 2:
        return None

    value = first.value - second.value
    first_rivals, second_rivals = first._draws.rivals, second._draws.rivals
    if first_rivals and second_rivals and _are_alike(first_rivals, second_rivals):
        low, high = _limits_between_extremes(first_rivals, second_rivals, n=first.n, level=level)
    else:
        low, high = _paired_limits(value, first_draws, second_draws, n=first.n, level=level)
    return Metric(value=value, low=float(low), high=float(high), n=first.n)


def _are_alike(first: Rivals, second: Rivals) -> bool:
    """Return whether both are maxima, or both minima, over equally many estimates."""
    return first.values.shape == second.values.shape and first.is_maximum == second.is_maximum


def _limits_between_extremes(a: Rivals, b: Rivals, *, n: int, level: float) -> tuple[Floats, Floats]:
    """Return the limits of max a - max b, or of min a - min b.

    Call each of the rivals a band. max a - max b is at least a - b in the band where b is truly largest, and at most
    a - b in the band where a is. For minima, a and b change places. Those bands are not known, so each limit allows for
    every band that could be the one.
    """
    decides_low, decides_high = (b, a) if a.is_maximum else (a, b)
    lows, highs = _paired_limits(a.values - b.values, a.draws, b.draws, n=n, level=level)
    # A second pair of limits sets one model's extreme band against each band of the other. That is tighter where one
    # model is worst in a band that the other hardly minds. On each side, the tighter limit is kept.
    other_lows, _ = _limits_with_one_fixed(a, b, varying=decides_low, n=n, level=level)
    _, other_highs = _limits_with_one_fixed(a, b, varying=decides_high, n=n, level=level)
    low = max(lows[decides_low.could_be_chosen].min(), other_lows[decides_low.could_be_chosen].min())
    high = min(highs[decides_high.could_be_chosen].max(), other_highs[decides_high.could_be_chosen].max())
    return low, high


def _limits_with_one_fixed(a: Rivals, b: Rivals, *, varying: Rivals, n: int, level: float) -> tuple[Floats, Floats]:
    """Return the limits of a - b at each estimate of `varying`, which is `a` or `b`. The other stays at its extreme.

    The sample chose that extreme, so the level is raised for all that could have been chosen (Bonferroni).
    """
    if varying is a:
        fixed = b
        values = a.values - b.values[[b.chosen]]
        a_draws, b_draws = a.draws, b.draws[..., [b.chosen]]
    else:
        fixed = a
        values = a.values[[a.chosen]] - b.values
        a_draws, b_draws = a.draws[..., [a.chosen]], b.draws
    raised_level = 1 - (1 - level) / fixed.could_be_chosen.sum()
    return _paired_limits(values, a_draws, b_draws, n=n, level=raised_level)


def _paired_limits(
    value: Floats | float, first_draws: Floats, second_draws: Floats, *, n: int, level: float
) -> tuple[Floats, Floats]:
    """Return the limits of the difference `value` that span every combination of the two draws' cases."""
    with np.errstate(invalid="ignore"):
        limits_by_case = [far_limits(value, case - second_draws, n, level) for case in first_draws]
    lows, highs = zip(*limits_by_case, strict=True)
    return np.min(lows, axis=0), np.max(highs, axis=0)
