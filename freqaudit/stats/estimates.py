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
class Rivals:
    """The estimates that a maximum or a minimum was taken over."""

    values: Floats
    draws: Floats
    """Their bootstrap draws, by case, draw and estimate."""
    could_be_chosen: NDArray[np.bool_]
    """Whether each could be the true extreme, to judge by the intervals."""
    is_maximum: bool

    @property
    def chosen(self) -> int:
        """Return the index of the estimate that is the extreme on this sample."""
        return int(self.values.argmax() if self.is_maximum else self.values.argmin())


@dataclass(frozen=True)
class _Draws:
    """What pairs a metric with another model's. It has no part in whether two metrics are equal."""

    values: Floats | None = field(default=None, compare=False)
    """The bootstrap draws, by case and draw."""
    rivals: Rivals | None = field(default=None, compare=False)
    """For a maximum or a minimum, the estimates that it was taken over."""


class Metric(Record):
    """An estimate from `n` images or pairs, with its 95% interval. `reason` says why it lacks either."""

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
        """Return a metric without a value, which shows `reason` in place of its interval."""
        return cls(value=None, n=n, reason=reason)

    def above(self, threshold: float) -> bool:
        """Return whether the whole interval lies above `threshold`."""
        return self.low is not None and self.low > threshold

    def below(self, threshold: float) -> bool:
        """Return whether the whole interval lies below `threshold`."""
        return self.high is not None and self.high < threshold

    def side(self, threshold: float, below: str, above: str) -> str | None:
        """Return the word for the side of `threshold` on which the whole interval lies, or None."""
        if self.above(threshold):
            return above
        if self.below(threshold):
            return below
        return None

    def value_text(self, unit: Unit = "number") -> str:
        """Return the value as a reader sees it."""
        return "n/a" if self.value is None else _number_text(self.value, unit)

    def interval_text(self, unit: Unit = "number") -> str:
        """Return the interval as a reader sees it, or the reason that there is none."""
        if self.low is None or self.high is None:
            return self.reason or "too few images"
        return f"{_number_text(self.low, unit)} to {_number_text(self.high, unit)}"


def _number_text(value: float, unit: Unit) -> str:
    """Return `value` rounded for its unit, with a true minus sign. A plain number keeps three digits or more."""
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
    """A function that gives bootstrap draws by case, draw and then the estimates' own axes.

    A case is the sample with one of the bootstrap's `extremes` added. An interval must span every case.
    """
    level: float = LEVEL
    """How often each interval holds the truth."""
    at_level: "Callable[[float], Estimate] | None" = None
    """A function that gives the same estimates with intervals of another level."""

    def __getitem__(self, index: Any) -> "Estimate":
        """Return some of the estimates, along their first axis."""
        return Estimate(
            value=np.asarray(self.value)[index],
            low=np.asarray(self.low)[index],
            high=np.asarray(self.high)[index],
            n=self.n,
            draws=self._rearranged_draws(lambda draws: draws[:, :, index]),
            level=self.level,
            at_level=lambda level: self.widened(level)[index],
        )

    def metric(self, index: int | None = None, *, better: Better = None) -> Metric:
        """Return the estimate at `index`, or the only one, as a metric."""
        one = self if index is None else self[index]
        metric = Metric(value=float(one.value), low=float(one.low), high=float(one.high), n=self.n, better=better)
        metric._draws = _Draws(one.draws() if one.draws else None)
        return metric

    def metrics(self, names: Iterable[str], *, better: Better = None) -> dict[str, Metric]:
        """Return each estimate as a metric, by its name."""
        return {name: self.metric(index, better=better) for index, name in enumerate(names)}

    def joint(self) -> "Estimate":
        """Return these estimates with wider intervals, which all hold together 95% of the time."""
        return self.widened(simultaneous(np.size(self.value)))

    def columns(self, name: str) -> dict[str, Floats]:
        """Return the table columns `name`, `name_low` and `name_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}

    def maximum(self, *, better: Better = None) -> Metric:
        """Return the largest estimate. A maximum is biased upward, so its interval comes from simultaneous ones."""
        return self._extreme(is_maximum=True, better=better)

    def minimum(self, *, better: Better = None) -> Metric:
        """Return the smallest estimate, with an interval made as for `maximum`."""
        return self._extreme(is_maximum=False, better=better)

    def _extreme(self, *, is_maximum: bool, better: Better) -> Metric:
        """Return the largest or the smallest estimate as a metric.

        A maximum's interval runs from the largest of the simultaneous lower limits to the largest of the upper ones.
        A minimum's runs between the smallest of each.
        """
        pick = np.max if is_maximum else np.min
        joint = self.joint()
        value, low, high = pick(joint.value), pick(joint.low), pick(joint.high)
        could_be_chosen = ~((joint.high < low) | (joint.low > high))
        metric = Metric(value=float(value), low=float(low), high=float(high), n=self.n, better=better)
        if joint.draws:
            rivals = Rivals(
                values=joint.value,
                draws=joint.draws(),
                could_be_chosen=could_be_chosen,
                is_maximum=is_maximum,
            )
            # The extreme's own draws have every estimate that could be it as a case.
            any_contender = joint[could_be_chosen].spanning(float(value))
            metric._draws = _Draws(any_contender._draws.values, rivals)
        return metric

    def spanning(self, value: float, low: float | None = None) -> Metric:
        """Return `value` as a metric whose interval covers whichever of these estimates is the right one.

        It runs from their lowest limit, or from `low` if that is given, to their highest.
        """
        each_estimate_as_a_case = self._rearranged_draws(lambda draws: np.concatenate(np.moveaxis(draws, 2, 0)))
        span = Estimate(
            value=np.asarray(value),
            low=np.asarray(self.low.min() if low is None else low),
            high=self.high.max(),
            n=self.n,
            draws=each_estimate_as_a_case,
        )
        return span.metric()

    def widened(self, level: float) -> "Estimate":
        """Return these estimates with intervals of at least this level."""
        if level <= self.level:
            return self
        if self.at_level:
            return self.at_level(level)
        # An interval that a probe made itself is stretched as a normal one would be.
        stretch = z_score(level) / z_score(self.level)
        low = self.value + stretch * (self.low - self.value)
        high = self.value + stretch * (self.high - self.value)
        return Estimate(self.value, low, high, n=self.n, draws=self.draws, level=level)

    def _rearranged_draws(self, rearrange: Callable[[Floats], Floats]) -> Callable[[], Floats] | None:
        """Return a function that gives the draws after `rearrange`, or None if there are no draws."""
        draws = self.draws
        if draws is None:
            return None
        return lambda: rearrange(draws())


def z_score(level: float) -> float:
    """Return z such that a standard normal value lies within ±z with the probability `level`."""
    return ndtri((1 + level) / 2)


def simultaneous(count: int) -> float:
    """Return the level at which `count` intervals all hold together 95% of the time (Bonferroni).

    >>> simultaneous(10)
    0.995
    """
    return 1 - (1 - LEVEL) / count
