"""Smooths scattered trials over the spectrum, as much as best predicts the trials of other images."""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from freqaudit import fourier
from freqaudit.fourier import Floats, Ints, Shape

_FOLDS = 5
_NARROWEST, _RUNGS = 0.3, 14
_GROWTHS = (0, 0.25, 0.5)  # A map often changes fastest near its centre.
_PRIOR_WEIGHT = 1e-3
_MOST_CELLS_ACROSS = 400


class Lattice:
    """The cells that a map has: all within its window or, for a very large image, every few."""

    def __init__(self, shape: Shape, window: int | None) -> None:
        self._stretch = np.array(shape) / min(shape)
        # The DFT's grid wraps round, so a window keeps a margin beyond its edge.
        extent = np.minimum(shape, np.ceil(self._stretch * (3 * window + 4)) if window else shape).astype(int)
        self.step = math.ceil(extent.min() / _MOST_CELLS_ACROSS)
        height, width = -(-extent // self.step)
        self.size = (int(height), int(width))
        u, v = fourier.frequencies(self.size)
        self.radius = np.maximum(fourier.radius(u * self.step, v * self.step, shape) / self.step, 1)

    def cells(self, u: Ints, v: Ints) -> tuple[Ints, Ints]:
        return np.rint(u / self.step).astype(int) % self.size[0], np.rint(v / self.step).astype(int) % self.size[1]

    def blur(self, grids: Floats, width: float) -> Floats:
        down, along = (_gaussian(size, float(width * own)) for size, own in zip(self.size, self._stretch, strict=True))
        return down @ grids @ along


@dataclass(frozen=True)
class Fit:
    grid: Floats
    held_out: Floats
    """For each trial, the value there from other images alone."""
    variance: Floats
    """Of the grid, from the noise of the trials."""
    widths: Floats
    """Of the Gaussian at each cell."""

    def __add__(self, other: "Fit") -> "Fit":
        return Fit(self.grid + other.grid, self.held_out + other.held_out, self.variance + other.variance, self.widths)

    def trusted(self, values: Floats, weights: Floats) -> "Fit":
        """Scaled down to the part that clearly repeats on other images. For what may well be all noise."""
        power = float((weights * self.held_out**2).sum()) + 1e-12
        slope = (weights * self.held_out * values).sum() / power
        error = math.sqrt(((weights * self.held_out * (values - slope * self.held_out)) ** 2).sum()) / power
        share = float(np.clip(slope - error, 0, 1))
        return Fit(share * self.grid, share * self.held_out, share**2 * self.variance, self.widths)


class Smoother:
    def __init__(self, lattice: Lattice, u: Ints, v: Ints, image: Ints, rarity: Floats) -> None:
        """`rarity` weighs each trial, so that directions that were tried less often count as much."""
        self.lattice, self.cells, self._rarity, self._fold = lattice, lattice.cells(u, v), rarity, image % _FOLDS
        self._ladder = np.geomspace(_NARROWEST, min(lattice.size) / 4, _RUNGS)
        self._radius = lattice.radius / np.median(lattice.radius[self.cells])
        slots = np.ravel_multi_index((self._fold, *self.cells), (_FOLDS, *lattice.size))
        tried, self._slot = np.unique(slots, return_inverse=True)
        self._tried = np.unravel_index(tried, (_FOLDS, *lattice.size))

    def fit(self, values: Floats, weights: Floats, *, mirrored: bool = False) -> Fit:
        """A weighted mean of the nearby values, or 0 far from any. With `mirrored`, (u, v) pools with (u, -v)."""
        sums = self._by_fold([self._rarity * weights * values, self._rarity * weights], mirrored=mirrored)
        fold, row, column = self._tried
        wholes, fits = [], []
        for width in self._ladder:
            blurred = self.lattice.blur(sums, width)
            wholes.append(blurred.sum(axis=1))
            total, weight = wholes[-1][:, row, column] - blurred[:, fold, row, column]
            fits.append(total / (weight + _PRIOR_WEIGHT))
        places = self._best_places(np.array(fits), self._by_slot(weights * values), self._by_slot(weights))
        held_out = _between_rungs(np.array(fits), places[row, column])[self._slot]
        totals, counts = np.stack(wholes, axis=1)
        squares = self._by_fold([(self._rarity * weights * (values - held_out)) ** 2], mirrored=mirrored).sum(
            axis=(0, 1)
        )
        noise = np.array([self.lattice.blur(squares, width / math.sqrt(2)) for width in self._ladder])
        grid, variance = (
            _between_rungs(own, places)
            for own in (totals / (counts + _PRIOR_WEIGHT), noise / (counts + _PRIOR_WEIGHT) ** 2)
        )
        return Fit(grid, held_out, variance, np.exp(np.interp(places, range(_RUNGS), np.log(self._ladder))))

    def wider(self, grid: Floats, widths: Floats) -> Floats:
        """A grid, blurred by another width at each cell."""
        tried = self._by_fold([self._rarity]).sum(axis=(0, 1))
        blurred = np.array([self.lattice.blur(np.stack([tried * grid, tried]), width) for width in self._ladder])
        return _between_rungs(
            (blurred[:, 0] + _PRIOR_WEIGHT * grid) / (blurred[:, 1] + _PRIOR_WEIGHT), self._places(widths)
        )

    def _by_slot(self, amounts: Floats) -> Floats:
        """Summed for each cell that a fold tried."""
        return np.bincount(self._slot, amounts).astype(float)

    def _by_fold(self, amounts: list[Floats], *, mirrored: bool = False) -> Floats:
        """By amount and fold, the sum in each cell. (u, v) and (-u, -v) are one wave."""
        grids = np.zeros((len(amounts), _FOLDS, *self.lattice.size), np.float32)
        fold, row, column = self._tried
        grids[:, fold, row, column] = list(map(self._by_slot, amounts))
        for axes in [(-2, -1), *[(-1,)] * mirrored]:
            grids = grids + np.roll(np.flip(grids, axes), 1, axes)
        return grids

    def _best_places(self, fits: Floats, totals: Floats, counts: Floats) -> Floats:
        """Each cell's width, as a place on the ladder."""
        radii = self._radius[self._tried[1:]]

        def loss(choice: tuple[float, float]) -> float:
            """The held-out trials' squared error, but for a constant."""
            fit = _between_rungs(fits, self._places(choice[0] * radii ** choice[1]))
            return float((counts * fit**2 - 2 * totals * fit).sum())

        rough = self._ladder[::-1][
            (np.square(fits) @ counts - 2 * fits @ totals)[::-1].argmin()
        ]  # Ties go to the widest.
        nearby = rough * (self._ladder[1] / self._ladder[0]) ** np.linspace(1, -1, 7)
        width, growth = min(product(nearby.tolist(), _GROWTHS), key=loss)
        return self._places(width * self._radius**growth)

    def _places(self, widths: Floats) -> Floats:
        return np.interp(np.log(widths), np.log(self._ladder), range(_RUNGS))


def _between_rungs(by_rung: Floats, places: Floats) -> Floats:
    lower = np.minimum(places.astype(int), _RUNGS - 2)
    below, above = (np.take_along_axis(by_rung, rung[None], axis=0)[0] for rung in (lower, lower + 1))
    return below + (places - lower) * (above - below)


@lru_cache(maxsize=4 * _RUNGS)
def _gaussian(size: int, width: float) -> Floats:
    apart = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    # The cap keeps the far tail out of the denormal numbers, which are slow.
    return np.exp(-np.minimum(0.5 * (np.minimum(apart, size - apart) / width) ** 2, 30)).astype(np.float32)
