"""Finds the image that each row of a table means: by its path, its name or its stem."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.listing import IMAGE_SUFFIXES, NAMED_FOR_LABELS, folder_of, stem_of

_OUTSIDE = re.compile(r"/|\.\./|[A-Za-z]:/")


class ImageIndex:
    """The images of a dataset, by every way in which a table may write them."""

    def __init__(
        self, images: list[str], use_of_folder: Callable[[str], str | None], stems_elsewhere: frozenset[str]
    ) -> None:
        """`use_of_folder` says whether a folder's images are for training, validation or test, if its path tells.

        `stems_elsewhere` are those of some images of other splits, whose archives are not unpacked.
        """
        self.stems_elsewhere = stems_elsewhere
        self.images = images
        self.paths = set(images)
        self.use_of_folder = use_of_folder
        self._folders = {folder_of(image) for image in images}
        self._by_tail: dict[int, dict[str, list[str]]] = {}

    def finder(self, table: str) -> Callable[[str], list[str]]:
        """Return a function that gives the images that a cell of this table could mean.

        A table that lies among images means only those of its own folder.
        """
        home = folder_of(table)
        is_among_images = home and any(f"{folder}/".startswith(f"{home}/") for folder in self._folders)
        if NAMED_FOR_LABELS.match(home.rpartition("/")[2]):  # Images in `annotations/` are not those that it labels.
            is_among_images = False
        prefix = f"{home}/" if is_among_images else ""

        def find(cell: str) -> list[str]:
            path = posixpath.normpath(posixpath.join(home, cell)) if ".." in cell else prefix + cell
            if path in self.paths:
                return [path]
            found = self._ending_alike(cell) if cell else []
            return [path for path in found if path.startswith(prefix)] if prefix else found

        return find

    def listed_paths(self, metadata: str, cells: pd.Index) -> pd.Index | None:
        """Return the paths that a `metadata.*` lists, missing files included, or None if its cells are no paths."""
        listed = [posixpath.normpath(posixpath.join(folder_of(metadata), cell)) for cell in cells]
        are_paths = 2 * sum(path in self.paths for path in listed) > len(listed)
        if not (are_paths or any(path.startswith("../") for path in listed)):
            return None
        outside = [path for path in listed if _OUTSIDE.match(path)]
        if outside:
            raise InputError(f"it lists {listing(outside, 3)}, outside the dataset; give paths within its folder")
        return pd.Index(listed, dtype=object)

    def named_paths(self, table: str, cells: pd.Index, uses: list[str | None]) -> pd.Index:
        """Return the image that each cell names, or None. `uses` has each row's split, where the table tells it."""
        find = self.finder(table)
        paths = [self._the_one(find(cell), cell, use) for cell, use in zip(cells, uses, strict=True)]
        return pd.Index(paths, dtype=object)

    def _the_one(self, found: list[str], cell: str, use: str | None) -> str | None:
        is_also_elsewhere = bool(self.stems_elsewhere) and len(found) == 1 and stem_of(found[0]) in self.stems_elsewhere
        if is_also_elsewhere and use is None and "/" not in cell:
            raise _several_folders(cell)
        if len(found) < 2:
            return found[0] if found else None
        if use is not None:
            found = [path for path in found if self.use_of_folder(folder_of(path)) == use] or found
        found = [path for path in found if _ends_in(path, cell)] or found
        if len(found) > 1:
            raise _several_folders(cell)
        return found[0]

    def _ending_alike(self, cell: str) -> list[str]:
        """Return the images whose path ends in the cell, or the reverse, since a table may be from another machine."""
        key = _key(cell)
        depth = key.count("/") + 1
        found = self._tails(depth).get(key) if depth <= self._deepest else None
        while not found and "/" in key:
            key = key.partition("/")[2]
            found = self._tails(self._deepest).get(key)
        return found or []

    @cached_property
    def _deepest(self) -> int:
        return 1 + max(image.count("/") for image in self.images)

    def _tails(self, depth: int) -> dict[str, list[str]]:
        """Return the images by the last `depth` parts of their paths."""
        if depth not in self._by_tail:
            tails = self._by_tail[depth] = defaultdict(list)
            for image in self.images:
                tails[_key("/".join(image.split("/")[-depth:]))].append(image)
        return self._by_tail[depth]


def _several_folders(cell: str) -> InputError:
    return InputError(
        f"it names files that several folders have, such as {listing([cell])}; give their paths or, if those "
        "folders are splits, pass both --labels and --split"
    )


def _ends_in(path: str, cell: str) -> bool:
    """Return whether the cell is the end of the path to the letter, with or without its suffix."""
    return f"/{path}".endswith(f"/{cell}") or f"/{posixpath.splitext(path)[0]}".endswith(f"/{cell}")


def _key(path: str) -> str:
    """Return the path without what a table may write otherwise: the suffix, the letter case, and a number's zeros."""
    composed = path if path.isascii() else unicodedata.normalize("NFC", path)
    folder, slash, name = composed.casefold().rpartition("/")
    stem, dot, suffix = name.rpartition(".")
    if dot + suffix in IMAGE_SUFFIXES or (suffix == "0" and stem.isdecimal()):
        name = stem
    if name.isdecimal():
        name = name.lstrip("0") or "0"
    return folder + slash + name
