"""The images that an audit uses."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from PIL.Image import Image

from freqaudit.data.decode import decode
from freqaudit.data.split import UNLABELLED, Split
from freqaudit.seeding import digest


@dataclass(frozen=True)
class Sample:
    """Some rows of a split, in the split's order. An image's place in this list is its position."""

    split: Split
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def id(self, position: int) -> int | str:
        return self.split.ids[self.rows[position]]

    def image(self, position: int) -> Image:
        return decode(*self.stored([position]))

    def stored(self, positions: Sequence[int]) -> list[Any]:
        """Not yet decoded."""
        return list(self.split.images[[self.rows[position] for position in positions]]["image"])

    def dataset_class(self, position: int) -> int | None:
        return None if self.split.classes is None else int(self.split.classes[self.rows[position]])


def usable_rows(split: Split) -> list[int]:
    if split.classes is None:
        return list(range(len(split.ids)))
    return [row for row, label in enumerate(split.classes) if label != UNLABELLED]


def draw_sample(split: Split, limit: int | Literal["all"], seed: int) -> Sample:
    """A simple random sample. Ranking the ids by a hash makes a larger sample contain a smaller one."""
    rows = usable_rows(split)
    if limit != "all":
        rows = sorted(heapq.nsmallest(limit, rows, key=lambda row: digest(seed, split.ids[row], "sample")))
    split.fetch([str(split.ids[row]) for row in rows])
    return Sample(split, rows)
