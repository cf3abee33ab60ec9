"""Which Fourier directions each image is tried with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freqaudit import fourier
from freqaudit.fourier import Ints, Shape


def directions_within(shape: Shape, window: int | None) -> Ints:
    every = fourier.directions(shape)
    return every if window is None else every[fourier.radius(every[:, 0], every[:, 1], shape, "max") <= window]


def range_of(u: Ints, v: Ints, shape: Shape) -> Ints:
    """0, 1 or 2: for radii up to N/6, up to N/3, and beyond."""
    return np.searchsorted(np.array([1 / 6, 1 / 3]) * min(shape) + 1e-9, fourier.radius(u, v, shape))


@dataclass(frozen=True)
class Schedule:
    """Each image takes its quota from each shuffled pool, where the last left off, so all are tried equally often."""

    pools: list[Ints]
    quotas: list[int]

    def directions(self, positions: Sequence[int], trials: range) -> Ints:
        """(u, v), by trial and image."""
        parts, first = [], 0
        for pool, quota in zip(self.pools, self.quotas, strict=True):
            own_trials = np.arange(max(trials.start - first, 0), min(trials.stop - first, quota))
            parts.append(pool[np.add.outer(own_trials, np.multiply(positions, quota)) % len(pool)])
            first += quota
        return np.concatenate(parts)


def random_schedule(shape: Shape, window: int | None, count: int, rng: np.random.Generator) -> Schedule:
    """`count` directions for each image.

    The low range is under a tenth of the spectrum, so without a window each range gets an equal quota.
    """
    shuffled = rng.permutation(directions_within(shape, window))
    ranges = range_of(shuffled[:, 0], shuffled[:, 1], shape)
    pools = [shuffled[ranges == index] for index in np.unique(ranges)] if window is None else [shuffled]
    pools.sort(key=len)
    quotas: list[int] = []
    for pool in pools:  # Smallest first, so that the others take up what it can't.
        fair_share = -(-(count - sum(quotas)) // (len(pools) - len(quotas)))
        quotas.append(min(len(pool), fair_share))
    return Schedule(pools, quotas)
