"""Finds the images of a split that are no fresh evidence: variants of one photograph, and images from training."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import datasets

from freqaudit.data.labels.labelling import UNLABELLED, Labelling

_ROBOFLOW_NAME = re.compile(r"(?P<original>[^/\\]+)\.rf\.[0-9a-f]{32}\.\w+$")
_ROWS_TO_JUDGE_BY = 20
_ROWS_AT_ONCE = 1000
_BYTES_TO_GLANCE_AT = 4096


def original_photographs(images: datasets.Dataset, labelling: Labelling | None) -> list[str] | None:
    """Return the photograph that each image is a variant of, or None if no two are known to share one.

    Roboflow names the variants that it makes of NAME.jpg as NAME_jpg.rf.HASH.jpg.
    """
    some = images.select(range(0, len(images), max(1, len(images) // _ROWS_TO_JUDGE_BY)))
    if not any(map(_ROBOFLOW_NAME.search, _file_names(some))):
        return None
    originals = []
    for row, name in enumerate(_file_names(images)):
        found = _ROBOFLOW_NAME.search(name)
        # Each class may have had a 1.jpg of its own.
        label = UNLABELLED if labelling is None else labelling.classes[row]
        originals.append(f"{label}/{found['original']}" if found else str(row))
    return originals if len(set(originals)) < len(originals) else None


def _file_names(images: datasets.Dataset) -> list[str]:
    batches = images.with_format("arrow").iter(_ROWS_AT_ONCE)
    return [name or "" for batch in batches for name in batch.flatten()["image.path"].to_pylist()]


def count_copies_in(files: Sequence[str], others: Sequence[str]) -> int:
    """Return how many of `files` stand byte for byte among `others`, of which few are read whole."""
    by_size = defaultdict(list)
    for file in files:
        by_size[os.path.getsize(file)].append(file)
    glances = {_glance(file, size) for size, of_size in by_size.items() for file in of_size}
    suspects = set()
    for other in others:
        with suppress(OSError):  # The training split is not audited, so a broken file there is no fault.
            size = os.path.getsize(other)
            if size in by_size and _glance(other, size) in glances:
                suspects.add((size, _digest(other)))
    sizes = {size for size, _ in suspects}
    return sum((size, _digest(file)) in suspects for size in sizes for file in by_size[size])


def _glance(file: str, size: int) -> bytes:
    """Return a piece from the file's middle, since headers and borders are often alike."""
    with open(file, "rb") as content:
        content.seek(size // 2)
        return content.read(_BYTES_TO_GLANCE_AT)


def _digest(file: str) -> bytes:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
