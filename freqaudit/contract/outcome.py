"""What an audit measures of a changed image: accuracy, agreement, or the shift of an embedding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit.stats import Estimate, Floats, Metric


class ByImage(Protocol):
    """What an outcome reads of `RowsByImage`, which can't be imported here since it imports this module."""

    def __getitem__(self, column: str) -> NDArray[Any]: ...

    @property
    def clean(self) -> NDArray[np.bool_]: ...

    @property
    def accuracy(self) -> Estimate: ...

    @property
    def drops(self) -> Estimate: ...

    @property
    def shifts(self) -> Floats: ...

    @property
    def shift(self) -> Estimate: ...


class Outcome(ABC):
    """What is measured of a changed image, with its column, its direction, its estimates and its words.

    `SampleInfo.outcome` gives an audit's outcome. A summary that is written in its terms serves every kind of audit.
    It has two estimates at each level: the outcome itself, and the harm, which is how much worse the change made it.
    """

    name: ClassVar[str]
    """The word for it in a sentence."""
    metric_name: ClassVar[str]
    """The word for it in the names of metrics and of tables' columns."""
    harm_name: ClassVar[str]
    """The word for the harm, in sentences and in names. Probes key their tables of sentences by it."""
    failure_name: ClassVar[str]
    """The word for what goes wrong with one image."""
    chart_title: ClassVar[str]
    """The title for a chart of it at each level."""
    column: ClassVar[str]
    """The column of the rows that holds it."""
    better: ClassVar[Literal["higher", "lower"]]
    """Which way a model should want it."""
    bounds: ClassVar[tuple[float, float]]
    """The least and the most that it can be."""

    @abstractmethod
    def estimate(self, by_image: ByImage) -> Estimate:
        """Return the outcome at each level."""

    @abstractmethod
    def harm(self, by_image: ByImage) -> Estimate:
        """Return the harm at each level."""

    @abstractmethod
    def harm_by_image(self, by_image: ByImage) -> Floats:
        """Return the harm as an array of images × levels, for a bootstrap."""

    @abstractmethod
    def extremes(self, rare_rows: Iterable[Floats]) -> list[Floats]:
        """Return what to give a bootstrap as its `extremes`.

        That is `rare_rows` if harm is an event that a sample may lack, such as an error, and otherwise an empty list.
        """

    @abstractmethod
    def verdicts(self, rows: pd.DataFrame) -> list[str]:
        """Return what each row's change did, as the end of a picture's caption."""

    def columns(self, by_image: ByImage) -> dict[str, Floats]:
        """Return the outcome and the harm at each level, with their limits, as columns for a table."""
        return self.estimate(by_image).columns(self.metric_name) | self.harm(by_image).columns(self.harm_name)

    def level_metrics(self, by_image: ByImage, levels: Sequence[str]) -> dict[str, Metric]:
        """Return the outcome and the harm at each level as metrics, whose names end in those of `levels`."""
        outcomes = self.estimate(by_image).metrics(
            [f"{self.metric_name}_{name}" for name in levels], better=self.better
        )
        harms = self.harm(by_image).metrics([f"{self.harm_name}_{name}" for name in levels], better="lower")
        return outcomes | harms

    def worst(self, by_image: ByImage) -> dict[str, Metric]:
        """Return the outcome at its worst level, by its metric's name, such as `min_accuracy`."""
        return self._minimum(by_image) if self.better == "higher" else self._maximum(by_image)

    def best(self, by_image: ByImage) -> dict[str, Metric]:
        """Return the outcome at its best level, by its metric's name, such as `max_accuracy`."""
        return self._maximum(by_image) if self.better == "higher" else self._minimum(by_image)

    def _minimum(self, by_image: ByImage) -> dict[str, Metric]:
        return {f"min_{self.metric_name}": self.estimate(by_image).minimum(better=self.better)}

    def _maximum(self, by_image: ByImage) -> dict[str, Metric]:
        return {f"max_{self.metric_name}": self.estimate(by_image).maximum(better=self.better)}


class Accuracy(Outcome):
    """The share of images whose top class is their label. The harm is its drop from the unchanged images'."""

    name = "accuracy"
    metric_name = "accuracy"
    harm_name = "drop"
    failure_name = "error"
    chart_title = "Accuracy that is left"
    column = "correct"
    better = "higher"
    bounds = (0, 1)

    def estimate(self, by_image: ByImage) -> Estimate:
        return by_image.accuracy

    def harm(self, by_image: ByImage) -> Estimate:
        return by_image.drops

    def harm_by_image(self, by_image: ByImage) -> Floats:
        """Return 1 where the change cost a correct prediction, -1 where it gave one, and 0 elsewhere."""
        return by_image.clean.astype(float) - by_image[self.column]

    def extremes(self, rare_rows: Iterable[Floats]) -> list[Floats]:
        return list(rare_rows)

    def verdicts(self, rows: pd.DataFrame) -> list[str]:
        return ["" if is_correct else ": misread" for is_correct in rows[self.column]]


class Agreement(Accuracy):
    """Without labels, the share of images that keep their clean prediction. Its metrics are named as accuracy's are."""

    name = "agreement"
    failure_name = "disagreement"
    chart_title = "Agreement that is left"


class Shift(Outcome):
    """Without classes, how far the embedding moves, where 1 is as far as another image is. It is its own harm."""

    name = "shift"
    metric_name = "shift"
    harm_name = "shift"
    failure_name = "shift"
    chart_title = "How far the embedding moves"
    column = "shift"
    better = "lower"
    bounds = (0, math.inf)

    def estimate(self, by_image: ByImage) -> Estimate:
        return by_image.shift

    def harm(self, by_image: ByImage) -> Estimate:
        return by_image.shift

    def harm_by_image(self, by_image: ByImage) -> Floats:
        return by_image.shifts

    def extremes(self, rare_rows: Iterable[Floats]) -> list[Floats]:
        return []  # Every image shifts a little, so a shift is no rare event.

    def verdicts(self, rows: pd.DataFrame) -> list[str]:
        return [f": shift {shift:.0%}" for shift in rows[self.column]]


ACCURACY = Accuracy()
AGREEMENT = Agreement()
SHIFT = Shift()
