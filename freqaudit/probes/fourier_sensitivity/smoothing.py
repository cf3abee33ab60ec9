"""Smooths scattered trials over the spectrum, as much as best predicts the trials of other images.

The map is blurred with each of a few candidate widths. A cell's own width is given as a fractional index among those,
and its value is interpolated between the two nearest.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from freqaudit import fourier
from freqaudit.fourier import Floats, Ints, Shape

_FOLDS = 5
_CANDIDATES = 14
_NARROWEST_WIDTH = 0.3  # A width is a Gaussian's standard deviation, in cells.
# Powers of the radius by which the width may grow, since a map often changes fastest near its centre.
_GROWTHS = (0, 0.25, 0.5)
_PRIOR_WEIGHT = 1e-3  # It is added to each sum of weights, so that a cell far from every trial still has a value.
_MOST_CELLS_ACROSS = 400


class Lattice:
    """The grid of cells that a map is smoothed on, in the DFT's order.

    It covers the window, or else the whole spectrum. It has a cell for each frequency, unless that would make it too
    large, in which case its cells are `step` cycles apart.
    """

    def __init__(self, shape: Shape, window: int | None) -> None:
        self._stretch = np.array(shape) / min(shape)
        """How many cycles along each axis make one unit of radius. It is over 1 along an image's longer side."""
        extent = np.array(shape)
        if window is not None:
            # A window is 2 × window + 1 across. The grid wraps round, so a margin of window + 3 parts its edges.
            extent = np.minimum(extent, np.ceil(self._stretch * (3 * window + 4))).astype(int)
        self.step = math.ceil(extent.min() / _MOST_CELLS_ACROSS)
        """The distance between cells, in cycles."""
        self.size = (math.ceil(extent[0] / self.step), math.ceil(extent[1] / self.step))
        """The number of cells down and along."""
        u, v = fourier.frequencies(self.size)
        self.radius = np.maximum(fourier.radius(u * self.step, v * self.step, shape) / self.step, 1)
        """Each cell's distance from the centre, in cells, but at least 1."""

    def cells(self, u: Ints, v: Ints) -> tuple[Ints, Ints]:
        """Return the row and the column of the cell that is nearest to each direction."""
        return np.rint(u / self.step).astype(int) % self.size[0], np.rint(v / self.step).astype(int) % self.size[1]

    def blur(self, grids: Floats, width: float) -> Floats:
        """Return, at each cell of the last two axes, the sum of all cells weighted by a Gaussian whose peak is 1."""
        down = _gaussian_matrix(self.size[0], float(width * self._stretch[0]))
        along = _gaussian_matrix(self.size[1], float(width * self._stretch[1]))
        return down @ grids @ along


@dataclass(frozen=True)
class Fit:
    """A smooth map of some values of the trials."""

    grid: Floats
    """The value at each cell."""
    held_out: Floats
    """For each trial, the value at its cell from the other folds' images alone."""
    variance: Floats
    """The variance of each cell's value, from the noise of the trials."""
    widths: Floats
    """The Gaussian's width at each cell."""

    def __add__(self, other: "Fit") -> "Fit":
        """Return the sum of the two maps, with this one's widths."""
        return Fit(
            grid=self.grid + other.grid,
            held_out=self.held_out + other.held_out,
            variance=self.variance + other.variance,
            widths=self.widths,
        )

    def shrunk_to_what_repeats(self, values: Floats, weights: Floats) -> "Fit":
        """Return this map scaled down to the part that clearly repeats on other images. It may well be all noise.

        The scale is the weighted slope of `values` on the held-out fit, less its standard error, kept from 0 to 1.
        """
        sum_of_squares = float((weights * self.held_out**2).sum()) + 1e-12
        slope = (weights * self.held_out * values).sum() / sum_of_squares
        residuals = values - slope * self.held_out
        standard_error = math.sqrt(((weights * self.held_out * residuals) ** 2).sum()) / sum_of_squares
        scale = float(np.clip(slope - standard_error, 0, 1))
        return Fit(
            grid=scale * self.grid,
            held_out=scale * self.held_out,
            variance=scale**2 * self.variance,
            widths=self.widths,
        )


