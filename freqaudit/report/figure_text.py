"""Puts numbers in place of words that a figure's font lacks, such as Chinese class names, with a key in its caption.

Figures use only the font that comes with Matplotlib, so that they are the same on every machine. A caption is text,
which the reader's browser shows in any script.
"""

import unicodedata
from functools import cache
from itertools import groupby
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.ft2font import FT2Font

from freqaudit.contract.section import Chart, Figure, Grid, Panel, Table

_FONT_FILES = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")
# These are Unicode's bidirectional classes for scripts such as Hebrew and Arabic. The font has those letters, but
# Matplotlib before 3.11 draws them in reverse.
_RIGHT_TO_LEFT = ("R", "AL")


def drawable(figure: Figure, tables: dict[str, Table]) -> tuple[Figure, dict[str, Table]]:
    """Return the figure and the tables with a number in place of any words that can't be drawn.

    If there are such words, the caption ends with a key that says what each number stands for.
    """
    key = _Key()
    panels = []
    drawn_tables = dict(tables)
    for panel in figure.panels:
        panels.append(_with_numbers(panel, key))
        for column in _label_columns(panel):
            drawn_tables[panel.table] = [
                row | {column: key.numbered(row.get(column))} for row in drawn_tables[panel.table]
            ]
    if not key.numbers:
        return figure, tables
    entries = "; ".join(f"[{number}] {words}" for words, number in key.numbers.items())
    return figure.model_copy(update={"panels": panels, "caption": f"{figure.caption} Key: {entries}."}), drawn_tables


def caption_with_key(figure: Figure, tables: dict[str, Table]) -> str:
    """Return the caption to show beneath the figure's picture."""
    drawable_figure, _ = drawable(figure, tables)
    return drawable_figure.caption


class _Key:
    """Gives a number to each run of words that can't be drawn, and the same one each time that it comes again."""

    def __init__(self) -> None:
        self.numbers: dict[str, int] = {}

    def numbered(self, text: Any) -> Any:
        """Return the text with a number for each run of words that can't be drawn. Other values stay as they are."""
        if not isinstance(text, str):
            return text
        return "\n".join(map(self._numbered_line, text.split("\n")))

    def _numbered_line(self, line: str) -> str:
        """Return one line with "[1]", "[2]" and so on in place of the runs of words that can't be drawn."""
        parts = []
        for can_be_drawn, run in groupby(line.split(" "), _can_be_drawn):
            words = " ".join(run)
            if can_be_drawn:
                parts.append(words)
            else:
                number = self.numbers.setdefault(words, len(self.numbers) + 1)
                parts.append(f"[{number}]")
        return " ".join(parts)


def _with_numbers(panel: Panel, key: _Key) -> Panel:
    """Return the panel with numbers for the words in its title and labels that can't be drawn."""
    changes = {name: key.numbered(text) for name, text in panel if name in ("title", "x_label", "y_label")}
    if isinstance(panel, Chart):
        changes["series"] = [series.model_copy(update={"label": key.numbered(series.label)}) for series in panel.series]
        changes["x_marks"] = {key.numbered(label): place for label, place in panel.x_marks.items()}
        changes["y_marks"] = {key.numbered(label): place for label, place in panel.y_marks.items()}
    return panel.model_copy(update=changes)


def _label_columns(panel: Panel) -> list[str]:
    """Return the columns of its table that are drawn as text."""
    if isinstance(panel, Grid):
        return [panel.row, panel.column]
    if isinstance(panel, Chart) and panel.ticks:
        return [panel.ticks]
    return []


def _can_be_drawn(word: str) -> bool:
    return _drawable_characters().issuperset(word)


@cache
def _drawable_characters() -> frozenset[str]:
    """Return the characters that both the regular and the bold font have, but for those that run right to left."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    regular, bold = (FT2Font(str(folder / file)).get_charmap().keys() for file in _FONT_FILES)
    characters = map(chr, regular & bold)
    return frozenset(letter for letter in characters if unicodedata.bidirectional(letter) not in _RIGHT_TO_LEFT)
