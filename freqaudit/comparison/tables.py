"""The two tables that the terminal, the Markdown and the page share."""

from dataclasses import dataclass

from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.report.summary import Measure
from freqaudit.stats import Metric, Unit

_UNPAIRED = "†"


@dataclass(frozen=True)
class Cell:
    value: str
    interval: str
    is_clear: bool = False


@dataclass(frozen=True)
class Grid:
    columns: list[str]
    rows: list[tuple[str, list[Cell]]]


def values(comparison: SideBySide, models: list[str]) -> Grid:
    def cell(model: str, measure: Measure) -> Cell:
        metric = comparison.metrics(model, measure.probe).get(measure.name) or Metric.undefined("not reported", 0)
        return Cell(metric.value_text(measure.unit), metric.interval_text(measure.unit))

    return Grid(models, [(row.label, [cell(model, row) for model in models]) for row in comparison.headlines()])


def differences(comparison: SideBySide, models: list[str]) -> Grid:
    """Each model minus the first."""
    first, *others = models

    def cell(model: str, measure: Measure) -> Cell:
        gap = comparison.difference(model, first, measure.probe, measure.name)
        unit: Unit = "points" if measure.unit == "percent" else measure.unit
        mark = "" if gap.paired or gap.metric.low is None else f" {_UNPAIRED}"
        sign = "+" if (gap.metric.value or 0) > 0 else ""
        return Cell(sign + gap.metric.value_text(unit), gap.metric.interval_text(unit) + mark, gap.is_clear)

    return Grid(others, [(row.label, [cell(model, row) for model in others]) for row in comparison.headlines()])


def about(comparison: SideBySide, grid: Grid) -> str:
    text = (
        "percentages differ by points. Bold marks an interval that leaves out zero. Each is 95% alone, so among many, "
        "a few may do that by chance."
    )
    if comparison.first.results.experiment:
        return f"Each run minus the first; {text} {_UNPAIRED} Treated as independent, and so likely too wide."
    text = f"Each {'checkpoint' if comparison.trajectory else 'model'} minus the first, paired image by image; {text}"
    if any(cell.interval.endswith(_UNPAIRED) for _, cells in grid.rows for cell in cells):
        text += (
            f" {_UNPAIRED} Not paired, and so likely too wide: the models had other pairs of images, or the probe is "
            "not installed in this version, or makes its own intervals."
        )
    return text


def about_left_out(comparison: SideBySide, grid: Grid) -> str:
    """With a space before it, if there is anything to say."""
    shown, count = len(grid.columns), len(comparison.reports)
    return f" The tables show {shown} of the {count}; the CSV and the plots by step hold all." * (shown < count)
