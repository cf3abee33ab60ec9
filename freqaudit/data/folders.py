"""Folders of image files: `[split/][class/]image`, or images beside a metadata file.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the files are listed here.
"""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

import datasets
import pandas as pd

from freqaudit.data.metadata import METADATA_NAMES, read_metadata
from freqaudit.data.split import Rows, Splits, StoredSplit
from freqaudit.errors import InputError, listing

_SPLIT_NAMES = {"train", "training", "validation", "valid", "val", "dev", "test", "testing", "eval"}
_IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".ppm",
    ".tif", ".tiff", ".webp",
}  # fmt: skip
_MOST_ILLUSTRATIONS = 20  # Beside an archive, so few images are the card's pictures, not the data.


@dataclass(frozen=True)
class Folder:
    root: Path
    files: list[str]
    fetch: Callable[[list[str]], object] = list
    """Brings some of `files` into `root`, where that is a cache of a Hub repository."""


def local_folder(root: Path) -> Folder:
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        # A link to a folder above would list every image again, dozens of times.
        above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
        subfolders[:] = [s for s in subfolders if not _is_clutter([s, ""]) and Path(folder, s).resolve() not in above]
        prefix = PurePosixPath(Path(folder).relative_to(root).as_posix())
        files += [str(prefix / name) for name in names]
    return Folder(root, files)


def _raise(error: OSError) -> None:
    raise error


def _is_clutter(parts: Iterable[str]) -> bool:
    *folders, name = parts
    return name.startswith(".") or any(folder.startswith((".", "__")) for folder in folders)


def folder_splits(folder: Folder) -> Splits:
    """The splits of an image folder (None, if it is not divided), or nothing if it is another format."""
    files = sorted(file for file in map(PurePosixPath, folder.files) if not _is_clutter(file.parts))
    metadata = [file for file in files if file.name.lower() in METADATA_NAMES]
    images = [file for file in files if file.suffix.lower() in _IMAGE_SUFFIXES]
    others = {file.suffix for file in files if file.name.lower() not in METADATA_NAMES}
    is_archive = others & {".tar", ".zip", ".gz"} and len(images) <= _MOST_ILLUSTRATIONS
    if not images or is_archive or others & {".parquet", ".arrow"}:
        return {}
    base = _wrapping_folders(images)
    inner = [file.parts[len(base.parts) :] for file in images if file.is_relative_to(base)]
    tops = {parts[0] for parts in inner if len(parts) > 1}
    split_like = {top for top in tops if top.lower() in _SPLIT_NAMES}
    # `train` beside `car` and `bus` is a class, unless it has classes of its own.
    divided = split_like and (split_like == tops or any(parts[0] in split_like for parts in inner if parts[2:]))
    names: list[str | None] = [*sorted(tops)] if divided else [None]
    return {name: StoredSplit(partial(_read, folder, base / (name or ""), images, metadata)) for name in names}


def _wrapping_folders(images: list[PurePosixPath]) -> PurePosixPath:
    """Such as `data` in `data/train/cat/a.png`: the only folder at its level, and neither a split nor a class."""
    base = PurePosixPath()
    while True:
        depth = len(base.parts)
        nested = [file.parts[depth:] for file in images if len(file.parts) > depth + 1]
        tops, below = {parts[0] for parts in nested}, {parts[1] for parts in nested if parts[2:]}
        wraps = len(below) > 1 or (below and min(below).lower() in _SPLIT_NAMES)
        if len(tops) != 1 or min(tops).lower() in _SPLIT_NAMES or not wraps:
            return base
        base /= min(tops)


def _read(folder: Folder, split: PurePosixPath, images: list[PurePosixPath], metadata: list[PurePosixPath]) -> Rows:
    images = [file for file in images if file.is_relative_to(split)]
    metadata = [file for file in metadata if file.is_relative_to(split) or split.is_relative_to(file.parent)]
    if metadata:
        folder.fetch([str(file) for file in metadata])
        table = pd.concat([read_metadata(folder.root, file) for file in metadata])
        table = table.loc[[PurePosixPath(path).is_relative_to(split) for path in table["file_name"]]]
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
    table["image"] = pd.array([str(folder.root / path) for path in paths], dtype="string")
    dataset = datasets.Dataset.from_pandas(table, preserve_index=False).cast_column("image", datasets.Image())
    return Rows(dataset, paths, strays=len({str(file) for file in images} - set(paths)), fetch=folder.fetch)
