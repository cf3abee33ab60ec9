"""Unpacks zip and tar archives into the cache. It writes only plain files, and none outside their folder."""

import os
import posixpath
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from freqaudit.base import limits
from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.data.listing import IMAGE_SUFFIXES, is_image_name
from freqaudit.data.sources.copies import cache_for, made_once
from freqaudit.data.sources.tar_links import TarLinks
from freqaudit.data.sources.tars import DAMAGE, whole_tar

_MEMBERS_TO_JUDGE_BY = 60
_MEMBERS_TO_LOOK_FOR_IMAGES_IN = 100_000
# This matches a part of names such as `/etc/a`, `x/../../a` or `C:a`.
_LEAVES_ITS_FOLDER = re.compile(r"^/|(^|/)\.\.(/|$)|^[A-Za-z]:")
_ZIP_UTF8_FLAG = 0x800


def unpacked(archives: list[str], subfolders: list[str]) -> Path:
    """Return a private folder in the cache, in which each archive is unpacked under its entry in `subfolders`.

    The folder does not exist until all are unpacked, so an interrupted run leaves no partial copy to be reused.
    """
    if sum(map(os.path.getsize, archives)) > limits.MOST_UNPACKED_BYTES:  # Even packed, they are over the limit.
        raise _size_refusal(Path(archives[0]))
    folder = cache_for(archives) / f"unpacked-{digest(*subfolders):032x}"
    return made_once(folder, partial(_unpack, archives, subfolders))


def first_images_in(file: IO[bytes], name: str) -> list[str]:
    """Return the paths of an archive's first few images, without unpacking it."""
    if name.lower().endswith(".zip"):
        with zipfile.ZipFile(file) as zipped:
            return _first_images_among(map(_name_in_zip, zipped.infolist()))
    with tarfile.open(fileobj=file) as tar:
        return _first_images_among(member.name for member in tar)


def _first_images_among(members: Iterable[str]) -> list[str]:
    paths = (posixpath.normpath(_with_slashes(name)) for name in islice(members, _MEMBERS_TO_LOOK_FOR_IMAGES_IN))
    return list(islice(filter(is_image_name, paths), _MEMBERS_TO_JUDGE_BY))


def is_webdataset(file: IO[bytes], *, may_be_bare: bool) -> bool:
    """Return whether a tar's first files look like a WebDataset's, in which the files of one sample share a stem.

    They do if most images have another kind of file with their stem, such as a label, or if a stem has over 1.5 images
    on average. With `may_be_bare`, they also do if they are nothing but images, in no folder.
    """
    try:
        with tarfile.open(fileobj=file) as archive:
            files = (posixpath.normpath(member.name) for member in archive if member.isfile())
            first_files = list(islice(files, _MEMBERS_TO_JUDGE_BY))
    except DAMAGE:
        return False  # It is refused later, when it is unpacked, by a message that can name the file.
    images: list[tuple[str, str]] = []
    others: list[tuple[str, str]] = []
    for folder, name in map(posixpath.split, first_files):
        if name.startswith("."):
            continue
        stem = name.partition(".")[0]
        if Path(name).suffix.lower() in IMAGE_SUFFIXES:
            images.append((folder, stem))
        else:
            others.append((folder, stem))
    is_bare = not others and not any(folder for folder, _ in images)
    most_have_a_label = 2 * len(set(images) & set(others)) > len(images)
    many_share_a_stem = len(set(images)) < len(images) / 1.5
    return (is_bare and may_be_bare) or most_have_a_label or many_share_a_stem


class _Destination:
    """The folder that archives are unpacked into, and how much it has been given."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._free_bytes = shutil.disk_usage(folder).free
        self._files = 0
        self._bytes = 0

    def reserve(self, archive: Path, *, files: int, size: int) -> None:
        """Count files that are about to be written, and refuse them if they are too many or too large."""
        self._files += files
        self._bytes += size
        if self._files > limits.MOST_UNPACKED_FILES:
            raise InputError(
                f"{archive.name} holds more files than the limit, {limits.MOST_UNPACKED_FILES:,}. Unpack a part of it."
            )
        if self._bytes > limits.MOST_UNPACKED_BYTES:
            raise _size_refusal(archive)
        if self._bytes > self._free_bytes:
            raise InputError(
                f"{archive.name} unpacks to more than the cache's disk has room for, {self._free_bytes:,} bytes. "
                "Unpack the split that you need yourself."
            )

    def write(self, archive: Path, name: str, content: IO[bytes]) -> None:
        """Write one file of the archive, and close `content`. Refuse a name that repeats or leaves the folder."""
        path = self.folder / name
        if _LEAVES_ITS_FOLDER.search(name) or not path.is_relative_to(self.folder):
            raise InputError(f"{archive.name} holds {listing([name])}, which would be written outside its folder.")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if path.exists():
            raise InputError(
                f"{archive.name} repeats the file {listing([name])}. Unpack it yourself, and keep the right one."
            )
        with content, open(path, "wb", opener=partial(os.open, mode=0o600)) as target:
            shutil.copyfileobj(content, target)


def _unpack(archives: list[str], subfolders: list[str], folder: Path) -> None:
    """Unpack each archive into its subfolder of `folder`. The limits hold for all of them together."""
    destination = _Destination(folder)
    for archive, subfolder in zip(map(Path, archives), subfolders, strict=True):
        destination.folder = folder / subfolder
        with refusing(f"{archive.name} can't be unpacked"):
            if archive.name.lower().endswith(".zip"):
                _unpack_zip(archive, destination)
            else:
                _unpack_tar(archive, destination)


def _unpack_zip(archive: Path, destination: _Destination) -> None:
    with zipfile.ZipFile(archive) as zipped:
        members = [member for member in zipped.infolist() if not member.is_dir()]
        destination.reserve(archive, files=len(members), size=sum(member.file_size for member in members))
        for member in members:
            destination.write(archive, _with_slashes(_name_in_zip(member)), zipped.open(member))


def _name_in_zip(member: zipfile.ZipInfo) -> str:
    """Return the member's name. macOS and Info-ZIP write UTF-8 without its flag, which `zipfile` reads as CP437."""
    if member.flag_bits & _ZIP_UTF8_FLAG:
        return member.filename
    try:
        return member.filename.encode("cp437").decode("utf-8")
    except UnicodeError:
        return member.filename


def _unpack_tar(archive: Path, destination: _Destination) -> None:
    """Unpack a tar's files, and then copy those that its links point to.

    They are copied from what was unpacked, since going back in a compressed tar reads it from its start.
    """
    links = TarLinks(archive.name)
    with archive.open("rb") as file, whole_tar(file, archive.name) as tar:
        for member in tar:
            name = _with_slashes(member.name)
            links.add(name, member)
            if member.isfile():
                destination.reserve(archive, files=1, size=member.size)
                content = tar.extractfile(member)
                assert content is not None
                destination.write(archive, name, content)
    for name, original in links.copies():
        source = destination.folder / original
        destination.reserve(archive, files=1, size=source.stat().st_size)
        destination.write(archive, name, source.open("rb"))


def _with_slashes(name: str) -> str:
    return name.replace("\\", "/")


def _size_refusal(archive: Path) -> InputError:
    return InputError(
        f"{archive.name} unpacks to more than the limit, {limits.MOST_UNPACKED_BYTES:,} bytes. "
        "Unpack the split that you need yourself."
    )
