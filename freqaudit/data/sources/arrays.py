"""NumPy's .npz files, as MedMNIST and Keras save them: `test_images` and `test_labels`, or `x_test` and `y_test`."""

import io
import math
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

import datasets
import numpy as np
import pyarrow as pa
from datasets.table import InMemoryTable, MemoryMappedTable, concat_tables
from numpy.lib import format as npy
from numpy.typing import NDArray
from PIL import Image

from freqaudit.base import limits
from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_columns import is_label_heading
from freqaudit.data.sources.copies import cache_for, made_once
from freqaudit.data.split import Splits, SplitTable, StoredSplit
from freqaudit.data.unread_splits import named_for_splits

# An array of images or of labels, with its split before or after: `test_images`, `x_test`, `y_test` or `labels`.
_NAME = re.compile(
    r"(?:(?P<before>.+)_)?(?:(?P<image>images?|imgs?|x)|labels?|targets?|y)(?:_(?P<after>.+))?", re.IGNORECASE
)
_SCHEMA = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()})})
_TABLE_FILE = "images.arrow"
_BYTES_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class _Header:
    """What an array says of itself, before its values."""

    shape: tuple[int, ...]
    is_column_major: bool
    dtype: np.dtype[Any]

    @property
    def size(self) -> int:
        """Return the number of bytes that the values take."""
        return math.prod(self.shape) * self.dtype.itemsize


def array_splits(file: Path) -> Splits:
    """Return a split for each array of images in the file."""
    with zipfile.ZipFile(file) as archive:
        members = archive.namelist()
    images: dict[str | None, str] = {}
    for member in members:
        match = _NAME.fullmatch(_array_name(member))
        if match and match["image"]:
            images[_split_in(match)] = member
    if not images:
        names = listing(map(_array_name, members))
        raise InputError(f"{file.name} holds {names}. Name its arrays such as test_images and test_labels.")
    others = [member for member in members if member not in images.values()]
    return {
        split: StoredSplit(partial(_read_split, file, member, _headings(others, split)))
        for split, member in images.items()
    }


def _split_in(name: re.Match[str]) -> str | None:
    """Return the split in a match of `_NAME`, such as `test` in both `test_images` and `x_test`."""
    return name["before"] or name["after"]


def _array_name(member: str) -> str:
    return member.removesuffix(".npy")


def _headings(members: list[str], split: str | None) -> dict[str, str]:
    """Return the arrays that are named for the split, each with the heading that it has as a column."""
    headings: dict[str, str] = {}
    for member in members:
        name = _array_name(member)
        match = _NAME.fullmatch(name)
        if match and _split_in(match) == split and "label" not in headings.values():
            headings[member] = "label"
        elif split is None:
            headings[member] = name
        elif f"_{split}_" in f"_{name}_":
            without_split = f"_{name}_".replace(f"_{split}_", "_").strip("_")
            headings[member] = without_split or name
    return headings


def _read_split(file: Path, images: str, headings: dict[str, str]) -> SplitTable:
    """Return the split whose images are the member `images`, with the members in `headings` as its other columns.

    The images are mapped from a copy in the cache, so only the sampled ones take memory.
    """
    with zipfile.ZipFile(file) as archive:
        with archive.open(images) as stream:
            header = _read_header(stream, _array_name(images))
        _check_images(header, _array_name(images))
        count = header.shape[0]
        columns = {}
        passed_over = []
        for member, heading in headings.items():
            if heading == "label" or _is_a_column(archive, member, count):
                columns[heading] = _read_labels(archive, member)
            else:
                passed_over.append(_array_name(member))
        if "label" in columns and len(columns["label"]) != count:
            raise InputError(f"{file.name} has {count:,} images in a split, but {len(columns['label']):,} labels.")
        folder = cache_for([str(file)]) / f"{digest(images):032x}"
        made_once(folder, fill=partial(_write_images, archive, images))
    table = MemoryMappedTable.from_file(str(folder / _TABLE_FILE))
    if columns:
        table = concat_tables([InMemoryTable.from_pydict(columns), table], axis=1)
    rows = datasets.Dataset(table, fingerprint=uuid.uuid4().hex)
    return SplitTable(rows, unread_splits=named_for_splits(passed_over))


def _is_a_column(archive: zipfile.ZipFile, member: str, image_count: int) -> bool:
    """Return whether the array has a number, a name or a short row for each image."""
    try:
        with archive.open(member) as stream:
            header = _read_header(stream, _array_name(member))
    except (InputError, ValueError):  # It holds Python objects, is too large, or is no array.
        return False
    is_per_image = header.shape[:1] == (image_count,) and header.dtype.kind in "biufSU"
    is_small = len(header.shape) == 1 or (len(header.shape) == 2 and is_label_heading(_array_name(member)))
    return is_per_image and is_small


