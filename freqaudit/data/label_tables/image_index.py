"""Finds the images that a table's cell could mean: by path, by name or by stem."""

import unicodedata
from collections import defaultdict
from functools import cached_property

from freqaudit.data.listing import IMAGE_SUFFIXES


class ImageIndex:
    def __init__(self, images: list[str]) -> None:
        self.images = images
        self._by_tail: dict[int, dict[str, list[str]]] = {}

    @cached_property
    def paths(self) -> set[str]:
        return set(self.images)

    def find(self, cell: str) -> list[str]:
        """One path must end in the other, since tables are often written from another folder or machine."""
        key = _key(cell)
        depth = key.count("/") + 1
        found = self._tails(depth).get(key) if depth <= self._deepest else None
        while not found and (key := key.partition("/")[2]):
            found = self._tails(self._deepest).get(key)
        return found or []

    @cached_property
    def _deepest(self) -> int:
        return 1 + max(image.count("/") for image in self.images)

    def _tails(self, depth: int) -> dict[str, list[str]]:
        """By the last parts of their paths."""
        if depth not in self._by_tail:
            tails = self._by_tail[depth] = defaultdict(list)
            for image in self.images:
                tails[_key("/".join(image.split("/")[-depth:]))].append(image)
        return self._by_tail[depth]


def _key(path: str) -> str:
    """Without what a table may write otherwise: the suffix, the letter case, and the zeros of a number."""
    folder, slash, name = (path if path.isascii() else unicodedata.normalize("NFC", path)).casefold().rpartition("/")
    stem, dot, suffix = name.rpartition(".")
    name = stem if dot + suffix in IMAGE_SUFFIXES or (suffix == "0" and stem.isdecimal()) else name
    return folder + slash + (name.lstrip("0") or "0" if name.isdecimal() else name)
