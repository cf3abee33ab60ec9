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
# This matches a part of names such as `train_labels.csv`, `annotations` or `ground_truth.mat`.
NAMED_FOR_LABELS = re.compile(r"label|annot|truth|metadata", re.IGNORECASE)
_ANNOTATION_SUFFIXES = {".cls", ".mat", ".xml"}
_DOCUMENT_SUFFIXES = {".cache", ".db", ".html", ".ini", ".ipynb", ".log", ".md", ".py", ".sh", ".yaml", ".yml"}
_DOCUMENT_NAMES = {"citation", "copying", "credits", "licence", "license", "notice", "readme"}
ARCHIVE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
_MOST_ILLUSTRATIONS = 20  # Up to this many images beside an archive are taken for the card's pictures, not the data.
_TABLES_TO_LOOK_INTO = 8
_FORMATS_THAT_PILLOW_ONLY_RECOGNISES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "WMF")

# This matches where a hidden file or a system's folder starts in a path, as in `/.DS_Store` or `/__MACOSX/`.
_SYSTEM_FILE = re.compile(r"/(\.|__MACOSX/|__pycache__/|@eaDir/)")
# A file that shows its folder to be freqaudit's output, such as `audit/section.md`.
_MARKS_OUR_OUTPUT = re.compile(r"(?P<folder>.*/|)(rows/_resume/claim\.json|section\.md|comparison\.md)")
# A file that freqaudit writes into such a folder, such as `audit/rows/baseline.parquet`.
_WITHIN_OUR_OUTPUT = re.compile(
    r"(?P<folder>.*?/|)"
    r"(rows/_resume/.*|rows/[a-z0-9-]+\.parquet|examples\.parquet|results\.json|comparison\.csv"
    r"|figures/[a-z0-9_-]+_[a-z0-9-]+\.png)"
)
# A figure that freqaudit puts beside a model card, such as `freqaudit/photos-1a2b3c/band-importance_accuracy.png`.
_FIGURE_OF_A_CARD = re.compile(r"(.*/)?freqaudit/[a-z0-9-]*[0-9a-f]{6}/[a-z0-9-]+_[a-z0-9-]+\.png")


@dataclass(frozen=True)
class Folder:
    """A dataset's files, on this disk or in a Hub repository."""

    root: Path
    files: list[str]
    """The paths within `root`, with forward slashes."""
    fetch: Callable[[list[str]], object] = list
    """Brings some of `files` into `root`, where that is a cache of a Hub repository."""
    open_remote: Callable[[str], IO[bytes]] | None = None
    """Reads one of `files` in place, without fetching it."""

    @property
    def prefix(self) -> str:
        """Return what turns one of `files` into its path on this disk."""
        return os.path.join(self.root, "")

    def open(self, file: str) -> IO[bytes]:
        return self.open_remote(file) if self.open_remote else (self.root / file).open("rb")

    def fetched(self, file: str) -> Path:
        """Return the file's path on this disk, after downloading it if need be."""
        self.fetch([file])
        return self.root / file


@dataclass(frozen=True)
class Contents:
    """A folder's files, in a sorted list for each kind. Documents, system files and freqaudit's output are left out.

    Paths are plain text, since a million `Path`s would take a minute.
    """

    images: list[str]
    tables: list[str]
    """Parquet and Arrow files, which may hold images."""
    label_tables: list[str]
    """Files such as CSV, which may hold labels."""
    annotations: list[str]
    """Files such as XML, which may hold labels but are not read."""
    others: list[str]
    """Archives, and files such as DICOM or videos, which are counted since they might have been meant as images."""

    @property
    def archives(self) -> list[str]:
        return [file for file in self.others if is_archive_name(file)]


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def name_of(file: str) -> str:
    """Return a file's name without its folder."""
    return file.rpartition("/")[2]


def stem_of(file: str) -> str:
    """Return a file's name without its folder and its suffix, which for an archive may be such as `.tar.gz`."""
    name = name_of(file)
    for suffix in ARCHIVE_SUFFIXES:
        if name.lower().endswith(suffix):
            return name[: -len(suffix)]
    return os.path.splitext(name)[0]


def _suffix_of(file: str) -> str:
    return file[file.rfind(".") :].lower()


def is_image_name(file: str) -> bool:
    return _suffix_of(file) in IMAGE_SUFFIXES and not _SYSTEM_FILE.search(f"/{file}")


def is_archive_name(file: str) -> bool:
    return file.lower().endswith(ARCHIVE_SUFFIXES)


def _is_archive_or_npz_name(file: str) -> bool:
    return is_archive_name(file) or file.lower().endswith(".npz")


