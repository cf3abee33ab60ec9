"""What a class's images have at a set of frequencies: stripes, checks or a texture, in numbers and in words."""

import math
from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np
import pandas as pd

from freqaudit import fourier
from freqaudit.fourier import Floats, Ints, Shape
from freqaudit.probes.shortcuts.contrast import CLEAR_STANDARD_ERRORS, Contrast, Mask

# A texture's power over the other classes', beyond which it is called a lack of detail, or grain.
_LACKING_POWER_RATIO = 0.6
_GRAINY_POWER_RATIO = 1.6
_MOST_TILT = 15  # In degrees, for stripes that are still called vertical or horizontal.


@dataclass(frozen=True)
class Pattern:
    """What sets a class's images apart. Its fields are columns of the probe's rows."""

    u: int
    """With `v`, the frequency at which the class stands out most."""
    v: int
    form: Literal["stripes", "checks", "texture"]
    spacing: float
    """The distance between its stripes, or the size of its texture, in pixels."""
    amplitude: float
    """The strength of its stripes or checks, in grey levels of 255. A texture has 0."""
    power_ratio: float
    """The class's power there over the other classes', as a geometric mean."""
    separation: float
    """At least how many standard deviations part the class from the others, at some faint frequency."""

    @classmethod
    def from_row(cls, row: pd.Series) -> Self:
        return cls(**{field.name: row[field.name] for field in fields(cls)})

    def in_words(self, shape: Shape) -> str:
        """Return a description for a reader, such as "vertical stripes 3.2 pixels apart, of about ±4 grey levels"."""
        spacing = fourier.spacing_text(self.spacing)
        if self.form == "texture":
            if self.power_ratio < _LACKING_POWER_RATIO:
                return f"a lack of detail about {spacing} pixels in size, as from blur or compression"
            if self.power_ratio > _GRAINY_POWER_RATIO:
                return f"extra grain about {spacing} pixels in size, as from sensor noise or sharpening"
            return f"a texture about {spacing} pixels in size, as from compression"
        grey_levels = max(1, round(self.amplitude))
        if self.form == "checks":
            square_side = shape[1] / 2 / self.v  # Each of the v cycles along the image spans two squares.
            return f"a checkerboard of {square_side:.2g}-pixel squares, of about ±{grey_levels} grey levels"
        return f"{self._orientation(shape)} stripes {spacing} pixels apart, of about ±{grey_levels} grey levels"

    def _orientation(self, shape: Shape) -> str:
        degrees_from_vertical = math.degrees(math.atan2(abs(self.u) / shape[0], self.v / shape[1]))
        if degrees_from_vertical < _MOST_TILT:
            return "vertical"
        if degrees_from_vertical > 90 - _MOST_TILT:
            return "horizontal"
        return "diagonal"


def describe_pattern(contrast: Contrast, mask: Mask) -> Pattern:
    """Return what the class's images have at the frequencies of `mask`: one wave or two crossed, or else a texture."""
    u, v = (grid[:, : mask.shape[1]] for grid in fourier.frequencies(contrast.shape))  # Both are half spectra.
    peak = _Peak(contrast, u, v)
    described = mask if mask.any() else contrast.is_faint  # An empty mask has nothing to average over.
    weights = contrast.multiplicity * described + 1e-12

    form: Literal["stripes", "checks", "texture"]
    if mask[peak.cell] and peak.is_clear and peak.is_narrow:
        form = "checks" if peak.is_crossed else "stripes"
        strongest = peak.cell
        radius = float(fourier.radius(u[strongest], v[strongest], contrast.shape))
        amplitude = 255 * peak.amplitude
    else:
        form = "texture"
        # The 1e-9 lets every cell compete if the mask is empty.
        strongest = _cell_of_maximum(np.abs(contrast.effect) * (mask + 1e-9))
        radii = fourier.radius(u, v, contrast.shape)
        radius = float(np.average(radii, weights=weights * contrast.in_others.power))
        amplitude = 0.0

    log_power_ratio = contrast.in_class.log_power - contrast.in_others.log_power
    least_effect = np.abs(contrast.effect) - CLEAR_STANDARD_ERRORS * contrast.standard_error
    return Pattern(
        u=int(u[strongest]),
        v=int(v[strongest]),
        form=form,
        spacing=min(contrast.shape) / radius,
        amplitude=amplitude,
        power_ratio=math.exp(np.average(log_power_ratio, weights=weights)),
        separation=float((least_effect * contrast.is_faint).max()),
    )


class _Peak:
    """The faint frequency (u, v) at which a class has most excess power, with its mirror image (-u, v)."""

    def __init__(self, contrast: Contrast, u: Ints, v: Ints) -> None:
        excess = _excess_power(contrast)
        self.cell = _cell_of_maximum(excess)
        peak_u, peak_v = u[self.cell], v[self.cell]
        at_peak = _neighbourhood(u, v, peak_u, peak_v)
        at_mirror = _neighbourhood(u, v, -peak_u, peak_v)
        excess_at_both = excess[at_peak | at_mirror].sum()

        self.is_clear = contrast.effect[self.cell] > CLEAR_STANDARD_ERRORS * contrast.standard_error[self.cell]
        """Whether the class's power there is beyond doubt higher than the others'."""
        self.is_narrow = 2 * excess_at_both > excess.sum()
        """Whether the peak and its mirror image hold over half of all the excess."""
        # Within a cycle of an axis, the peak and its mirror image overlap or are the same stripes.
        is_off_the_axes = min(abs(peak_u), peak_v) > 1
        self.is_crossed = is_off_the_axes and 3 * excess[at_mirror].sum() > excess[at_peak].sum()
        """Whether the mirror image holds over a third as much as the peak, so that the two make checks."""
        # The power of a cosine of amplitude a is a²/2, and that of squares of ±a is a².
        self.amplitude = math.sqrt(excess_at_both if self.is_crossed else 2 * excess_at_both)
        """The strength of those stripes or checks, with pixels from 0 to 1."""


def _excess_power(contrast: Contrast) -> Floats:
    """Return the class's power beyond the others' at the faint frequencies where it stands out, and 0 elsewhere."""
    # Every class has some more power here and there, which must not drown out its stripes.
    largest_effect = (contrast.effect * contrast.is_faint).max()
    least_effect = np.maximum((CLEAR_STANDARD_ERRORS - 1) * contrast.standard_error, largest_effect / 2)
    stands_out = contrast.is_faint & (contrast.effect > least_effect)
    return contrast.multiplicity * (contrast.in_class.power - contrast.in_others.power).clip(0) * stands_out


def _neighbourhood(u: Ints, v: Ints, centre_u: int, centre_v: int) -> Mask:
    """Return the cells of the grids `u` and `v` that are within one cycle of the centre. The rows wrap round."""
    height = len(u)
    return ((u - centre_u + 1) % height <= 2) & (abs(v - centre_v) <= 1)


def _cell_of_maximum(grid: Floats) -> tuple[int, int]:
    row, column = np.unravel_index(grid.argmax(), grid.shape)
    return int(row), int(column)
