"""Unpacks zip and tar archives into the cache. It writes only plain files, and none outside their folder."""

import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import datasets

from freqaudit.base import limits
from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.data.listing import IMAGE_SUFFIXES

_Member = tuple[str, int, Callable[[], IO[bytes] | None]]
"""A file's name, its size, and a way to open it."""

_MEMBERS_TO_JUDGE_BY = 60
_LEAVES_ITS_FOLDER = re.compile(r"^/|(^|/)\.\.(/|$)|^[A-Za-z]:")


def cache_for(files: list[str]) -> Path:
    """The library knows a file by its name and modification time, which a copy or an archive can keep."""
    states = [(state.st_size, state.st_ctime_ns) for state in (Path(file).stat() for file in files)]
    return Path(datasets.config.HF_DATASETS_CACHE, "freqaudit", f"{digest(repr(states)):032x}")


def unpacked(archives: list[str]) -> Path:
    """One folder with the files of them all. It appears only once it is whole."""
    folder = cache_for(archives) / "unpacked"
    if folder.is_dir():
        return folder
    folder.parent.mkdir(parents=True, exist_ok=True)
    room = min(limits.MOST_UNPACKED_BYTES, shutil.disk_usage(folder.parent).free)
    with TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir()
        count = size = 0
        for archive in map(Path, archives):
            with refusing(f"{archive.name} can't be unpacked"):
                for members in _members(archive):
                    count, size = count + len(members), size + sum(length for _, length, _ in members)
                    _check_size(archive.name, count, size, room)
                    for member in members:
                        _write(member, draft, archive.name)
        with suppress(*[OSError] * folder.exists()):  # Another run came first.
            draft.rename(folder)
    return folder


def is_webdataset(file: IO[bytes]) -> bool:
    """A WebDataset's images lie at its top, or each beside a file of the same stem with its label."""
    with tarfile.open(fileobj=file, mode="r|*") as archive:
        files = (posixpath.normpath(member.name) for member in archive if member.isfile())
        names = [name for name in islice(files, _MEMBERS_TO_JUDGE_BY) if not posixpath.basename(name).startswith(".")]
    images, others = list[tuple[str, str]](), list[tuple[str, str]]()
    for folder, name in map(posixpath.split, names):
        (images if Path(name).suffix.lower() in IMAGE_SUFFIXES else others).append((folder, name.partition(".")[0]))
    is_bare = not others and not any(folder for folder, _ in images)
    return is_bare or 2 * len(set(images) & set(others)) > len(images) or len(set(images)) < len(images) / 1.5


def _members(archive: Path) -> Iterator[list[_Member]]:
    """A zip gives all of its sizes at once, and a tar one at a time."""
    if archive.name.lower().endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            yield [
                (own.filename, own.file_size, partial(zipped.open, own))
                for own in zipped.infolist()
                if not own.is_dir()
            ]
        return
    with tarfile.open(archive) as tar:
        for own in tar:
            if own.isfile():
                yield [(own.name, own.size, partial(tar.extractfile, own))]
            elif own.issym() or own.islnk():  # It becomes a copy of the member that it names.
                try:
                    target = tar.extractfile(own)
                except KeyError:
                    raise InputError(
                        f"{archive.name} holds a link to a file outside it, {listing([own.name])}."
                    ) from None
                yield [(own.name, target.seek(0, 2), partial(tar.extractfile, own))] if target else []


def _check_size(name: str, count: int, size: int, room: int) -> None:
    if count > limits.MOST_UNPACKED_FILES:
        raise InputError(
            f"{name} holds more files than the limit, {limits.MOST_UNPACKED_FILES:,}. Unpack a part of it."
        )
    if size > room:
        bound = "the limit" if room == limits.MOST_UNPACKED_BYTES else "the cache's disk has room for"
        raise InputError(
            f"{name} unpacks to more than {bound}, {room:,} bytes. Unpack the split that you need yourself."
        )


def _write(member: _Member, folder: Path, archive: str) -> None:
    name, _, open_member = member
    if _LEAVES_ITS_FOLDER.search(name := name.replace("\\", "/")) or not (folder / name).is_relative_to(folder):
        raise InputError(f"{archive} holds {listing([name])}, which would be written outside its folder.")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if (folder / name).exists():
        raise InputError(f"{archive} repeats the file {listing([name])}. Unpack it yourself, and keep the right one.")
    source = open_member()
    assert source is not None
    with source, (folder / name).open("wb") as target:
        shutil.copyfileobj(source, target)
