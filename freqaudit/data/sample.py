"""The images that an audit uses."""

import hashlib
import heapq
import json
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
        return self.split.ids[self.rows[position]]

    def image(self, position: int) -> Image:
        return self.conversion.apply(decode(*self.stored([position])))

    def stored(self, positions: Sequence[int]) -> list[Any]:
        """Not yet decoded."""
        return list(self.split.images[[self.rows[position] for position in positions]]["image"])

    def class_name(self, position: int) -> str | None:
        classes = self.split.classes
        return None if classes is None else self.split.class_names[classes[self.rows[position]]]

    def fetch(self) -> None:
        """Download its images, where they are not at hand."""
        self.split.fetch([str(self.split.ids[row]) for row in self.rows])


def usable_rows(split: Split) -> list[int]:
    if split.classes is None:
        return list(range(len(split.ids)))
    return np.flatnonzero(split.classes != UNLABELLED).tolist()


def draw_sample(split: Split, limit: int | Literal["all"], seed: int) -> Sample:
    """A simple random sample of the images or, if they are grouped, of the groups and then of one image in each."""
    return Sample(split, sorted(drawn_rows(split, limit, seed)))


def drawn_rows(split: Split, limit: int | Literal["all"], seed: int) -> list[int]:
    """Under a limit they are ranked, by a hash, so that a larger sample begins with a smaller one."""

    def rank(name: int | str) -> int:
        return digest(seed, name, "sample")

    rows, names = [row for row in usable_rows(split) if row not in split.set_aside], split.groups or split.ids
    if split.groups:
        members = defaultdict(list)
        for row in rows:
            members[names[row]].append(row)
        rows = [min(own, key=lambda row: digest(seed, split.ids[row], "member")) for own in members.values()]
    if limit != "all":
        rows = heapq.nsmallest(limit, rows, key=lambda row: rank(names[row]))
    return rows


def fingerprint(split: Split) -> str:
    """Tells apart two splits of the same name, whatever was sampled: by every id, and a spread of the files."""
    content = hashlib.sha256(json.dumps(split.ids).encode())
    rows = list(range(0, len(split.ids), -(-len(split.ids) // _FILES_IN_A_FINGERPRINT)))
    for stored in split.images[rows]["image"]:
        with suppress(OSError, UnreadableImage), open_stored(stored) as file:
            content.update(file.read())
    return content.hexdigest()[:12]
