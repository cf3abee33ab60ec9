"""Reads text files into rows of cells, however people and spreadsheets save them."""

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
# This matches cells such as `1`, `-1` or `0.25`.
_NUMBER = re.compile(r"-?[\d.]+")


class Row(NamedTuple):
    """One row of a text file, which is not blank."""

    line: int
    """The number of the line on which it ends, from 1."""
    cells: list[str]
    """Its cells, without the empty ones at its end."""
    width: int
    """The number of cells that were written, empty ones included."""


def read_text(path: Path) -> str:
    """Return the text of a UTF-8 file, without the byte order mark that Excel writes."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


class _Fit(NamedTuple):
    """How well one way of splitting lines suits a file. The greater is the better."""

    rows_with_an_expected_cell: int
    """These are counted among the rows with several cells."""
    rows_with_several_cells: int


def read_rows(path: Path, is_expected: Callable[[str], bool], *, or_spaces: bool = False) -> list[Row]:
    """Return each row that is not blank.

    `is_expected` recognises a cell that the file should have, such as an image's name. The separator that yields such
    a cell in the most rows is used. Counting separators would not do, since names and titles may hold commas.
    With `or_spaces`, lines are split at spaces if that yields such a cell in more rows still.
    """
    text = read_text(path)
    first_lines = list(islice(io.StringIO(text), _LINES_TO_JUDGE_BY))
    fit_by_separator = {
        separator: _fit(csv.reader(first_lines, delimiter=separator, skipinitialspace=True), is_expected)
        for separator in _SEPARATORS
    }
    separator = max(fit_by_separator, key=fit_by_separator.__getitem__)
    if or_spaces:
        splitters: list[Callable[[str], list[str]]] = [_split_after_first_word, _split_before_last_word]
        if _are_columns_of_numbers(first_lines):
            splitters.insert(0, str.split)
        expected_by_splitter = {
            splitter: _fit(map(splitter, first_lines), is_expected).rows_with_an_expected_cell for splitter in splitters
        }
        splitter = max(expected_by_splitter, key=expected_by_splitter.__getitem__)
        if expected_by_splitter[splitter] > fit_by_separator[separator].rows_with_an_expected_cell:
            return _rows_split_at_spaces(text, splitter)
    return _separated_rows(text, separator, path.name)


def _fit(rows: Iterable[list[str]], is_expected: Callable[[str], bool]) -> _Fit:
    with_several_cells = [row for row in rows if len(row) > 1]
    with_expected = sum(any(is_expected(cell.strip()) for cell in row) for row in with_several_cells)
    return _Fit(rows_with_an_expected_cell=with_expected, rows_with_several_cells=len(with_several_cells))


def _rows_split_at_spaces(text: str, splitter: Callable[[str], list[str]]) -> list[Row]:
    numbered = enumerate(map(splitter, text.splitlines()), 1)
    return _without_comments([Row(line, cells, width=len(cells)) for line, cells in numbered if cells])


def _without_comments(rows: list[Row]) -> list[Row]:
    """Return the rows without the leading ones that start with `#`. A single such row stays, as it may be a header."""
    comments = list(takewhile(lambda row: row.cells[0].startswith("#"), rows))
    return rows[len(comments) :] if len(comments) > 1 else rows


def _split_after_first_word(line: str) -> list[str]:
    return line.strip().split(None, 1)


def _split_before_last_word(line: str) -> list[str]:
    return line.strip().rsplit(None, 1)


def _are_columns_of_numbers(lines: list[str]) -> bool:
    """Return whether most lines are a word and the same count of numbers, as in CelebA's list of attributes."""
    rows = [line.split() for line in lines]
    counts = [len(row) for row in rows if len(row) > 2 and all(map(_NUMBER.fullmatch, row[1:]))]
    return 2 * len(counts) > len(rows) and len(set(counts)) == 1


def _separated_rows(text: str, separator: str, file_name: str) -> list[Row]:
    """Return the rows of a CSV text. Refuse it if a quote is never closed."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    has_odd_quote = text.count('"') % 2 == 1
    for written in reader:
        cells = [cell.strip() for cell in written]
        # A quote that is never closed swallows the following lines into its cell.
        if has_odd_quote and any("\n" in cell for cell in cells):
            line = rows[-1].line + 1 if rows else 1
            raise InputError(f"{file_name} has a quote that is never closed, at about line {line}.")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(Row(reader.line_num, cells, len(written)))
    return rows
