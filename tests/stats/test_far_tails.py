"""Paired intervals hold at the very high levels that a comparison of many models needs."""

from math import comb

import numpy as np
import pytest
from gate import share_with_a_false_winner
from scipy.special import ndtri

from freqaudit import stats


@pytest.mark.parametrize("models", [2, 8, 24])
def test_a_large_samples_interval_reaches_as_far_as_a_normal_one(models):
    right = np.random.default_rng(0).random((2000, 2)) < 0.7
    level = stats.simultaneous(9 * comb(models, 2))
    standard_error = np.std(right[:, 0].astype(float) - right[:, 1]) / 2000**0.5
    rates = stats.rate(right)
    gap = stats.paired_difference(rates.metric(0), rates.metric(1), level)
    reach = ndtri((1 + level) / 2) * standard_error
    assert [gap.value - gap.low, gap.high - gap.value] == pytest.approx([reach, reach], rel=0.07)


def test_a_real_lead_is_still_clear_among_many_models():
    right = np.random.default_rng(0).random((1000, 2)) < [0.8, 0.65]
    rates = stats.rate(right)
    assert stats.paired_difference(rates.metric(0), rates.metric(1), stats.simultaneous(9 * comb(24, 2))).above(0)


@pytest.mark.slow
def test_equally_good_models_rarely_have_a_winner():
    assert share_with_a_false_winner(models=13, repeats=100, images=400) <= 0.05
