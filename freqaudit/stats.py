"""Confidence intervals. Every function takes one row for each independent unit: an image, or a pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from freqaudit.section import Metric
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

    def metric(self, index: int | tuple[()] = ()) -> Metric:
        value, low, high = (float(np.asarray(a)[index]) for a in (self.value, self.low, self.high))
        return Metric(value=value, low=low, high=high, n=self.n)

    def columns(self, name: str) -> dict[str, Floats]:
        """Table columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def maximum(self) -> Metric:
        """The largest estimate. Its interval is valid if these are simultaneous intervals."""
        return Estimate(self.value.max(), self.low.max(), self.high.max(), self.n).metric()


def simultaneous(count: int) -> float:
    """The level at which `count` intervals all hold together 95% of the time (Bonferroni)."""
    return 1 - (1 - LEVEL) / count


def rate(successes: ArrayLike, level: float = LEVEL) -> Estimate:
    """The share of true values in each column, with Wilson's interval."""
    outcomes = np.asarray(successes, dtype=bool)
    share = outcomes.mean(axis=0)
    return Estimate(share, *wilson(share, len(outcomes), level), len(outcomes))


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
    return Estimate((lost - gained) / n, -_tango_upper(gained, lost, n, z), _tango_upper(lost, gained, n, z), n)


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
        rng = generator(seed, "bootstrap")
        totals, weights = _weighted_totals(data, rng)
        half = rng.gamma(0.5, size=weights.shape)
        cases = [(totals + half * np.asarray(row)) / (weights + half) for row in extremes]
        tails = [(1 - level) / 2, (1 + level) / 2]
        limits = np.array([np.quantile(statistic(m), tails, axis=0) for m in cases or [totals / weights]])
        # Bootstrap quantiles are too narrow in small samples; this brings a mean's up to Student's.
        widen = stdtrit(n - 1, tails[1]) / ndtri(tails[1]) * np.sqrt((n + 1) / (n - 1))
        low = value - widen * np.maximum(value - limits[:, 0].min(axis=0), 0)
        high = value + widen * np.maximum(limits[:, 1].max(axis=0) - value, 0)
    return Estimate(value, np.clip(low, *bounds), np.clip(high, *bounds), n)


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
    return Estimate(value, low, high, first.n + second.n)
