"""Text files as people and spreadsheets save them."""

import csv
import io
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

from freqaudit.base.errors import InputError

_SEPARATORS = ",;\t|"
_LINES_TO_JUDGE_BY = 200


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path.name} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in Excel).") from error


def read_rows(
    path: Path, is_expected: Callable[[str], bool], *, or_spaces: bool = False
) -> list[tuple[int, list[str]]]:
    """Each row that is not blank, with its line number, and with no empty cells at its end.

    Names hold commas, and titles hold anything, so the separator is the one that sets expected cells apart.
    With `or_spaces`, a space may part the first or the last word from the rest.
    """
    text = read_text(path)

    first_lines = list(islice(io.StringIO(text), _LINES_TO_JUDGE_BY))

    def fit(rows: Iterable[list[str]]) -> tuple[int, int]:
        parted = [row for row in rows if len(row) > 1]
        return sum(any(is_expected(cell.strip()) for cell in row) for row in parted), len(parted)

    fits = {mark: fit(csv.reader(first_lines, delimiter=mark, skipinitialspace=True)) for mark in _SEPARATORS}
    at_space = {part: fit(part(line, None, 1) for line in first_lines) for part in (str.split, str.rsplit)}
    if or_spaces and max(at_space.values())[0] > max(fits.values())[0]:
        part, lines = max(at_space, key=at_space.__getitem__), enumerate(text.splitlines(), 1)
        return [(number, cells) for number, line in lines if (cells := part(line.strip(), None, 1))]
    reader = csv.reader(io.StringIO(text), delimiter=max(fits, key=fits.__getitem__), skipinitialspace=True)
    rows: list[tuple[int, list[str]]] = []
    has_odd_quote = text.count('"') % 2
    for row in reader:
        cells = [cell.strip() for cell in row]
        if has_odd_quote and any("\n" in cell for cell in cells):  # It would swallow the rows after it.
            line = rows[-1][0] + 1 if rows else 1
            raise InputError(f"{path.name} has a quote that is never closed, at about line {line}.")
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append((reader.line_num, cells))
    return rows
