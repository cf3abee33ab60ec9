"""Renders a section's figures as PNG, sized for the column of a model card."""

import io
from functools import lru_cache
from math import ceil
from typing import Any

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure as Canvas
from matplotlib.legend import Legend
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from freqaudit.contract.section import Figure, Grid, Panel, SpectrumMap, Table
from freqaudit.report.figure_text import drawable
from freqaudit.report.panels import draw_panel

# Sizes are in inches.
_CARD_WIDTH = 8
_PANEL_WIDTH = 4.2
_PANEL_HEIGHT = 3.2
_GRID_HEIGHT_WITHOUT_ROWS = 1.3
_GRID_ROW_HEIGHT = 0.27
_LEGEND_ROW_HEIGHT = 0.2
_WIDE_LEGEND_COLUMNS = 3
_DPI = 180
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
    """Return a PNG of the figure's panels, in one row or else in rows of at most `columns`.

    With `key`, each legend goes below its panel. A single panel is as wide as a card. Each of several has the width
    that `render_panel` uses, so report.html, which shows them one by one, can take them from the cache.
    """
    figure, tables = drawable(figure, tables)
    width = _CARD_WIDTH if len(figure.panels) == 1 else _PANEL_WIDTH
    pictures = [_draw(_Drawing(panel, tables, width=width, legend_below=key)) for panel in figure.panels]
    return _as_png(_tiled(pictures, most_columns=columns or len(pictures)))


def render_panel(panel: Panel, tables: dict[str, Table], *, key: bool = False) -> bytes:
    """Return a PNG of one panel. With `key`, its legend goes below it."""
    return _as_png(_draw(_Drawing(panel, tables, width=_PANEL_WIDTH, legend_below=key)))


class _Drawing:
    """All that the picture of a panel depends on. It compares and hashes by content, as the key of `_draw`'s cache."""

    def __init__(self, panel: Panel, tables: dict[str, Table], *, width: float, legend_below: bool) -> None:
        self.panel = panel
        self.width = width
        self.legend_below = legend_below
        self.table = pd.DataFrame(tables[panel.table])
        self.marks: Table = []
        if isinstance(panel, SpectrumMap) and panel.marks:
            self.marks = tables.get(panel.marks, [])
        description = repr((panel, width, legend_below, self.marks, list(self.table.columns)))
        row_hashes = pd.util.hash_pandas_object(self.table).to_numpy().tobytes()
        self._identity = (description, row_hashes)

    @property
    def height(self) -> float:
        """The height in inches, without any legend below it."""
        if isinstance(self.panel, Grid):
            return _GRID_HEIGHT_WITHOUT_ROWS + _GRID_ROW_HEIGHT * self.table[self.panel.row].nunique()
        return _PANEL_HEIGHT

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Drawing) and self._identity == other._identity


@lru_cache(maxsize=64)
def _draw(drawing: _Drawing) -> Image.Image:
    """Return the picture of a panel. It is the same whatever style the user has given Matplotlib."""
    with matplotlib.style.context(["default", _STYLE]):
        canvas = Canvas(figsize=(drawing.width, drawing.height), dpi=_DPI, layout="constrained")
        axes = canvas.add_subplot()
        draw_panel(axes, drawing.panel, drawing.table, drawing.marks)
        legend = axes.get_legend()
        if legend is not None and drawing.legend_below:
            _move_legend_below(canvas, legend, drawing)
        renderer: Any = FigureCanvasAgg(canvas)
        renderer.draw()  # This lays the canvas out once, where `savefig` would do so twice.
        return Image.fromarray(np.asarray(renderer.buffer_rgba())).convert("RGB")


def _move_legend_below(canvas: Canvas, legend: Legend, drawing: _Drawing) -> None:
    """Take the legend out of the axes and put it below them, on a canvas that is made taller to hold it."""
    labels = [text.get_text() for text in legend.texts]
    columns = _WIDE_LEGEND_COLUMNS if drawing.width > _PANEL_WIDTH else 1
    canvas.legend(filter(None, legend.legend_handles), labels, loc="outside lower center", ncols=columns)
    canvas.set_figheight(drawing.height + _LEGEND_ROW_HEIGHT * ceil(len(labels) / columns))
    legend.remove()


def _tiled(pictures: list[Image.Image], most_columns: int) -> Image.Image:
    """Return one picture that holds these, which are equally wide, in rows."""
    columns = min(most_columns, len(pictures))
    rows = ceil(len(pictures) / columns)
    width = pictures[0].width
    height = max(picture.height for picture in pictures)
    sheet = Image.new("RGB", (columns * width, rows * height), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        sheet.paste(picture, (column * width, row * height))
    return sheet


def _as_png(picture: Image.Image) -> bytes:
    """Return the picture as a PNG that says which Matplotlib drew it, so that `verify` can allow for another."""
    metadata = PngInfo()
    metadata.add_text("Software", f"Matplotlib {matplotlib.__version__}")
    file = io.BytesIO()
    picture.save(file, "PNG", pnginfo=metadata, compress_level=4)
    return file.getvalue()
