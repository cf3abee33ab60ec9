"""The two tables that the terminal, the Markdown and the page share: the headline metrics, and their differences."""

from dataclasses import dataclass

from freqaudit.comparison.interface import ComparisonLike
from freqaudit.report.differences import difference_texts
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import HeadlineMetric
from freqaudit.stats import Metric

_UNPAIRED_MARK = "†"
_ABOUT_BOLD = (
    "Bold marks an interval that leaves out zero. Each is 95% alone, so among many, a few may do that by chance."
)
_NONE_IS_PAIRED = f"{_UNPAIRED_MARK} Treated as independent, and so likely too wide."
_SOME_ARE_NOT_PAIRED = (
    f"{_UNPAIRED_MARK} Not paired, and so likely too wide: the models had other pairs of images, or the probe is "
    "not installed in this version, or makes its own intervals."
)


@dataclass(frozen=True)
class Cell:
    """A value and its interval, as text."""

    value: str
    interval: str
    """The interval's text or, if there is no interval, the reason why."""
    has_value: bool
    is_clear: bool = False
    """Whether it is a difference whose interval leaves out zero."""
    is_unpaired: bool = False
    """Whether it is a difference whose interval treats the two models as independent."""


@dataclass(frozen=True)
class Grid:
    """A table with a column for each model, and a row for each headline."""

    columns: list[str]
    """The models' names."""
    rows: list[tuple[str, list[Cell]]]
    """Each headline's label and cells."""


def values(comparison: ComparisonLike, models: list[str]) -> Grid:
    """Return the table of these models' headline metrics."""
    rows = [
        (headline.label, [_value_cell(comparison, headline, model) for model in models])
        for headline in comparison.headlines()
    ]
    return Grid(models, rows)


def _value_cell(comparison: ComparisonLike, headline: HeadlineMetric, model: str) -> Cell:
    metric = comparison.metrics(model, headline.probe).get(headline.name, Metric.undefined("not reported", 0))
    return Cell(
        value=metric.value_text(headline.unit),
        interval=metric.interval_text(headline.unit),
        has_value=metric.value is not None,
    )


def differences(comparison: ComparisonLike, models: list[str]) -> Grid:
    """Return the table of each of these models minus the first."""
    first, *others = models
    rows = [
        (headline.label, [_difference_cell(comparison, headline, model, first) for model in others])
        for headline in comparison.headlines()
    ]
    return Grid(others, rows)


def _difference_cell(comparison: ComparisonLike, headline: HeadlineMetric, model: str, first: str) -> Cell:
    """Return the cell for `model` minus `first`. An interval that is not paired gets a mark."""
    difference = comparison.difference(model, first, headline.probe, headline.name)
    value, interval = difference_texts(difference.metric, headline.unit)
    is_unpaired = not difference.paired and difference.metric.low is not None
    return Cell(
        value=value,
        interval=f"{interval} {_UNPAIRED_MARK}" if is_unpaired else interval,
        has_value=difference.metric.value is not None,
        is_clear=difference.is_clear,
        is_unpaired=is_unpaired,
    )


def about(comparison: ComparisonLike, grid: Grid) -> str:
    """Return the sentences that say how to read this table of differences."""
    if not subject_of(comparison.first.results).is_paired:
        return f"Each run minus the first; percentages differ by points. {_ABOUT_BOLD} {_NONE_IS_PAIRED}"
    noun = "checkpoint" if comparison.trajectory else "model"
    sentences = [f"Each {noun} minus the first, paired image by image; percentages differ by points.", _ABOUT_BOLD]
    if any(cell.is_unpaired for _, cells in grid.rows for cell in cells):
        sentences.append(_SOME_ARE_NOT_PAIRED)
    return " ".join(sentences)


def about_left_out(comparison: ComparisonLike, grid: Grid) -> str:
    """Return a space and a sentence if this table of values lacks some of the runs, or else ""."""
    shown, count = len(grid.columns), len(comparison.reports)
    if shown == count:
        return ""
    return f" The tables show {shown} of the {count}; the CSV and the plots by step hold all."
