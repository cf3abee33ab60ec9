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
from freqaudit.contract.outcome import ACCURACY, AGREEMENT, SHIFT, Outcome
from freqaudit.stats import Floats, Metric


@dataclass(frozen=True)
class SampleInfo:
    """What `summarize` may know beyond its rows. It is stored with them."""

    labelled: bool
    """Whether the images have labels. If not, a classifier's clean predictions stand in for them."""
    shape: tuple[int, int]
    """The height and width of the images that the probes get."""
    seed: int
    classes: int
    """How many classes the model chooses among. A backbone without labels has none."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """Return the information that is stored with `rows`."""
        stored = rows.attrs
        height, width = stored["shape"]
        return cls(labelled=stored["labelled"], shape=(height, width), seed=stored["seed"], classes=stored["classes"])

    @property
    def has_classes(self) -> bool:
        return self.classes > 0

    @property
    def outcome(self) -> Outcome:
        """Return what this audit measures of a changed image."""
        if not self.has_classes:
            return SHIFT
        return ACCURACY if self.labelled else AGREEMENT

    @property
    def score(self) -> str:
        """Return the word for the share of correct predictions."""
        return ACCURACY.name if self.labelled else AGREEMENT.name

    def bootstrap(
        self, values: ArrayLike, statistic: Callable[[Floats], Floats] = lambda means: means, **options: Any
    ) -> stats.Estimate:
        """Return `stats.bootstrap` with the audit's seed, so that two models' draws can be paired."""
        return stats.bootstrap(values, statistic, seed=self.seed, **options)


def with_sampling_noise(shifts: Floats, apart: ArrayLike) -> Floats:
    """Return values with the same means as `shifts`, (images, ...), whose bootstrap also allows for their divisor.

        value = shift - 2 × (apart - 1) × mean shift

    Every shift was divided by the usual distance between images, which comes from the same sample and so has noise of
    its own. That distance is a mean over pairs, so an image counts twice in it, which gives the 2. `apart` is the
    engine's column: each image's distance from the others, over the usual one.
    """
    effect_on_divisor = 2 * (np.asarray(apart) - 1)
    return shifts - np.multiply.outer(effect_on_divisor, shifts.mean(axis=0))


def verdicts(rows: pd.DataFrame) -> list[str]:
    """Return what each row's change did, as the end of a picture's caption."""
    outcome = ACCURACY if ACCURACY.column in rows else SHIFT
    return outcome.verdicts(rows)


class RowsByImage:
    """Rows as matrices, with one row for each image and one column for each level.

    The columns `by` name a level, such as a band or a strength. Levels stay in the order of their first rows.
    """

    def __init__(self, rows: pd.DataFrame, *by: str) -> None:
        self.info = SampleInfo.of(rows)
        self._rows = rows
        self._image_of_row = pd.factorize(rows["id"], sort=True)[0]
        if by:
            self._level_of_row = rows.groupby(list(by), sort=False, dropna=False).ngroup().to_numpy()
        else:
            self._level_of_row = np.zeros_like(self._image_of_row)
        self.images = _first_row_of_each_group(rows, self._image_of_row)
        """The first row of each image."""
        self.levels = _first_row_of_each_group(rows, self._level_of_row)
        """The first row of each level."""
        self._check_one_row_a_cell(by)

    def _check_one_row_a_cell(self, by: Sequence[str]) -> None:
        rows_in_cell = np.bincount(self._image_of_row * len(self.levels) + self._level_of_row)
        if len(rows_in_cell) == len(self.images) * len(self.levels) and (rows_in_cell == 1).all():
            return
        if by:
            raise AuditError(f"each image needs exactly one row for each {' and '.join(by)}")
        raise AuditError("each image needs exactly one row")

    def __getitem__(self, column: str) -> NDArray[Any]:
        """Return a column as an array of images × levels."""
        values = self._rows[column].to_numpy()
        matrix = np.empty((len(self.images), len(self.levels)), values.dtype)
        matrix[self._image_of_row, self._level_of_row] = values
        return matrix

    @property
    def clean(self) -> NDArray[np.bool_]:
        """Return whether the model is right on each unchanged image, as an array of images × 1."""
        return self.images[["clean_correct"]].to_numpy()

    @cached_property
    def drops(self) -> stats.Estimate:
        """Return the fall in accuracy at each level, from the column `correct`."""
        return stats.drop(self.clean, self[ACCURACY.column])

    @cached_property
    def accuracy(self) -> stats.Estimate:
        """Return the accuracy that is left at each level, from the column `correct`."""
        return stats.rate(self[ACCURACY.column])

    @cached_property
    def shifts(self) -> Floats:
        """Return the column `shift` as images × levels, after `with_sampling_noise`, for a bootstrap of your own."""
        return with_sampling_noise(self[SHIFT.column].astype(float), self.images["apart"])

    @cached_property
    def shift(self) -> stats.Estimate:
        """Return how far the embedding moves at each level, where 1 is as far as another image is."""
        return self.info.bootstrap(self.shifts, bounds=SHIFT.bounds)

    @property
    def clean_mark(self) -> dict[str, float]:
        """Return the clean accuracy, for a chart's `y_marks`. Without labels there is none."""
        return {"Unchanged": float(self.clean.mean())} if self.info.labelled else {}

    def level_metrics(self, names: Sequence[str]) -> dict[str, Metric]:
        """Return `accuracy_NAME` and `drop_NAME` for each level or, without classes, `shift_NAME`."""
        return self.info.outcome.level_metrics(self, names)


def _first_row_of_each_group(rows: pd.DataFrame, group_of_row: NDArray[np.intp]) -> pd.DataFrame:
    _, first_rows = np.unique(group_of_row, return_index=True)
    return rows.iloc[first_rows].reset_index(drop=True)
