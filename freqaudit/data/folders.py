"""Folders of image files: `[split/][class/]image`, or images beside a metadata file.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the files are listed here.
"""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path, PurePosixPath

import datasets
import pandas as pd

from freqaudit.data.split import Rows
from freqaudit.errors import InputError, listing, refusing

_SPLIT_NAMES = {"train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval"}
_IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm",
    ".tif", ".tiff", ".webp",
}  # fmt: skip
_PACKED_SUFFIXES = {".parquet", ".arrow", ".tar"}
_METADATA_NAMES = {"metadata.csv", "metadata.jsonl", "metadata.parquet"}


def folder_splits(root: Path) -> dict[str | None, Callable[[], Rows]]:
    """The splits of an image folder (None, if it is not divided), or nothing if it is another format."""
    files = _list_files(root)
    metadata = [file for file in files if file.name.lower() in _METADATA_NAMES]
    images = [file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES]
    if not images or any(file.suffix in _PACKED_SUFFIXES and file not in metadata for file in files):
        return {}
    tops = {file.parts[0] for file in images if len(file.parts) > 1}
    split_like = {top for top in tops if top.lower() in _SPLIT_NAMES}
    # `train` beside `car` and `bus` is a class, unless it has classes of its own.
    divided = split_like and (split_like == tops or any(f.parts[0] in split_like for f in images if f.parts[2:]))
    names: list[str | None] = [*sorted(tops)] if divided else [None]
    return {name: partial(_read, root, PurePosixPath(name or ""), images, metadata) for name in names}


def _list_files(root: Path) -> list[PurePosixPath]:
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True):
        subfolders[:] = [name for name in subfolders if not name.startswith((".", "__"))]
        relative = PurePosixPath(Path(folder).relative_to(root).as_posix())
        files += [relative / name for name in names if not name.startswith(".")]
    return sorted(files)


def _read(root: Path, split: PurePosixPath, images: list[PurePosixPath], metadata: list[PurePosixPath]) -> Rows:
    images = [file for file in images if file.is_relative_to(split)]
    metadata = [file for file in metadata if file.is_relative_to(split) or len(file.parts) == 1]
    if metadata:
        table = pd.concat([_read_metadata(root, file) for file in metadata])
        table = table[[PurePosixPath(path).is_relative_to(split) for path in table["file_name"]]]
        if repeated := list(table["file_name"][table["file_name"].duplicated()]):
            raise InputError(f"The metadata lists {listing(repeated)} more than once. Give each image one row.")
    else:
        depth = len(split.parts)
        in_classes = [file for file in images if len(file.parts) > depth + 1]
        table = pd.DataFrame({"file_name": [str(file) for file in in_classes or images]})
        if in_classes:
            table["label"] = [file.parts[depth] for file in in_classes]
    table = table.sort_values("file_name")
    paths = list(table.pop("file_name"))
    table["image"] = [str(root / path) for path in paths]
    dataset = datasets.Dataset.from_pandas(table, preserve_index=False).cast_column("image", datasets.Image())
    return Rows(dataset, paths, strays=len({str(file) for file in images} - set(paths)))


def _read_metadata(root: Path, file: PurePosixPath) -> pd.DataFrame:
    with refusing(f"{file} can't be read"):
        match file.suffix.lower():
            case ".csv":
                options = {"dtype": str, "keep_default_na": False, "skipinitialspace": True}
                table = pd.read_csv(root / file, sep=None, engine="python", encoding="utf-8-sig", **options)
            case ".jsonl":
                table = pd.read_json(root / file, lines=True, dtype=False, encoding="utf-8-sig")
            case _:
                table = pd.read_parquet(root / file)
    table = table.rename(columns=lambda name: "file_name" if name.strip().lower() == "file_name" else name.strip())
    if "file_name" not in table:
        raise InputError(f"The first row of {file} must name a column 'file_name', but has {listing(table)}.")
    names = table["file_name"].fillna("").astype(str).str.strip().str.replace("\\", "/")
    return table.assign(file_name=[str(file.parent / name) for name in names])[names != ""]
