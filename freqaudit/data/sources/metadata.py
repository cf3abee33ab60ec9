"""A metadata file, which lists images by `file_name` and gives their labels."""

import io
import posixpath
import re
from pathlib import Path, PurePosixPath

import pandas as pd

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.data.tables import read_rows, read_text

METADATA_NAMES = {"metadata.csv", "metadata.jsonl", "metadata.parquet"}


def read_metadata(root: Path, file: PurePosixPath) -> pd.DataFrame:
    """Its rows, with `file_name` as a path within `root`."""
    with refusing(f"{file} can't be read"):
        match file.suffix.lower():
            case ".csv":
                table = _read_csv(root / file)
            case ".jsonl":
                table = pd.read_json(io.StringIO(read_text(root / file)), lines=True, dtype=False)
            case _:
                table = pd.read_parquet(root / file)
    table = table.rename(columns=lambda name: "file_name" if _names_files(name) else name.strip())
    if "file_name" not in table:
        raise InputError(f"{file} must have a column 'file_name', but has {listing(table)}.")
    if repeated := list(table.columns[table.columns.duplicated()]):
        raise InputError(f"{file} has more than one column {listing(repeated)}. Keep one.")
    names = table["file_name"].fillna("").astype(str).str.strip().str.replace("\\", "/")
    paths = [posixpath.normpath(file.parent / name) for name in names]
    if outside := [path for path in paths if re.match(r"/|\.\./|[A-Za-z]:/", path)]:
        raise InputError(f"{file} lists {listing(outside, 3)}, outside the dataset. Give paths within its folder.")
    return table.assign(file_name=paths)[names != ""]


def _names_files(heading: str) -> bool:
    return re.sub(r"[\W_]", "", heading.casefold()) == "filename"


def _read_csv(path: Path) -> pd.DataFrame:
    rows = read_rows(path, _names_files)
    start = next((index for index, (_, cells) in enumerate(rows) if any(map(_names_files, cells))), None)
    if start is None:
        return pd.DataFrame(columns=rows[0][1] if rows else [])
    header = rows[start][1]
    body = [(line, cells) for line, cells in rows[start:] if cells != header]
    for line, cells in body:
        if len(cells) > len(header):
            raise InputError(
                f"Line {line} of {path.name} has {len(cells)} cells, but the header has {len(header)}. "
                "Put quotes round a name that holds the separator."
            )
    table = pd.DataFrame([cells + [""] * (len(header) - len(cells)) for _, cells in body], columns=header, dtype=str)
    return table.loc[:, table.columns != ""]
