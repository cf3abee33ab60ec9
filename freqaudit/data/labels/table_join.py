"""Finds the image that each row of a table means: by its path, its name or its stem."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property

import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.listing import IMAGE_SUFFIXES, NAMED_FOR_LABELS, folder_of, name_of, stem_of

FindImages = Callable[[str], list[str]]
"""Returns the images that a cell could name."""

# The start of a path that leaves the dataset: `/data/a.png`, `../a.png` or `C:/a.png`.
_OUTSIDE = re.compile(r"/|\.\./|[A-Za-z]:/")


class ImageIndex:
    """The images of a dataset, by every way in which a table may write them."""

    def __init__(
        self, images: list[str], *, use_of_folder: Callable[[str], str | None], stems_in_other_splits: frozenset[str]
    ) -> None:
        """Index the images.

        `use_of_folder` says whether a folder's images are for training, validation or test, if its path tells.

        `stems_in_other_splits` are those of some images of other splits, whose archives are not unpacked.
        """
        self.stems_in_other_splits = stems_in_other_splits
        self.images = images
        self.paths = set(images)
        self.use_of_folder = use_of_folder
        self._folders = {folder_of(image) for image in images}
        self._by_depth_and_tail: dict[int, dict[str, list[str]]] = {}

    def finder(self, table: str) -> FindImages:
        """Return a function that gives the images that a cell of this table could mean.

        A table that lies among images means only those of its own folder.
        """
        table_folder = folder_of(table)
        prefix = f"{table_folder}/" if self._holds_labelled_images(table_folder) else ""

        def find(cell: str) -> list[str]:
            path = posixpath.normpath(posixpath.join(table_folder, cell)) if ".." in cell else prefix + cell
            if path in self.paths:
                return [path]
            images = self._images_ending_alike(cell) if cell else []
            return [image for image in images if image.startswith(prefix)] if prefix else images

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
        paths = [self._choose_image(find(cell), cell, use) for cell, use in zip(cells, uses, strict=True)]
        return pd.Index(paths, dtype=object)

    def _holds_labelled_images(self, folder: str) -> bool:
        """Return whether a table in this folder is about the folder's own images only, and not the whole dataset's."""
        if not folder or NAMED_FOR_LABELS.match(name_of(folder)):  # A table in `annotations/` labels other images.
            return False
        return any(f"{with_images}/".startswith(f"{folder}/") for with_images in self._folders)

    def _choose_image(self, images: list[str], cell: str, use: str | None) -> str | None:
        """Return the one of these images that the cell means, by its row's split and its spelling, or refuse."""
        if not images:
            return None
        if len(images) == 1:
            # If another split's archive has a file of this stem, a bare name in a row of no known split is ambiguous.
            is_also_elsewhere = bool(self.stems_in_other_splits) and stem_of(images[0]) in self.stems_in_other_splits
            if is_also_elsewhere and use is None and "/" not in cell:
                raise _several_folders_refusal(cell)
            return images[0]
        if use is not None:
            in_its_split = [image for image in images if self.use_of_folder(folder_of(image)) == use]
            if in_its_split:
                images = in_its_split
        spelt_alike = [image for image in images if _ends_in(image, cell)]
        if spelt_alike:
            images = spelt_alike
        if len(images) > 1:
            raise _several_folders_refusal(cell)
        return images[0]

    def _images_ending_alike(self, cell: str) -> list[str]:
        """Return the images whose path ends in the cell or, failing that, those whose whole path is the cell's end.

        The second case is for a table from another machine, whose paths start with folders that are not here.
        """
        key = _loose_path(cell)
        depth = key.count("/") + 1
        images = self._images_by_tail(depth).get(key) if depth <= self._greatest_depth else None
        while not images and "/" in key:
            key = key.partition("/")[2]
            images = self._images_by_tail(self._greatest_depth).get(key)
        return images or []

    @cached_property
    def _greatest_depth(self) -> int:
        """Return the number of parts in the longest path of an image."""
        return 1 + max(image.count("/") for image in self.images)

    def _images_by_tail(self, depth: int) -> dict[str, list[str]]:
        """Return the images by the last `depth` parts of their paths."""
        if depth not in self._by_depth_and_tail:
            by_tail = defaultdict(list)
            for image in self.images:
                tail = "/".join(image.split("/")[-depth:])
                by_tail[_loose_path(tail)].append(image)
            self._by_depth_and_tail[depth] = by_tail
        return self._by_depth_and_tail[depth]


def _several_folders_refusal(cell: str) -> InputError:
    return InputError(
        f"it names files that several folders have, such as {listing([cell])}; give their paths or, if those "
        "folders are splits, pass both --labels and --split"
    )


def _ends_in(path: str, cell: str) -> bool:
    """Return whether the cell is the end of the path to the letter, with or without its suffix."""
    return f"/{path}".endswith(f"/{cell}") or f"/{posixpath.splitext(path)[0]}".endswith(f"/{cell}")


def _loose_path(path: str) -> str:
    """Return the path without what a table may write otherwise: the suffix, the letter case, and a number's zeros."""
    composed = path if path.isascii() else unicodedata.normalize("NFC", path)
    folder, slash, name = composed.casefold().rpartition("/")
    stem, dot, suffix = name.rpartition(".")
    is_whole_float = suffix == "0" and stem.isdecimal()  # A table may write the image `12` as `12.0`.
    if dot + suffix in IMAGE_SUFFIXES or is_whole_float:
        name = stem
    if name.isdecimal():
        name = name.lstrip("0") or "0"
    return folder + slash + name
