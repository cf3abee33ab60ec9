"""From accuracies to thresholds, and from thresholds to a Gaussian. Each works on many bootstrap draws at once."""

from typing import NamedTuple

import numpy as np

from freqaudit.stats import Floats

# Standard deviations of the noise: the two ends of the search, and the one at which octaves are set side by side.
FAINTEST = 0.002
REFERENCE = 0.02
STRONGEST = 0.32
MOST_SENSITIVE = float(np.log2(STRONGEST / FAINTEST))
"""The sensitivity of an octave whose threshold is the faintest noise, which is the highest that the search can find."""

# The limits of the fitted Gaussian, in octaves.
NARROWEST_SIGMA = 0.2
WIDEST_SIGMA = 8.0
_CENTRE_MARGIN = 2  # How far its centre may lie beyond the octaves that were tried.

_GRID_POINTS = 40  # Along each axis of the first grid.
_ZOOMS = 7  # Each searches a 5×5 grid around the best shape so far, and then halves the step.
_LARGEST_SQUARED_DISTANCE = 200  # So that no curve underflows to zero everywhere.


class Gaussian(NamedTuple):
    """The curves peak × exp(−(octave − centre)² / 2σ²). Each field has one value for each curve."""

    peak: Floats
    centre: Floats
    sigma: Floats


def sensitivity(deviations: Floats, accuracy: Floats, target: Floats) -> Floats:
    """Return log2(0.32 / threshold) for each draw, where the threshold is the deviation that gives `target`.

    `deviations` rise to 0.32, `accuracy` is (draws, deviations), and `target` is (draws,). Accuracy is taken as
    straight in log2(deviation) between them, and the result is the length of that axis over which it lies below the
    target. For a curve that falls steadily, that is the length from its crossing to 0.32. It is still defined for one
    that wavers.
    """
    # A step joins two neighbouring deviations. Its share below the target is 0 if both ends are above, 1 if both are
    # below, and otherwise the lower end's distance from the target over the sum of both ends' distances.
    excess_at_start = accuracy[:, :-1] - target[:, None]
    excess_at_end = accuracy[:, 1:] - target[:, None]
    shortfall = np.maximum(-excess_at_start, 0) + np.maximum(-excess_at_end, 0)
    share_of_step_below = shortfall / np.maximum(np.abs(excess_at_start) + np.abs(excess_at_end), 1e-12)
    step_widths = np.diff(np.log2(deviations))
    return share_of_step_below @ step_widths


def fit_gaussian(octaves: Floats, heights: Floats) -> Gaussian:
    """Return the least-squares Gaussian for each row of `heights`, which is (draws, octaves).

    For a curve g of height 1, the best peak is ⟨g, heights⟩ / ⟨g, g⟩, and the best g has the largest
    ⟨g, heights⟩ / ‖g‖. So only its shape, the pair (centre, log σ), is sought: on a grid, and then on finer ones.
    """
    lowest = np.array([octaves[0] - _CENTRE_MARGIN, np.log(NARROWEST_SIGMA)])
    highest = np.array([octaves[-1] + _CENTRE_MARGIN, np.log(WIDEST_SIGMA)])
    grid = lowest + (highest - lowest) * _all_pairs(np.linspace(0, 1, _GRID_POINTS))
    match = heights @ _unit_curves(octaves, grid).T
    best = grid[match.argmax(axis=1)]
    step = (highest - lowest) / (_GRID_POINTS - 1)
    for _ in range(_ZOOMS):
        nearby = np.clip(best[:, None] + step * _all_pairs(np.linspace(-2, 2, 5)), lowest, highest)
        # The axes are d for the draws, s for the nearby shapes and o for the octaves.
        match = np.einsum("dso,do->ds", _unit_curves(octaves, nearby), heights)
        best = nearby[np.arange(len(best)), match.argmax(axis=1)]
        step = step / 2
    curves = _curves(octaves, best)
    peak = (curves * heights).sum(axis=1) / np.square(curves).sum(axis=1)
    return Gaussian(peak=peak, centre=best[:, 0], sigma=np.exp(best[:, 1]))


def _all_pairs(points: Floats) -> Floats:
    """Return one row for each point of the square grid that has these points along both axes."""
    return np.stack(np.meshgrid(points, points), axis=-1).reshape(-1, 2)


def _curves(octaves: Floats, shapes: Floats) -> Floats:
    """Return Gaussians of height 1 at the octaves. The last axis of `shapes` holds the centre and log σ."""
    centre = shapes[..., :1]
    sigma = np.exp(shapes[..., 1:])
    squared_distance = np.square((octaves - centre) / sigma)
    return np.exp(-0.5 * np.minimum(squared_distance, _LARGEST_SQUARED_DISTANCE))


def _unit_curves(octaves: Floats, shapes: Floats) -> Floats:
    """Return `_curves`, each scaled to an L2 length of 1."""
    curves = _curves(octaves, shapes)
    return curves / np.linalg.norm(curves, axis=-1, keepdims=True)
