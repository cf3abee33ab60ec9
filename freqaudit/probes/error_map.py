"""Estimates the error rate of every direction from a few directions on each image, by smoothing."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from freqaudit.fourier import Floats
from freqaudit.probes.trials import Trials

_FOLDS = 5
_PRIOR_WEIGHT = 1e-3
_NARROWEST_SURROUNDINGS = 1.5
# At the best width in two dimensions, the squared bias of smoothing is half of its variance.
_BIAS_ALLOWANCE = 1.5


@dataclass(frozen=True)
class SmoothMap:
    """Grids in the DFT's order."""

    rate: Floats
    worth: Floats
    """How many images, each tried with that very direction, would give a rate as precise."""
    surroundings: Floats
    """The rate without the cell's own trials."""
    width: float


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
    whole = folds.sum(axis=0)

    def loss(width: float) -> float:
        """The held-out trials' squared error, but for a constant."""
        fits = [_smooth((whole - fold) * weight, width) for fold in folds if (whole - fold)[1].any()]
        return sum(
            float((count * fit**2 - 2 * total * fit).sum()) for fit, (total, count) in zip(fits, folds, strict=False)
        )

    width = float(min(np.geomspace(min(trials.shape) / 4, 0.3, 20), key=loss))  # Ties go to the widest.
    rate = np.clip(_smooth(whole * weight, width), 0, 1)
    surroundings = np.clip(_smooth(whole * weight, max(width, _NARROWEST_SURROUNDINGS), own_cell=0), 0, 1)

    spread = max(float(np.mean(rate[trials.u, trials.v] * (1 - rate[trials.u, trials.v]))), 1e-9)
    between_images = min(effects.var() / spread, 1)
    kernel_trials = _blur(whole[1] * weight, width) ** 2 / _blur(whole[1] * weight**2, width / np.sqrt(2))
    variance = _BIAS_ALLOWANCE * (1 - between_images) / np.maximum(kernel_trials, 1) + between_images / len(effects)
    return SmoothMap(rate, 1 / variance, surroundings, width)


def _image_effects(trials: Trials) -> Floats:
    """How much more often than average each image fails, shrunk by how much of that is noise."""
    counts = np.maximum(np.bincount(trials.image), 1)
    rates = np.bincount(trials.image, trials.error) / counts
    noise = np.mean(rates * (1 - rates) / np.maximum(counts - 1, 1))
    reliability = max(0, 1 - noise / rates.var()) if rates.var() > 0 else 0
    return np.asarray(reliability * (rates - rates.mean()))


def _smooth(sums: Floats, width: float, own_cell: float = 1) -> Floats:
    """A weighted mean of the nearby trials. Far from any, it falls back on a wide one."""
    total, weight = _blur(sums, width) - (1 - own_cell) * sums
    wide_total, wide_weight = _blur(sums, min(sums.shape[1:]) / 4)
    return np.asarray((total + _PRIOR_WEIGHT * wide_total / wide_weight) / (weight + _PRIOR_WEIGHT))


def _blur(grids: Floats, cycles: float) -> Floats:
    shape = grids.shape[-2:]
    down, along = (_periodic_gaussian(size, float(cycles * size / min(shape))) for size in shape)
    return np.asarray(down @ grids @ along)


@lru_cache(maxsize=4)
def _periodic_gaussian(size: int, width: float) -> Floats:
    apart = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    # The cap keeps the far tail out of the denormal numbers, which are slow.
    return np.exp(-np.minimum(0.5 * (np.minimum(apart, size - apart) / width) ** 2, 100))
