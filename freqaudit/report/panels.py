"""Draws each kind of panel onto Matplotlib's axes: a chart, a map of the spectrum, or a grid of numbers."""

from math import ceil
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

from freqaudit.contract.section import Chart, Grid, Panel, SpectrumMap, Table
from freqaudit.stats import Unit

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")  # Safe for colour-blind readers.
_MARKERS = "os^Dv"
_MARK_LINE: dict[str, Any] = {"color": "#555555", "linestyle": "--", "linewidth": 1}
_MOST_TICKS = 12


def draw_panel(axes: Axes, panel: Panel, table: pd.DataFrame, marks: Table) -> None:
    """Draw a panel with its title. `marks` are the directions to put a ring round, if it is a map."""
    if isinstance(panel, Chart):
        _draw_chart(axes, panel, table)
    elif isinstance(panel, Grid):
        _draw_grid(axes, panel, table)
    else:
        _draw_map(axes, panel, table, marks)
    axes.set_title(panel.title or "", loc="left")


def _draw_chart(axes: Axes, chart: Chart, table: pd.DataFrame) -> None:
    """Draw each series of a chart and its dashed marks, with its axes and legend."""
    entries = [(_draw_series(axes, chart, index, table), series.label) for index, series in enumerate(chart.series)]
    entries += [(axes.axhline(y, **_MARK_LINE), label) for label, y in chart.y_marks.items()]
    entries += [(axes.axvline(x, **_MARK_LINE), label) for label, x in chart.x_marks.items()]
    _set_y_scale(axes, chart, table)
    _set_x_ticks(axes, chart, table)
    _format_ticks(axes.yaxis, chart.y_unit)
    axes.set(xlabel=chart.x_label, ylabel=chart.y_label)
    axes.grid(axis="y")
    labelled_entries = [(artist, label) for artist, label in entries if label]
    if labelled_entries:
        _add_legend(axes, chart, labelled_entries)


def _draw_series(axes: Axes, chart: Chart, index: int, table: pd.DataFrame) -> Any:
    """Draw one series of a chart with its intervals, and return the artist that stands for it in the legend."""
    series = chart.series[index]
    colour = _COLOURS[index % len(_COLOURS)]
    curve_style: dict[str, Any] = {"color": colour, "marker": _MARKERS[index % len(_MARKERS)], "markersize": 3}
    x = table[chart.x].astype(float)
    y = table[series.y].astype(float)
    limits = None
    if series.low and series.high:
        limits = (table[series.low].astype(float), table[series.high].astype(float))

    if chart.style == "line":
        if limits:
            band_opacity = 0.36 / max(2, len(chart.series))  # Bands overlap, so the more there are, the fainter.
            axes.fill_between(x, *limits, color=colour, alpha=band_opacity, linewidth=0)
        return axes.plot(x, y, **curve_style)[0]
    if chart.style == "bars":
        x, width = _side_by_side(x, index, count=len(chart.series), share_of_gap=0.75)
        if limits:
            axes.vlines(x, *limits, color="black", linewidth=1.2)
        return axes.bar(x, y, width, color=colour, alpha=0.75)
    # The remaining style is "points": a curve with an error bar at each point.
    x, _ = _side_by_side(x, index, count=len(chart.series), share_of_gap=0.55)
    if limits:
        axes.vlines(x, *limits, color=colour, linewidth=0.7)
    return axes.plot(x, y, linewidth=1.1, **curve_style)[0]


def _side_by_side(x: pd.Series, index: int, *, count: int, share_of_gap: float) -> tuple[pd.Series, float]:
    """Return where to draw one of `count` series so that none hides another, and the width that each one gets.

    Together they are centred on each x, and fill `share_of_gap` of the smallest gap between two values of x.
    """
    smallest_gap = np.diff(np.sort(x)).min() if len(x) > 1 else 1
    width = share_of_gap * smallest_gap / count
    middle_index = (count - 1) / 2
    return x + width * (index - middle_index), width


def _set_y_scale(axes: Axes, chart: Chart, table: pd.DataFrame) -> None:
    """Make the vertical axis logarithmic if the chart asks for that and has a positive value, or else mark zero."""
    values = table[[series.y for series in chart.series]].to_numpy(dtype=float)
    positive = values[values > 0]
    if chart.log_y and positive.size:
        axes.set_yscale("log", nonpositive="clip")
        # An interval that reaches zero would stretch the axis without end. So the axis spans only the positive values,
        # with a factor of 2 to spare at each end, and stops five powers of ten below the largest.
        largest = positive.max()
        axes.set_ylim(max(positive.min() / 2, largest * 1e-5), largest * 2)
    else:
        axes.axhline(0, color="black", linewidth=0.8)


def _set_x_ticks(axes: Axes, chart: Chart, table: pd.DataFrame) -> None:
    """Label the horizontal axis with the chart's own ticks, or keep it to whole numbers for steps and epochs."""
    if chart.ticks:
        every_nth = ceil(len(table) / _MOST_TICKS)
        shown = table.iloc[::every_nth]
        axes.set_xticks(shown[chart.x], shown[chart.ticks], rotation=45, ha="right", rotation_mode="anchor")
    elif (table[chart.x] % 1 == 0).all():
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 2.5, 5, 10], min_n_ticks=1))


