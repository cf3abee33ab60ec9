"""Tells whether a dataset's archives are its splits, its classes or only its parts."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from freqaudit.base.errors import refusing
from freqaudit.data.labels.in_folders import PART_NAME
from freqaudit.data.listing import Folder, folder_of, stem_of
from freqaudit.data.sources.archives import first_images_in
from freqaudit.data.split_names import names_of_splits, use_of

UNDIVIDED = ""
"""The name of the only split of a packed dataset that is not divided."""

# The end of a stem, such as `-0003`, `_part2` or `-00001-of-00008`.
_SHARD_NUMBER = re.compile(r"[_ .-]*(part|shard|batch)?[_ .-]*\d+(-of-\d+)?$", re.IGNORECASE)


def archives_by_split(folder: Folder, archives: list[str]) -> dict[str, list[str]]:
    """Return the archives of each split. Every archive that holds images is in one."""
    if len(archives) == 1 or all(use_of(folder_of(archive)) for archive in archives):
        return _by_use_in_path(archives)
    stems = {archive: _unnumbered_stem(archive) for archive in archives}
    split_stems = names_of_splits(set(stems.values()))
    # An archive is "named" if it or its folder is named for a split. The rest are "unnamed" if they hold images, and
    # are dropped if they don't, as with a development kit.
    named = [archive for archive in archives if use_of(folder_of(archive)) or stems[archive] in split_stems]
    unnamed = [archive for archive in archives if archive not in named and _first_images(folder, archive)]
    if not named and not unnamed:
        return {UNDIVIDED: archives}
    if not unnamed:
        return _by_use_in_path(named)
    if not named:
        return _by_use_in_path(unnamed) if len(unnamed) == 1 else {UNDIVIDED: unnamed}
    # `train.zip` beside `car.zip` and `bus.zip` is a class, unless it holds classes of its own.
    if len(named) == 1 and not _has_folders_within(named[0], _first_images(folder, named[0])):
        return {UNDIVIDED: named + unnamed}
    splits = _by_use_in_path(named)
    for archive in unnamed:
        stem = stems[archive] or stem_of(archive)  # A stem may be nothing but a number.
        split = use_of(stems[archive]) or stem
        splits.setdefault(split, []).append(archive)
    return splits


def folders_for(archives: list[str]) -> list[str]:
    """Return the subfolder to unpack each archive of one split into, or "" for no subfolder.

    One of several archives such as `cat.zip`, with images in no folder, is a class and so gets the subfolder `cat`.
    Archives that are all named as parts or as splits get none.
    """
    stems = [stem_of(archive) for archive in archives]
    are_parts = all(map(PART_NAME.fullmatch, stems)) or all(map(use_of, stems))
    if len(archives) == 1 or are_parts:
        return [""] * len(archives)
    folders = []
    for archive, stem in zip(archives, stems, strict=True):
        with refusing(f"{PurePosixPath(archive).name} can't be unpacked"), open(archive, "rb") as file:
            is_loose = any(not folder_of(image) for image in first_images_in(file, archive))
        folders.append(stem if is_loose else "")
    return folders


def could_be_shards(archives: list[str]) -> bool:
    """Return whether they are named as a WebDataset's files are: alike but for a number and a split."""
    stems = set(map(_unnumbered_stem, archives))
    are_wnids = stems == {"n"}  # As in `n01440764.tar`, which holds one of ImageNet's classes.
    return not are_wnids and (len(stems) == 1 or names_of_splits(stems) == stems)


def first_stems(folder: Folder, addresses: list[str]) -> frozenset[str]:
    """Return the stems of the first few images in those of the folder's archives that have these paths or URLs."""
    stems: set[str] = set()
    for file in folder.files:
        if any(address.endswith(f"/{file}") for address in addresses):
            stems.update(map(stem_of, _first_images(folder, file)))
    return frozenset(stems)


def _unnumbered_stem(archive: str) -> str:
    return _SHARD_NUMBER.sub("", stem_of(archive))


def _by_use_in_path(archives: list[str]) -> dict[str, list[str]]:
    """Return the archives by the use that their folder, or else their name, gives them."""
    splits = defaultdict(list)
    for archive in archives:
        splits[use_of(folder_of(archive)) or use_of(stem_of(archive)) or UNDIVIDED].append(archive)
    return dict(splits)


def _first_images(folder: Folder, archive: str) -> list[str]:
    with refusing(f"{archive} can't be unpacked"), folder.open(archive) as file:
        return first_images_in(file, archive)


def _has_folders_within(archive: str, images: list[str]) -> bool:
    """Return whether some image lies in a folder other than one named as the archive is."""
    return any(folder_of(image).casefold() not in ("", stem_of(archive).casefold()) for image in images)
