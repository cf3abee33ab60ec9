"""Draws a section's figures, sized for the column of a model card."""

import io
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator

from freqaudit.section import Chart, Figure, Series, SpectrumMap, Table, Unit

_INCHES = (8, 3.2)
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
    with matplotlib.style.context(["default", _STYLE]):
        canvas = Canvas(figsize=_INCHES, dpi=_DPI, layout="constrained")
        for axes, panel in zip(canvas.subplots(1, len(figure.panels), squeeze=False)[0], figure.panels, strict=True):
            table = pd.DataFrame(tables[panel.table])
            if isinstance(panel, Chart):
                _draw_chart(axes, panel, table)
            else:
                _draw_map(axes, panel, table, tables.get(panel.marks or "", []))
            axes.set_title(panel.title or "", loc="left")
        image = io.BytesIO()
        canvas.savefig(image, format="png")
    return image.getvalue()


def _draw_chart(axes: Axes, chart: Chart, table: pd.DataFrame) -> None:
    for index in range(len(chart.series)):
        _draw_series(axes, chart, index, table)
    for label, y in chart.y_marks.items():
        axes.axhline(y, label=label, **_MARK)
    for label, x in chart.x_marks.items():
        axes.axvline(x, label=label, **_MARK)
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
    _format_ticks(axes.yaxis, chart.y_unit)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(axis="y")
    if axes.get_legend_handles_labels()[0]:
        axes.legend()


def _draw_series(axes: Axes, chart: Chart, index: int, table: pd.DataFrame) -> None:
    series: Series = chart.series[index]
    colour = _COLOURS[index % len(_COLOURS)]
    x, y = table[chart.x].astype(float), table[series.y].astype(float)
    limits = (table[series.low].astype(float), table[series.high].astype(float)) if series.low and series.high else None
    if chart.style == "bars":
        width = 0.75 * (np.diff(np.sort(x)).min() if len(x) > 1 else 1) / len(chart.series)
        x = x + width * (index - (len(chart.series) - 1) / 2)
        axes.bar(x, y, width, color=colour, alpha=0.75, label=series.label)
        if limits:
            axes.vlines(x, *limits, color="black", linewidth=1.2)
    else:
        axes.plot(x, y, color=colour, marker="o", markersize=3, label=series.label)
        if limits:
            axes.fill_between(x, *limits, color=colour, alpha=0.18, linewidth=0)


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
        vmax=np.nanmax(grid) or 1,
    )
    places = np.array([[mark["v"], mark["u"]] for mark in marks], dtype=float).reshape(-1, 2)
    x, y = np.concatenate([places, -places]).T
    axes.scatter(x, y, s=60, facecolors="none", edgecolors="#ff5a36", linewidths=0.8)
    axes.set(xlim=image.get_extent()[:2], ylim=image.get_extent()[2:])
    axes.set(xlabel="Horizontal cycles per image", ylabel="Vertical cycles per image")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, symmetric=True))
    bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
    _format_ticks(bar.ax.yaxis, spectrum.unit)


def _format_ticks(axis: Axis, unit: Unit) -> None:
    scale, suffix = {"percent": (100, "%"), "points": (100, "")}.get(unit, (1, ""))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{scale * value:z,g}{suffix}".replace("-", "−")))
    axis.set_minor_formatter(FuncFormatter(lambda *_: ""))
