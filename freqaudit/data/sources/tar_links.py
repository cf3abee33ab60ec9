"""Works out which files the links in a tar stand for, from the names alone."""

import posixpath
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import PurePosixPath

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing

_MOST_LINKS_IN_A_PATH = 40  # As on Linux.


class TarLinks:
    """The files, folders and links of one tar. Paths are normalised, and its top folder is "."."""

    def __init__(self, archive: str) -> None:
        self._archive = archive
        self._files: set[str] = set()
        self._folders: dict[str, set[str]] = defaultdict(set)
        """The names within each folder."""
        self._targets: dict[str, str] = {}
        """The path that each link points to."""
        self._paths_followed = 0

    def add(self, name: str, member: tarfile.TarInfo) -> None:
        """Record a member of the tar under this name. Devices and pipes are passed over."""
        path = posixpath.normpath(name)
        if member.isfile():
            self._files.add(path)
        elif member.issym():
            self._targets[path] = _joined(posixpath.dirname(path), member.linkname)
        elif member.islnk():
            self._targets[path] = posixpath.normpath(member.linkname)
        elif member.isdir():
            self._folders.setdefault(path, set())
        else:
            return
        self._list_in_its_folders(path)

    def copies(self) -> Iterator[tuple[str, str]]:
        """Yield each path that links give to a file, with that file's own path."""
        for link in self._targets:
            above = {str(folder) for folder in PurePosixPath(link).parents}
            yield from self._copies_at(copy=link, path=link, above=above)

    def _list_in_its_folders(self, path: str) -> None:
        """Enter the path in its folder, and that folder in the one above, up to one that already has it."""
        folder, name = posixpath.split(path)
        while name not in ("", "."):
            entries = self._folders[folder or "."]
            if name in entries:
                break
            entries.add(name)
            folder, name = posixpath.split(folder)

    def _copies_at(self, copy: str, path: str, above: set[str]) -> Iterator[tuple[str, str]]:
        """Yield the files at or under `path`, as `copy` names them. A link back to a folder `above` adds none."""
        self._paths_followed += 1
        if self._paths_followed > limits.MOST_UNPACKED_FILES:
            raise InputError(
                f"The links in {self._archive} lead to more files than the limit, {limits.MOST_UNPACKED_FILES:,}. "
                "Unpack a part of it."
            )
        original = self._resolved(path)
        if original in self._files:
            yield copy, original
        elif original not in self._folders:
            raise InputError(f"{self._archive} holds a link to a file outside it, {listing([path])}.")
        elif original not in above:
            for name in sorted(self._folders[original]):
                yield from self._copies_at(f"{copy}/{name}", _joined(original, name), above | {original})

    def _resolved(self, path: str) -> str:
        """Return the path with each link in it replaced by its target."""
        resolved = path
        for _ in range(_MOST_LINKS_IN_A_PATH):
            parts = resolved.split("/")
            starts = ("/".join(parts[:count]) for count in range(1, len(parts) + 1))
            link = next((start for start in starts if start in self._targets), None)
            if link is None:
                return resolved
            resolved = posixpath.normpath(self._targets[link] + resolved.removeprefix(link))
        raise InputError(f"{self._archive} holds a link that leads in a circle, {listing([path])}.")


def _joined(folder: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(folder, name))