def _add_legend(axes: Axes, chart: Chart, entries: list[tuple[Any, str]]) -> None:
    """Add a legend of these artists and labels. Bars leave no gap for it, so it gets room above them."""
    artists, labels = zip(*entries, strict=True)
    if chart.style != "bars" or chart.log_y:
        axes.legend(artists, labels)
        return
    columns = 2
    rows = ceil(len(entries) / columns)
    bottom, top = axes.get_ylim()
    # The ticks are fixed first, so that the room for the legend gets none. Each row adds 15% to the axis's range.
    axes.set_yticks([tick for tick in axes.get_yticks() if bottom <= tick <= top])
    axes.set_ylim(bottom, top + 0.15 * rows * (top - bottom))
    axes.legend(artists, labels, loc="upper left", ncols=columns, borderpad=0, columnspacing=1)


def _draw_map(axes: Axes, spectrum: SpectrumMap, table: pd.DataFrame, marks: Table) -> None:
    """Draw a heat map of the directions (u, v), with the lowest frequencies at the centre.

    `u` counts vertical cycles per image, and `v` horizontal ones. A direction and its opposite (-u, -v) are one wave,
    so each value is drawn at both.
    """
    u, v = table["u"].to_numpy(), table["v"].to_numpy()
    # The map of a very large image has only the directions at multiples of some step. Each cell is then that wide.
    step = max(1, int(np.gcd.reduce(np.concatenate([u, v]))))
    values = table[spectrum.value].astype(float)
    # `plane` has the axes (u, v). As in an FFT's output, the negative frequencies lie at the far end of each axis, so
    # negative indices find them.
    plane = np.full([ceil(side / step) for side in spectrum.shape], np.nan)
    plane[u // step, v // step] = values
    plane[-u // step, -v // step] = values
    shown_u = np.arange(-np.abs(u).max(), np.abs(u).max() + 1, step)
    shown_v = np.arange(-np.abs(v).max(), np.abs(v).max() + 1, step)
    left, right = shown_v[0] - step / 2, shown_v[-1] + step / 2
    top, bottom = shown_u[0] - step / 2, shown_u[-1] + step / 2
    largest_value = np.nanmax(plane) or 1
    image = axes.imshow(
        plane[np.ix_(shown_u // step, shown_v // step)],
        extent=(left, right, bottom, top),
        cmap="viridis",
        interpolation="nearest",
        vmin=min(0, np.nanmin(plane)),
        vmax=spectrum.top or largest_value,
    )
    _ring_directions(axes, marks)
    axes.set(xlim=(left, right), ylim=(bottom, top))
    axes.set(xlabel="Horizontal cycles per image", ylabel="Vertical cycles per image")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, integer=True, symmetric=True))
    colour_bar = axes.figure.colorbar(image, cax=axes.inset_axes((1.04, 0, 0.05, 1)))
    _format_ticks(colour_bar.ax.yaxis, spectrum.unit)


def _ring_directions(axes: Axes, marks: Table) -> None:
    """Put a ring round each of these directions on a map, and round its opposite."""
    places = np.array([[mark["v"], mark["u"]] for mark in marks], dtype=float).reshape(-1, 2)
    x, y = np.concatenate([places, -places]).T
    axes.scatter(x, y, s=60, facecolors="none", edgecolors="#ff5a36", linewidths=1, clip_on=False, in_layout=False)


def _draw_grid(axes: Axes, grid: Grid, table: pd.DataFrame) -> None:
    """Draw labelled rows and columns, with a number in each cell and a colour that deepens with its shade."""
    rows, row_labels = pd.factorize(table[grid.row])
    columns, column_labels = pd.factorize(table[grid.column])
    values = table[grid.value].astype(float)
    shades = table[grid.shade or grid.value].astype(float).clip(lower=0)
    darkest = values.max() if values.max() > 0 else 1
    cell_shades = np.zeros((len(row_labels), len(column_labels)))
    cell_shades[rows, columns] = shades.fillna(0)
    axes.imshow(cell_shades, cmap="Oranges", vmin=0, vmax=darkest, aspect="auto")
    for column, row, value, shade in zip(columns, rows, values, shades, strict=True):
        colour = _text_colour(shade, darkest)
        axes.text(column, row, _cell_text(value, grid.unit), ha="center", va="center", size=8, color=colour)
    axes.set_xticks(range(len(column_labels)), column_labels, rotation=45, ha="right", rotation_mode="anchor", size=8)
    axes.set_yticks(range(len(row_labels)), row_labels, size=8)
    axes.set_xlabel(grid.x_label, loc="right")
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)


def _text_colour(shade: float, darkest: float) -> str:
    """Return a colour for text that can be read on a cell of this shade: white, black, or grey if it is unshaded."""
    if shade > 0.6 * darkest:
        return "white"
    if shade > 0:
        return "black"
    return "#6b6b6b"


def _cell_text(value: float, unit: Unit) -> str:
    if np.isnan(value):
        return ""
    return _number_text(value, unit, ".2g" if unit == "number" else ".0f")


def _format_ticks(axis: Axis, unit: Unit) -> None:
    """Label the axis's major ticks in this unit, and leave its minor ticks bare."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: _number_text(value, unit, ",g")))
    axis.set_minor_formatter(FuncFormatter(lambda *_: ""))


def _number_text(value: float, unit: Unit, number_format: str) -> str:
    """Return a value in its unit, with a true minus sign. Percentages and points are stored as fractions of 1."""
    if unit in ("percent", "points"):
        value = 100 * value
    text = f"{value:z{number_format}}".replace("-", "−")
    return f"{text}%" if unit == "percent" else text
