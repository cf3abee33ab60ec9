"""Draws a section's figures, sized for the column of a model card."""

import io
from collections.abc import Sequence
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator

from freqaudit.contract.section import Chart, Figure, Grid, Panel, Series, SpectrumMap, Table
from freqaudit.stats import Unit

_INCHES = (8, 3.2)
_GRID_ROW = 0.27  # Inches.
_LEGEND_COLUMNS = 3
_MARKERS = "os^Dv"
_DPI = 180
_COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)  # Safe for colour-blind readers.
_MARK: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1}
_MOST_TICKS = 12
_SCALES = {"percent": (100, "%"), "points": (100, "")}
_STYLE = {
    "font.size": 10,
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
    "xtick.labelsize": 9,
    "ytick.labelsize": 9,
    "text.parse_math": False,
}


def render_png(figure: Figure, tables: dict[str, Table]) -> bytes:
    return render_panels(figure.panels, tables, len(figure.panels))


def render_panels(
    panels: Sequence[Panel],
    tables: dict[str, Table],
    columns: int,
    inches: float = _INCHES[0],
    *,
    key: bool = False,
) -> bytes:
    """In a grid of this width. With `key`, the panels share one legend, below them."""
    lines = -(-len(panels) // columns)
    is_small = inches / columns < 3 and all(isinstance(panel, SpectrumMap) for panel in panels)
    grids = [{row[panel.row] for row in tables[panel.table]} for panel in panels if isinstance(panel, Grid)]
    height = 1.3 + _GRID_ROW * max(map(len, grids)) if grids else 2.3 if is_small else _INCHES[1]
    with matplotlib.style.context(["default", _STYLE, {"font.size": 8, "axes.titlesize": 8.5} if is_small else {}]):
        canvas = Canvas(figsize=(inches, lines * height), dpi=_DPI, layout="constrained")
        for index, panel in enumerate(panels):
            axes = canvas.add_subplot(lines, columns, index + 1)
            table = pd.DataFrame(tables[panel.table])
            if isinstance(panel, Chart):
                _draw_chart(axes, panel, table)
            elif isinstance(panel, Grid):
                _draw_grid(axes, panel, table)
            else:
                _draw_map(axes, panel, table, tables.get(panel.marks or "", []))
            axes.set_title(panel.title or "", loc="left")
        if key:
            _share_legend(canvas, _LEGEND_COLUMNS if inches >= _INCHES[0] else 1)
        image = io.BytesIO()
        canvas.savefig(image, format="png")
    return image.getvalue()


def _share_legend(canvas: Canvas, columns: int) -> None:
    entries: dict[str, Any] = {}
    for axes in canvas.axes:
        if legend := axes.get_legend():
            entries |= dict(zip([text.get_text() for text in legend.texts], legend.legend_handles, strict=True))
            legend.remove()
    if entries:
        canvas.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
        canvas.set_figheight(canvas.get_figheight() + 0.2 * -(-len(entries) // columns))


def _draw_chart(axes: Axes, chart: Chart, table: pd.DataFrame) -> None:
    entries = [(_draw_series(axes, chart, index, table), series.label) for index, series in enumerate(chart.series)]
    entries += [(axes.axhline(y, **_MARK), label) for label, y in chart.y_marks.items()]
    entries += [(axes.axvline(x, **_MARK), label) for label, x in chart.x_marks.items()]
    drawn = table[[series.y for series in chart.series]].to_numpy(dtype=float)
    if chart.log_y and (drawn > 0).any():
        axes.set_yscale("log", nonpositive="clip")
        # An interval that reaches zero would stretch the axis without end.
        axes.set_ylim(max(drawn[drawn > 0].min() / 2, np.nanmax(drawn) * 1e-5), np.nanmax(drawn) * 2)
    else:
        axes.axhline(0, color="black", linewidth=0.8)
    if chart.ticks:
        shown = table.iloc[:: -(-len(table) // _MOST_TICKS)]
        axes.set_xticks(shown[chart.x], shown[chart.ticks], rotation=45, ha="right", rotation_mode="anchor")
    elif (table[chart.x] % 1 == 0).all():  # Steps and epochs.
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1))
    _format_ticks(axes.yaxis, chart.y_unit)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(axis="y")
    labelled = [entry for entry in entries if entry[1]]
    if labelled and chart.style == "bars" and not chart.log_y:  # Bars leave no gap for it, so it gets room above them.
        (bottom, top), lines = axes.get_ylim(), -(-len(labelled) // 2)
        axes.set_yticks([tick for tick in axes.get_yticks() if bottom <= tick <= top])
        axes.set_ylim(bottom, top + 0.15 * lines * (top - bottom))
        axes.legend(*zip(*labelled, strict=True), loc="upper left", ncols=2, borderpad=0, columnspacing=1)
    elif labelled:
        axes.legend(*zip(*labelled, strict=True))


def _draw_series(axes: Axes, chart: Chart, index: int, table: pd.DataFrame) -> Any:
    series: Series = chart.series[index]
    colour = _COLOURS[index % len(_COLOURS)]
    x, y = table[chart.x].astype(float), table[series.y].astype(float)
    limits = (table[series.low].astype(float), table[series.high].astype(float)) if series.low and series.high else None
    line: dict[str, Any] = {"color": colour, "marker": _MARKERS[index % len(_MARKERS)], "markersize": 3}
    if chart.style == "line":
        if limits:
            axes.fill_between(x, *limits, color=colour, alpha=0.36 / max(2, len(chart.series)), linewidth=0)
        return axes.plot(x, y, **line)[0]
    is_bars = chart.style == "bars"
    width = (0.75 if is_bars else 0.55) * (np.diff(np.sort(x)).min() if len(x) > 1 else 1) / len(chart.series)
    x = x + width * (index - (len(chart.series) - 1) / 2)
    if limits:
        axes.vlines(x, *limits, color="black" if is_bars else colour, linewidth=1.2 if is_bars else 0.7)
    return axes.bar(x, y, width, color=colour, alpha=0.75) if is_bars else axes.plot(x, y, linewidth=1.1, **line)[0]


def _draw_map(axes: Axes, spectrum: SpectrumMap, table: pd.DataFrame, marks: Table) -> None:
    u, v = table["u"].to_numpy(), table["v"].to_numpy()
    grid = np.full(spectrum.shape, np.nan)
    grid[u, v] = grid[-u, -v] = table[spectrum.value].astype(float)
    rows, columns = (np.arange(-np.abs(axis).max(), np.abs(axis).max() + 1) for axis in (u, v))
    image = axes.imshow(
        grid[np.ix_(rows, columns)],
        extent=(columns[0] - 0.5, columns[-1] + 0.5, rows[-1] + 0.5, rows[0] - 0.5),
        cmap="viridis",
        interpolation="nearest",
        vmin=min(0, np.nanmin(grid)),
        vmax=spectrum.top or np.nanmax(grid) or 1,
    )
    places = np.array([[mark["v"], mark["u"]] for mark in marks], dtype=float).reshape(-1, 2)
    x, y = np.concatenate([places, -places]).T
    axes.scatter(x, y, s=60, facecolors="none", edgecolors="#ff5a36", linewidths=1, clip_on=False, in_layout=False)
    axes.set(xlim=image.get_extent()[:2], ylim=image.get_extent()[2:])
    axes.set(xlabel="Horizontal cycles per image", ylabel="Vertical cycles per image")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, symmetric=True))
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
    _format_ticks(bar.ax.yaxis, spectrum.unit)


def _draw_grid(axes: Axes, grid: Grid, table: pd.DataFrame) -> None:
    (y, rows), (x, columns) = (pd.factorize(table[name]) for name in (grid.row, grid.column))
    values, shades = table[grid.value].astype(float), table[grid.shade or grid.value].astype(float).clip(0)
    colours, top = np.zeros((len(rows), len(columns))), values.max() if values.max() > 0 else 1
    colours[y, x] = shades.fillna(0)
    axes.imshow(colours, cmap="Oranges", vmin=0, vmax=top, aspect="auto")
    scale, suffix = _SCALES.get(grid.unit, (1, ""))
    for column, row, value, shade in zip(x, y, values, shades, strict=True):
        text = "" if np.isnan(value) else f"{scale * value:z{'.2g' if grid.unit == 'number' else '.0f'}}{suffix}"
        colour = "white" if shade > 0.6 * top else "black" if shade > 0 else "#6b6b6b"
        axes.text(column, row, text.replace("-", "−"), ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor", size=8)
    axes.set_yticks(range(len(rows)), rows, size=8)
    axes.set_xlabel(grid.x_label, loc="right")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _format_ticks(axis: Axis, unit: Unit) -> None:
    scale, suffix = _SCALES.get(unit, (1, ""))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{scale * value:z,g}{suffix}".replace("-", "−")))
    axis.set_minor_formatter(FuncFormatter(lambda *_: ""))
