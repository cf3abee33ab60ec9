"""Reads any table that names images, as people save it, and finds its column of images."""

import io
import json
import re
from collections.abc import Callable
from itertools import zip_longest
from pathlib import Path

import pandas as pd

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.text_rows import Row, read_rows, read_text
from freqaudit.data.listing import IMAGE_SUFFIXES

Find = Callable[[str], list[str]]
"""Gives the images that a cell could name."""

_IMAGE_HEADING = re.compile(r"(image|img|file|photo|picture)?s?(file)?(name|path|id|index)?s?|fname|idcode")
_LIKE_A_FILE = re.compile(r"\d|\.\w{3,4}$")
_ROWS_TO_JUDGE_BY = 5000
_MOST_TITLE_ROWS = 20


def read_table(path: Path, find: Find) -> pd.DataFrame | None:
    """Return the table with the cells that name images as its index, or None if no cell does.

    A column without a heading gets its number. `attrs["numbers"]` has every column's heading by its number, from 1.
    """
    suffix = path.suffix.lower()
    most_bytes = limits.MOST_TABLE_BYTES
    if suffix == ".json":  # It takes far more memory.
        most_bytes //= 10
    size = path.stat().st_size
    if size > most_bytes:
        raise InputError(f"{path.name} has {size:,} bytes, and the limit is {most_bytes:,}.")
    table = _from_records(path, suffix)
    if table is None:
        return _from_text(path, find)
    table = table.rename(columns=lambda name: str(name).strip())
    columns = _columns_of_images(table, find)
    if not columns:
        return None
    return _indexed(table, _one_of(columns, list(table), find, path), list(table), path)


def _from_records(path: Path, suffix: str) -> pd.DataFrame | None:
    """Return the table in a file that has its own headings, or None if its suffix is not of such a file."""
    match suffix:
        case ".xls" | ".xlsx" | ".ods":
            raise InputError(f"{path.name} is a workbook. Save it as 'CSV UTF-8'.")
        case ".parquet":
            table = pd.read_parquet(path)
            return table.reset_index() if table.index.name else table
        case ".jsonl":
            return pd.read_json(io.StringIO(read_text(path)), lines=True, dtype=False, convert_dates=False)
        case ".json":
            content = json.loads(read_text(path))
            if isinstance(content, dict):
                return pd.DataFrame(content.items(), columns=["image", "label"])
            return pd.DataFrame(content)
    return None


def _as_path(cell: object) -> str:
    return str(cell).strip().replace("\\", "/").removeprefix("./")


def _from_text(path: Path, find: Find) -> pd.DataFrame | None:
    rows = read_rows(path, lambda cell: bool(find(_as_path(cell))), or_spaces=True)
    if len(rows) * max((len(row.cells) for row in rows), default=0) > limits.MOST_TABLE_BYTES // 2:
        raise InputError(f"{path.name} has too many cells for a table of labels.")
    cells = pd.DataFrame(dict(enumerate(zip_longest(*(row.cells for row in rows), fillvalue=""))), dtype=object)
    columns = _columns_of_images(cells, find)
    if not columns:
        return None
    start, header = _header(rows, list(columns), find, path)
    headings = header + [""] * (cells.shape[1] - len(header))
    column = _one_of(columns, headings, find, path)
    body = cells[start:]
    body = body[body[column] != headings[column]]  # Joined files repeat their header.
    numbered = [heading or str(number) for number, heading in enumerate(headings, 1)]
    # Under a real header, a column without a heading is pandas' row number.
    is_real_header = _heads_images(headings[column])
    is_kept = [bool(heading) or not is_real_header for heading in headings]
    table = _indexed(body.set_axis(numbered, axis=1).loc[:, is_kept], sum(is_kept[:column]), numbered, path)
    table.attrs["has_header"] = bool(header)
    return table


