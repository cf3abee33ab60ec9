"""Intervals for the difference between two estimates."""

from typing import Any

import numpy as np

from freqaudit.stats.estimates import LEVEL, Estimate, Floats, Metric
from freqaudit.stats.intervals import far_limits


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` minus `second`, for independent samples (Newcombe's square-and-add).

    >>> from freqaudit.stats import rate
    >>> difference(rate(np.arange(400) < 215), rate(np.arange(400) < 200)).metric().above(0)
    False
    """
    value = first.value - second.value
    low = value - np.hypot(first.value - first.low, second.high - second.value)
    high = value + np.hypot(first.high - first.value, second.value - second.low)
    ours, theirs = first.draws, second.draws
    draws = (lambda: np.concatenate(ours()[:, None] - theirs())) if ours and theirs else None

    def at_level(level: float) -> Estimate:
        return difference(first.widened(level), second.widened(level))

    return Estimate(value, low, high, first.n + second.n, draws, min(first.level, second.level), at_level)


def paired_difference(first: Metric, second: Metric, level: float = LEVEL) -> Metric | None:
    """`first` minus `second`, for one statistic of the same units in the same order. None if either has no draws.

    Both were drawn with the same weight on each unit, so what the units do to both cancels:

    >>> from freqaudit.stats import rate
    >>> paired_difference(rate(np.arange(400) < 215).metric(), rate(np.arange(400) < 200).metric()).above(0)
    True
    """
    ours, theirs = first._draws.values, second._draws.values
    if ours is None or theirs is None or first.value is None or second.value is None or not 1 < first.n == second.n:
        return None
    value, (a, b) = first.value - second.value, (first._draws.largest_of, second._draws.largest_of)
    if a and b and (a.values.shape, a.is_maximum) == (b.values.shape, b.is_maximum):
        # max a - max b is at least a - b where b is largest, and at most a - b where a is. Minima are the reverse.
        lows, highs = _paired_limits(a.values - b.values, a.draws, b.draws, first.n, level)
        below, above = (b, a) if a.is_maximum else (a, b)
        low, high = lows[below.could_be_chosen].min(), highs[above.could_be_chosen].max()
        # Where one model is worst in a band that the other hardly minds, setting that band against all is tighter.
        low = max(low, _across_levels(a, b, below is a, first.n, level)[0][below.could_be_chosen].min())
        high = min(high, _across_levels(a, b, above is a, first.n, level)[1][above.could_be_chosen].max())
    else:
        low, high = _paired_limits(value, ours, theirs, first.n, level)
    return Metric(value=value, low=float(low), high=float(high), n=first.n)


def _across_levels(a: Any, b: Any, b_is_fixed: bool, n: int, level: float) -> tuple[Floats, Floats]:
    """Limits of a - b, with one of them at its extreme level alone. The level allows for that choice."""
    fixed = b if b_is_fixed else a
    place = [fixed.values.argmax() if fixed.is_maximum else fixed.values.argmin()]
    ours, theirs = (slice(None), place) if b_is_fixed else (place, slice(None))
    level = 1 - (1 - level) / fixed.could_be_chosen.sum()
    return _paired_limits(a.values[ours] - b.values[theirs], a.draws[..., ours], b.draws[..., theirs], n, level)


def _paired_limits(value: Floats | float, ours: Floats, theirs: Floats, n: int, level: float) -> tuple[Floats, Floats]:
    """Over every combination of their cases."""
    with np.errstate(invalid="ignore"):
        limits = np.array([far_limits(value, case - theirs, n, level) for case in ours])
    return limits[:, 0].min(axis=0), limits[:, 1].max(axis=0)