def local_folder(root: Path) -> Folder:
    """Return the folder with all the files under it. Links are followed, and system folders are not entered."""
    files = []
    for folder, subfolders, names in os.walk(root, followlinks=True, onerror=_raise):
        wanted = (name for name in subfolders if not _SYSTEM_FILE.match(f"/{name}/"))
        subfolders[:] = [name for name in wanted if not _links_to_a_folder_above(Path(folder, name))]
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        files += [prefix + name for name in names]
    return Folder(root, files)


def _links_to_a_folder_above(folder: Path) -> bool:
    """Return whether the folder is a link to one above it, which would list every image again, dozens of times."""
    return folder.is_symlink() and folder.resolve() in {above.resolve() for above in folder.parents}


def _raise(error: OSError) -> None:
    raise error


def contents_of(folder: Folder) -> Contents:
    """Return the folder's files by kind. A local file of an unknown suffix is opened, to see if it is an image."""
    contents = Contents(images=[], tables=[], label_tables=[], annotations=[], others=[])
    for file in sorted(_without_clutter(folder.files)):
        suffix = _suffix_of(file)
        if suffix in IMAGE_SUFFIXES:
            contents.images.append(file)
            continue
        name = name_of(file).lower()
        if name.partition(".")[0] in _DOCUMENT_NAMES:
            continue
        if suffix in _TABLE_SUFFIXES:
            contents.tables.append(file)
        if suffix in LABEL_SUFFIXES:
            contents.label_tables.append(file)
        elif suffix in _ANNOTATION_SUFFIXES:
            contents.annotations.append(file)
        elif suffix in _DOCUMENT_SUFFIXES or suffix in _TABLE_SUFFIXES:
            continue
        elif not folder.open_remote and _opens_as_an_image(folder.root / file):
            contents.images.append(file)
        elif NAMED_FOR_LABELS.search(name) and not _is_archive_or_npz_name(name):
            contents.annotations.append(file)
        else:
            contents.others.append(file)
    return contents


def _without_clutter(files: list[str]) -> Iterable[str]:
    """Yield the files that are neither the system's nor freqaudit's own.

    An audit that was run inside the dataset must not find its own figures there the next time.
    """
    marks = (_MARKS_OUR_OUTPUT.fullmatch(file) for file in files if file.endswith((".md", ".json")))
    output_folders = {mark["folder"] for mark in marks if mark}
    for file in files:
        if _SYSTEM_FILE.search(f"/{file}"):
            continue
        if "freqaudit/" in file and _FIGURE_OF_A_CARD.fullmatch(file):
            continue
        if output_folders:
            output_file = _WITHIN_OUR_OUTPUT.fullmatch(file)
            if output_file and output_file["folder"] in output_folders:
                continue
        yield file


def _opens_as_an_image(file: Path) -> bool:
    try:
        with Image.open(file) as image:
            return image.format not in _FORMATS_THAT_PILLOW_ONLY_RECOGNISES
    except Exception:
        return False


def is_folder_of_images(folder: Folder, contents: Contents) -> bool:
    """Return whether the image files are the data, rather than pictures that lie beside its archives or tables."""
    count = len(contents.images)
    if count == 0:
        return False
    if count <= _MOST_ILLUSTRATIONS and any(map(_is_archive_or_npz_name, contents.others)):
        return False
    return not tables_hold_images(folder, contents.tables, at_least=count)


def has_spreadsheets(contents: Contents) -> bool:
    """Return whether some file is surely a table, as a `.csv` is. A `.json` or a `.txt` could hold anything."""
    return any(not file.lower().endswith((".json", ".txt")) for file in contents.label_tables)


def tables_hold_images(folder: Folder, tables: list[str], *, at_least: int = 1) -> bool:
    """Return whether the first few of these Parquet or Arrow files hold `at_least` images between them."""
    totals = accumulate(_count_images_in_table(folder, file) for file in tables[:_TABLES_TO_LOOK_INTO])
    return any(total >= at_least for total in totals)


def _count_images_in_table(folder: Folder, name: str) -> int:
    """Return the table's number of rows if it has a column of images, or 0 if it has none or is not a valid table."""
    with folder.open(name) as file:
        try:
            if name.lower().endswith(".parquet"):
                table = pq.ParquetFile(file)
                return table.metadata.num_rows if _has_images(table.schema_arrow) else 0
            stream = pa.ipc.open_stream(file)
            return sum(map(len, stream)) if _has_images(stream.schema) else 0
        except pa.ArrowInvalid:
            return 0


def _has_images(schema: pa.Schema) -> bool:
    """Return whether some column has the type in which `datasets` stores images."""
    return any(pa.types.is_struct(kind) and set(kind.names) == {"bytes", "path"} for kind in schema.types)
