"""Which Fourier directions each image is tried with."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freqaudit import fourier
from freqaudit.fourier import Ints, Shape


def directions_within(shape: Shape, window: int | None) -> Ints:
    """Return a row (u, v) for each direction with |u| and |v| up to `window`, or for all of them."""
    directions = fourier.directions(shape)
    if window is None:
        return directions
    u, v = directions.T
    return directions[fourier.radius(u, v, shape, "max") <= window]


def range_of(u: Ints, v: Ints, shape: Shape) -> Ints:
    """Return 0, 1 or 2 for each direction: for radii up to N/6, up to N/3, and beyond."""
    last_radii = np.array([1 / 6, 1 / 3]) * min(shape) + 1e-9
    return np.searchsorted(last_radii, fourier.radius(u, v, shape))


@dataclass(frozen=True)
class Schedule:
    """Which direction each image gets in each of its trials.

    Each image takes its quota from each pool, starting where the image before it left off. So the directions of one
    pool are all tried about equally often.
    """

    pools: list[Ints]
    """Each pool is an array of shuffled rows (u, v)."""
    quotas: list[int]
    """How many of an image's trials come from each pool. Its first trials are from the first pool."""

    def directions(self, positions: Sequence[int], trials: range) -> Ints:
        """Return an array of trials × images × (u, v), for the images at these positions in the sample."""
        parts = []
        earlier_trials = 0
        for pool, quota in zip(self.pools, self.quotas, strict=True):
            # These are the wanted trials that this pool serves, counted from the pool's own first trial.
            trials_in_pool = np.arange(max(trials.start - earlier_trials, 0), min(trials.stop - earlier_trials, quota))
            start_of_each_image = np.multiply(positions, quota)
            parts.append(pool[np.add.outer(trials_in_pool, start_of_each_image) % len(pool)])
            earlier_trials += quota
        return np.concatenate(parts)


def random_schedule(shape: Shape, window: int | None, count: int, rng: np.random.Generator) -> Schedule:
    """Return a schedule of `count` directions for each image.

    The low range is under a tenth of the spectrum, so a plain random draw would seldom try it. Without a window, each
    range is therefore a pool of its own, and the pools share `count` as equally as their sizes allow.
    """
    shuffled = rng.permutation(directions_within(shape, window))
    if window is None:
        ranges = range_of(shuffled[:, 0], shuffled[:, 1], shape)
        pools = [shuffled[ranges == index] for index in np.unique(ranges)]
    else:
        pools = [shuffled]
    pools.sort(key=len)
    quotas: list[int] = []
    for pool in pools:  # The smallest comes first, so that larger pools take up any share that it can't fill.
        trials_left = count - sum(quotas)
        pools_left = len(pools) - len(quotas)
        quotas.append(min(len(pool), math.ceil(trials_left / pools_left)))
    return Schedule(pools, quotas)
