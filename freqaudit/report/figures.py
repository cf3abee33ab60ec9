"""Draws a section's figures, sized for the column of a model card."""

import io
from functools import lru_cache
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import FuncFormatter, MaxNLocator
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from freqaudit.contract.section import Chart, Figure, Grid, Panel, Series, SpectrumMap, Table
from freqaudit.report.figure_text import drawable
from freqaudit.stats import Unit

_CARD_INCHES, _PANEL_INCHES, _HEIGHT = 8, 4.2, 3.2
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


def render_png(figure: Figure, tables: dict[str, Table], columns: int | None = None, *, key: bool = False) -> bytes:
    """Its panels in a grid. They are the same pictures that the page shows one by one, so each is drawn once."""
    figure, tables = drawable(figure, tables)
    if len(figure.panels) == 1:
        return _png(_drawn(_Panel(figure.panels[0], tables, _CARD_INCHES, key)))
    pictures = [_drawn(_Panel(panel, tables, _PANEL_INCHES, key)) for panel in figure.panels]
    columns = min(columns or len(pictures), len(pictures))
    width, height = pictures[0].width, max(picture.height for picture in pictures)
    sheet = Image.new("RGB", (columns * width, -(-len(pictures) // columns) * height), "white")
    for index, picture in enumerate(pictures):
        sheet.paste(picture, (index % columns * width, index // columns * height))
    return _png(sheet)


def render_panel(panel: Panel, tables: dict[str, Table], *, key: bool = False) -> bytes:
    """With `key`, its legend goes below it."""
    return _png(_drawn(_Panel(panel, tables, _PANEL_INCHES, key)))


class _Panel:
    """All that a picture depends on."""

    def __init__(self, panel: Panel, tables: dict[str, Table], inches: float, key: bool) -> None:
        self.panel, self.inches, self.key = panel, inches, key
        self.table = pd.DataFrame(tables[panel.table])
        self.marks = tables.get(getattr(panel, "marks", None) or "", [])
        values = pd.util.hash_pandas_object(self.table).to_numpy().tobytes()
        self._content = repr((panel, inches, key, self.marks, list(self.table))), values

    def __hash__(self) -> int:
        return hash(self._content)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Panel) and self._content == other._content


@lru_cache(maxsize=64)
def _drawn(own: _Panel) -> Image.Image:
    panel, table = own.panel, own.table
    height = 1.3 + _GRID_ROW * table[panel.row].nunique() if isinstance(panel, Grid) else _HEIGHT
    with matplotlib.style.context(["default", _STYLE]):
        canvas = Canvas(figsize=(own.inches, height), dpi=_DPI, layout="constrained")
        axes = canvas.add_subplot()
        if isinstance(panel, Chart):
            _draw_chart(axes, panel, table)
        elif isinstance(panel, Grid):
            _draw_grid(axes, panel, table)
        else:
            _draw_map(axes, panel, table, own.marks)
        axes.set_title(panel.title or "", loc="left")
        if own.key and (legend := axes.get_legend()):
            labels, columns = (
                [text.get_text() for text in legend.texts],
                _LEGEND_COLUMNS if own.inches > _PANEL_INCHES else 1,
            )
            canvas.legend(filter(None, legend.legend_handles), labels, loc="outside lower center", ncols=columns)
            canvas.set_figheight(height + 0.2 * -(-len(labels) // columns))
            legend.remove()
        renderer: Any = FigureCanvasAgg(canvas)
        renderer.draw()  # `savefig` would lay it out twice.
        return Image.fromarray(np.asarray(renderer.buffer_rgba())).convert("RGB")


def _png(picture: Image.Image) -> bytes:
    about = PngInfo()
    about.add_text("Software", f"Matplotlib {matplotlib.__version__}")  # `verify` allows for another.
    picture.save(file := io.BytesIO(), "PNG", pnginfo=about, compress_level=4)
    return file.getvalue()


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
    step = max(1, int(np.gcd.reduce(np.r_[u, v])))  # A very large image's map has every few directions.
    grid = np.full([-(-side // step) for side in spectrum.shape], np.nan)
    grid[u // step, v // step] = grid[-u // step, -v // step] = table[spectrum.value].astype(float)
    rows, columns = (np.arange(-np.abs(axis).max(), np.abs(axis).max() + 1, step) for axis in (u, v))
    image = axes.imshow(
        grid[np.ix_(rows // step, columns // step)],
        extent=(columns[0] - step / 2, columns[-1] + step / 2, rows[-1] + step / 2, rows[0] - step / 2),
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
