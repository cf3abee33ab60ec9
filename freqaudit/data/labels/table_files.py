"""Reads any table that names images, as people save it, and finds its column of images."""

import io
import json
import re
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.table_join import FindImages
from freqaudit.data.labels.text_rows import Row, read_rows, read_text
from freqaudit.data.listing import IMAGE_SUFFIXES

# A heading's letters and digits, such as `image`, `filename`, `imgpath` or `imageid`.
_IMAGE_HEADING = re.compile(r"(image|img|file|photo|picture)?s?(file)?(name|path|id|index)?s?|fname|idcode")
# A digit, or a suffix such as `.jpeg`: a file's name mostly has one, and a heading has neither.
_LIKE_A_FILE = re.compile(r"\d|\.\w{3,4}$")
# Anything but a letter or a digit, such as the `_` of `file_name`.
_PUNCTUATION = re.compile(r"[\W_]")
_ROWS_TO_JUDGE_BY = 5000
_MOST_TITLE_ROWS = 20


def read_table(path: Path, find: FindImages) -> pd.DataFrame | None:
    """Return the table with the cells that name images as its index, or None if no cell does.

    A column without a heading gets its number. `attrs["heading_by_number"]` has every column's heading by its number,
    from 1. For a text file, `attrs["has_header"]` says whether it has a header.
    """
    suffix = path.suffix.lower()
    most_bytes = limits.MOST_TABLE_BYTES
    if suffix == ".json":  # Parsed JSON takes far more memory for each byte of the file.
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
    headings = list(table)
    image_column = _choose_image_column(columns, headings, find, path)
    return _indexed_by_image(table, image_column, all_headings=headings, path=path)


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
    """Return a cell as a path with forward slashes, without a leading `./`."""
    return str(cell).strip().replace("\\", "/").removeprefix("./")


def _from_text(path: Path, find: FindImages) -> pd.DataFrame | None:
    """Return the table in a text file, which may have titles, and may have no header."""
    rows = read_rows(path, lambda cell: bool(find(_as_path(cell))), or_spaces=True)
    # Padding short rows to the longest can multiply the cells. So the limit applies again, at two bytes for each cell.
    if len(rows) * max((len(row.cells) for row in rows), default=0) > limits.MOST_TABLE_BYTES // 2:
        raise InputError(f"{path.name} has too many cells for a table of labels.")
    padded_columns = zip_longest(*(row.cells for row in rows), fillvalue="")
    cells = pd.DataFrame(dict(enumerate(padded_columns)), dtype=object)
    columns = _columns_of_images(cells, find)
    if not columns:
        return None
    start, header = _find_header(rows, list(columns), find, path)
    headings = header + [""] * (cells.shape[1] - len(header))
    image_column = _choose_image_column(columns, headings, find, path)
    body = cells[start:]
    body = body[body[image_column] != headings[image_column]]  # Joined files repeat their header.

    headings_or_numbers = [heading or str(number) for number, heading in enumerate(headings, 1)]
    # Under a real header, a column without a heading is pandas' row number.
    is_real_header = _is_image_heading(headings[image_column])
    is_kept = [bool(heading) or not is_real_header for heading in headings]
    body = body.set_axis(headings_or_numbers, axis=1).loc[:, is_kept]
    image_column_in_body = sum(is_kept[:image_column])
    table = _indexed_by_image(body, image_column_in_body, all_headings=headings_or_numbers, path=path)
    table.attrs["has_header"] = bool(header)
    return table


def _find_header(rows: list[Row], image_columns: list[int], find: FindImages, path: Path) -> tuple[int, list[str]]:
    """Return the index of the first row of data, and the headings above it, which are empty if there is no header.

    Titles may come first, and the first rows of data may name no image. So the rows above the first image are tried
    from the bottom up: first for a heading such as `file_name`, and then for anything that could be a header.
    """
    above = _rows_above_first_image(rows, image_columns, find)
    data_widths = {row.width for row in rows[len(above) :]}

    for start in range(len(above), 0, -1):
        header = rows[start - 1]
        if any(map(_is_image_heading, _cells_at(header, image_columns))):
            _refuse_longer_rows(header, rows[start:], path)
            return start, header.cells
    for start in range(len(above), 0, -1):
        header = rows[start - 1]
        if data_widths == {header.width + 1} and not _has_image_suffix(header.cells[0]):
            return start, ["", *header.cells]  # R and CelebA give the first column no heading.
        if not _LIKE_A_FILE.search("".join(_cells_at(header, image_columns))):
            only_some_rows_are_longer = header.width + 1 in data_widths and header.width in data_widths
            if len(header.cells) > 1 and only_some_rows_are_longer:
                _refuse_longer_rows(header, rows[start:], path)
            return start, header.cells
    return 0, []


