"""Intervals for a rate, for its fall, and for any function of means."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from freqaudit.base.digests import generator
from freqaudit.stats.estimates import LEVEL, Estimate, Floats

_DRAWS = 4000
_FEWEST_DRAWS_IN_A_TAIL = 10
_MOST_UNITS = 5000
_WEIGHTS_AT_ONCE = 2_000_000


def rate(successes: ArrayLike, level: float = LEVEL) -> Estimate:
    """The share of true values, with Wilson's interval. `successes` is (units, ...).

    >>> rate([True] * 45 + [False] * 5).metric().interval_text("percent")
    '78.6% to 95.7%'
    """
    outcomes = np.asarray(successes, dtype=bool)
    share = outcomes.mean(axis=0)
    n, draws = len(outcomes), cache(partial(_draws, outcomes, 0, (0, 1)))
    return Estimate(share, *wilson(share, n, level), n, draws, level, partial(rate, outcomes))


def wilson(share: Floats, n: Floats | int, level: float = LEVEL) -> tuple[Floats, Floats]:
    """The low and high limits for shares of `n` trials, each of the shape of `share`."""
    z = ndtri((1 + level) / 2)
    centre = (n * share + z**2 / 2) / (n + z**2)
    half_width = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def drop(before: ArrayLike, after: ArrayLike, level: float = LEVEL) -> Estimate:
    """The fall in a rate between two measurements of the same units, with Tango's score interval.

    `after` is (units, ...), and `before` must broadcast to it. Even if no image flips, the interval has a width:

    >>> drop([True] * 50, [True] * 50).metric().interval_text("points")
    '−7.1 to 7.1'
    """
    was, now = np.asarray(before, dtype=bool), np.asarray(after, dtype=bool)
    n, lost, gained = len(now), (was & ~now).sum(axis=0), (~was & now).sum(axis=0)
    z = ndtri((1 + level) / 2)
    low, high = -_tango_upper(gained, lost, n, z), _tango_upper(lost, gained, n, z)

    @cache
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
    """A function of the means of `values`, which is (units, ...), with a Bayesian bootstrap interval.

    `statistic` gets the means of many reweighted samples at once, as (draws, ...), and returns one result for each:

    >>> costs = [[2, 1], [4, 1], [3, 2], [3, 2]]
    >>> bootstrap(costs, lambda means: means[:, 0] / means[:, 1], seed=0).metric().value
    2.0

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
            low, high = draw_limits(value, draws, n, level)
        return Estimate(value, np.clip(low, *bounds), np.clip(high, *bounds), n, lambda: draws, level, at_level)

    return at_level(level)


def _draws(data: NDArray[Any], seed: int, extremes: Sequence[ArrayLike]) -> Floats:
    """Column means by case and draw. The weights depend only on the seed and on the number of rows."""
    rng = generator(seed, "bootstrap")
    totals, weights = _weighted_totals(data, rng)
    half = rng.gamma(0.5, size=weights.shape)
    return np.stack([(totals + half * np.asarray(row)) / (weights + half) for row in extremes] or [totals / weights])


def draw_limits(value: Floats | float, draws: Floats, n: int, level: float) -> tuple[Floats, Floats]:
    """Return the limits that hold the middle `level` of the draws, which are by case and then by draw."""
    lows, highs = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=1)
    return _spanning_the_cases(value, lows, highs, n, level)


def far_limits(value: Floats | float, draws: Floats, n: int, level: float) -> tuple[Floats, Floats]:
    """Return `draw_limits`, made safe for the very high levels that many comparisons need.

    No quantile lies beyond the last draw, so 4,000 draws hold no tail of 1e-5. Where a tail has few draws, the limits
    also reach those of a normal curve: mean ± z × standard deviation.
    """
    low, high = draw_limits(value, draws, n, level)
    tail = (1 - level) / 2
    if tail * _DRAWS >= _FEWEST_DRAWS_IN_A_TAIL:
        return low, high
    mean, reach = draws.mean(axis=1), ndtri(1 - tail) * draws.std(axis=1)
    normal_low, normal_high = _spanning_the_cases(value, mean - reach, mean + reach, n, level)
    return np.fmin(low, normal_low), np.fmax(high, normal_high)


def _spanning_the_cases(
    value: Floats | float, lows: Floats, highs: Floats, n: int, level: float
) -> tuple[Floats, Floats]:
    """Return the widest of the cases' limits, around `value`."""
    # Bootstrap quantiles are too narrow in small samples; this brings a mean's up to Student's.
    upper = (1 + level) / 2
    widen = stdtrit(n - 1, upper) / ndtri(upper) * np.sqrt((n + 1) / (n - 1))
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
