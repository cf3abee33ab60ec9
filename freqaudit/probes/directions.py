"""Which Fourier directions each image is tried with."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from freqaudit import fourier
from freqaudit.fourier import Ints, Shape

RANGES = ("low", "mid", "high")


def directions_within(shape: Shape, window: int | None) -> Ints:
    every = fourier.directions(shape)
    return every if window is None else every[fourier.radius(every[:, 0], every[:, 1], shape, "max") <= window]


def range_of(u: Ints, v: Ints, shape: Shape) -> Ints:
    """An index into RANGES: radii up to N/6, up to N/3, and beyond."""
    return np.searchsorted(np.array([1 / 6, 1 / 3]) * min(shape) + 1e-9, fourier.radius(u, v, shape))


@dataclass(frozen=True)
class Deal:
    """Shuffled pools of directions, dealt round the sample so that each is tried about equally often."""

    pools: list[Ints]
    quotas: list[int]

    def hands(self, positions: Sequence[int], turns: range) -> Ints:
        """The direction (u, v) for each of these turns and images."""
        cards, first = [], 0
        for pool, quota in zip(self.pools, self.quotas, strict=True):
            own_turns = np.arange(max(turns.start - first, 0), min(turns.stop - first, quota))
            cards.append(pool[np.add.outer(own_turns, np.multiply(positions, quota)) % len(pool)])
            first += quota
        return np.concatenate(cards)


def deal(shape: Shape, window: int | None, count: int, rng: np.random.Generator) -> Deal:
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
    return Deal(pools, quotas)
