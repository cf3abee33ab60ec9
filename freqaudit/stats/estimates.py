"""One estimate with its interval, as it is stored and shown; and arrays of them, as they are computed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from freqaudit.base.records import Number, Record

Floats = NDArray[np.floating[Any]]
Unit = Literal["number", "integer", "percent", "points"]
Better = Literal["higher", "lower"] | None

LEVEL = 0.95


@dataclass(frozen=True)
class _Draws:
    values: Any = field(default=None, compare=False)
    largest_of: Any = field(default=None, compare=False)
    """For a maximum or a minimum, the estimates that it was taken over."""


class Metric(Record):
    """An estimate from `n` images or pairs, with its 95% interval. `reason` says why a value is None."""

    value: Number
    low: Number = None
    high: Number = None
    n: int
    reason: str | None = None
    better: Better = None
    """Which way a model should want it, if either. Verdicts and `--fail-if-worse` go by this."""
    _draws: _Draws = _Draws()
    """Its bootstrap draws, if `freqaudit.stats` made it. They pair it with another model's, and are not stored."""

    @classmethod
    def undefined(cls, reason: str, n: int) -> Self:
        return cls(value=None, n=n, reason=reason)

    def above(self, threshold: float) -> bool:
        """Whether the whole interval lies above `threshold`."""
        return self.low is not None and self.low > threshold

    def below(self, threshold: float) -> bool:
        """Whether the whole interval lies below `threshold`."""
        return self.high is not None and self.high < threshold

    def side(self, threshold: float, below: str, above: str) -> str | None:
        """The word for the side of `threshold` on which the whole interval lies, or None."""
        return above if self.above(threshold) else below if self.below(threshold) else None

    def value_text(self, unit: Unit = "number") -> str:
        return "n/a" if self.value is None else _number_text(self.value, unit)

    def interval_text(self, unit: Unit = "number") -> str:
        if self.low is None or self.high is None:
            return self.reason or "too few images"
        return f"{_number_text(self.low, unit)} to {_number_text(self.high, unit)}"


def _number_text(value: float, unit: Unit) -> str:
    match unit:
        case "integer":
            text = f"{value:.0f}"
        case "percent":
            text = f"{100 * value:z.1f}%"
        case "points":
            text = f"{100 * value:z.1f}"
        case "number":
            text = f"{value:z,.0f}" if abs(value) >= 99.95 else f"{value:z#.3g}"
    return text.replace("-", "−")


@dataclass(frozen=True)
class Estimate:
    """Estimates with their intervals, as arrays of one shape. NaN stands for undefined."""

    value: Floats
    low: Floats
    high: Floats
    n: int
    draws: Callable[[], Floats] | None = None
    """Gives bootstrap draws by case, draw and then the estimates' own axes. An interval must span every case."""
    level: float = LEVEL
    at_level: "Callable[[float], Estimate] | None" = None
    """Gives the same estimates with intervals of another level."""

    def __getitem__(self, index: Any) -> "Estimate":
        """Some of the estimates, along their first axis."""
        value, low, high = (np.asarray(part)[index] for part in (self.value, self.low, self.high))
        draws = self._redrawn(lambda draws: draws[:, :, index])
        return Estimate(value, low, high, self.n, draws, self.level, lambda level: self.widened(level)[index])

    def metric(self, index: int | None = None, *, better: Better = None) -> Metric:
        one = self if index is None else self[index]
        metric = Metric(value=float(one.value), low=float(one.low), high=float(one.high), n=self.n, better=better)
        metric._draws = _Draws(one.draws() if one.draws else None)
        return metric

    def metrics(self, names: Iterable[str], *, better: Better = None) -> dict[str, Metric]:
        return {name: self.metric(index, better=better) for index, name in enumerate(names)}

    def joint(self) -> "Estimate":
        """With wider intervals, which all hold together 95% of the time."""
        return self.widened(simultaneous(np.size(self.value)))

    def columns(self, name: str) -> dict[str, Floats]:
        """Table columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def maximum(self, *, better: Better = None) -> Metric:
        """The largest estimate. A maximum is biased upward, so its interval comes from simultaneous ones."""
        return self._extreme(np.max, better)

    def minimum(self, *, better: Better = None) -> Metric:
        return self._extreme(np.min, better)

    def _extreme(self, pick: Callable[[Floats], Any], better: Better) -> Metric:
        joint = self.joint()
        value, low, high = (pick(part) for part in (joint.value, joint.low, joint.high))
        could_be = ~((joint.high < low) | (joint.low > high))
        rivals = _Rivals(
            joint.value, joint.draws() if joint.draws else None, could_be, pick is np.max, joint is not self
        )
        metric = Metric(value=float(value), low=float(low), high=float(high), n=self.n, better=better)
        metric._draws = _Draws(joint[could_be].spanning(value)._draws.values, rivals)
        return metric

    def spanning(self, value: float, low: float | None = None) -> Metric:
        """`value`, with an interval that covers whichever of these estimates is the right one."""
        cases = self._redrawn(lambda draws: np.concatenate(np.moveaxis(draws, 2, 0)))
        low = self.low.min() if low is None else low
        return Estimate(np.asarray(value), np.asarray(low), self.high.max(), self.n, cases).metric()

    def widened(self, level: float) -> "Estimate":
        """With intervals of at least this level."""
        if level <= self.level:
            return self
        if self.at_level:
            return self.at_level(level)
        factor = ndtri((1 + level) / 2) / ndtri((1 + self.level) / 2)  # For intervals that a probe made itself.
        low, high = (self.value + factor * (limit - self.value) for limit in (self.low, self.high))
        return Estimate(self.value, low, high, self.n, self.draws, level)

    def _redrawn(self, change: Callable[[Floats], Floats]) -> Callable[[], Floats] | None:
        draws = self.draws
        return None if draws is None else lambda: change(draws())


@dataclass(frozen=True)
class _Rivals:
    """The estimates that a maximum or a minimum was taken over."""

    values: Floats
    draws: Floats | None
    could_be_chosen: NDArray[np.bool_]
    is_maximum: bool
    were_widened: bool


def simultaneous(count: int) -> float:
    """The level at which `count` intervals all hold together 95% of the time (Bonferroni).

    >>> simultaneous(10)
    0.995
    """
    return 1 - (1 - LEVEL) / count
