"""band-importance: Abello, Hirata and Wang (2021), sections 3.1 and 3.2."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, PositiveInt, field_validator, model_validator
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, InputError, Probe, Run, Section, fourier, verdicts
from freqaudit.probes.band_importance.shifts import summarize_shifts
from freqaudit.probes.band_importance.summary import Bands, pixels_apart, span, summarize_bands

Band = tuple[int, int, float]
"""Its first and last radius, and its share of the energy."""

_MOST_BANDS = 256
_ROUNDING_NOISE = 1e-9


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
            bands = self.bands or (5 if min(run.shape) <= 64 else 10)
            if bands > len(radii):
                raise InputError(f"{self.name}.bands={bands}: these images have only {len(radii)} radii.")
            return self.model_copy(update={"bands": bands})
        edges = self.edges if self.edges[-1] >= radii[-1] else (*self.edges, int(radii[-1]))
        if len(edges) < 2 or edges[-1] > radii[-1]:
            raise InputError(f"{self.name}.edges must cut the radii 1 to {radii[-1]} into two or more bands.")
        return self.model_copy(update={"edges": edges})

    def passes(self, run: Run) -> int:
        return len(run) * self.rival_levels(run)

    def rival_levels(self, run: Run) -> int:
        return self.bands or len(self.edges or ())

    def collect(self, run: Run) -> pd.DataFrame:
        radii, energy = self._radii(run), self._shares(run, "energy")
        edges = self.edges or equal_share_edges(radii, self._shares(run, self.equal), self.bands or 0)
        limits = [(last + 1, edge) for last, edge in pairwise([0, *edges])]
        bands = tuple((low, high, float(energy[(radii >= low) & (radii <= high)].sum())) for low, high in limits)
        return run.sweep(self.measure, bands=bands)

    def measure(self, batch: Batch, model: Classifier, bands: tuple[Band, ...]) -> Iterator[Columns]:
        kept, removed = _masks(bands, batch.shape, self.radius, self.keep, batch.images.device)
        spectrum = fourier.half_spectrum(batch.images)
        clean_margin = batch.margin(batch.clean_logits) if batch.has_classes else None
        errors = removed @ fourier.power(spectrum).mean(dim=1).flatten(1).T  # By Parseval's identity.

        def filtered(parts: Tensor, mask: Tensor) -> Tensor:
            return fourier.from_half_spectrum(torch.view_as_complex(parts * mask), batch.shape)

        outputs = model.each((filtered, torch.view_as_real(spectrum), mask[None]) for mask in kept)
        for band, ((low, high, energy), logits, mse) in enumerate(zip(bands, outputs, errors, strict=True), 1):
            about = {"band": band, "r_min": low, "r_max": high, "energy_share": energy}
            confidence = {} if clean_margin is None else {"margin_drop": clean_margin - batch.margin(logits)}
            yield about | batch.outcome(logits) | confidence | {"mse": mse}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_bands(Bands(rows), self._method(), keep=self.keep)

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_shifts(Bands(rows), self._method(), keep=self.keep)

    def _method(self) -> str:
        shares = "" if self.edges else f" with equal shares of the sample's {self.equal}"
        radius, done = (
            "cycles down plus cycles across" if self.radius == "l1" else "Euclidean radius",
            "kept alone" if self.keep else "removed",
        )
        method = f"The spectrum is cut by {radius} into bands{shares}, and each is {done} in turn, without clipping"
        return f"{method} (Abello et al., 2021)."

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        """Each model's resizing shifts the spectrum, and so the edges that equal shares would give."""
        edges = sorted(rows["r_max"].unique().tolist())
        return self.model_dump(mode="json") | {"edges": edges, "bands": None, "equal": "energy"}

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        rings = fourier.rings(batch.shape, self.radius)
        for low, high, verdict in zip(rows["r_min"], rows["r_max"], verdicts(rows), strict=True):
            inside = (rings >= low) & (rings <= high)
            detail = f"{span(low, high)} cycles ({pixels_apart(low, high, batch.shape)} pixels)"
            (changed,) = fourier.filtered(batch.images[0], [inside | (rings == 0) if self.keep else ~inside])
            yield f"{'Only' if self.keep else 'Without'} {detail}{verdict}", changed

    def _radii(self, run: Run) -> fourier.Ints:
        return np.unique(fourier.rings(run.shape, self.radius))[1:]

    def _shares(self, run: Run, of: str) -> fourier.Floats:
        """Each radius's share of the sample's energy or distortion."""
        spectrum = run.mean(of, _magnitude if of == "energy" else _power) * fourier.multiplicity(run.shape)
        rings = fourier.rings(run.shape, self.radius)[:, : spectrum.shape[1]]
        totals = np.bincount(rings.ravel(), spectrum.ravel())[self._radii(run)]
        # If every image is one flat colour, any bands will do.
        return np.zeros(len(totals)) if totals.sum() < _ROUNDING_NOISE else totals / totals.sum()


def equal_share_edges(radii: fourier.Ints, shares: fourier.Floats, bands: int) -> list[int]:
    """The last radius of each band: where the cumulative share is nearest k / bands, with no band empty."""
    ends = [-1]
    for band in range(1, bands):
        nearest = int(np.abs(np.cumsum(shares) - band / bands).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(radii) - 1 - (bands - band)))
    return [int(radii[end]) for end in [*ends[1:], -1]]


def _power(images: Tensor) -> Tensor:
    return fourier.power(fourier.half_spectrum(images)).mean(dim=1)


def _magnitude(images: Tensor) -> Tensor:
    return fourier.power(fourier.half_spectrum(images)).sqrt_().mean(dim=1)


@lru_cache(maxsize=1)
def _masks(
    bands: tuple[Band, ...], shape: fourier.Shape, radius: fourier.Norm, keep: bool, device: torch.device
) -> tuple[Tensor, Tensor]:
    """For each band, what to multiply a half spectrum's two parts by, and the weights that sum the power removed."""
    rings = fourier.rings(shape, radius)
    inside = np.stack([(rings >= low) & (rings <= high) for low, high, _ in bands])
    kept = fourier.halved(inside | (rings == 0) if keep else ~inside)
    removed = ((1 - kept) * fourier.multiplicity(shape)).reshape(len(bands), -1).astype(np.float32)
    return torch.as_tensor(np.stack([kept, kept], axis=-1), device=device), torch.as_tensor(removed, device=device)