def _read_header(stream: IO[bytes], name: str) -> _Header:
    """Return the header of an array that may be read, and leave the stream at its values."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    header = _Header(*read(stream))
    if header.dtype.hasobject:
        raise InputError(
            f"The array {name} holds Python objects, which could run code if they were loaded with allow_pickle. "
            "Save it as numbers or text."
        )
    if header.size > limits.MOST_ARRAY_BYTES:
        raise InputError(f"The array {name} has {header.size:,} bytes, and the limit is {limits.MOST_ARRAY_BYTES:,}.")
    return header


def _read_labels(archive: zipfile.ZipFile, member: str) -> list[Any]:
    """Return each image's label. Rows that hold several are left for the reader of labels to refuse."""
    with archive.open(member) as stream:
        _read_header(stream, _array_name(member))  # This refuses an array that is too large, or holds Python objects.
        stream.seek(0)
        labels = npy.read_array(stream, allow_pickle=False)
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if _is_one_hot(labels):
        labels = labels.argmax(axis=1)
    return np.atleast_1d(labels).tolist()


def _is_one_hot(labels: NDArray[Any]) -> bool:
    """Return whether each row is a single 1 among zeros."""
    if labels.ndim != 2 or labels.shape[1] < 2 or labels.dtype.kind not in "biuf":
        return False
    is_set = labels == 1
    return bool((is_set | (labels == 0)).all() and (is_set.sum(axis=1) == 1).all())


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    """Return whether the shape is (images, channels, height, width), as PyTorch lays images out."""
    # A last axis of up to 4 could be the channels, so only a longer one is taken for the width.
    return len(shape) == 4 and shape[1] in (1, 3) and shape[3] > 4


def _check_images(header: _Header, name: str) -> None:
    """Refuse an array whose shape or type is not that of a stack of images."""
    shape = header.shape  # For channels last, this is (images, height, width) or (images, height, width, channels).
    is_grey = len(shape) == 3 or shape[3:] == (1,)
    is_colour = shape[3:] == (3,) or _has_channels_first(shape)
    has_alpha = shape[3:] == (4,) and header.dtype == np.uint8
    if not (is_grey or is_colour or has_alpha) or header.dtype.kind not in "biuf":
        raise InputError(
            f"The array {name} holds {header.dtype} of shape {shape}. It must hold numbers, in the shape (images, "
            "height, width) or with 1 or 3 channels as well. A fourth channel, for transparency, needs uint8."
        )
    if header.size == 0:
        raise InputError(f"The array {name} has no images: its shape is {shape}.")


def _write_images(archive: zipfile.ZipFile, member: str, folder: Path) -> None:
    """Write the array's images into an Arrow table in `folder`, each as a file of its own."""
    with archive.open(member) as stream, pa.ipc.new_stream(str(folder / _TABLE_FILE), _SCHEMA) as writer:
        header = _read_header(stream, _array_name(member))
        if header.size > shutil.disk_usage(folder).free:
            raise InputError(
                f"The array {_array_name(member)} needs {header.size:,} bytes in the cache, whose disk has less "
                "room. Free some, or set HF_DATASETS_CACHE to a folder on another disk."
            )
        for batch in _batches(stream, header):
            stored = [{"bytes": _encoded(image)} for image in _channels_last(batch)]
            writer.write_table(pa.table({"image": stored}, _SCHEMA))


def _batches(stream: IO[bytes], header: _Header) -> Iterator[NDArray[Any]]:
    """Yield the array a few images at a time."""
    count = header.shape[0]
    image_bytes = header.size // count
    step = max(1, _BYTES_AT_ONCE // image_bytes)
    if header.is_column_major:  # Each image is then spread over the whole array, so all of it must be read.
        stream.seek(0)
        whole = npy.read_array(stream, allow_pickle=False)
        for start in range(0, count, step):
            yield whole[start : start + step]
        return
    for start in range(0, count, step):
        images = min(step, count - start)
        yield np.frombuffer(stream.read(images * image_bytes), header.dtype).reshape(images, *header.shape[1:])


def _channels_last(images: NDArray[Any]) -> NDArray[Any]:
    """Return the images in the shape (images, height, width, channels), without the last axis if it has length 1."""
    if _has_channels_first(images.shape):
        images = images.transpose(0, 2, 3, 1)
    return images[..., 0] if images.shape[3:] == (1,) else images


def _encoded(pixels: NDArray[Any]) -> bytes:
    """Return an uncompressed file of one image, whose shape is (height, width) or (height, width, channels).

    Values other than uint8 are not scaled, but are stored as float32 or int32.
    """
    file = io.BytesIO()
    if pixels.dtype == np.uint8:
        has_alpha = pixels.shape[2:] == (4,)
        Image.fromarray(pixels).save(file, "TIFF" if has_alpha else "PPM")
        return file.getvalue()
    deep = pixels.astype(np.float32 if pixels.dtype.kind == "f" else np.int32)
    if pixels.dtype.kind in "iu" and not np.array_equal(deep, pixels):
        raise InputError("The array's images hold integers of more than 31 bits. Save them as floats.")
    if deep.ndim == 2:
        Image.fromarray(deep).save(file, "TIFF")
    else:
        np.save(file, deep)  # Pillow has no mode for colour of more than 8 bits.
    return file.getvalue()
