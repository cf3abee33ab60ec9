"""What a probe reports: a finding, metrics, tables and figures.

Figures are descriptions that point into the tables, so any output can draw them from `results.json`
without the probe being installed.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

NAME_PATTERN = r"^[a-z0-9]+(-[a-z0-9]+)*$"  # These names become file names.


def _finite_or_none(value: Any) -> Any:
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _records(table: Any) -> Any:
    return table.to_dict("records") if hasattr(table, "to_dict") else table


Number = Annotated[int | float | None, AfterValidator(_finite_or_none)]
Cell = Annotated[bool | int | float | str | None, AfterValidator(_finite_or_none)]
Table = Annotated[list[dict[str, Cell]], BeforeValidator(_records)]
Unit = Literal["number", "integer", "percent", "points"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


@dataclass(frozen=True)
class _Draws:
    values: Any = field(default=None, compare=False)
    largest_of: Any = field(default=None, compare=False)
    """For a maximum, the estimates that it was taken over."""


class Metric(Record):
    """An estimate from `n` images or pairs, with its 95% interval. `reason` says why a value is None."""

    value: Number
    low: Number = None
    high: Number = None
    n: int
    reason: str | None = None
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


class Headline(Record):
    """A metric to show in the summary table."""

    metric: str
    label: str
    unit: Unit = "number"


class Series(Record):
    """One curve of a chart. `y`, `low` and `high` are columns of its table."""

    y: str
    low: str | None = None
    high: str | None = None
    label: str | None = None

    @classmethod
    def of(cls, column: str, label: str | None = None) -> Self:
        """With the interval that `Estimate.columns` puts beside `column`."""
        return cls(y=column, low=f"{column}_low", high=f"{column}_high", label=label)


class Chart(Record):
    """Columns of a table against its column `x`. `ticks` names a column of axis labels."""

    kind: Literal["chart"] = "chart"
    table: str
    x: str
    series: list[Series]
    x_label: str
    y_label: str
    style: Literal["line", "bars", "points"] = "line"
    ticks: str | None = None
    title: str | None = None
    y_unit: Unit = "number"
    log_y: bool = False
    x_marks: dict[str, float] = {}
    y_marks: dict[str, float] = {}

    def columns(self) -> set[str]:
        named = [self.x, self.ticks, *(c for s in self.series for c in (s.y, s.low, s.high))]
        return {column for column in named if column is not None}


class SpectrumMap(Record):
    """A value for each direction (columns `u` and `v`) of images of this `shape`, as a heat map."""

    kind: Literal["spectrum-map"] = "spectrum-map"
    table: str
    value: str
    shape: tuple[int, int]
    title: str
    unit: Unit = "number"
    marks: str | None = None
    """A table of directions to put a ring round."""
    top: float | None = None
    """The end of the colour scale. By default, the largest value."""

    def columns(self) -> set[str]:
        return {"u", "v", self.value}


class Figure(Record):
    """One picture, with its panels side by side."""

    name: str = Field(pattern=NAME_PATTERN)
    caption: str
    panels: list[Annotated[Chart | SpectrumMap, Field(discriminator="kind")]] = Field(min_length=1)
    guide: str = ""
    """How to read it, at more length than a card has room for. report.html shows this."""


class Section(Record):
    """A probe's report. All text is plain. A table is a DataFrame or a list of rows."""

    finding: str
    method: str = ""
    metrics: dict[str, Metric] = {}
    headlines: list[Headline] = []
    figures: list[Figure] = []
    tables: dict[str, Table] = {}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for headline in self.headlines:
            if headline.metric not in self.metrics:
                raise ValueError(f"the headline {headline.metric!r} is not among the metrics")
        for panel in (panel for figure in self.figures for panel in figure.panels):
            rows = self.tables.get(panel.table)
            if not rows:
                raise ValueError(f"a figure draws the table {panel.table!r}, which is missing or empty")
            if missing := panel.columns() - rows[0].keys():
                raise ValueError(f"a figure draws {sorted(missing)}, which the table {panel.table!r} lacks")
        return self
