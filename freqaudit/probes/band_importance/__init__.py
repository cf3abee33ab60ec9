"""band-importance: Abello, Hirata and Wang (2021), sections 3.1 and 3.2."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from pydantic import Field, PositiveInt, field_validator, model_validator
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, InputError, Probe, Run, Section, fourier, verdicts
from freqaudit.probes.band_importance.bands import Bands, pixels_text, radii_text
from freqaudit.probes.band_importance.shifts import summarize_shifts
from freqaudit.probes.band_importance.summary import summarize_kept_bands, summarize_removed_bands

_MOST_BANDS = 256
_ROUNDING_NOISE = 1e-9
_RADIUS_NAMES = {"l1": "cycles down plus cycles across", "l2": "Euclidean radius"}


@dataclass(frozen=True)
class Band:
    """The frequencies whose radius is from `r_min` to `r_max`, inclusive."""

    r_min: int
    r_max: int
    energy_share: float
    """Its share of the sample's spectral energy."""


class BandImportance(Probe):
    """How far accuracy falls when one band of frequencies is removed.

    The bands hold equal shares of the sample's spectral energy, so low bands are narrow and high ones wide.
    """

    name = "band-importance"
    cost = "one pass for each image and band"

    bands: int | None = Field(None, ge=2, le=_MOST_BANDS)
    """The number of bands. By default 10, or 5 for images of up to 64 pixels."""
    edges: tuple[PositiveInt, ...] | None = Field(None, min_length=1, max_length=_MOST_BANDS)
    """The last radius of each band, such as 8,18,29. One more band reaches the corner, if these do not."""
    radius: Literal["l1", "l2"] = "l1"
    """A frequency's radius: l1 is |u| + |v|, and l2 is Euclidean."""
    equal: Literal["energy", "distortion"] = "energy"
    """What the bands hold equal shares of: energy (DFT magnitude) or distortion (squared error)."""
    keep: bool = False
    """Keep only the band and the mean colour, instead of removing the band."""

    @field_validator("edges", mode="before")
    @classmethod
    def _split_text(cls, edges: Any) -> Any:
        return edges.split(",") if isinstance(edges, str) else edges

    @model_validator(mode="after")
    def _check_edges(self) -> Self:
        if self.edges and (self.bands or self.equal != "energy"):
            raise ValueError("edges fixes the bands, so leave out bands and equal")
        if self.edges and list(self.edges) != sorted(set(self.edges)):
            raise ValueError("edges must increase")
        return self

    def resolve(self, run: Run) -> Self:
        radii = self._radii(run)
        if self.edges is None:
            default_bands = 5 if min(run.shape) <= 64 else 10
            bands = self.bands or default_bands
            if bands > len(radii):
                raise InputError(f"{self.name}.bands={bands}: these images have only {len(radii)} radii.")
            return self.model_copy(update={"bands": bands})
        corner = int(radii[-1])
        edges = self.edges if self.edges[-1] >= corner else (*self.edges, corner)
        if len(edges) < 2 or edges[-1] > corner:
            raise InputError(f"{self.name}.edges must cut the radii 1 to {corner} into two or more bands.")
        return self.model_copy(update={"edges": edges})

    def passes(self, run: Run) -> int:
        return len(run) * self._band_count()

    def rival_levels(self, run: Run) -> int:
        return self._band_count()

    def collect(self, run: Run) -> pd.DataFrame:
        radii = self._radii(run)
        energy_shares = self._shares_by_radius(run, "energy")
        edges = self.edges or equal_share_edges(radii, self._shares_by_radius(run, self.equal), self._band_count())
        bands = []
        for previous_edge, edge in pairwise([0, *edges]):
            is_inside = (radii > previous_edge) & (radii <= edge)
            bands.append(Band(previous_edge + 1, edge, energy_share=float(energy_shares[is_inside].sum())))
        return run.sweep(self.measure, bands=tuple(bands))

    def measure(self, batch: Batch, model: Classifier, bands: tuple[Band, ...]) -> Iterator[Columns]:
        """Yield, for each band, what its filter did to the model's output and how far it changed the pixels."""
        masks, error_weights = _filters(bands, batch.shape, self.radius, self.keep, batch.images.device)
        spectrum = fourier.half_spectrum(batch.images)
        clean_margin = batch.margin(batch.clean_logits) if batch.has_classes else None
        # By Parseval's identity, the mean squared error is the power that is removed. This gives bands × images.
        errors = error_weights @ fourier.power(spectrum).mean(dim=1).flatten(1).T

        def filtered(real_and_imaginary: Tensor, mask: Tensor) -> Tensor:
            return fourier.from_half_spectrum(torch.view_as_complex(real_and_imaginary * mask), batch.shape)

        outputs_by_band = model.each((filtered, torch.view_as_real(spectrum), mask[None]) for mask in masks)
        for number, (band, outputs, mse) in enumerate(zip(bands, outputs_by_band, errors, strict=True), start=1):
            columns = {"band": number, **asdict(band), **batch.outcome(outputs)}
            if clean_margin is not None:
                columns["margin_drop"] = clean_margin - batch.margin(outputs)
            yield columns | {"mse": mse}

    def summarize(self, rows: pd.DataFrame) -> Section:
        if self.keep:
            return summarize_kept_bands(Bands(rows), self._method())
        return summarize_removed_bands(Bands(rows), self._method())

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_shifts(Bands(rows), self._method(), keep=self.keep)

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Return the settings with these rows' edges fixed, so that another model gets the same bands.

        Edges that are chosen for equal shares depend on the pixels, and so on each model's resizing.
        """
        edges = sorted(rows["r_max"].unique().tolist())
        return self.model_dump(mode="json") | {"edges": edges, "bands": None, "equal": "energy"}

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        rings = fourier.rings(batch.shape, self.radius)
        opening = "Only" if self.keep else "Without"
        for low, high, verdict in zip(rows["r_min"], rows["r_max"], verdicts(rows), strict=True):
            (changed,) = fourier.filtered(batch.images[0], [_frequencies_left(rings, low, high, keep=self.keep)])
            radii, pixels = radii_text(low, high), pixels_text(low, high, batch.shape)
            yield f"{opening} {radii} cycles ({pixels} pixels){verdict}", changed

    def _method(self) -> str:
        """Return the section's account of the method."""
        bands = "bands" if self.edges else f"bands with equal shares of the sample's {self.equal}"
        treatment = "kept alone" if self.keep else "removed"
        return (
            f"The spectrum is cut by {_RADIUS_NAMES[self.radius]} into {bands}, and each is {treatment} in turn, "
            "without clipping (Abello et al., 2021)."
        )

    def _band_count(self) -> int:
        """Return the number of bands, which is right only once `resolve` has run."""
        if self.edges:
            return len(self.edges)
        return self.bands or 0

    def _radii(self, run: Run) -> fourier.Ints:
        """Return every radius that these images have, in order, but for the mean colour's 0."""
        return np.unique(fourier.rings(run.shape, self.radius))[1:]

    def _shares_by_radius(self, run: Run, quantity: Literal["energy", "distortion"]) -> fourier.Floats:
        """Return each radius's share of the sample's energy or distortion."""
        per_image = _magnitude if quantity == "energy" else _power
        spectrum = run.mean(quantity, per_image) * fourier.multiplicity(run.shape)
        rings = fourier.rings(run.shape, self.radius)[:, : spectrum.shape[1]]
        totals = np.bincount(rings.ravel(), weights=spectrum.ravel())[self._radii(run)]
        if totals.sum() < _ROUNDING_NOISE:  # Every image is one flat colour, so any bands will do.
            return np.zeros(len(totals))
        return totals / totals.sum()


