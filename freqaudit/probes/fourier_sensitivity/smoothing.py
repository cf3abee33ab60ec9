"""Estimates the error rate of every direction from a few directions on each image, by smoothing."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit import fourier
from freqaudit.fourier import Floats, Ints, Shape

_FOLDS = 5
_SLACK = 3.84  # Chi-square at 95%, in units of one trial's variance.
_NARROWEST, _RUNGS = 0.3, 20
_GROWTHS = (0, 0.25, 0.5)  # A map often changes fastest near its centre.
_PRIOR_WEIGHT = 1e-3
_NARROWEST_SURROUNDINGS = 1.5
# At the best width, the squared bias of smoothing is half of its variance. The width that is chosen may be wider.
_BIAS_ALLOWANCE = 2
_TREND_WIDTH, _DEVIATIONS_OF_NOISE = 2.5, 2.5


@dataclass(frozen=True)
class Trials:
    """The rows as arrays: one trial for each wave that was added to an image."""

    shape: Shape
    image: Ints
    """Counted from 0."""
    u: Ints
    v: Ints
    error: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: pd.DataFrame, shape: Shape) -> Self:
        u, v, correct = (rows[name].to_numpy() for name in ("u", "v", "correct"))
        return cls(shape, pd.factorize(rows["id"])[0].astype(np.int32), u, v, ~correct)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        return type(self)(self.shape, self.image[chosen], self.u[chosen], self.v[chosen], self.error[chosen])

    def by_cell(self, amounts: Floats | NDArray[np.bool_] | None = None) -> Floats:
        """The sum of `amounts`, or the number of trials, in each cell of the DFT grid and in its mirror image."""
        cells = np.ravel_multi_index((self.u, self.v), self.shape, mode="wrap")
        grid = np.bincount(cells, amounts, self.shape[0] * self.shape[1]).reshape(self.shape).astype(float)
        places = np.arange(grid.size).reshape(self.shape)
        mirrors = np.roll(np.flip(places), 1, (0, 1))
        return grid + np.where(mirrors == places, 0, grid.ravel()[mirrors])


@dataclass(frozen=True)
class SmoothMap:
    """Grids in the DFT's order."""

    rate: Floats
    worth: Floats
    """How many images, each tried with that very direction, would give a rate as precise."""
    surroundings: Floats
    """The rate without the cell's own trials."""
    shown: Floats
    """The broad trend, and only as much of the finer features as noise can't explain."""
    width: float
    """At the median radius of the trials."""


def smooth_map(trials: Trials, chance: Floats) -> SmoothMap:
    """`chance` is how often each cell was to be tried. The Gaussian's width best predicts held-out images."""
    effects = _image_effects(trials)
    residual = trials.error - effects[trials.image]
    parts = []
    for fold in range(min(_FOLDS, len(effects))):
        held = trials.image % _FOLDS == fold
        own = trials.where(held)
        parts.append([own.by_cell(residual[held]), own.by_cell()])
    folds, weight = np.array(parts), chance.max() / chance
    whole = folds.sum(axis=0) * weight
    radius = np.maximum(fourier.radius(*fourier.frequencies(trials.shape), trials.shape), 1)
    radius /= np.median(radius[trials.u, trials.v])
    ladder = np.geomspace(_NARROWEST, min(trials.shape) / 4, _RUNGS)
    width, growth = _cross_validate(folds, weight, radius, ladder, _SLACK * residual.var())

    def at_each_cells_width(grid_for: Callable[[float], Floats]) -> Floats:
        places = _place(width * radius**growth, ladder)
        rungs = range(int(places.min()), int(np.ceil(places.max())) + 1)
        return np.sum([np.maximum(1 - np.abs(places - rung), 0) * grid_for(ladder[rung]) for rung in rungs], axis=0)

    smooth = _smoother(whole)
    rate = np.clip(at_each_cells_width(smooth), 0, 1)
    around = at_each_cells_width(lambda own: smooth(max(own, _NARROWEST_SURROUNDINGS), without_own_cell=True))
    under_kernel = at_each_cells_width(lambda own: _blur(whole[1], own) ** 2 / _blur(whole[1] * weight, own / 2**0.5))

    spread = max(float(np.mean(rate[trials.u, trials.v] * (1 - rate[trials.u, trials.v]))), 1e-9)
    between_images = min(effects.var() / spread, 1)
    variance = _BIAS_ALLOWANCE * (1 - between_images) / np.maximum(under_kernel, 1) + between_images / len(effects)
    trend = np.clip(at_each_cells_width(lambda own: smooth(_TREND_WIDTH * own)), 0, 1)
    noise = _DEVIATIONS_OF_NOISE * np.sqrt(residual.var() / np.maximum(under_kernel, 1))
    shown = rate - np.clip(rate - trend, -noise, noise)
    return SmoothMap(rate, 1 / variance, np.clip(around, 0, 1), shown, width)


