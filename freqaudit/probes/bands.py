"""Frequency bands: where they end, and their rows as matrices. Shared by two probes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit import SampleInfo, stats
from freqaudit.fourier import Floats, Ints

NO_DROP = "no band's drop differs from zero"
RADIUS_LABEL = "Band removed (cycles per image)"


def equal_share_edges(radii: Ints, shares: Floats, bands: int) -> list[int]:
    """The last radius of each band: where the cumulative share is nearest k / bands, with no band empty."""
    cumulative = np.cumsum(shares)
    ends = [-1]
    for band in range(1, bands):
        nearest = int(np.abs(cumulative - band / bands).argmin())
        ends.append(min(max(nearest, ends[-1] + 1), len(radii) - 1 - (bands - band)))
    return [int(radii[end]) for end in [*ends[1:], -1]]


@dataclass(frozen=True)
class BandRows:
    """band-importance's rows, with one row for each image and one column for each band."""

    info: SampleInfo
    bands: pd.DataFrame
    images: pd.DataFrame
    correct: NDArray[np.bool_]
    margin_drop: Floats
    mse: Floats

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        bands = rows.drop_duplicates("band").sort_values("band", ignore_index=True)
        bands = bands[["band", "r_min", "r_max", "energy_share"]]
        bands["radii"] = [span(low, high) for low, high in zip(bands["r_min"], bands["r_max"], strict=True)]
        images = rows.drop_duplicates("id").set_index("id").sort_index()[["label", "class_name", "clean_correct"]]
        matrices = (rows.pivot(index="id", columns="band", values=name) for name in ("correct", "margin_drop", "mse"))
        return cls(SampleInfo.of(rows), bands, images, *(matrix.to_numpy() for matrix in matrices))

    @property
    def clean(self) -> NDArray[np.bool_]:
        return np.asarray(self.images[["clean_correct"]])

    @property
    def lost(self) -> Floats:
        """1 where the filter cost a correct prediction, and -1 where it gave one."""
        return self.clean.astype(float) - self.correct

    @property
    def upper_half(self) -> Floats:
        """How much of each band lies in the upper half. Of an odd number, the middle band is shared."""
        count = len(self.bands)
        return np.clip(np.arange(count) + 1 - count / 2, 0, 1)

    @property
    def joint_level(self) -> float:
        return stats.simultaneous(len(self.bands))

    @cached_property
    def joint_drops(self) -> stats.Estimate:
        return stats.drop(self.clean, self.correct, self.joint_level)

    @property
    def any_drop(self) -> bool:
        return bool((self.joint_drops.low > 0).any())

    def radii(self, first: int, last: int | None = None) -> str:
        """The radii of one band, or from band `first` to band `last`, counted from 0."""
        return span(self.bands["r_min"][first], self.bands["r_max"][first if last is None else last])


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}–{high}"
