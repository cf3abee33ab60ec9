"""Estimates with 95% intervals, which say how far a number might move on another sample of images.

Every function takes one row for each independent unit: an image, or a pair. Further axes give one estimate each.
"""

from freqaudit.stats.differences import difference, paired_difference
from freqaudit.stats.estimates import LEVEL, Better, Estimate, Floats, Metric, Unit, simultaneous
from freqaudit.stats.intervals import bootstrap, drop, rate, wilson

__all__ = [
    "LEVEL",
    "Better",
    "Estimate",
    "Floats",
    "Metric",
    "Unit",
    "bootstrap",
    "difference",
    "drop",
    "paired_difference",
    "rate",
    "simultaneous",
    "wilson",
]