class Smoother:
    """Fits maps to values of one set of trials, with widths that are chosen by cross-validation over images.

    A slot is a cell that the images of one fold tried. Trials are summed by slot, since those are often far fewer.
    """

    def __init__(self, lattice: Lattice, *, u: Ints, v: Ints, image: Ints, rarity: Floats) -> None:
        """`rarity` weighs each trial, so that directions that were tried less often count as much."""
        self.cells = lattice.cells(u, v)
        """Each trial's row and column in the lattice."""
        self._lattice = lattice
        self._rarity = rarity
        self._candidate_widths = np.geomspace(_NARROWEST_WIDTH, min(lattice.size) / 4, _CANDIDATES)
        self._relative_radius = lattice.radius / np.median(lattice.radius[self.cells])

        folds_and_cells = (_FOLDS, *lattice.size)
        flat_indices = np.ravel_multi_index((image % _FOLDS, *self.cells), folds_and_cells)
        slots, self._slot_of_trial = np.unique(flat_indices, return_inverse=True)
        self._slot_fold, self._slot_row, self._slot_column = np.unravel_index(slots, folds_and_cells)

    def fit(self, values: Floats, weights: Floats, *, mirrored: bool = False) -> Fit:
        """Return a weighted mean of the values near each cell, or 0 far from any. `mirrored` pools (u, v) with (u, -v).

        With g the Gaussian of a trial's distance from the cell, and w its weight times its rarity:

            grid = Σ g w value / Σ g w        variance = Σ (g w (value - held out))² / (Σ g w)²
        """
        full_weights = self._rarity * weights
        totals, total_weights, held_out_by_width = self._blur_at_each_width(values, full_weights, mirrored=mirrored)
        width_indices = self._best_width_indices(held_out_by_width, values, weights)
        held_out_by_slot = _interpolated(held_out_by_width, width_indices[self._slot_row, self._slot_column])
        held_out = held_out_by_slot[self._slot_of_trial]

        squared_errors = self._summed_by_cell((full_weights * (values - held_out)) ** 2, mirrored=mirrored)
        # The square of a Gaussian is one that is √2 times narrower.
        noise = np.array([self._lattice.blur(squared_errors, width / math.sqrt(2)) for width in self._candidate_widths])
        return Fit(
            grid=_interpolated(totals / (total_weights + _PRIOR_WEIGHT), width_indices),
            held_out=held_out,
            variance=_interpolated(noise / (total_weights + _PRIOR_WEIGHT) ** 2, width_indices),
            widths=np.exp(np.interp(width_indices, range(_CANDIDATES), np.log(self._candidate_widths))),
        )

    def blurred(self, grid: Floats, widths: Floats) -> Floats:
        """Return `grid` blurred by its own width at each cell. Cells count by how much they were tried."""
        weights = self._summed_by_cell(self._rarity)
        weighted_and_weights = np.stack([weights * grid, weights])
        by_width = np.array([self._lattice.blur(weighted_and_weights, width) for width in self._candidate_widths])
        totals, total_weights = by_width[:, 0], by_width[:, 1]
        means = (totals + _PRIOR_WEIGHT * grid) / (total_weights + _PRIOR_WEIGHT)
        return _interpolated(means, self._indices_of(widths))

    def _blur_at_each_width(self, values: Floats, weights: Floats, *, mirrored: bool) -> tuple[Floats, Floats, Floats]:
        """Return the two sums in the formula of `fit`, and the held-out means, for each candidate width.

        The sums, Σ g w value and Σ g w, are arrays of widths × rows × columns. The means are an array of widths ×
        slots, and each comes from the folds other than its slot's own.
        """
        # The axes are quantity × fold × row × column, and the two quantities are w × value and w.
        sums_by_fold = self._summed_by_fold_and_cell([weights * values, weights], mirrored=mirrored)
        fold_axis = 1
        fold, row, column = self._slot_fold, self._slot_row, self._slot_column
        sums_by_width = []
        held_out_by_width = []
        for width in self._candidate_widths:
            each_fold = self._lattice.blur(sums_by_fold, width)
            all_folds = each_fold.sum(axis=fold_axis)
            sums_by_width.append(all_folds)
            others_total, others_weight = all_folds[:, row, column] - each_fold[:, fold, row, column]
            held_out_by_width.append(others_total / (others_weight + _PRIOR_WEIGHT))
        totals, total_weights = np.stack(sums_by_width, axis=1)  # This stack is quantity × width × row × column.
        return totals, total_weights, np.array(held_out_by_width)

    def _best_width_indices(self, held_out_by_width: Floats, values: Floats, weights: Floats) -> Floats:
        """Return each cell's width index, for the width × radius ^ growth that best predicts the held-out trials.

        The loss is their squared error, but for a constant: Σ over slots of weight × fit² - 2 × total × fit.
        """
        slot_totals = self._summed_by_slot(weights * values)
        slot_weights = self._summed_by_slot(weights)
        slot_radii = self._relative_radius[self._slot_row, self._slot_column]

        def loss(width_and_growth: tuple[float, float]) -> float:
            width, growth = width_and_growth
            fit = _interpolated(held_out_by_width, self._indices_of(width * slot_radii**growth))
            return float((slot_weights * fit**2 - 2 * slot_totals * fit).sum())

        # The best candidate without growth is found first. Then each growth is tried with seven widths, which run
        # from one candidate's step wider than that to one step narrower.
        candidate_losses = np.square(held_out_by_width) @ slot_weights - 2 * held_out_by_width @ slot_totals
        rough_width = self._candidate_widths[::-1][candidate_losses[::-1].argmin()]  # Ties go to the widest.
        candidate_ratio = self._candidate_widths[1] / self._candidate_widths[0]
        nearby_widths = rough_width * candidate_ratio ** np.linspace(1, -1, 7)
        width, growth = min(product(nearby_widths.tolist(), _GROWTHS), key=loss)
        return self._indices_of(width * self._relative_radius**growth)

    def _indices_of(self, widths: Floats) -> Floats:
        """Return each width as a fractional index among the candidates."""
        return np.interp(np.log(widths), np.log(self._candidate_widths), range(_CANDIDATES))

    def _summed_by_slot(self, amounts: Floats) -> Floats:
        return np.bincount(self._slot_of_trial, amounts).astype(float)

    def _summed_by_cell(self, amounts: Floats, *, mirrored: bool = False) -> Floats:
        return self._summed_by_fold_and_cell([amounts], mirrored=mirrored).sum(axis=(0, 1))

    def _summed_by_fold_and_cell(self, quantities: list[Floats], *, mirrored: bool) -> Floats:
        """Return sums of the trials' quantities, by quantity, fold, row and column."""
        grids = np.zeros((len(quantities), _FOLDS, *self._lattice.size), np.float32)
        by_slot = [self._summed_by_slot(amounts) for amounts in quantities]
        grids[:, self._slot_fold, self._slot_row, self._slot_column] = by_slot
        sums = grids + _with_frequencies_negated(grids, axes=(-2, -1))  # (u, v) and (-u, -v) are one wave.
        if mirrored:
            sums = sums + _with_frequencies_negated(sums, axes=(-1,))
        return sums


