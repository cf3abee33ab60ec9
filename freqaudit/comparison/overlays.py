"""Redraws each of a probe's figures with every model in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from freqaudit.contract.section import Chart, Figure, Panel, Section, Series, SpectrumMap, Table

_Panels = dict[str, tuple[Panel, pd.DataFrame]]
"""One panel of a figure, with its table, by model."""


@dataclass(frozen=True)
class Overlay:
    figures: list[Figure]
    tables: dict[str, Table]


def overlay(sections: Mapping[str, Section]) -> Overlay:
    tables: dict[str, Table] = {}
    figures = []
    for figure in {item.name: item for section in sections.values() for item in section.figures}.values():
        maps: list[Panel] = []
        charts: list[Panel] = []
        for index, panel in enumerate(figure.panels):
            panels: _Panels = {
                model: (own, pd.DataFrame(section.tables[own.table]))
                for model, section in sections.items()
                for item in section.figures
                if item.name == figure.name
                for own in item.panels[index : index + 1]
                if own.kind == panel.kind
            }
            if isinstance(panel, Chart):
                charts += _charts(panel, panels, tables)
            elif isinstance(panel, SpectrumMap):  # A grid is too dense to show for each model.
                maps += _maps(sections, panels, tables)
        if maps:
            titles = "; ".join(str(panel.title) for panel in figure.panels if isinstance(panel, SpectrumMap))
            caption = f"{titles}, on one scale for all the models. The lowest frequencies are at the centre."
            figures.append(Figure(name=f"{figure.name}-by-model", caption=caption, panels=maps, guide=figure.guide))
        if charts:
            caption = "One curve for each model, with its own 95% intervals. Those may overlap where a paired "
            caption += "difference is clear."
            figures.append(Figure(name=figure.name, caption=caption, panels=charts, guide="" if maps else figure.guide))
    return Overlay(figures, tables)


def _charts(chart: Chart, panels: _Panels, tables: dict[str, Table]) -> Iterator[Chart]:
    """A panel for each series, since colours now stand for models."""
    own_charts = [own for own, _ in panels.values() if isinstance(own, Chart)]
    every_series = {series.y: series for own in own_charts for series in own.series}
    axes = _horizontal_axes(panels)
    for series in every_series.values():
        rows: Table = []
        curves = []
        for number, (model, (_, table)) in enumerate(panels.items()):
            named = {"y": series.y, "low": series.low, "high": series.high}
            columns = {part: column for part, column in named.items() if column in table}
            curves.append(Series(**{"y": f"y{number}"} | {part: f"{part}{number}" for part in columns}, label=model))
            own = {f"{part}{number}": table[column] for part, column in columns.items()}
            about = axes[model] | {f"y{number}": None}
            rows += pd.DataFrame(about | own).to_dict("records")
        name = f"table {len(tables)}"
        tables[name] = pd.DataFrame(rows).groupby("x", as_index=False).first().to_dict("records")
        title = "\n".join(filter(None, [chart.title, series.label if len(every_series) > 1 else None]))
        yield chart.model_copy(
            update={"table": name, "x": "x", "ticks": chart.ticks and "ticks", "series": curves, "title": title}
            | {"style": "points" if chart.style == "bars" else chart.style}
            | {marks: _shared(own_charts, marks) for marks in ("x_marks", "y_marks")}
        )


def _horizontal_axes(panels: _Panels) -> dict[str, dict[str, pd.Series]]:
    """Each model's `x` and `ticks`. Where one place has several labels, such as classes, each label gets its own."""
    axes = {
        model: {"x": table[own.x], "ticks": table[own.ticks or own.x]}
        for model, (own, table) in panels.items()
        if isinstance(own, Chart)
    }
    every = pd.concat(map(pd.DataFrame, axes.values())).drop_duplicates()
    if every["x"].is_unique:
        return axes
    labels = pd.Index(every["ticks"].unique())
    return {model: own | {"x": pd.Series(labels.get_indexer(own["ticks"]))} for model, own in axes.items()}


def _shared(charts: list[Chart], marks: str) -> dict[str, float]:
    first, *others = (getattr(chart, marks) for chart in charts)
    return {label: place for label, place in first.items() if all(other.get(label) == place for other in others)}


def _maps(sections: Mapping[str, Section], panels: _Panels, tables: dict[str, Table]) -> Iterator[SpectrumMap]:
    maps = {model: own for model, (own, _) in panels.items() if isinstance(own, SpectrumMap)}
    top = max(own.top or float(panels[model][1][own.value].max()) for model, own in maps.items())
    for model, own in maps.items():
        name, marks = f"table {len(tables)}", f"marks {len(tables)}"
        tables[name], tables[marks] = sections[model].tables[own.table], sections[model].tables.get(own.marks or "", [])
        yield own.model_copy(update={"table": name, "marks": marks, "title": model, "top": top})
