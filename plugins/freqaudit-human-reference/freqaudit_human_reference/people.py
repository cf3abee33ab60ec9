"""What people did: counts from the raw data of Geirhos et al. (2018, 2019) and their observers, CC BY 4.0."""

import math
from typing import NamedTuple

SHAPE_BIAS = 9236 / (9236 + 398)
"""The share of decisions for the shape, among ten observers' decisions for either cue."""
SHAPE_BIAS_RANGE = (727 / (727 + 64), 1031 / (1031 + 14))
"""The lowest and the highest of those observers' own shares."""

# Under each filter: the images that one observer saw, and those of one category that all six saw between them.
TRIALS_AN_OBSERVER = 160
TRIALS_A_CATEGORY = 60


class Observed(NamedTuple):
    """The counts of right answers that six observers gave under one filter."""

    worst_observer: int
    best_observer: int
    by_category: tuple[int, ...]
    """Those of all six together, in the order of `CATEGORIES`."""


# By the filter's σ, from the unfiltered image to the harshest.
LOW_PASS: dict[float, Observed] = {
    0: Observed(111, 153, (58, 42, 56, 52, 56, 55, 58, 49, 47, 53, 44, 58, 51, 48, 46, 52)),
    1: Observed(95, 149, (57, 47, 51, 45, 50, 53, 58, 48, 43, 48, 45, 50, 51, 41, 40, 49)),
    3: Observed(87, 133, (52, 34, 51, 46, 44, 44, 56, 42, 38, 47, 36, 40, 54, 31, 28, 46)),
    5: Observed(75, 112, (50, 29, 32, 33, 40, 31, 50, 31, 36, 37, 21, 41, 42, 26, 21, 40)),
    7: Observed(58, 91, (42, 23, 23, 18, 28, 26, 43, 31, 26, 32, 27, 29, 47, 25, 14, 32)),
    10: Observed(38, 66, (31, 25, 12, 14, 20, 12, 33, 19, 12, 28, 19, 11, 29, 15, 9, 11)),
    15: Observed(20, 39, (23, 11, 0, 16, 20, 12, 14, 14, 4, 14, 10, 5, 13, 12, 7, 3)),
    40: Observed(10, 14, (9, 1, 3, 3, 4, 9, 8, 12, 1, 12, 0, 2, 4, 1, 4, 1)),
}
HIGH_PASS: dict[float, Observed] = {
    math.inf: Observed(115, 147, (54, 42, 54, 49, 50, 54, 57, 50, 47, 52, 53, 50, 57, 46, 47, 51)),
    3: Observed(108, 147, (50, 42, 55, 50, 46, 51, 60, 54, 48, 51, 41, 48, 59, 42, 39, 50)),
    1.5: Observed(76, 145, (57, 36, 51, 46, 47, 44, 52, 43, 40, 48, 33, 48, 57, 35, 30, 35)),
    1: Observed(79, 140, (46, 27, 42, 36, 42, 47, 56, 40, 32, 45, 33, 36, 53, 31, 29, 41)),
    0.7: Observed(47, 118, (37, 20, 40, 26, 29, 20, 52, 30, 25, 34, 13, 33, 48, 17, 25, 29)),
    0.55: Observed(23, 100, (29, 13, 20, 20, 22, 11, 38, 17, 17, 29, 5, 7, 31, 10, 20, 17)),
    0.45: Observed(7, 36, (6, 4, 1, 4, 12, 3, 11, 7, 4, 9, 3, 2, 5, 4, 13, 5)),
    0.4: Observed(9, 14, (5, 2, 1, 5, 5, 2, 7, 10, 1, 6, 1, 1, 2, 0, 17, 1)),
}