def _header(rows: list[Row], image_columns: list[int], find: Find, path: Path) -> tuple[int, list[str]]:
    """Return the first row of data, and the headings above it. Titles come first, and first rows may name no image."""

    def image_cells(row: Row) -> list[str]:
        return [row.cells[column] for column in image_columns if column < len(row.cells)]

    top = rows[:_MOST_TITLE_ROWS]
    # CelebA's first line is the number of rows, which is also the name of its last image.
    is_a_count = [row.width == 1 and row.cells[0].isdecimal() and rows[-1].width > 1 for row in top]
    names_an_image = [
        not is_a_count[place] and any(find(_as_path(cell)) for cell in image_cells(row))
        for place, row in enumerate(top)
    ]
    above = top[: names_an_image.index(True)] if any(names_an_image) else top
    widths = {row.width for row in rows[len(above) :]}

    for start in range(len(above), 0, -1):
        header = rows[start - 1]
        if any(map(_heads_images, image_cells(header))):
            _refuse_longer_rows(header, rows[start:], path)
            return start, header.cells
    for start in range(len(above), 0, -1):
        header = rows[start - 1]
        if widths == {header.width + 1} and Path(header.cells[0]).suffix.lower() not in IMAGE_SUFFIXES:
            return start, ["", *header.cells]  # R and CelebA give the first column no heading.
        if not _LIKE_A_FILE.search("".join(image_cells(header))):
            if len(header.cells) > 1 and header.width + 1 in widths and header.width in widths:
                _refuse_longer_rows(header, rows[start:], path)
            return start, header.cells
    return 0, []


def _refuse_longer_rows(header: Row, rows: list[Row], path: Path) -> None:
    for row in rows:
        if len(row.cells) > header.width:
            raise InputError(
                f"Line {row.line} of {path.name} has {len(row.cells)} cells, but the header has {header.width}. "
                "Give each column a heading, and put quotes round a name that holds the separator."
            )


def _columns_of_images(table: pd.DataFrame, find: Find) -> dict[int, list[str]]:
    """Return the columns that name the most images, each with some of its cells."""
    some = table[:: max(1, len(table) // _ROWS_TO_JUDGE_BY)]
    cells = [list(map(_as_path, some.iloc[:, column])) for column in range(table.shape[1])]
    counts = [sum(bool(find(cell)) for cell in set(column)) for column in cells]
    return {column: cells[column] for column, count in enumerate(counts) if count and 2 * count > max(counts)}


def _one_of(columns: dict[int, list[str]], headings: list[str], find: Find, path: Path) -> int:
    """Return the column of images. Where they are named by number, row numbers and labels seem to name them too."""

    def has_suffixes(column: int) -> bool:
        return any(Path(cell).suffix.lower() in IMAGE_SUFFIXES for cell in columns[column][:_MOST_TITLE_ROWS])

    def signs(column: int) -> tuple[bool, bool, bool, int]:
        heading = headings[column]
        is_headed_as_images = _heads_images(heading) and heading != "index"
        return has_suffixes(column), is_headed_as_images, bool(heading), len(set(columns[column]))

    best, *others = sorted(columns, key=signs, reverse=True)
    is_tied = others and signs(others[0]) == signs(best) and columns[others[0]] != columns[best]
    if is_tied and not (has_suffixes(best) and _name_the_same_images(columns[best], columns[others[0]], find)):
        raise InputError(f"Two columns of {path.name} could name the images. Head the right one 'file_name'.")
    return best


def _name_the_same_images(first: list[str], second: list[str], find: Find) -> bool:
    """Return whether two columns agree in each row, as a file's name and its path do."""
    pairs = ((set(find(one)), set(find(other))) for one, other in zip(first, second, strict=True))
    return all(one & other for one, other in pairs if one and other)


def _heads_images(heading: str) -> bool:
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return bool(letters and _IMAGE_HEADING.fullmatch(letters))


def _indexed(table: pd.DataFrame, image_column: int, all_headings: list[str], path: Path) -> pd.DataFrame:
    repeated = list(table.columns[table.columns.duplicated()])
    if repeated:
        raise InputError(f"{path.name} has more than one column {listing(repeated)}. Keep one.")
    names = pd.Index([_as_path(cell) for cell in table.iloc[:, image_column].fillna("").tolist()], dtype=object)
    indexed = table.drop(columns=table.columns[image_column]).set_axis(names)[names != ""]
    indexed.attrs["numbers"] = {str(number): heading for number, heading in enumerate(all_headings, 1)}
    return indexed