def _rows_above_first_image(rows: list[Row], image_columns: list[int], find: FindImages) -> list[Row]:
    """Return the rows above the first one that names an image, but no more than `_MOST_TITLE_ROWS`."""
    top = rows[:_MOST_TITLE_ROWS]
    for index, row in enumerate(top):
        # CelebA's first line is the number of rows, which is also the name of its last image.
        is_a_count = row.width == 1 and row.cells[0].isdecimal() and rows[-1].width > 1
        if not is_a_count and any(find(_as_path(cell)) for cell in _cells_at(row, image_columns)):
            return top[:index]
    return top


def _cells_at(row: Row, columns: list[int]) -> list[str]:
    return [row.cells[column] for column in columns if column < len(row.cells)]


def _has_image_suffix(cell: str) -> bool:
    return Path(cell).suffix.lower() in IMAGE_SUFFIXES


def _refuse_longer_rows(header: Row, rows: list[Row], path: Path) -> None:
    """Refuse a row with more cells than the header, since its cells may have slipped into the wrong columns."""
    for row in rows:
        if len(row.cells) > header.width:
            raise InputError(
                f"Line {row.line} of {path.name} has {len(row.cells)} cells, but the header has {header.width}. "
                "Give each column a heading, and put quotes round a name that holds the separator."
            )


def _columns_of_images(table: pd.DataFrame, find: FindImages) -> dict[int, list[str]]:
    """Return the columns that could name the images: by each one's index from 0, an evenly spaced sample of its cells.

    A column is included if it names over half as many images as the column that names the most.
    """
    spread = table[:: max(1, len(table) // _ROWS_TO_JUDGE_BY)]
    cells_by_column = [list(map(_as_path, spread.iloc[:, column])) for column in range(table.shape[1])]
    counts = [sum(bool(find(cell)) for cell in set(cells)) for cells in cells_by_column]
    return {column: cells_by_column[column] for column, count in enumerate(counts) if 2 * count > max(counts)}


class _Signs(NamedTuple):
    """What speaks for a column as that of the images, with the strongest sign first."""

    has_suffixes: bool
    is_headed_as_images: bool
    has_a_heading: bool
    distinct_cells: int

    @classmethod
    def of(cls, heading: str, cells: list[str]) -> "_Signs":
        return cls(
            has_suffixes=any(map(_has_image_suffix, cells[:_MOST_TITLE_ROWS])),
            is_headed_as_images=_is_image_heading(heading) and heading != "index",
            has_a_heading=bool(heading),
            distinct_cells=len(set(cells)),
        )


def _choose_image_column(columns: dict[int, list[str]], headings: list[str], find: FindImages, path: Path) -> int:
    """Return the index of the one of `columns` that names the images, or refuse if two different ones are tied.

    There may be several if the files have names such as `7.png`, since row numbers and labels then match them too.
    """
    signs = {column: _Signs.of(headings[column], cells) for column, cells in columns.items()}
    best, *others = sorted(columns, key=signs.__getitem__, reverse=True)
    if not others:
        return best
    second = others[0]
    is_tied = signs[second] == signs[best] and columns[second] != columns[best]
    if is_tied and not (signs[best].has_suffixes and _name_the_same_images(columns[best], columns[second], find)):
        raise InputError(f"Two columns of {path.name} could name the images. Head the right one 'file_name'.")
    return best


def _name_the_same_images(first: list[str], second: list[str], find: FindImages) -> bool:
    """Return whether two columns agree in each row, as a file's name and its path do."""
    pairs = ((set(find(one)), set(find(other))) for one, other in zip(first, second, strict=True))
    return all(one & other for one, other in pairs if one and other)


def _is_image_heading(heading: str) -> bool:
    letters = _PUNCTUATION.sub("", heading.casefold())
    return bool(letters and _IMAGE_HEADING.fullmatch(letters))


def _indexed_by_image(table: pd.DataFrame, image_column: int, *, all_headings: list[str], path: Path) -> pd.DataFrame:
    """Return the table with that column as its index, and without the rows in which that column is blank."""
    repeated = list(table.columns[table.columns.duplicated()])
    if repeated:
        raise InputError(f"{path.name} has more than one column {listing(repeated)}. Keep one.")
    names = pd.Index([_as_path(cell) for cell in table.iloc[:, image_column].fillna("").tolist()], dtype=object)
    indexed = table.drop(columns=table.columns[image_column]).set_axis(names)[names != ""]
    indexed.attrs["heading_by_number"] = {str(number): heading for number, heading in enumerate(all_headings, 1)}
    return indexed
