"""Estimates the error rate of every direction from a few directions on each image."""

import numpy as np

from freqaudit.fourier import Floats, Ints, Shape

_FOLDS = 5
_PRIOR_WEIGHT = 1e-3


def estimate_map(image: Ints, u: Ints, v: Ints, error: Floats, weight: Floats, shape: Shape) -> tuple[Floats, float]:
    """The error rate on the DFT grid, and the width of the Gaussian that smoothed it.

    One row for each trial. `image` counts from 0, and `weight` is the inverse of the chance that the
    trial's direction was drawn. The width is the one that best predicts held-out images.
    """
    residual = error - _image_effects(image, error)[image]
    weight = weight / weight.mean()
    widths = np.geomspace(0.3, min(shape) / 4, 12)
    losses = np.zeros(len(widths))
    folds = image % _FOLDS
    for fold in np.unique(folds) if image.max() > 0 else ():
        fit, held = folds != fold, folds == fold
        grids = _grids(u[fit], v[fit], residual[fit], weight[fit], shape)
        losses += [np.square(_smooth(grids, width)[u[held], v[held]] - residual[held]).sum() for width in widths]
    width = float(widths[::-1][losses[::-1].argmin()])  # Ties go to the widest.
    return np.clip(_smooth(_grids(u, v, residual, weight, shape), width), 0, 1), width


def _image_effects(image: Ints, error: Floats) -> Floats:
    """How much more often than average each image fails, shrunk by how much of that is noise."""
    trials = np.bincount(image)
    rates = np.bincount(image, error) / trials
    noise = np.mean(rates * (1 - rates) / np.maximum(trials - 1, 1))
    reliability = max(0, 1 - noise / rates.var()) if rates.var() > 0 else 0
    return np.asarray(reliability * (rates - rates.mean()))


def _grids(u: Ints, v: Ints, values: Floats, weight: Floats, shape: Shape) -> Floats:
    """The weighted sum and the weight in each cell, and in its mirror image."""
    grids = np.zeros((2, *shape))
    for sign in (1, -1):
        cells = np.ravel_multi_index((sign * u, sign * v), shape, mode="wrap")
        for grid, amounts in zip(grids, (weight * values, weight), strict=True):
            grid += np.bincount(cells, amounts, grid.size).reshape(shape)
    return grids


def _smooth(grids: Floats, width: float) -> Floats:
    """A weighted mean of the nearby trials. Far from any, it falls back on a wide one."""
    shape = grids.shape[1:]

    def blur(cycles: float) -> Floats:
        down, along = (_periodic_gaussian(size, cycles * size / min(shape)) for size in shape)
        return np.asarray(down @ grids @ along)

    (total, weight), (wide_total, wide_weight) = blur(width), blur(min(shape) / 4)
    return np.asarray((total + _PRIOR_WEIGHT * wide_total / wide_weight) / (weight + _PRIOR_WEIGHT))


def _periodic_gaussian(size: int, width: float) -> Floats:
    apart = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    # The cap keeps the far tail out of the denormal numbers, which are slow.
    return np.exp(-np.minimum(0.5 * (np.minimum(apart, size - apart) / width) ** 2, 100))