def equal_share_edges(radii: fourier.Ints, shares: fourier.Floats, bands: int) -> list[int]:
    """Return the last radius of each band k: where the cumulative share is nearest k / bands, with no band empty."""
    cumulative_shares = np.cumsum(shares)
    edges = []
    start = 0  # This and the other bounds are indices of `radii`.
    for band in range(1, bands):
        nearest = int(np.abs(cumulative_shares - band / bands).argmin())
        latest = len(radii) - 1 - (bands - band)  # It leaves a radius for each later band.
        end = min(max(nearest, start), latest)
        edges.append(int(radii[end]))
        start = end + 1
    return [*edges, int(radii[-1])]


def _power(images: Tensor) -> Tensor:
    """Return each image's half spectrum of squared magnitudes, averaged over its channels."""
    return fourier.power(fourier.half_spectrum(images)).mean(dim=1)


def _magnitude(images: Tensor) -> Tensor:
    """Return each image's half spectrum of magnitudes, averaged over its channels."""
    return fourier.power(fourier.half_spectrum(images)).sqrt_().mean(dim=1)


def _frequencies_left(rings: fourier.Ints, r_min: int, r_max: int, *, keep: bool) -> NDArray[np.bool_]:
    """Return a mask of all but the band or, if `keep`, of only the band and the mean colour."""
    is_inside = (rings >= r_min) & (rings <= r_max)
    if keep:
        return is_inside | (rings == 0)
    return ~is_inside


@lru_cache(maxsize=1)
def _filters(
    bands: tuple[Band, ...], shape: fourier.Shape, radius: fourier.Norm, keep: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    """Return each band's mask, and the weights that give the mean squared error which that mask causes.

    The masks are bands × H × (W // 2 + 1) × 2, to multiply the real and imaginary parts of a half spectrum. The weights
    are bands × the cells of a half spectrum, and their product with its flattened power sums what each mask removes.
    """
    rings = fourier.rings(shape, radius)
    masks = fourier.halved(np.stack([_frequencies_left(rings, band.r_min, band.r_max, keep=keep) for band in bands]))
    masks_for_both_parts = np.stack([masks, masks], axis=-1)
    error_weights = ((1 - masks) * fourier.multiplicity(shape)).reshape(len(bands), -1).astype(np.float32)
    return torch.as_tensor(masks_for_both_parts, device=device), torch.as_tensor(error_weights, device=device)
