"""Redraws each of a probe's figures with every model in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd

from freqaudit.contract.section import Chart, Figure, Panel, Section, Series, SpectrumMap, Table

PanelT = TypeVar("PanelT", Chart, SpectrumMap)

_CHARTS_CAPTION = (
    "One curve for each model, with its own 95% intervals. Those may overlap where a paired difference is clear."
)


@dataclass(frozen=True)
class Overlay:
    """Figures that show several runs, with the tables that they draw."""

    figures: list[Figure]
    tables: dict[str, Table]

    def followed_by(self, other: "Overlay") -> "Overlay":
        return Overlay(self.figures + other.figures, self.tables | other.tables)


def overlay(sections: Mapping[str, Section]) -> Overlay:
    """Return a probe's figures with every model in them. `sections` has that probe's section for each model.

    The models' maps stand side by side, and their curves share a chart. A grid is too dense to show for each model.
    """
    tables: dict[str, Table] = {}
    figures = []
    by_name = {figure.name: figure for section in sections.values() for figure in section.figures}
    for figure in by_name.values():
        maps: list[Panel] = []
        charts: list[Panel] = []
        for index, panel in enumerate(figure.panels):
            if isinstance(panel, Chart):
                charts += _overlaid_charts(panel, _panel_by_model(sections, figure, index, Chart), sections, tables)
            elif isinstance(panel, SpectrumMap):
                maps += _maps_on_one_scale(_panel_by_model(sections, figure, index, SpectrumMap), sections, tables)
        if maps:
            titles = "; ".join(panel.title for panel in figure.panels if isinstance(panel, SpectrumMap))
            caption = f"{titles}, on one scale for all the models. The lowest frequencies are at the centre."
            figures.append(Figure(name=f"{figure.name}-by-model", caption=caption, panels=maps, guide=figure.guide))
        if charts:
            guide = "" if maps else figure.guide  # If there are maps, their figure has the guide already.
            figures.append(Figure(name=figure.name, caption=_CHARTS_CAPTION, panels=charts, guide=guide))
    return Overlay(figures, tables)


def _panel_by_model(
    sections: Mapping[str, Section], figure: Figure, index: int, kind: type[PanelT]
) -> dict[str, PanelT]:
    """Return the panel at this index of each model's version of the figure, if it has one of this kind there."""
    panels = {}
    for model, section in sections.items():
        for version in section.figures:
            if version.name == figure.name and index < len(version.panels):
                panel = version.panels[index]
                if isinstance(panel, kind):
                    panels[model] = panel
    return panels


def _overlaid_charts(
    pattern: Chart, charts: dict[str, Chart], sections: Mapping[str, Section], tables: dict[str, Table]
) -> Iterator[Chart]:
    """Yield a chart like `pattern` for each series in the models' charts, since colours now stand for models.

    The table that each one draws is added to `tables`.
    """
    frames = {model: pd.DataFrame(sections[model].tables[chart.table]) for model, chart in charts.items()}
    axes = _horizontal_axes(charts, frames)
    every_series = {series.y: series for chart in charts.values() for series in chart.series}
    for series in every_series.values():
        table_name = f"table {len(tables)}"
        curves, tables[table_name] = _curve_for_each_model(series, frames, axes)
        title_lines = [pattern.title]
        if len(every_series) > 1:
            title_lines.append(series.label)
        yield pattern.model_copy(
            update={
                "table": table_name,
                "x": "x",
                "ticks": "ticks" if pattern.ticks else None,
                "series": curves,
                "title": "\n".join(line for line in title_lines if line),
                "style": "points" if pattern.style == "bars" else pattern.style,
                "x_marks": _shared_marks([chart.x_marks for chart in charts.values()]),
                "y_marks": _shared_marks([chart.y_marks for chart in charts.values()]),
            }
        )


def _horizontal_axes(charts: dict[str, Chart], frames: dict[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Return the columns `x` and `ticks` for each model's rows.

    The models may put different labels at one x, as when each sorts the classes its own way. Then x is numbered anew,
    so that each label has one place for all the models.
    """
    axes = {
        model: pd.DataFrame({"x": frames[model][chart.x], "ticks": frames[model][chart.ticks or chart.x]})
        for model, chart in charts.items()
    }
    labelled_places = pd.concat(axes.values()).drop_duplicates()
    if labelled_places["x"].is_unique:
        return axes
    labels = pd.Index(labelled_places["ticks"].unique())
    return {model: axis.assign(x=labels.get_indexer(axis["ticks"])) for model, axis in axes.items()}


def _curve_for_each_model(
    series: Series, frames: dict[str, pd.DataFrame], axes: dict[str, pd.DataFrame]
) -> tuple[list[Series], Table]:
    """Return one series as a curve for each model, and a table with a row for each x that holds them all.

    The first model's columns are y0, low0 and high0, and so on. A model that lacks the series has an empty curve.
    """
    curves = []
    rows: Table = []
    for number, (model, frame) in enumerate(frames.items()):
        column_names = {"y": f"y{number}"}
        # The column of y starts empty, and stays so if the model lacks the series.
        points = axes[model].assign(**{f"y{number}": None})
        for role, source_column in {"y": series.y, "low": series.low, "high": series.high}.items():
            if source_column in frame.columns:
                column_names[role] = f"{role}{number}"
                points[column_names[role]] = frame[source_column]
        curves.append(Series(**column_names, label=model))
        rows += points.to_dict("records")
    # `first` takes each column's first value that is not missing, which merges the models' rows for one x.
    merged_rows = pd.DataFrame(rows).groupby("x", as_index=False).first()
    return curves, merged_rows.to_dict("records")


def _shared_marks(marks_of_each_model: list[dict[str, float]]) -> dict[str, float]:
    """Return the marks that have the same label and place for every model."""
    first, *others = marks_of_each_model
    return {label: place for label, place in first.items() if all(other.get(label) == place for other in others)}


def _maps_on_one_scale(
    maps: dict[str, SpectrumMap], sections: Mapping[str, Section], tables: dict[str, Table]
) -> Iterator[SpectrumMap]:
    """Yield each model's map under the model's name, with a colour scale that ends at the highest of their tops.

    The tables that each one draws are added to `tables`.
    """
    top = max(_top_of_scale(spectrum, sections[model]) for model, spectrum in maps.items())
    for model, spectrum in maps.items():
        table_name = f"table {len(tables)}"
        marks_name = f"marks {len(tables)}"
        tables[table_name] = sections[model].tables[spectrum.table]
        tables[marks_name] = sections[model].tables.get(spectrum.marks or "", [])
        yield spectrum.model_copy(update={"table": table_name, "marks": marks_name, "title": model, "top": top})


def _top_of_scale(spectrum: SpectrumMap, section: Section) -> float:
    """Return where the map's own colour scale ends, which by default is at its largest value."""
    return spectrum.top or float(pd.DataFrame(section.tables[spectrum.table])[spectrum.value].max())
