"""The probe filter-curves, after Gavrikov and Keuper (2024)."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from freqaudit import Batch, PerturbationProbe, Probe, Section, fourier, hookimpl
from freqaudit_filter_curves.summary import CUTOFF_TENTHS, summarize_curves


class FilterCurves(PerturbationProbe):
    """How much accuracy is left when only the low frequencies are kept, or only the high ones."""

    name = "filter-curves"
    cost = "18 passes for each image"

    def perturb(self, batch: Batch) -> Iterator[tuple[dict[str, Any], Tensor]]:
        levels = list(product(("low-pass", "high-pass"), CUTOFF_TENTHS))
        masks = (_passed_frequencies(batch.shape, kind, tenths) for kind, tenths in levels)
        for (kind, tenths), images in zip(levels, fourier.filtered(batch.images, masks), strict=True):
            yield {"filter": kind, "cutoff": tenths / 10}, images.clamp(0, 1)

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_curves(rows)


def _passed_frequencies(shape: fourier.Shape, kind: str, tenths: int) -> NDArray[np.bool_]:
    """Return the mask of a filter that keeps this many tenths of the frequency range, from its low or its high end."""
    if kind == "low-pass":
        return _central_square(shape, tenths)
    return ~_central_square(shape, 10 - tenths)


def _central_square(shape: fourier.Shape, tenths: int) -> NDArray[np.bool_]:
    """Return a mask of the frequencies with −r ≤ u, v < r, where 2r is this many tenths of the side along each axis."""
    height, width = shape
    u, v = fourier.frequencies(shape)
    u_limit = tenths * height // 20
    v_limit = tenths * width // 20
    return (-u_limit <= u) & (u < u_limit) & (-v_limit <= v) & (v < v_limit)


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [FilterCurves]