def _cross_validate(folds: Floats, weight: Floats, radius: Floats, ladder: Floats, slack: float) -> tuple[float, float]:
    """The width where `radius` is 1, and the power of the radius with which it grows."""
    if len(folds) < 2:
        return float(ladder[-1]), 0
    tried = folds[:, 1] > 0
    totals, counts = (folds[:, part][tried] for part in (0, 1))
    from_other_folds = _smoother(((folds.sum(axis=0) - folds) * weight).swapaxes(0, 1))
    fits = np.array([from_other_folds(width, cells=tried) for width in ladder])
    radii, cells = np.broadcast_to(radius, tried.shape)[tried], np.arange(len(totals))

    def loss(choice: tuple[float, float]) -> float:
        """The held-out trials' squared error, but for a constant."""
        places = _place(choice[0] * radii ** choice[1], ladder)
        lower = np.minimum(places.astype(int), len(ladder) - 2)
        fit = fits[lower, cells] + (places - lower) * (fits[lower + 1, cells] - fits[lower, cells])
        return float((counts * fit**2 - 2 * totals * fit).sum())

    rough = ladder[::-1][(np.square(fits) @ counts - 2 * fits @ totals)[::-1].argmin()]  # Ties go to the widest.
    nearby = np.clip(rough * (ladder[1] / ladder[0]) ** np.linspace(1, -2, 10), ladder[0], ladder[-1])
    losses = {choice: loss(choice) for choice in product(nearby.tolist(), _GROWTHS)}
    best = min(losses, key=losses.__getitem__)
    # The loss is flat near its least. Of widths that it can't tell apart, the narrowest hides the least.
    return min(choice for choice in losses if choice[1] == best[1] and losses[choice] <= losses[best] + slack)


def _place(widths: Floats, ladder: Floats) -> Floats:
    return np.interp(np.log(widths), np.log(ladder), np.arange(len(ladder)))


def _image_effects(trials: Trials) -> Floats:
    """How much more often than average each image fails, shrunk by how much of that is noise."""
    counts = np.maximum(np.bincount(trials.image), 1)
    rates = np.bincount(trials.image, trials.error) / counts
    noise = np.mean(rates * (1 - rates) / np.maximum(counts - 1, 1))
    reliability = max(0, 1 - noise / rates.var()) if rates.var() > 0 else 0
    return reliability * (rates - rates.mean())


def _smoother(sums: Floats) -> Callable[..., Floats]:
    """Gives a weighted mean of the nearby trials, for any width. Far from any, it falls back on a wide one."""
    wide_total, wide_weight = _blur(sums, min(sums.shape[-2:]) / 4)
    fallback = _PRIOR_WEIGHT * wide_total / wide_weight

    def smooth(width: float, *, without_own_cell: bool = False, cells: Any = ...) -> Floats:
        total, weight = _blur(sums, width) - sums if without_own_cell else _blur(sums, width)
        return (total[cells] + fallback[cells]) / (weight[cells] + _PRIOR_WEIGHT)

    return smooth


def _blur(grids: Floats, cycles: float) -> Floats:
    shape = grids.shape[-2:]
    down, along = (_periodic_gaussian(size, float(cycles * size / min(shape))) for size in shape)
    return down @ grids @ along


@lru_cache(maxsize=4)
def _periodic_gaussian(size: int, width: float) -> Floats:
    apart = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    # The cap keeps the far tail out of the denormal numbers, which are slow.
    return np.exp(-np.minimum(0.5 * (np.minimum(apart, size - apart) / width) ** 2, 100))
