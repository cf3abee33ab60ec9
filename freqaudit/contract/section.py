"""What a probe reports: a finding, metrics, tables and figures.

Figures are descriptions that point into the tables, so any output can draw them from `results.json`
without the probe being installed.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from freqaudit.base.records import NAME_PATTERN, Cell, Record
from freqaudit.stats import Metric, Unit


def _as_rows(table: Any) -> Any:
    """Return a DataFrame as a list of rows, and anything else as it is."""
    return table.to_dict("records") if hasattr(table, "to_dict") else table


Table = Annotated[list[dict[str, Cell]], BeforeValidator(_as_rows)]


class Headline(Record):
    """A metric to show, by this label, in the section's tables, the card's metadata and comparisons."""

    metric: str
    label: str
    unit: Unit = "number"
    lead: bool = False
    """Whether it goes into the short table, which is not folded away."""
    judged: bool = True
    """Whether a comparison's verdict counts it, if its metric says which way is better."""


class Series(Record):
    """One curve of a chart. `y`, `low` and `high` are columns of its table."""

    y: str
    low: str | None = None
    high: str | None = None
    label: str | None = None

    @classmethod
    def of(cls, column: str, label: str | None = None) -> Self:
        """Return the series of `column`, with the interval that `Estimate.columns` puts beside it."""
        return cls(y=column, low=f"{column}_low", high=f"{column}_high", label=label)


def _as_series(given: Any) -> Any:
    """Return a column's name, or a dict of names and labels, as a list of series. Anything else stays as it is."""
    if isinstance(given, str):
        return [Series.of(given)]
    if isinstance(given, dict):
        return [Series.of(column, label) for column, label in given.items()]
    return given


class Chart(Record):
    """Columns of a table against its column `x`. `ticks` names a column of axis labels."""

    kind: Literal["chart"] = "chart"
    table: str
    x: str
    series: Annotated[list[Series], BeforeValidator(_as_series)]
    """The curves. For columns that `Estimate.columns` made, one name or a dict of names and labels will do."""
    x_label: str
    y_label: str
    style: Literal["line", "bars", "points"] = "line"
    ticks: str | None = None
    title: str | None = None
    y_unit: Unit = "number"
    log_y: bool = False
    x_marks: dict[str, float] = {}
    """Vertical lines to draw, by their labels."""
    y_marks: dict[str, float] = {}
    """Horizontal lines to draw, by their labels."""

    def showing(self, series: Any, title: str, y_label: str, **changes: Any) -> "Chart":
        """Return another panel, over the same table and horizontal axis."""
        fields = dict(self) | {"series": series, "title": title, "y_label": y_label} | changes
        return Chart(**fields)

    def columns(self) -> set[str]:
        """Return the columns that the chart needs in its table."""
        named = [self.x, self.ticks]
        for series in self.series:
            named += [series.y, series.low, series.high]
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
        """Return the columns that the map needs in its table."""
        return {"u", "v", self.value}


class Grid(Record):
    """A number in each cell of labelled rows and columns.

    `row`, `column`, `value` and `shade` name columns of its table, which has a row for each cell.
    """

    kind: Literal["grid"] = "grid"
    table: str
    row: str
    column: str
    value: str
    title: str
    x_label: str
    unit: Unit = "number"
    shade: str | None = None
    """What sets a cell's colour, if not its value: its lower limit, say, so that noise stays pale."""

    def columns(self) -> set[str]:
        """Return the columns that the grid needs in its table."""
        return {self.row, self.column, self.value, self.shade or self.value}


Panel = Chart | SpectrumMap | Grid


class Figure(Record):
    """One picture, with its panels side by side."""

    name: str = Field(pattern=NAME_PATTERN)
    caption: str
    panels: list[Annotated[Panel, Field(discriminator="kind")]] = Field(min_length=1)
    guide: str = ""
    """How to read it, at more length than a card has room for. report.html shows this."""
    lead: bool = False
    """Whether to prefer it as the one figure that a card does not fold away."""


class Section(Record):
    """A probe's report. All text is plain. A table is a DataFrame or a list of rows."""

    finding: str
    """The result, in one sentence."""
    warnings: dict[str, str] = {}
    """What a reader must not miss, by what it is about. Each says what to do."""
    is_incomplete: bool = False
    """Whether part of what the probe looks for could not be tested.

    If so, `compare --fail-if-worse` does not count its lack of warnings as a check that passed.
    """
    method: str = ""
    metrics: dict[str, Metric] = {}
    level_metrics: dict[str, Metric] = {}
    """The metrics of each band or level. Comparisons hold their differences, but they are not plotted or logged."""
    headlines: list[Headline] = []
    figures: list[Figure] = []
    tables: dict[str, Table] = {}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        """Refuse a headline or a figure that names something which the section lacks."""
        for headline in self.headlines:
            if headline.metric not in self.metrics:
                raise ValueError(f"the headline {headline.metric!r} is not among the metrics")
        for figure in self.figures:
            for panel in figure.panels:
                self._check_table_of(panel)
        return self

    def _check_table_of(self, panel: Panel) -> None:
        rows = self.tables.get(panel.table)
        if not rows:
            raise ValueError(f"a figure draws the table {panel.table!r}, which is missing or empty")
        missing = panel.columns() - rows[0].keys()
        if missing:
            raise ValueError(f"a figure draws {sorted(missing)}, which the table {panel.table!r} lacks")
