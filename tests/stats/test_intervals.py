"""The intervals of `freqaudit.stats`, against their definitions and by how often they hold the truth."""

import numpy as np
import pytest
from interval_coverage import SCENARIOS, coverage
from scipy import optimize, stats as scipy_stats

from freqaudit import stats

REPEATS = 100
SIMULTANEOUS = {"largest drop", "peak ratio"}


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
def test_intervals_cover_about_95_percent(scenario):
    held = coverage(scenario, REPEATS)
    for name, outcomes in held.items():
        assert len(outcomes) > 0.9 * REPEATS, name
        # Fails where coverage is below 95% by more than the simulation's own noise.
        assert sum(outcomes) >= scipy_stats.binom.ppf(0.002, len(outcomes), 0.95), name
    if "many flips" in scenario or "paths" in scenario:
        pooled = np.concatenate([outcomes for name, outcomes in held.items() if name not in SIMULTANEOUS])
        assert pooled.mean() < 0.985


@pytest.mark.parametrize(("count", "total"), [(0, 10), (3, 17), (406, 451), (5, 5)])
def test_a_rate_has_wilsons_interval(count, total):
    ours = stats.rate(np.arange(total) < count).metric()
    assert (ours.low, ours.high) == pytest.approx(scipy_stats.binomtest(count, total).proportion_ci(method="wilson"))


@pytest.mark.parametrize(("lost", "gained", "total"), [(0, 0, 50), (1, 0, 200), (4, 16, 160), (9, 2, 23)])
def test_a_drops_limits_are_where_the_score_test_turns(lost, gained, total):
    """The constrained fit is found numerically here, and in closed form in the product."""
    index = np.arange(total)
    ours = stats.drop((index < lost) | (index >= lost + gained), index >= lost).metric()
    assert ours.value == (lost - gained) / total
    for delta in (ours.low, ours.high):

        def deviance(gain, delta=delta):
            chances = [gain + delta, gain, 1 - 2 * gain - delta]
            return -np.log(chances) @ [lost, gained, total - lost - gained]

        limits = (max(0, -delta), (1 - delta) / 2)
        gain = optimize.minimize_scalar(deviance, bounds=limits, options={"xatol": 1e-10}).x
        score = (lost - gained - total * delta) / np.sqrt(total * (2 * gain + delta * (1 - delta)))
        assert abs(score) == pytest.approx(1.96, abs=1e-3)


def test_a_bootstrap_of_a_mean_is_close_to_students_interval():
    values = np.random.default_rng(0).normal(size=12)
    ours, student = stats.bootstrap(values, seed=0).metric(), scipy_stats.ttest_1samp(values, 0).confidence_interval()
    assert ours.high - ours.low == pytest.approx(student.high - student.low, rel=0.05)
    assert stats.bootstrap(values, seed=0).metric() == ours


def test_extremes_keep_an_interval_open_when_nothing_happened():
    ours = stats.bootstrap(np.zeros(200), seed=0, extremes=[0, 1]).metric()
    assert ours.low == 0
    assert ours.high == pytest.approx(scipy_stats.beta.ppf(0.975, 0.5, 200.5), rel=0.1)


@pytest.mark.parametrize(
    "estimate",
    [
        lambda right, **level: stats.drop(np.ones_like(right), right, **level),
        lambda right, **level: stats.rate(right, **level)[:8],
        lambda right, **level: stats.bootstrap(right, seed=0, **level),
        lambda right, **level: stats.difference(stats.rate(right, **level), stats.rate(right[:50], **level)),
    ],
    ids=["drop", "rate", "bootstrap", "difference"],
)
def test_a_maximum_has_simultaneous_intervals_unasked(estimate):
    right = np.random.default_rng(0).random((101, 8)) < 0.7
    assert estimate(right).maximum() == estimate(right, level=stats.simultaneous(8)).maximum()


def test_the_interval_of_a_maximum_of_equal_drops_holds_the_truth():
    rng, clean = np.random.default_rng(0), np.ones((199, 1))
    maxima = [stats.drop(clean, rng.random((199, 12)) > 0.3).maximum() for _ in range(40)]
    assert sum(metric.low <= 0.3 <= metric.high for metric in maxima) >= 38


def test_a_model_differs_from_its_copy_by_little_in_its_largest_drop():
    right = np.random.default_rng(0).random((300, 5)) > [0.3, 0.28, 0.25, 0.2, 0.1]
    first, second = (stats.drop(np.ones((300, 1)), right).maximum() for _ in range(2))
    gap = stats.paired_difference(first, second)
    assert -0.03 < gap.low < gap.value == 0 < gap.high < 0.03
