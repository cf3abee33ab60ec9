"""fourier-sensitivity's rows as arrays: one trial for each wave that was added to an image."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit.fourier import Floats, Ints, Shape


@dataclass(frozen=True)
class Trials:
    shape: Shape
    image: Ints
    """Counted from 0."""
    u: Ints
    v: Ints
    error: NDArray[np.bool_]

    @classmethod
    def of(cls, rows: pd.DataFrame, shape: Shape, chosen: NDArray[np.bool_] | slice = slice(None)) -> Self:
        u, v, correct = (rows[name].to_numpy()[chosen] for name in ("u", "v", "correct"))
        return cls(shape, pd.factorize(rows["id"])[0][chosen].astype(np.int32), u, v, ~correct)

    def where(self, chosen: NDArray[np.bool_]) -> Self:
        return type(self)(self.shape, self.image[chosen], self.u[chosen], self.v[chosen], self.error[chosen])

    def by_cell(self, amounts: Floats | NDArray[np.bool_] | None = None) -> Floats:
        """The sum of `amounts`, or the number of trials, in each cell of the DFT grid and in its mirror image."""
        cells = np.ravel_multi_index((self.u, self.v), self.shape, mode="wrap")
        grid = np.bincount(cells, amounts, self.shape[0] * self.shape[1]).reshape(self.shape).astype(float)
        places = np.arange(grid.size).reshape(self.shape)
        mirrors = np.roll(np.flip(places), 1, (0, 1))
        return np.asarray(grid + np.where(mirrors == places, 0, grid.ravel()[mirrors]))
