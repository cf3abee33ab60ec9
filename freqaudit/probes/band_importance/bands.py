"""band-importance's rows by image and band, and the words for a band's size. robust-ratio uses them too."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Metric, RowsByImage, fourier

_CORNER_RADIUS = 0.7  # A radius over this share of the shorter side lies towards the corner of the spectrum.

BARS = Chart(
    table="bands",
    x="band",
    ticks="pixels",
    style="bars",
    series=[],
    x_label="Size of the detail removed (pixels)",
    y_label="",
)
"""An empty chart with a bar for each band. `showing` makes panels from it."""


class Bands(RowsByImage):
    """The rows as matrices of images × bands. Methods count the bands from 0, though the column `band` starts at 1."""

    def __init__(self, rows: pd.DataFrame) -> None:
        super().__init__(rows, "band")
        self.outcome = self.info.outcome
        self.count = len(self.levels)
        self.table = self.levels[["band", "r_min", "r_max", "energy_share"]].assign(
            radii=[radii_text(*self._radii(band, band)) for band in range(self.count)],
            pixels=[self.pixels(band, band) for band in range(self.count)],
        )
        """A row for each band, with its limits and their texts."""
        self.lost = self.outcome.harm_by_image(self)
        """The harm that each band's filter did to each image."""
        self.is_harmful = self.outcome.harm(self).joint().low > 0
        """Whether each band's harm is clearly above zero, by simultaneous intervals."""
        self.ranks = np.linspace(0, 1, self.count)
        """Each band's place, from 0 for the coarsest to 1 for the finest."""
        self.upper_half = np.clip(np.arange(self.count) + 1 - self.count / 2, 0, 1)
        """How much of each band lies in the upper half. Of an odd number, the middle band is shared."""

    def pixels(self, first: int, last: int) -> str:
        """Return the size in pixels of the detail in the bands `first` to `last`, such as "2.7–3.2" or "under 3"."""
        return pixels_text(*self._radii(first, last), self.info.shape)

    def detail(self, first: int, last: int) -> str:
        """Return a name for the bands `first` to `last`, such as "detail of 4–8 pixels (4–8 cycles per image)"."""
        low, high = self._radii(first, last)
        pixels, radii = self.pixels(first, last), radii_text(low, high)
        if _reaches_the_corner(high, self.info.shape):  # `pixels` then starts with "under", which takes no "of".
            return f"detail {pixels} pixels ({radii} cycles per image)"
        return f"detail of {pixels} pixels ({radii} cycles per image)"

    def metrics_by_band(self) -> dict[str, Metric]:
        """Return the section's `level_metrics`, such as `drop_band_1`."""
        return self.level_metrics([f"band_{band}" for band in self.table["band"]])

    def undefined_without_harm(self) -> Metric:
        """Return what stands for a summary of the harm when no band clearly does any."""
        return Metric.undefined(f"no band's {self.outcome.harm_name} differs from zero", len(self.images))

    def _radii(self, first: int, last: int) -> tuple[int, int]:
        """Return the lowest and the highest radius of the bands `first` to `last`."""
        return self.levels["r_min"][first], self.levels["r_max"][last]


def pixels_text(low: int, high: int, shape: fourier.Shape) -> str:
    """Return the distance between the stripes of the radii `low` to `high`, such as "4–8" or "under 2"."""
    side = min(shape)
    if _reaches_the_corner(high, shape):
        return f"under {fourier.spacing_text(side / max(low - 1, 1))}"
    finest, coarsest = fourier.spacing_text(side / high), fourier.spacing_text(side / low)
    return finest if finest == coarsest else f"{finest}–{coarsest}"


def radii_text(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}–{high}"


def _reaches_the_corner(radius: int, shape: fourier.Shape) -> bool:
    """Return whether only diagonal stripes have this radius. Side / radius can understate how far apart those are."""
    return radius > _CORNER_RADIUS * min(shape)
