"""Text files as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Callable, Iterable
from itertools import islice, takewhile
from pathlib import Path
from typing import NamedTuple

from freqaudit.base.errors import InputError

_SEPARATORS = ",;\t|"
_LINES_TO_JUDGE_BY = 200
_NUMBER = re.compile(r"-?[\d.]+")


class Row(NamedTuple):
    line: int
    cells: list[str]
    """Without the empty ones at its end."""
    width: int
    """The number of cells that were written, empty ones included."""


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def read_rows(path: Path, is_expected: Callable[[str], bool], *, or_spaces: bool = False) -> list[Row]:
    """Return each row that is not blank.

    Names hold commas, and titles hold anything, so the separator is the one that sets expected cells apart.
    With `or_spaces`, that may be a space.
    """
    text = read_text(path)
    first_lines = list(islice(io.StringIO(text), _LINES_TO_JUDGE_BY))

    def fit(rows: Iterable[list[str]]) -> tuple[int, int]:
        """Return how many rows have an expected cell beside another, and how many have several cells at all."""
        parted = [row for row in rows if len(row) > 1]
        return sum(any(is_expected(cell.strip()) for cell in row) for row in parted), len(parted)

    fits = {mark: fit(csv.reader(first_lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    separator = max(fits, key=fits.__getitem__)
    if or_spaces:
        ways: list[Callable[[str], list[str]]] = [_after_first_word, _before_last_word]
        if _are_columns_of_numbers(first_lines):
            ways.insert(0, str.split)
        way = max(ways, key=lambda way: fit(map(way, first_lines))[0])
        if fit(map(way, first_lines))[0] > fits[separator][0]:
            rows = enumerate(map(way, text.splitlines()), 1)
            return _without_comments([Row(number, cells, len(cells)) for number, cells in rows if cells])
    return _separated_rows(text, separator, path.name)


def _without_comments(rows: list[Row]) -> list[Row]:
    """Return the rows below a block of comments. One line with `#` may be the header, but several are prose."""
    comments = list(takewhile(lambda row: row.cells[0].startswith("#"), rows))
    return rows[len(comments) :] if len(comments) > 1 else rows


def _after_first_word(line: str) -> list[str]:
    return line.strip().split(None, 1)


def _before_last_word(line: str) -> list[str]:
    return line.strip().rsplit(None, 1)


def _are_columns_of_numbers(lines: list[str]) -> bool:
    """Return whether most lines are a word and the same count of numbers, as in CelebA's list of attributes."""
    rows = [line.split() for line in lines]
    counts = [len(row) for row in rows if len(row) > 2 and all(map(_NUMBER.fullmatch, row[1:]))]
    return 2 * len(counts) > len(rows) and len(set(counts)) == 1


def _separated_rows(text: str, separator: str, file_name: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    has_odd_quote = text.count('"') % 2
    for written in reader:
        cells = [cell.strip() for cell in written]
        if has_odd_quote and any("\n" in cell for cell in cells):  # It would swallow the rows after it.
            line = rows[-1].line + 1 if rows else 1
            raise InputError(f"{file_name} has a quote that is never closed, at about line {line}.")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(reader.line_num, cells, len(written)))
    return rows
