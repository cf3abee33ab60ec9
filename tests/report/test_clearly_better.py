"""The one test of whether a model is clearly better than another."""

import pytest

from freqaudit import Metric
from freqaudit.report.differences import clearly_better_or_worse


@pytest.mark.parametrize(
    ("low", "high", "better", "margin", "standing"),
    [
        (0.01, 0.2, "higher", 0, "better"),
        (0.01, 0.2, "lower", 0, "worse"),
        (-0.2, -0.01, "higher", 0, "worse"),
        (-0.2, -0.01, "lower", 0, "better"),
        (0, 0.2, "higher", 0, None),
        (-0.2, -0.01, "higher", 0.01, None),
        (0.01, 0.2, "lower", 0.01, None),
        (0.01, 0.2, None, 0, None),
        (None, None, "higher", 0, None),
    ],
)
def test_the_whole_interval_must_lie_beyond_the_margin(low, high, better, margin, standing):
    difference = Metric(value=low, low=low, high=high, n=100)
    assert clearly_better_or_worse(difference, better, margin) == standing
