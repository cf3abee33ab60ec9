"""Finds a model's files, in a folder or at one commit of a Hub repository."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

from freqaudit.base.diagnosis import known_cause, status_of
from freqaudit.base.errors import InputError, listing, refusing


@dataclass(frozen=True)
class Location:
    """A Hub repository at one commit, or a folder."""

    name: str
    commit: str | None = None

    def __str__(self) -> str:
        """For the record, which holds no local path."""
        return f"{self.name}@{self.commit}" if self.commit else Path(self.name).name

    def file(self, name: str) -> Path | None:
        """Return where one of its files is, downloaded if need be, or None if it has no such file.

        It raises if the file is not cached and the Hub can't say whether there is one.
        """
        path: Any = Path(self.name, name)
        if self.commit:
            path = try_to_load_from_cache(self.name, name, revision=self.commit)
            path = path or _downloaded(self.name, name, self.commit)
        return Path(path) if isinstance(path, str | Path) and Path(path).is_file() else None

    def read_json(self, name: str) -> dict[str, Any] | None:
        return json.loads(path.read_bytes()) if (path := self.file(name)) else None


def _downloaded(repo: str, name: str, commit: str) -> str | None:
    """Return the file's path in the cache, or None if the Hub says that there is no such file."""
    try:
        return hf_hub_download(repo, name, revision=commit)
    except LocalEntryNotFoundError as error:
        # This is also how the client reports no network, a 429 or a 503, and the bare 404 of a mirror.
        if status_of(error) != 404:
            raise
        return None
    except EntryNotFoundError:
        return None


def locate(name: str, kind: str, files: tuple[str, ...]) -> Location:
    """Where `name` is, with a Hub revision pinned to its commit. It must have one of `files`."""
    path = Path(name).expanduser()
    if path.exists() or name.startswith((".", "/", "~")):
        if any((path / file).is_file() for file in files):
            return Location(os.path.abspath(path))
        if checkpoints := sorted(path.glob("checkpoint-*"), key=lambda folder: (len(folder.name), folder.name)):
            raise InputError(f"{name} holds checkpoints. Name one of them: {listing(reversed(checkpoints), 3)}.")
        raise InputError(f"{name} is not a folder with a {files[0]}. Name a saved {kind} or a Hub id.")
    repo, _, revision = name.partition("@")
    with refusing(f"The {kind} {name} can't be loaded"):
        for file in files:
            # One file's absence is no reason to ask the network, which may be down, when another is cached.
            if isinstance(try_to_load_from_cache(repo, file, revision=revision or None), str):
                return Location(repo, Path(hf_hub_download(repo, file, revision=revision or None)).parent.name)
        for file in files:
            try:
                return Location(repo, Path(hf_hub_download(repo, file, revision=revision or None)).parent.name)
            except EntryNotFoundError as error:
                if isinstance(error, LocalEntryNotFoundError) and known_cause(error):
                    raise
    raise InputError(f"{name} has no {files[0]}, so it is not a timm or transformers {kind}.")
