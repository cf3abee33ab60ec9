"""Confidence intervals. Every function takes one row for each independent unit: an image, or a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from freqaudit.section import Metric, _Draws
from freqaudit.seeding import generator

Floats = NDArray[np.floating[Any]]

LEVEL = 0.95
_DRAWS = 4000
_MOST_UNITS = 5000
_WEIGHTS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Estimate:
    """Estimates with their intervals, as arrays of one shape. NaN stands for undefined."""

    value: Floats
    low: Floats
    high: Floats
    n: int
    draws: Callable[[], Floats] | None = None
    """Gives bootstrap draws by case, draw and then the estimates' own axes. An interval must span every case."""
    level: float = LEVEL
    at_level: "Callable[[float], Estimate] | None" = None
    """Gives the same estimates with intervals of another level."""

    def __getitem__(self, index: Any) -> "Estimate":
        """Some of the estimates, along their first axis."""
        value, low, high = (np.asarray(part)[index] for part in (self.value, self.low, self.high))
        draws = self._redrawn(lambda draws: draws[:, :, index])
        return Estimate(value, low, high, self.n, draws, self.level, lambda level: self._widened(level)[index])

    def metric(self, index: int | None = None) -> Metric:
        one = self if index is None else self[index]
        metric = Metric(value=float(one.value), low=float(one.low), high=float(one.high), n=self.n)
        metric._draws = _Draws(one.draws() if one.draws else None)
        return metric

    def columns(self, name: str) -> dict[str, Floats]:
        """Table columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def maximum(self) -> Metric:
        """The largest estimate. A maximum is biased upward, so its interval comes from simultaneous ones."""
        joint = self._widened(simultaneous(np.size(self.value)))
        could_be = ~(joint.high < joint.low.max())
        metric = joint[could_be].spanning(joint.value.max(), joint.low.max())
        rivals = _Rivals(joint.value, joint.draws() if joint.draws else None, could_be, joint is not self)
        metric._draws = _Draws(metric._draws.values, rivals)
        return metric

    def spanning(self, value: float, low: float | None = None) -> Metric:
        """`value`, with an interval that covers whichever of these estimates is the right one."""
        cases = self._redrawn(lambda draws: np.concatenate(np.moveaxis(draws, 2, 0)))
        low = self.low.min() if low is None else low
        return Estimate(np.asarray(value), np.asarray(low), self.high.max(), self.n, cases).metric()

    def _widened(self, level: float) -> "Estimate":
        if level <= self.level:
            return self
        if self.at_level:
            return self.at_level(level)
        factor = ndtri((1 + level) / 2) / ndtri((1 + self.level) / 2)  # For intervals that a probe made itself.
        low, high = (self.value + factor * (limit - self.value) for limit in (self.low, self.high))
        return Estimate(self.value, low, high, self.n, self.draws, level)

    def _redrawn(self, change: Callable[[Floats], Floats]) -> Callable[[], Floats] | None:
        draws = self.draws
        return None if draws is None else lambda: change(draws())


@dataclass(frozen=True)
class _Rivals:
    """The estimates that a maximum was taken over."""

    values: Floats
    draws: Floats | None
    could_be_largest: NDArray[np.bool_]
    were_widened: bool


def simultaneous(count: int) -> float:
    """The level at which `count` intervals all hold together 95% of the time (Bonferroni)."""
    return 1 - (1 - LEVEL) / count


def rate(successes: ArrayLike, level: float = LEVEL) -> Estimate:
    """The share of true values in each column, with Wilson's interval."""
    outcomes = np.asarray(successes, dtype=bool)
    share = outcomes.mean(axis=0)
    n, draws = len(outcomes), partial(_draws, outcomes, 0, (0, 1))
    return Estimate(share, *wilson(share, n, level), n, draws, level, partial(rate, outcomes))


def wilson(share: Floats, n: Floats | int, level: float = LEVEL) -> tuple[Floats, Floats]:
    """The limits for a share of `n` trials."""
    z = ndtri((1 + level) / 2)
    centre = (n * share + z**2 / 2) / (n + z**2)
    half_width = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def drop(before: ArrayLike, after: ArrayLike, level: float = LEVEL) -> Estimate:
    """The fall in a rate between two measurements of the same images, with Tango's score interval."""
    was, now = np.asarray(before, dtype=bool), np.asarray(after, dtype=bool)
    n, lost, gained = len(now), (was & ~now).sum(axis=0), (~was & now).sum(axis=0)
    z = ndtri((1 + level) / 2)
    low, high = -_tango_upper(gained, lost, n, z), _tango_upper(lost, gained, n, z)

    def draws() -> Floats:
        return _draws(was.astype(float) - now, 0, (-1, 1))

    return Estimate((lost - gained) / n, low, high, n, draws, level, partial(drop, was, now))


def _tango_upper(lost: Floats, gained: Floats, n: int, z: float) -> Floats:
    """Bisect for the largest difference that the score test does not reject."""
    inside, outside = (lost - gained) / n, np.ones(np.shape(lost))
    for _ in range(50):
        delta = (inside + outside) / 2
        linear = (2 * n - lost + gained) * delta - lost - gained
        gain_rate = (np.sqrt(linear**2 + 8 * n * gained * delta * (1 - delta) + 1e-9) - linear) / (4 * n)
        rejected = (n * delta - lost + gained) ** 2 > z**2 * n * (2 * gain_rate + delta * (1 - delta))
        inside, outside = np.where(rejected, inside, delta), np.where(rejected, delta, outside)
    return inside


