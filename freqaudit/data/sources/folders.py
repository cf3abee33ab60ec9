"""Folders of image files: `[split/][class/]image`, or images beside a metadata file.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the layout is worked out here.
"""

from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import PurePosixPath

import datasets
import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.sources.listing import Contents, Folder, contents_of
from freqaudit.data.sources.metadata import read_metadata
from freqaudit.data.split import Splits, SplitTable, StoredSplit
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits

Places = dict[PurePosixPath, tuple[str, ...]]
"""For each file, the folders on its path that are not yet accounted for."""


def folder_splits(folder: Folder, contents: Contents | None = None) -> Splits:
    """Its splits by name, or under None if it is not divided. Without images it has none."""
    contents = contents or contents_of(folder)
    others = set(contents.others)
    if not contents.images:
        return {}
    places = _unwrapped({file: file.parts[:-1] for file in (*contents.images, *others)}, others)
    level = _level_of_splits([places[file] for file in contents.images])
    if level is None:
        return {None: StoredSplit(partial(_read, folder, contents, places, None))}
    splits: dict[str, Places] = {places[file][level]: {} for file in contents.images if places[file][level:]}
    for file, place in places.items():
        if place[level:] and place[level] in splits:
            splits[place[level]][file] = place[:level] + place[level + 1 :]
    return {name: StoredSplit(partial(_read, folder, contents, splits[name], name)) for name in sorted(splits)}


def _unwrapped(places: Places, others: Collection[PurePosixPath]) -> Places:
    """Without such as `data` in `data/train/cat/a.png`: alone at its level, and neither a split nor a class."""
    while True:
        nested = {place for file, place in places.items() if place and file not in others}
        tops, below = {place[0] for place in nested}, {place[1] for place in nested if place[1:]}
        is_split = len(tops) == 1 and min(tops).lower() in SPLIT_WORDS
        wraps = len(below) > 1 or (below and (min(below).lower() in SPLIT_WORDS or below == tops))
        if len(tops) != 1 or is_split or not wraps:
            return places
        places = {file: place[1:] if place[:1] == (min(tops),) else () for file, place in places.items()}


def _level_of_splits(places: list[tuple[str, ...]]) -> int | None:
    """0 for `split/class`, 1 for `class/split`, and None if no level of folders names splits."""
    counts = Counter(place for place in places if place)
    tops = {place[0] for place in counts}
    splits = names_of_splits(tops)
    # `train` beside `car` and `bus` is a class, unless most of its images are in classes of its own.
    nesting = sum(count if place[1:] else -count for place, count in counts.items() if place[0] in splits)
    if splits and (splits == tops or len(splits) > 1 or nesting > 0):
        return 0
    below = {place[1] if place[1:] else "" for place in counts}
    return 1 if len(below) > 1 and names_of_splits(below) == below else None


def _read(folder: Folder, contents: Contents, places: Places, split: str | None) -> SplitTable:
    others = places.keys() & set(contents.others)
    images = [file for file in contents.images if file in places]
    folders = {parent for file in {file.parent / "any" for file in images} for parent in file.parents}
    if metadata := [file for file in contents.metadata if file.parent in folders or split in (None, *file.parts)]:
        table = _listed(folder, metadata, split, {file.parent for file in images})
    else:
        table = _labelled_by_folder(images, _inside_its_twin(places, split, others))
    table = table.sort_values("file_name")
    paths = list(table.pop("file_name"))
    table["image"] = pd.array([str(folder.root / path) for path in paths], dtype="string")
    dataset = datasets.Dataset.from_pandas(table, preserve_index=False).cast_column("image", datasets.Image())
    strays, not_images = ({str(file) for file in files} - set(paths) for files in (images, others))
    return SplitTable(dataset, paths, strays=len(strays), not_images=len(not_images), fetch=folder.fetch)


def _inside_its_twin(places: Places, split: str | None, others: Collection[PurePosixPath]) -> Places:
    """Archives often unpack as `test/test/cat`, or `test/images/cat`."""
    if split is None:
        return places
    if all("".join(place[:1]).lower() == split.lower() for file, place in places.items() if file not in others):
        places = {file: place[1:] for file, place in places.items()}
    return _unwrapped(places, others)


def _labelled_by_folder(images: list[PurePosixPath], places: Places) -> pd.DataFrame:
    in_classes = [file for file in images if places[file]]
    labels = [places[file][0] for file in in_classes]
    if len(set(labels)) < 2 and 2 * len(in_classes) < len(images):  # A few images that were put aside are no class.
        return pd.DataFrame({"file_name": [str(file) for file in images]})
    return pd.DataFrame({"file_name": [str(file) for file in in_classes], "label": labels})


def _listed(folder: Folder, metadata: list[PurePosixPath], split: str | None, own: set[PurePosixPath]) -> pd.DataFrame:
    """`own` are the folders with this split's images. A missing file is kept, so that it is counted as unreadable."""
    folder.fetch([str(file) for file in metadata])
    table = pd.concat([read_metadata(folder.root, file) for file in metadata])
    if split is not None:
        roots = {PurePosixPath(*path.parts[: path.parts.index(split) + 1]) for path in own}
        table = table.loc[[not roots.isdisjoint(PurePosixPath(path).parents) for path in table["file_name"]]]
    if repeated := list(table["file_name"][table["file_name"].duplicated()]):
        raise InputError(f"The metadata lists {listing(repeated)} more than once. Give each image one row.")
    return table
