"""Lists a dataset's files, and tells its images from what else lies among them."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from freqaudit.data.sources.metadata import METADATA_NAMES

_IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
_TABLE_SUFFIXES = {".arrow", ".parquet"}
_DOCUMENT_SUFFIXES = _TABLE_SUFFIXES | {
    ".cache", ".csv", ".db", ".html", ".ini", ".ipynb", ".json", ".jsonl", ".log", ".md", ".py", ".sh", ".tsv", ".txt",
    ".xls", ".xlsx", ".xml", ".yaml", ".yml",
}  # fmt: skip
_DOCUMENT_NAMES = {"citation", "copying", "licence", "license", "notice", "readme"}
_ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".zip")
_MOST_ILLUSTRATIONS = 20  # Beside an archive, so few images are the card's pictures, not the data.
_TABLES_TO_LOOK_INTO = 8

_SYSTEM_FILE = re.compile(r"(^|/)(\.|__MACOSX/|__pycache__/|@eaDir/)")
_MARKS_OUR_OUTPUT = re.compile(r"(.*/|)(rows/_resume/claim\.json|section\.md|comparison\.md)")
_WITHIN_OUR_OUTPUT = re.compile(
    r"(.*?/|)(rows/_resume/.*|rows/[a-z0-9-]+\.parquet|examples\.parquet|figures/[a-z0-9_-]+_[a-z0-9-]+\.png)"
)
_FIGURE_OF_A_CARD = re.compile(r"(.*/)?freqaudit/[a-z0-9-]*[0-9a-f]{6}/[a-z0-9-]+_[a-z0-9-]+\.png")


@dataclass(frozen=True)
class Folder:
    root: Path
    files: list[str]
    fetch: Callable[[list[str]], object] = list
    """Brings some of `files` into `root`, where that is a cache of a Hub repository."""
    open_remote: Callable[[str], IO[bytes]] | None = None
    """Reads one of `files` in place, without fetching it."""


@dataclass(frozen=True)
class Contents:
    """A folder's files by kind, each in order. Documents, system files and freqaudit's own output are in none."""

    images: list[PurePosixPath]
    metadata: list[PurePosixPath]
    tables: list[PurePosixPath]
    others: list[PurePosixPath]
    """Might have been meant as images, such as DICOM files or videos, so they are counted."""


def local_folder(root: Path) -> Folder:
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        # A link to a folder above would list every image again, dozens of times.
        above = {path.resolve() for path in (Path(folder), *Path(folder).parents)}
        wanted = (name for name in subfolders if not _SYSTEM_FILE.match(f"{name}/"))
        subfolders[:] = [name for name in wanted if Path(folder, name).resolve() not in above]
        prefix = PurePosixPath(Path(folder).relative_to(root).as_posix())
        files += [str(prefix / name) for name in names]
    return Folder(root, files)


def _raise(error: OSError) -> None:
    raise error


def contents_of(folder: Folder) -> Contents:
    found = Contents([], [], [], [])
    for file in sorted(map(PurePosixPath, _without_clutter(folder.files))):
        name, suffix = file.name.lower(), file.suffix.lower()
        if suffix in _IMAGE_SUFFIXES:
            found.images.append(file)
        elif name in METADATA_NAMES:
            found.metadata.append(file)
        elif suffix in _TABLE_SUFFIXES:
            found.tables.append(file)
        elif suffix not in _DOCUMENT_SUFFIXES and file.stem.lower() not in _DOCUMENT_NAMES:
            is_image = not folder.open_remote and _opens_as_an_image(folder.root / file)
            (found.images if is_image else found.others).append(file)
    return found


def _without_clutter(files: list[str]) -> Iterable[str]:
    """An audit that was run inside the dataset must not find its own figures there the next time."""
    outputs = {found[1] for file in files if (found := _MARKS_OUR_OUTPUT.fullmatch(file))}
    for file in files:
        within = _WITHIN_OUR_OUTPUT.fullmatch(file) if outputs else None
        if not (_SYSTEM_FILE.search(file) or _FIGURE_OF_A_CARD.fullmatch(file) or (within and within[1] in outputs)):
            yield file


def _opens_as_an_image(file: Path) -> bool:
    try:
        with Image.open(file) as image:
            return image.format not in ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")  # Pillow only recognises these.
    except Exception:
        return False


def is_folder_of_images(folder: Folder, contents: Contents) -> bool:
    """Whether the image files are the data, rather than pictures that lie beside its archives or tables."""
    count = len(contents.images)
    if count <= _MOST_ILLUSTRATIONS and any(file.name.endswith(_ARCHIVE_SUFFIXES) for file in contents.others):
        return False
    in_tables = accumulate(_images_in_table(folder, file) for file in contents.tables[:_TABLES_TO_LOOK_INTO])
    return count > 0 and not any(total >= count for total in in_tables)


def _images_in_table(folder: Folder, name: PurePosixPath) -> int:
    """A table of predictions or embeddings has none."""
    with folder.open_remote(str(name)) if folder.open_remote else (folder.root / name).open("rb") as file:
        try:
            if name.suffix.lower() == ".parquet":
                table = pq.ParquetFile(file)
                return table.metadata.num_rows * _has_images(table.schema_arrow)
            stream = pa.ipc.open_stream(file)
            return sum(map(len, stream)) if _has_images(stream.schema) else 0
        except pa.ArrowInvalid:
            return 0


def _has_images(schema: pa.Schema) -> bool:
    return any(pa.types.is_struct(kind) and set(kind.names) == {"bytes", "path"} for kind in schema.types)
