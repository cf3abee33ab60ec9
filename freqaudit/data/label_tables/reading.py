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
from freqaudit.data.listing import IMAGE_SUFFIXES
from freqaudit.data.tables import read_rows, read_text

Find = Callable[[str], list[str]]

_IMAGE_HEADING = re.compile(r"(image|img|file|photo|picture)?s?(file)?(name|path|id|index)?s?|fname|idcode")
_ROWS_TO_JUDGE_BY = 5000
_MOST_TITLE_ROWS = 20


def read_table(path: Path, find: Find) -> pd.DataFrame | None:
    """With the cells that name images as its index, or None if none does. Columns without a heading get a number."""
    most = limits.MOST_TABLE_BYTES // (10 if path.suffix.lower() == ".json" else 1)  # It takes far more memory.
    if (size := path.stat().st_size) > most:
        raise InputError(f"{path.name} has {size:,} bytes, and the limit is {most:,}.")
    match path.suffix.lower():
        case ".xls" | ".xlsx":
            raise InputError(f"{path.name} is a workbook. Save it as 'CSV UTF-8'.")
        case ".parquet":
            table = pd.read_parquet(path)
            table = table.reset_index() if table.index.name else table
        case ".jsonl":
            table = pd.read_json(io.StringIO(read_text(path)), lines=True, dtype=False, convert_dates=False)
        case ".json":
            content = json.loads(read_text(path))
            table = (
                pd.DataFrame(content.items(), columns=["image", "label"])
                if isinstance(content, dict)
                else pd.DataFrame(content)
            )
        case _:
            return _from_text(path, find)
    table = table.rename(columns=lambda name: str(name).strip())
    columns = _columns_of_images(table, find)
    return _indexed(table, _one_of(columns, list(table), path), path) if columns else None


def as_path(cell: object) -> str:
    return str(cell).strip().replace("\\", "/").removeprefix("./")


def _from_text(path: Path, find: Find) -> pd.DataFrame | None:
    rows = read_rows(path, lambda cell: bool(find(as_path(cell))), or_spaces=True)
    if len(rows) * max((len(own) for _, own in rows), default=0) > limits.MOST_TABLE_BYTES // 2:
        raise InputError(f"{path.name} has too many cells for a table of labels.")
    cells = pd.DataFrame(dict(enumerate(zip_longest(*(own for _, own in rows), fillvalue=""))), dtype=object)
    if not (columns := _columns_of_images(cells, find)):
        return None
    start, is_sure = _start_of_data(cells[:_MOST_TITLE_ROWS], columns, find)
    header = rows[start - 1][1] if start else []
    for line, own in rows[start:] if is_sure else ():
        if len(own) > len(header):
            raise InputError(
                f"Line {line} of {path.name} has {len(own)} cells, but the header has {len(header)}. "
                "Put quotes round a name that holds the separator."
            )
    headings = header + [""] * (cells.shape[1] - len(header))
    column, body = _one_of(columns, headings, path), cells[start:]
    body = body[body[column] != headings[column]]  # Joined files repeat their header.
    body = body.set_axis([heading or str(number) for number, heading in enumerate(headings, 1)], axis=1)
    is_kept = [bool(heading) or not is_sure or number == column for number, heading in enumerate(headings)]
    table = _indexed(body.loc[:, is_kept], sum(is_kept[:column]), path)
    table.attrs["has_header"] = bool(header)
    return table


def _columns_of_images(table: pd.DataFrame, find: Find) -> dict[int, list[str]]:
    """The columns that name the most images, each with some of its cells."""
    some = table[:: max(1, len(table) // _ROWS_TO_JUDGE_BY)]
    cells = [list(map(as_path, some.iloc[:, column])) for column in range(table.shape[1])]
    counts = [sum(bool(find(cell)) for cell in set(own)) for own in cells]
    return {column: cells[column] for column, count in enumerate(counts) if count and 2 * count > max(counts)}


def _one_of(columns: dict[int, list[str]], headings: list[str], path: Path) -> int:
    """Where images are named by number, a column of row numbers or of labels seems to name them too."""

    def rank(column: int) -> tuple[bool, bool, bool, int]:
        has_suffix = any(Path(cell).suffix.lower() in IMAGE_SUFFIXES for cell in columns[column][:_MOST_TITLE_ROWS])
        heading = headings[column]
        return has_suffix, _heads_images(heading) and heading != "index", bool(heading), len(set(columns[column]))

    first, *rest = sorted(columns, key=rank, reverse=True)
    if rest and rank(rest[0]) == rank(first) and not rank(first)[0] and columns[rest[0]] != columns[first]:
        raise InputError(f"Two columns of {path.name} could name the images. Head the right one 'file_name'.")
    return first


def _start_of_data(first_rows: pd.DataFrame, columns: dict[int, list[str]], find: Find) -> tuple[int, bool]:
    """And whether the row before it is surely a header, and no title. The first rows may name missing images."""
    rows = [[row[column] for column in columns] for row in first_rows.to_numpy()]
    first = next((index for index, row in enumerate(rows) if any(find(as_path(cell)) for cell in row)), len(rows))
    if headers := [index for index, row in enumerate(rows[:first]) if any(map(_heads_images, row))]:
        return headers[-1] + 1, True
    wordy = [index for index, row in enumerate(rows[:first]) if not re.search(r"\d|\.\w{3,4}$", "".join(row))]
    return wordy[-1] + 1 if wordy else 0, False


def _heads_images(heading: str) -> bool:
    letters = re.sub(r"[\W_]", "", heading.casefold())
    return bool(letters and _IMAGE_HEADING.fullmatch(letters))


def _indexed(table: pd.DataFrame, column: int, path: Path) -> pd.DataFrame:
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"{path.name} has more than one column {listing(repeated)}. Keep one.")
    names = pd.Index([as_path(cell) for cell in table.iloc[:, column].fillna("").tolist()], dtype=object)
    return table.drop(columns=table.columns[column]).set_axis(names)[names != ""]