def bootstrap(
    values: ArrayLike,
    statistic: Callable[[Floats], Floats] = lambda means: means,
    *,
    seed: int,
    extremes: Sequence[ArrayLike] = (),
    bounds: tuple[float, float] = (-np.inf, np.inf),
    level: float = LEVEL,
) -> Estimate:
    """A function of the column means of `values`, with a Bayesian bootstrap interval.

    `statistic` gets many sets of means, one for each index of the first axis, and returns one result each.

    Resampling cannot show an event that the sample lacks, so with few flips its intervals are too narrow.
    Give `extremes`, rows that could have occurred: each joins the sample in turn as half an observation,
    and the interval covers every case. For a plain rate this is close to Jeffreys' interval.
    """
    data = np.asarray(values, dtype=float)
    n = len(data)
    with np.errstate(divide="ignore", invalid="ignore"):
        value = statistic(data.mean(axis=0, keepdims=True))[0]
        if n < 2:
            return Estimate(value, value * np.nan, value * np.nan, n)
        draws = np.stack([statistic(means) for means in _draws(data, seed, extremes)])

    def at_level(level: float) -> Estimate:
        with np.errstate(invalid="ignore"):
            low, high = _limits(value, draws, n, level)
        return Estimate(value, np.clip(low, *bounds), np.clip(high, *bounds), n, lambda: draws, level, at_level)

    return at_level(level)


def _draws(data: NDArray[Any], seed: int, extremes: Sequence[ArrayLike]) -> Floats:
    """Column means by case and draw. The weights depend only on the seed and on the number of rows."""
    rng = generator(seed, "bootstrap")
    totals, weights = _weighted_totals(data, rng)
    half = rng.gamma(0.5, size=weights.shape)
    return np.stack([(totals + half * np.asarray(row)) / (weights + half) for row in extremes] or [totals / weights])


def _limits(value: Floats | float, draws: Floats, n: int, level: float) -> tuple[Floats, Floats]:
    tails = [(1 - level) / 2, (1 + level) / 2]
    lows, highs = np.quantile(draws, tails, axis=1)
    # Bootstrap quantiles are too narrow in small samples; this brings a mean's up to Student's.
    widen = stdtrit(n - 1, tails[1]) / ndtri(tails[1]) * np.sqrt((n + 1) / (n - 1))
    below, above = np.maximum(value - lows.min(axis=0), 0), np.maximum(highs.max(axis=0) - value, 0)
    return value - widen * below, value + widen * above


def _weighted_totals(data: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """For each draw, the rows summed with exponential weights, and the sum of those weights."""
    flat = np.column_stack([data.reshape(len(data), -1), np.ones(len(data))])
    if len(flat) > _MOST_UNITS:  # Random groups of rows are independent units too, and far fewer.
        flat = np.add.reduceat(rng.permutation(flat), np.arange(_MOST_UNITS) * len(flat) // _MOST_UNITS)
    step = max(1, _WEIGHTS_AT_ONCE // len(flat))
    sizes = [min(step, _DRAWS - start) for start in range(0, _DRAWS, step)]
    sums = np.concatenate([rng.standard_exponential((size, len(flat))) @ flat for size in sizes])
    return sums[:, :-1].reshape(_DRAWS, *data.shape[1:]), sums[:, -1].reshape(_DRAWS, *[1] * (data.ndim - 1))


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first` minus `second`, for independent samples (Newcombe's square-and-add)."""
    value = first.value - second.value
    low = value - np.hypot(first.value - first.low, second.high - second.value)
    high = value + np.hypot(first.high - first.value, second.value - second.low)
    ours, theirs = first.draws, second.draws
    draws = (lambda: np.concatenate(ours()[:, None] - theirs())) if ours and theirs else None

    def at_level(level: float) -> Estimate:
        return difference(first._widened(level), second._widened(level))

    return Estimate(value, low, high, first.n + second.n, draws, min(first.level, second.level), at_level)


def paired_difference(first: Metric, second: Metric) -> Metric | None:
    """`first` minus `second`, for one statistic of the same units in the same order. None if either has no draws.

    Both were drawn with the same weight on each unit, so what the units do to both cancels.
    """
    ours, theirs = first._draws.values, second._draws.values
    if ours is None or theirs is None or first.value is None or second.value is None or not 1 < first.n == second.n:
        return None
    value, (a, b) = first.value - second.value, (first._draws.largest_of, second._draws.largest_of)
    if a and b and a.values.shape == b.values.shape:
        # max a - max b is at least a - b where b is largest, and at most a - b where a is.
        lows, highs = _paired_limits(a.values - b.values, a.draws, b.draws, first.n)
        low, high = lows[b.could_be_largest].min(), highs[a.could_be_largest].max()
    else:
        low, high = _paired_limits(value, ours, theirs, first.n)
    return Metric(value=value, low=float(low), high=float(high), n=first.n)


def _paired_limits(value: Floats | float, ours: Floats, theirs: Floats, n: int) -> tuple[Floats, Floats]:
    """Over every combination of their cases."""
    with np.errstate(invalid="ignore"):
        limits = np.array([_limits(value, case - theirs, n, LEVEL) for case in ours])
    return limits[:, 0].min(axis=0), limits[:, 1].max(axis=0)
