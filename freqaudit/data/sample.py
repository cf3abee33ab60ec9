"""The images that an audit uses."""

import hashlib
import heapq
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from PIL.Image import Image

from freqaudit.base.digests import digest
from freqaudit.data.decode import Conversion, UnreadableImage, decode, open_stored
from freqaudit.data.labels.labelling import UNLABELLED
from freqaudit.data.split import Split

_FILES_IN_A_FINGERPRINT = 64


@dataclass(frozen=True)
class Sample:
    """Some rows of a split, in the split's order. An image's place in this list is its position."""

    split: Split
    rows: list[int]
    conversion: Conversion = field(default_factory=Conversion)

    def __len__(self) -> int:
        return len(self.rows)

    def id(self, position: int) -> int | str:
        """Return the image's path or row number, which names it within its split."""
        return self.split.ids[self.rows[position]]

    def image(self, position: int) -> Image:
        """Return the image, decoded to 8-bit RGB."""
        (stored,) = self.stored([position])
        return self.conversion.apply(decode(stored))

    def stored(self, positions: Sequence[int]) -> list[Any]:
        """Return these images as the dataset stores them, each a dict of `bytes` and `path`."""
        rows = [self.rows[position] for position in positions]
        return list(self.split.images[rows]["image"])

    def class_name(self, position: int) -> str | None:
        """Return the dataset's name for the image's class, or None if the audit has no labels."""
        if self.split.classes is None:
            return None
        class_index = self.split.classes[self.rows[position]]
        return self.split.class_names[class_index]

    def fetch(self) -> None:
        """Download those of the sample's images that are not on this disk yet."""
        self.split.fetch([str(self.split.ids[row]) for row in self.rows])


def usable_rows(split: Split) -> list[int]:
    """Return the rows that have a label, or every row if the audit has no labels."""
    if split.classes is None:
        return list(range(len(split.ids)))
    return np.flatnonzero(split.classes != UNLABELLED).tolist()


def draw_sample(split: Split, limit: int | Literal["all"], seed: int) -> Sample:
    """Return a simple random sample of the images or, if they are grouped, of the groups with one image of each."""
    return Sample(split, sorted(drawn_rows(split, limit, seed)))


def drawn_rows(split: Split, limit: int | Literal["all"], seed: int) -> list[int]:
    """Return the rows of a sample.

    With a number as the limit, they are ordered by a seeded hash of their group or id. So raising the limit keeps the
    same rows at the start, and adds others after them.
    """
    rows = [row for row in usable_rows(split) if row not in split.set_aside]
    if split.groups:
        rows = _one_row_of_each_group(rows, groups=split.groups, ids=split.ids, seed=seed)
    if limit == "all":
        return rows
    names = split.groups or split.ids
    return heapq.nsmallest(limit, rows, key=lambda row: digest(seed, names[row], "sample"))


def _one_row_of_each_group(rows: list[int], *, groups: list[str], ids: Sequence[int | str], seed: int) -> list[int]:
    rows_by_group = defaultdict(list)
    for row in rows:
        rows_by_group[groups[row]].append(row)
    return [min(members, key=lambda row: digest(seed, ids[row], "member")) for members in rows_by_group.values()]


def fingerprint(split: Split) -> str:
    """Return a hash of every id and of a spread of the files.

    It tells apart two splits of the same name, whatever was sampled.
    """
    content = hashlib.sha256(json.dumps(split.ids).encode())
    step = math.ceil(len(split.ids) / _FILES_IN_A_FINGERPRINT)
    rows = list(range(0, len(split.ids), step))
    for stored in split.images[rows]["image"]:
        with suppress(OSError, UnreadableImage), open_stored(stored) as file:
            content.update(file.read())
    return content.hexdigest()[:12]
