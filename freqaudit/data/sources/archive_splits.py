"""Tells whether a dataset's archives are its splits, its classes or only its parts."""

import re
from collections import defaultdict
from pathlib import PurePosixPath

from freqaudit.base.errors import refusing
from freqaudit.data.labels.in_folders import PART
from freqaudit.data.listing import Folder, folder_of, stem_of
from freqaudit.data.sources.archives import first_images_in
from freqaudit.data.split_names import names_of_splits, use_of

UNDIVIDED = ""
_SHARD_NUMBER = re.compile(r"[_ .-]*(part|shard|batch)?[_ .-]*\d+(-of-\d+)?$", re.IGNORECASE)


def archives_by_split(folder: Folder, archives: list[str]) -> dict[str, list[str]]:
    """Return the archives of each split. Every archive that holds images is in one."""
    if len(archives) == 1 or all(use_of(folder_of(archive)) for archive in archives):
        return _by_name(archives)
    stems = {archive: _SHARD_NUMBER.sub("", stem_of(archive)) for archive in archives}
    split_stems = names_of_splits(set(stems.values()))
    named = [archive for archive in archives if use_of(folder_of(archive)) or stems[archive] in split_stems]
    first_images = {archive: _first_images(folder, archive) for archive in archives if archive not in named}
    unnamed = [archive for archive, images in first_images.items() if images]  # Unlike a development kit.
    if not unnamed:
        return _by_name(named) or {UNDIVIDED: archives}
    if not named:
        return _by_name(unnamed) if len(unnamed) == 1 else {UNDIVIDED: unnamed}
    # `train.zip` beside `car.zip` and `bus.zip` is a class, unless it holds classes of its own.
    if len(named) == 1 and not _has_folders_within(named[0], _first_images(folder, named[0])):
        return {UNDIVIDED: named + unnamed}
    splits = _by_name(named)
    for archive in unnamed:
        splits.setdefault(use_of(stems[archive]) or stems[archive] or stem_of(archive), []).append(archive)
    return splits


def folders_for(archives: list[str]) -> list[str]:
    """Return the folder to unpack each archive of one split into. An archive of a class's loose images names it."""
    stems = [stem_of(archive) for archive in archives]
    are_parts = all(map(PART.fullmatch, stems)) or all(map(use_of, stems))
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
    stems = {_SHARD_NUMBER.sub("", stem_of(archive)) for archive in archives}
    are_wnids = stems == {"n"}
    return not are_wnids and (len(stems) == 1 or names_of_splits(stems) == stems)


def first_stems(folder: Folder, addresses: list[str]) -> frozenset[str]:
    """Return the stems of the first few images in those of the folder's archives that have these addresses."""
    archives = [file for file in folder.files if any(address.endswith(f"/{file}") for address in addresses)]
    return frozenset(stem_of(image) for archive in archives for image in _first_images(folder, archive))


def _by_name(archives: list[str]) -> dict[str, list[str]]:
    splits = defaultdict(list)
    for archive in archives:
        splits[use_of(folder_of(archive)) or use_of(stem_of(archive)) or UNDIVIDED].append(archive)
    return dict(splits)


def _first_images(folder: Folder, archive: str) -> list[str]:
    with refusing(f"{archive} can't be unpacked"), folder.open(archive) as file:
        return first_images_in(file, archive)


def _has_folders_within(archive: str, images: list[str]) -> bool:
    return any(folder_of(image).casefold() not in ("", stem_of(archive).casefold()) for image in images)
