"""From accuracies to thresholds, and from thresholds to a Gaussian. Each works on many bootstrap draws at once."""

import numpy as np

from freqaudit.stats import Floats

FAINTEST, REFERENCE, STRONGEST = 0.002, 0.02, 0.32
MOST_SENSITIVE = float(np.log2(STRONGEST / FAINTEST))
NARROWEST, WIDEST = 0.2, 8.0
_CENTRE_MARGIN = 2
_GRID, _ZOOMS = 40, 7


def sensitivity(levels: Floats, accuracy: Floats, target: Floats) -> Floats:
    """log2(0.32 / threshold): the octaves of noise strength over which the accuracy is below the target.

    The curve is straight between the levels. This is its crossing if it falls steadily, and is defined if it wavers.
    """
    left, right = accuracy[:, :-1] - target[:, None], accuracy[:, 1:] - target[:, None]
    below = (np.maximum(-left, 0) + np.maximum(-right, 0)) / np.maximum(np.abs(left) + np.abs(right), 1e-12)
    return below @ np.diff(np.log2(levels))


def fit_gaussian(octaves: Floats, heights: Floats) -> tuple[Floats, Floats, Floats]:
    """The least-squares peak, centre and sigma for each row of `heights`: the best of a grid, then of finer ones."""
    lowest = np.array([octaves[0] - _CENTRE_MARGIN, np.log(NARROWEST)])
    highest = np.array([octaves[-1] + _CENTRE_MARGIN, np.log(WIDEST)])
    grid = lowest + (highest - lowest) * _square(np.linspace(0, 1, _GRID))
    best, step = grid[(heights @ _unit_curves(octaves, grid).T).argmax(axis=1)], (highest - lowest) / (_GRID - 1)
    for _ in range(_ZOOMS):
        nearby = np.clip(best[:, None] + step * _square(np.linspace(-2, 2, 5)), lowest, highest)
        match = np.einsum("dko,do->dk", _unit_curves(octaves, nearby), heights)
        best, step = nearby[np.arange(len(best)), match.argmax(axis=1)], step / 2
    curves = _curves(octaves, best)
    return (curves * heights).sum(axis=1) / np.square(curves).sum(axis=1), best[:, 0], np.exp(best[:, 1])


def _square(points: Floats) -> Floats:
    return np.stack(np.meshgrid(points, points), axis=-1).reshape(-1, 2)


def _curves(octaves: Floats, shapes: Floats) -> Floats:
    """`shapes` ends in an axis of two: the centre, and the logarithm of sigma."""
    return np.exp(-0.5 * np.minimum(np.square((octaves - shapes[..., :1]) / np.exp(shapes[..., 1:])), 200))


def _unit_curves(octaves: Floats, shapes: Floats) -> Floats:
    curves = _curves(octaves, shapes)
    return curves / np.linalg.norm(curves, axis=-1, keepdims=True)
