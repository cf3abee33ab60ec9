"""Lists a dataset's files, and tells its images from what else lies among them."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

IMAGE_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg", ".pbm", ".pgm", ".png", ".pnm",
    ".ppm", ".tga", ".tif", ".tiff", ".webp",
}  # fmt: skip
_TABLE_SUFFIXES = {".arrow", ".parquet"}
LABEL_SUFFIXES = {".csv", ".json", ".jsonl", ".ods", ".parquet", ".tsv", ".txt", ".xls", ".xlsx"}
NAMED_FOR_LABELS = re.compile(r"label|annot|truth|metadata", re.IGNORECASE)
_ANNOTATION_SUFFIXES = {".cls", ".mat", ".xml"}
_DOCUMENT_SUFFIXES = {".cache", ".db", ".html", ".ini", ".ipynb", ".log", ".md", ".py", ".sh", ".yaml", ".yml"}
_DOCUMENT_NAMES = {"citation", "copying", "credits", "licence", "license", "notice", "readme"}
ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_MOST_ILLUSTRATIONS = 20  # Beside an archive, so few images are the card's pictures, not the data.
_TABLES_TO_LOOK_INTO = 8

_SYSTEM_FILE = re.compile(r"/(\.|__MACOSX/|__pycache__/|@eaDir/)")
_MARKS_OUR_OUTPUT = re.compile(r"(.*/|)(rows/_resume/claim\.json|section\.md|comparison\.md)")
_WITHIN_OUR_OUTPUT = re.compile(
    r"(.*?/|)(rows/_resume/.*|rows/[a-z0-9-]+\.parquet|examples\.parquet|results\.json|comparison\.csv|figures/[a-z0-9_-]+_[a-z0-9-]+\.png)"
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

    def open(self, file: str) -> IO[bytes]:
        return self.open_remote(file) if self.open_remote else (self.root / file).open("rb")

    def fetched(self, file: str) -> Path:
        self.fetch([file])
        return self.root / file


@dataclass(frozen=True)
class Contents:
    """A folder's files by kind, each in order. Documents, system files and freqaudit's own output are in none.

    Paths are plain text, since a million `Path`s would take a minute.
    """

    images: list[str]
    tables: list[str]
    """Parquet and Arrow files, which may hold images."""
    label_tables: list[str]
    """Of a kind that may hold labels."""
    annotations: list[str]
    """Of a kind that may hold labels, and that is not read."""
    others: list[str]
    """Might have been meant as images, such as DICOM files or videos, so they are counted."""


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def stem_of(file: str) -> str:
    """Return a file's name without its folder and its suffix, which for an archive may be such as `.tar.gz`."""
    name = file.rpartition("/")[2]
    suffix = next((suffix for suffix in ARCHIVE_SUFFIXES if name.lower().endswith(suffix)), None)
    return name[: -len(suffix)] if suffix else os.path.splitext(name)[0]


def is_image_name(file: str) -> bool:
    return file[file.rfind(".") :].lower() in IMAGE_SUFFIXES and not _SYSTEM_FILE.search(f"/{file}")


def local_folder(root: Path) -> Folder:
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        wanted = (name for name in subfolders if not _SYSTEM_FILE.match(f"/{name}/"))
        subfolders[:] = [name for name in wanted if not _leads_back(Path(folder, name))]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        files += [prefix + name for name in names]
    return Folder(root, files)


def _leads_back(folder: Path) -> bool:
    """A link to a folder above would list every image again, dozens of times."""
    return folder.is_symlink() and folder.resolve() in {above.resolve() for above in folder.parents}


def _raise(error: OSError) -> None:
    raise error


def contents_of(folder: Folder) -> Contents:
    found = Contents([], [], [], [], [])
    for file in sorted(_without_clutter(folder.files)):
        suffix = file[file.rfind(".") :].lower()
        if suffix in IMAGE_SUFFIXES:
            found.images.append(file)
            continue
        name = file.rpartition("/")[2].lower()
        if name.partition(".")[0] in _DOCUMENT_NAMES:
            continue
        if suffix in _TABLE_SUFFIXES:
            found.tables.append(file)
        if suffix in LABEL_SUFFIXES:
            found.label_tables.append(file)
        elif suffix in _ANNOTATION_SUFFIXES:
            found.annotations.append(file)
        elif suffix in _DOCUMENT_SUFFIXES or suffix in _TABLE_SUFFIXES:
            continue
        elif not folder.open_remote and _opens_as_an_image(folder.root / file):
            found.images.append(file)
        elif NAMED_FOR_LABELS.search(name) and not name.endswith((*ARCHIVE_SUFFIXES, ".npz")):
            found.annotations.append(file)
        else:
            found.others.append(file)
    return found


def _without_clutter(files: list[str]) -> Iterable[str]:
    """An audit that was run inside the dataset must not find its own figures there the next time."""
    marks = (_MARKS_OUR_OUTPUT.fullmatch(file) for file in files if file.endswith((".md", ".json")))
    outputs = {found[1] for found in marks if found}
    for file in files:
        within = _WITHIN_OUR_OUTPUT.fullmatch(file) if outputs else None
        is_figure = "freqaudit/" in file and _FIGURE_OF_A_CARD.fullmatch(file)
        if not (_SYSTEM_FILE.search(f"/{file}") or is_figure or (within and within[1] in outputs)):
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
    if count <= _MOST_ILLUSTRATIONS and any(
        file.lower().endswith((*ARCHIVE_SUFFIXES, ".npz")) for file in contents.others
    ):
        return False
    return count > 0 and not tables_hold(count, folder, contents.tables)


def has_spreadsheets(contents: Contents) -> bool:
    """Return whether it has a table of a kind that holds nothing but rows, unlike a `.json` or a `.txt`."""
    return any(not file.lower().endswith((".json", ".txt")) for file in contents.label_tables)


def tables_hold(images: int, folder: Folder, tables: list[str]) -> bool:
    """Return whether the first few of these Parquet or Arrow files hold so many images."""
    totals = accumulate(_images_in_table(folder, file) for file in tables[:_TABLES_TO_LOOK_INTO])
    return any(total >= images for total in totals)


def _images_in_table(folder: Folder, name: str) -> int:
    """A table of predictions or embeddings has none."""
    with folder.open(name) as file:
        try:
            if name.lower().endswith(".parquet"):
                table = pq.ParquetFile(file)
                return table.metadata.num_rows * _has_images(table.schema_arrow)
            stream = pa.ipc.open_stream(file)
            return sum(map(len, stream)) if _has_images(stream.schema) else 0
        except pa.ArrowInvalid:
            return 0


def _has_images(schema: pa.Schema) -> bool:
    return any(pa.types.is_struct(kind) and set(kind.names) == {"bytes", "path"} for kind in schema.types)
