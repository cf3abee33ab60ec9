"""A probe's rows, as `summarize` gets them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from freqaudit import stats
from freqaudit.base.errors import AuditError
from freqaudit.stats import Floats, Metric


@dataclass(frozen=True)
class SampleInfo:
    """What `summarize` may know beyond its rows. It is stored with them."""

    labelled: bool
    shape: tuple[int, int]
    seed: int
    classes: int
    """How many the model chooses among. A backbone without labels has none."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        height, width = rows.attrs["shape"]
        return cls(rows.attrs["labelled"], (height, width), rows.attrs["seed"], rows.attrs["classes"])

    @property
    def has_classes(self) -> bool:
        return self.classes > 0

    @property
    def score(self) -> str:
        """The right word for the share of correct predictions."""
        return "accuracy" if self.labelled else "agreement"

    def bootstrap(
        self, values: ArrayLike, statistic: Callable[[Floats], Floats] = lambda means: means, **options: Any
    ) -> stats.Estimate:
        """`stats.bootstrap` with the audit's seed, so that two models' draws can be paired."""
        return stats.bootstrap(values, statistic, seed=self.seed, **options)


def with_sampling_noise(shifts: Floats, apart: ArrayLike) -> Floats:
    """Values with the same means as `shifts`, (images, ...), whose bootstrap also allows for the shifts' divisor.

    That divisor, the usual distance between images, comes from the same sample. It is a mean over pairs, so an image
    counts twice in it. `apart` is the engine's column, one value for each image.
    """
    return shifts - np.multiply.outer(2 * (np.asarray(apart) - 1), shifts.mean(axis=0))


def verdicts(rows: pd.DataFrame) -> list[str]:
    """What each row's change did, as the end of a picture's caption."""
    if "correct" in rows:
        return ["" if correct else ": misread" for correct in rows["correct"]]
    return [f": shift {shift:.0%}" for shift in rows["shift"]]


class RowsByImage:
    """Rows as matrices, with one row for each image and one column for each level.

    The columns `by` name a level, such as a band or a strength. Levels stay in the order of their first rows.
    """

    def __init__(self, rows: pd.DataFrame, *by: str) -> None:
        self.info = SampleInfo.of(rows)
        self._rows, self._image = rows, pd.factorize(rows["id"], sort=True)[0]
        self._level = rows.groupby(list(by), sort=False, dropna=False).ngroup().to_numpy() if by else 0 * self._image
        self.images, self.levels = (
            rows.iloc[np.unique(index, return_index=True)[1]].reset_index(drop=True)
            for index in (self._image, self._level)
        )
        """The first row of each image, and of each level."""
        cells = np.bincount(self._image * len(self.levels) + self._level)
        if len(cells) != len(self.images) * len(self.levels) or (cells != 1).any():
            raise AuditError(f"each image needs exactly one row{' for each ' * bool(by)}{' and '.join(by)}")

    def __getitem__(self, column: str) -> NDArray[Any]:
        values = self._rows[column].to_numpy()
        matrix = np.empty((len(self.images), len(self.levels)), values.dtype)
        matrix[self._image, self._level] = values
        return matrix

    @property
    def clean(self) -> NDArray[np.bool_]:
        """One column: whether the model is right on the unchanged image."""
        return self.images[["clean_correct"]].to_numpy()

    @cached_property
    def drops(self) -> stats.Estimate:
        """The fall in accuracy at each level, from the column `correct`."""
        return stats.drop(self.clean, self["correct"])

    @cached_property
    def accuracy(self) -> stats.Estimate:
        """What is left at each level."""
        return stats.rate(self["correct"])

    @cached_property
    def shifts(self) -> Floats:
        """The column `shift`, for a bootstrap of your own."""
        return with_sampling_noise(self["shift"].astype(float), self.images["apart"])

    @cached_property
    def shift(self) -> stats.Estimate:
        """Without classes: how far the embedding moves at each level, where 1 is as far as another image is."""
        return self.info.bootstrap(self.shifts, bounds=(0, np.inf))

    @property
    def clean_mark(self) -> dict[str, float]:
        """For a chart's `y_marks`."""
        return {"Unchanged": float(self.clean.mean())} if self.info.labelled else {}

    def level_metrics(self, names: Sequence[str]) -> dict[str, Metric]:
        """`accuracy_NAME` and `drop_NAME` for each level or, without classes, `shift_NAME`."""
        if not self.info.has_classes:
            return self.shift.metrics((f"shift_{name}" for name in names), better="lower")
        accuracies = self.accuracy.metrics((f"accuracy_{name}" for name in names), better="higher")
        return accuracies | self.drops.metrics((f"drop_{name}" for name in names), better="lower")
