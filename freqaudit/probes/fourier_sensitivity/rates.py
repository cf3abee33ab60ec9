"""The unsmoothed mean harm in groups of directions: by range, by ring and by orientation."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from freqaudit import Metric, SampleInfo, fourier, stats
from freqaudit.fourier import Floats, Ints
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.trials import Trials

RANGES = ("low", "mid", "high")
_ORIENTATIONS = ("vertical", "diagonal", "horizontal")


@dataclass(frozen=True)
class Standout:
    """An orientation whose stripes clearly differ from both others."""

    orientation: str
    extent: str
    """Whether they do "most" or "least" harm."""


def rates_by_range(trials: Trials, info: SampleInfo) -> dict[str, Metric]:
    """Return the mean harm in each of `RANGES` that was tried, by its name."""
    ranges, tally = _tally(trials, range_of(*fourier.frequencies(info.shape), info.shape))
    return _estimate_rates(tally, info).metrics([RANGES[index] for index in ranges], better="lower")


def radial_table(trials: Trials, window: int | None, info: SampleInfo) -> pd.DataFrame:
    """Return a row for each of up to ten rings, with its mean radius and its mean harm."""
    radius_of_cell = fourier.radius(*fourier.frequencies(info.shape), info.shape)
    cells = tuple(directions_within(info.shape, window).T)  # As an index, it picks each direction's cell from a grid.
    radii = radius_of_cell[cells]
    ring_of_cell = np.searchsorted(_ring_edges(radii, window, info.shape) + 1e-9, radius_of_cell)
    rings, tally = _tally(trials, ring_of_cell)
    mean_radii = [radii[ring_of_cell[cells] == ring].mean() for ring in rings]
    return pd.DataFrame({"radius": mean_radii, **_estimate_rates(tally, info).columns(trials.column)})


def _ring_edges(radii: Floats, window: int | None, shape: fourier.Shape) -> Floats:
    """Return the nine radii that part ten rings."""
    if window is None:
        # The ranges are then sampled at different rates, so no ring may straddle N/6 or N/3. Steps of N/18 land on
        # both.
        return np.arange(1, 10) * min(shape) / 18
    return np.arange(1, 10) * radii.max() / 10


def rates_by_orientation(
    trials: Trials, window: int | None, info: SampleInfo
) -> tuple[dict[str, Metric], Standout | None]:
    """Return the mean harm of each orientation by its name, and the orientation that stands out, if any.

    Unless all three orientations have trials, it returns no rates and None.
    """
    height, width = info.shape
    u, v = fourier.frequencies(info.shape)
    angle_from_vertical = np.arctan2(abs(u) / height, abs(v) / width)
    orientation_of_cell = np.digitize(angle_from_vertical, [math.pi / 8, 3 * math.pi / 8])
    # Only a circle counts, since the corners of the spectrum hold only diagonal stripes, and finer ones.
    is_inside = fourier.radius(u, v, info.shape) <= min(window or math.inf, min(info.shape) / 2)
    outside = len(_ORIENTATIONS)  # The cells beyond the circle make a fourth group, which is dropped below.
    groups, tally = _tally(trials, np.where(is_inside, orientation_of_cell, outside))
    if np.count_nonzero(groups != outside) < len(_ORIENTATIONS):
        return {}, None
    tally = tally[:, :, :outside]
    return _estimate_rates(tally, info).metrics(_ORIENTATIONS, better="lower"), _standout(tally, info)


def _standout(tally: Floats, info: SampleInfo) -> Standout | None:
    """Return the orientation that clearly does most harm, or else one that clearly does least, or else None."""
    # Each column subtracts one orientation from another: 0 - 1, 0 - 2, 1 - 0, 1 - 2, 2 - 0 and 2 - 1.
    differences = (np.eye(3)[[0, 0, 1, 1, 2, 2]] - np.eye(3)[[1, 2, 0, 2, 0, 1]]).T
    gaps = info.bootstrap(
        tally,
        lambda means: _rates(means) @ differences,
        extremes=_extremes(tally, failing_groups=np.eye(3), info=info),
        level=stats.simultaneous(3),  # The six differences are three pairs, each taken both ways.
    )
    for extent, is_clear_gap in (("most", gaps.low > 0), ("least", gaps.high < 0)):
        differs_from_both = is_clear_gap.reshape(3, 2).all(axis=1)
        if differs_from_both.any():
            return Standout(orientation=_ORIENTATIONS[differs_from_both.argmax()], extent=extent)
    return None


def _tally(trials: Trials, group_of_cell: Ints) -> tuple[Ints, Floats]:
    """Return the groups of directions that have trials, and their tally.

    A tally is an array of images × 2 × groups. Its middle axis holds the total harm, and then the number of trials.
    """
    size = (trials.image_count, group_of_cell.max() + 1)
    image_and_group = np.ravel_multi_index((trials.image, group_of_cell[trials.u, trials.v]), size)
    harms = np.bincount(image_and_group, weights=trials.harm, minlength=math.prod(size)).reshape(size)
    counts = np.bincount(image_and_group, minlength=math.prod(size)).reshape(size)
    groups = np.flatnonzero(counts.any(axis=0))
    tally = np.stack([harms, counts], axis=1)[:, :, groups].astype(float)
    tally[:, 0] = trials.for_bootstrap(tally[:, 0])
    return groups, tally


def _rates(mean_tallies: Floats) -> Floats:
    """Return each group's harm over its number of trials, as draws × groups, from means of draws × 2 × groups."""
    return mean_tallies[:, 0] / mean_tallies[:, 1]


def _estimate_rates(tally: Floats, info: SampleInfo) -> stats.Estimate:
    """Return each group's mean harm, with a bootstrap interval."""
    none_or_all = np.array([[0], [1]])  # One imagined image fails in no group, and the other in every group.
    extremes = _extremes(tally, failing_groups=none_or_all, info=info)
    return info.bootstrap(tally, _rates, extremes=extremes, bounds=info.outcome.bounds)


def _extremes(tally: Floats, failing_groups: Floats, info: SampleInfo) -> list[Floats]:
    """Return the bootstrap's `extremes`: the tally of one imagined image for each row of `failing_groups`.

    That image has the usual number of trials in each group. It fails all of them where its row is 1, and none where
    it is 0. For shifts, which need no extremes, the list is empty.
    """
    counts = tally[:, 1]
    usual_counts = counts.sum(axis=0) / np.count_nonzero(counts, axis=0)
    return info.outcome.extremes(np.stack([fails * usual_counts, usual_counts]) for fails in failing_groups)