def _with_frequencies_negated(grids: Floats, axes: tuple[int, ...]) -> Floats:
    """Return the grids with the value at each frequency f moved to -f, along these axes. Index 0 stays in place."""
    return np.roll(np.flip(grids, axes), 1, axes)


def _interpolated(by_width: Floats, indices: Floats) -> Floats:
    """Return an array of the shape of `indices`, from `by_width`, which has one such array for each candidate width.

    Each element is interpolated between the two candidates on either side of its own fractional index.
    """
    lower = np.minimum(indices.astype(int), _CANDIDATES - 2)
    below = np.take_along_axis(by_width, lower[None], axis=0)[0]
    above = np.take_along_axis(by_width, lower[None] + 1, axis=0)[0]
    return below + (indices - lower) * (above - below)


@lru_cache(maxsize=4 * _CANDIDATES)
def _gaussian_matrix(size: int, width: float) -> Floats:
    """Return exp(-d² / 2 width²) for each two of `size` cells, with d their distance on an axis that wraps round."""
    gap = np.abs(np.subtract.outer(np.arange(size), np.arange(size)))
    distance = np.minimum(gap, size - gap)
    # The cap keeps the far tail out of the denormal numbers, which are slow.
    return np.exp(-np.minimum(0.5 * (distance / width) ** 2, 30)).astype(np.float32)
