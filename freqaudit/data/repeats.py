"""Finds the images of a split that are no fresh evidence: variants of one photograph, and images from training."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

import datasets

from freqaudit.data.labels.labelling import UNLABELLED, Labelling

# This matches names such as `cat_jpg.rf.0123456789abcdef0123456789abcdef.jpg`.
_ROBOFLOW_NAME = re.compile(r"(?P<original>[^/\\]+)\.rf\.[0-9a-f]{32}\.\w+$")
_ROWS_TO_JUDGE_BY = 20
_ROWS_AT_ONCE = 1000
_MIDDLE_BYTES = 4096


def original_photographs(images: datasets.Dataset, labelling: Labelling | None) -> list[str] | None:
    """Return the photograph that each image is a variant of, or None if no two are known to share one.

    Roboflow names the variants that it makes of NAME.jpg as NAME_jpg.rf.HASH.jpg.
    """
    spread = images.select(range(0, len(images), max(1, len(images) // _ROWS_TO_JUDGE_BY)))
    if not any(map(_ROBOFLOW_NAME.search, _file_names(spread))):
        return None
    originals = []
    for row, name in enumerate(_file_names(images)):
        variant = _ROBOFLOW_NAME.search(name)
        # The class is part of the group's name, since two classes may each have had a different photograph 1.jpg.
        label = UNLABELLED if labelling is None else labelling.classes[row]
        originals.append(f"{label}/{variant['original']}" if variant else str(row))
    return originals if len(set(originals)) < len(originals) else None


def _file_names(images: datasets.Dataset) -> list[str]:
    batches = images.with_format("arrow").iter(_ROWS_AT_ONCE)
    return [name or "" for batch in batches for name in batch.flatten()["image.path"].to_pylist()]


def count_copies_in(files: Sequence[str], others: Sequence[str]) -> int:
    """Return how many of `files` have an exact copy among `others`.

    One of `others` is read whole only if its size and its middle are those of one of `files`.
    """
    files_by_size = defaultdict(list)
    middles = set()
    for file in files:
        size = os.path.getsize(file)
        files_by_size[size].append(file)
        middles.add(_middle_bytes(file, size))

    other_digests_by_size = defaultdict(set)
    for other in others:
        with suppress(OSError):  # The training split is not audited, so a broken file there is no fault.
            size = os.path.getsize(other)
            if size in files_by_size and _middle_bytes(other, size) in middles:
                other_digests_by_size[size].add(_digest(other))

    copies = 0
    for size, other_digests in other_digests_by_size.items():
        copies += sum(_digest(file) in other_digests for file in files_by_size[size])
    return copies


def _middle_bytes(file: str, size: int) -> bytes:
    """Return a piece from the file's middle, since headers and borders are often alike."""
    with open(file, "rb") as content:
        content.seek(size // 2)
        return content.read(_MIDDLE_BYTES)


def _digest(file: str) -> bytes:
    with open(file, "rb") as content:
        return hashlib.file_digest(content, "sha256").digest()
