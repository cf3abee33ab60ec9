"""NumPy's .npz files, as MedMNIST and Keras save them: `test_images` and `test_labels`, or `x_test` and `y_test`."""

import io
import re
import uuid
import zipfile
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import Image

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.data.split import Splits, SplitTable, StoredSplit

_NAME = re.compile(
    r"(?:(?P<before>.+)_)?(?:(?P<image>images?|imgs?|x)|labels?|targets?|y)(?:_(?P<after>.+))?", re.IGNORECASE
)


def array_splits(file: Path) -> Splits:
    with zipfile.ZipFile(file) as archive:
        sizes = {member.filename.removesuffix(".npy"): member.file_size for member in archive.infolist()}
    found = [match for match in map(_NAME.fullmatch, sizes) if match]
    images, labels = (
        {own["before"] or own["after"]: own[0] for own in found if bool(own["image"]) == kind} for kind in (True, False)
    )
    if not images:
        raise InputError(f"{file.name} holds {listing(sizes)}. Name its arrays such as test_images and test_labels.")
    return {
        split: StoredSplit(partial(_read, file, name, labels.get(split), sizes[name])) for split, name in images.items()
    }


def _read(file: Path, images: str, labels: str | None, size: int) -> SplitTable:
    if size > limits.MOST_ARRAY_BYTES:
        raise InputError(f"The array {images} has {size:,} bytes, and the limit is {limits.MOST_ARRAY_BYTES:,}.")
    with np.load(file, allow_pickle=False) as arrays:
        pixels = _channels_last(arrays[images], images)
        columns = {} if labels is None else {"label": pa.array(arrays[labels].tolist())}
    if columns and len(columns["label"]) != len(pixels):
        raise InputError(f"{file.name} has {len(pixels):,} {images}, but {len(columns['label']):,} {labels}.")
    kind = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    columns["image"] = pa.array(({"bytes": _encoded(image)} for image in pixels), kind)
    return SplitTable(datasets.Dataset(pa.table(columns), fingerprint=uuid.uuid4().hex))


def _channels_last(pixels: NDArray[Any], name: str) -> NDArray[Any]:
    if pixels.ndim == 4 and pixels.shape[1] in (1, 3) and pixels.shape[3] > 4:
        pixels = pixels.transpose(0, 2, 3, 1)
    pixels = pixels[..., 0] if pixels.shape[3:] == (1,) else pixels
    if pixels.ndim != 3 and not (pixels.shape[3:] in ((3,), (4,)) and pixels.dtype == np.uint8):
        raise InputError(
            f"The array {name} holds {pixels.dtype} of shape {pixels.shape}. It must hold grey images, or colour "
            "images as uint8."
        )
    return pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32 if pixels.dtype.kind == "f" else np.int32)


def _encoded(pixels: NDArray[Any]) -> bytes:
    is_plain = pixels.dtype == np.uint8 and pixels.shape[2:] != (4,)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PPM" if is_plain else "TIFF")
    return file.getvalue()
