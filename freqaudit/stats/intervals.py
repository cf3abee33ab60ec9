"""Intervals for a rate, for its fall, and for any function of means."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from freqaudit.base.digests import generator
from freqaudit.stats.estimates import LEVEL, Estimate, Floats, z_score

_DRAWS = 4000
_FEWEST_DRAWS_IN_A_TAIL = 10
_MOST_UNITS = 5000
_WEIGHTS_AT_ONCE = 2_000_000
_BISECTIONS = 50


def rate(successes: ArrayLike, level: float = LEVEL) -> Estimate:
    """Return the share of true values, with Wilson's interval. `successes` is (units, ...).

    >>> rate([True] * 45 + [False] * 5).metric().interval_text("percent")
    '78.6% to 95.7%'
    """
    outcomes = np.asarray(successes, dtype=bool)
    share = outcomes.mean(axis=0)
    n = len(outcomes)
    low, high = wilson(share, n, level)
    draws = cache(partial(_reweighted_means, outcomes, seed=0, extremes=(0, 1)))
    return Estimate(share, low, high, n=n, draws=draws, level=level, at_level=partial(rate, outcomes))


def wilson(share: Floats, n: Floats | int, level: float = LEVEL) -> tuple[Floats, Floats]:
    """Return Wilson's low and high limits for shares p of `n` trials, each of the shape of `share`.

    The limits are (np + z²/2 ± z √(np(1 - p) + z²/4)) / (n + z²).
    """
    z = z_score(level)
    centre = (n * share + z**2 / 2) / (n + z**2)
    half_width = z * np.sqrt(n * share * (1 - share) + z**2 / 4) / (n + z**2)
    return np.clip(centre - half_width, 0, share), np.clip(centre + half_width, share, 1)


def drop(before: ArrayLike, after: ArrayLike, level: float = LEVEL) -> Estimate:
    """Return the fall in a rate between two measurements of the same units, with Tango's score interval.

    `after` is (units, ...), and `before` must broadcast to it. Even if no image flips, the interval has a width:

    >>> drop([True] * 50, [True] * 50).metric().interval_text("points")
    '−7.1 to 7.1'
    """
    was, now = np.asarray(before, dtype=bool), np.asarray(after, dtype=bool)
    n = len(now)
    lost = (was & ~now).sum(axis=0)
    gained = (~was & now).sum(axis=0)
    z = z_score(level)
    high = _tango_upper_limit(lost, gained, n, z)
    low = -_tango_upper_limit(gained, lost, n, z)  # The least fall is the greatest rise.

    @cache
    def draws() -> Floats:
        return _reweighted_means(was.astype(float) - now, seed=0, extremes=(-1, 1))

    return Estimate((lost - gained) / n, low, high, n=n, draws=draws, level=level, at_level=partial(drop, was, now))


def _tango_upper_limit(lost: Floats, gained: Floats, n: int, z: float) -> Floats:
    """Return the largest fall δ that Tango's score test does not reject, found by bisection.

    The test rejects δ if (nδ - lost + gained)² > z² n (2g + δ(1 - δ)). Here g is the likeliest rate of gains given δ:
    the larger root of 2n g² + linear × g - gained × δ(1 - δ) = 0.
    """
    # The limit lies between `inside`, a fall that the test accepts, and `outside`, which starts at the largest fall.
    inside = (lost - gained) / n
    outside = np.ones(np.shape(lost))
    for _ in range(_BISECTIONS):
        delta = (inside + outside) / 2
        linear = (2 * n - lost + gained) * delta - lost - gained
        gain_rate = (np.sqrt(linear**2 + 8 * n * gained * delta * (1 - delta) + 1e-9) - linear) / (4 * n)
        rejected = (n * delta - lost + gained) ** 2 > z**2 * n * (2 * gain_rate + delta * (1 - delta))
        inside = np.where(rejected, inside, delta)
        outside = np.where(rejected, delta, outside)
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
    """Return a function of the means of `values`, which is (units, ...), with a Bayesian bootstrap interval.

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
            return Estimate(value, low=value * np.nan, high=value * np.nan, n=n)
        draws = np.stack([statistic(means) for means in _reweighted_means(data, seed, extremes)])

    def at_level(level: float) -> Estimate:
        with np.errstate(invalid="ignore"):
            low, high = draw_limits(value, draws, n, level)
        low, high = np.clip(low, *bounds), np.clip(high, *bounds)
        return Estimate(value, low, high, n=n, draws=lambda: draws, level=level, at_level=at_level)

    return at_level(level)


def _reweighted_means(data: NDArray[Any], seed: int, extremes: Sequence[ArrayLike]) -> Floats:
    """Return the means of the rows of `data` under random weights, as (cases, draws, ...).

    Each of `extremes` makes one case, and without any there is a single case. The weights depend only on the seed and
    on the number of rows, so that two models' draws on the same images can be paired.
    """
    rng = generator(seed, "bootstrap")
    totals, weights = _weighted_totals(data, rng)
    half_weight = rng.gamma(0.5, size=weights.shape)  # A whole observation's weight is Gamma(1).
    cases = [(totals + half_weight * np.asarray(row)) / (weights + half_weight) for row in extremes]
    if not cases:
        cases = [totals / weights]
    return np.stack(cases)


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
    mean = draws.mean(axis=1)
    reach = ndtri(1 - tail) * draws.std(axis=1)
    normal_low, normal_high = _spanning_the_cases(value, mean - reach, mean + reach, n, level)
    return np.fmin(low, normal_low), np.fmax(high, normal_high)


def _spanning_the_cases(
    value: Floats | float, lows: Floats, highs: Floats, n: int, level: float
) -> tuple[Floats, Floats]:
    """Return the widest of the cases' limits, around `value`."""
    # Bootstrap limits are too narrow in small samples, so they are stretched until a mean's match Student's interval.
    # The root is there since this bootstrap's variance of a mean is (n - 1) / (n + 1) times the unbiased one.
    student_t = stdtrit(n - 1, (1 + level) / 2)
    stretch = student_t / z_score(level) * np.sqrt((n + 1) / (n - 1))
    reach_below = np.maximum(value - lows.min(axis=0), 0)
    reach_above = np.maximum(highs.max(axis=0) - value, 0)
    return value - stretch * reach_below, value + stretch * reach_above


def _weighted_totals(data: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return, for each draw, the rows summed with exponential weights, and the sum of those weights."""
    units = np.column_stack([data.reshape(len(data), -1), np.ones(len(data))])  # The last column sums the weights.
    if len(units) > _MOST_UNITS:  # Random groups of rows are independent units too, and far fewer.
        group_starts = np.arange(_MOST_UNITS) * len(units) // _MOST_UNITS
        units = np.add.reduceat(rng.permutation(units), group_starts)
    draws_at_once = max(1, _WEIGHTS_AT_ONCE // len(units))
    chunk_sizes = [min(draws_at_once, _DRAWS - start) for start in range(0, _DRAWS, draws_at_once)]
    sums = np.concatenate([rng.standard_exponential((size, len(units))) @ units for size in chunk_sizes])
    row_shape = data.shape[1:]
    totals = sums[:, :-1].reshape(_DRAWS, *row_shape)
    weights = sums[:, -1].reshape(_DRAWS, *(1 for _ in row_shape))
    return totals, weights
