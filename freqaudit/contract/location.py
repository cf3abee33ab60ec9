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
    """The repository's id, the folder's path, or what followed `LOADER:`."""
    commit: str | None = None
    """The repository's commit. A folder has none."""

    def __str__(self) -> str:
        """Return its name for the record, which holds no local path."""
        return f"{self.name}@{self.commit}" if self.commit else Path(self.name).name

    def file(self, name: str) -> Path | None:
        """Return where one of its files is, downloaded if need be, or None if it has no such file.

        It raises if the file is not cached and the Hub can't say whether there is one.
        """
        path = _hub_file(self.name, name, self.commit) if self.commit else Path(self.name, name)
        if path is None or not path.is_file():
            return None
        return path

    def read_json(self, name: str) -> dict[str, Any] | None:
        """Return the contents of one of its JSON files, or None if it has no such file."""
        path = self.file(name)
        return json.loads(path.read_bytes()) if path else None


def _hub_file(repo: str, name: str, commit: str) -> Path | None:
    """Return the file's path in the cache, downloaded if need be, or None if the Hub says that it has no such file."""
    cached = try_to_load_from_cache(repo, name, revision=commit)
    if isinstance(cached, str):
        return Path(cached)
    if cached is not None:  # The cache remembers that there is no such file.
        return None
    try:
        return Path(hf_hub_download(repo, name, revision=commit))
    except LocalEntryNotFoundError as error:
        # The client raises this for no network, a 429 or a 503, and also for the bare 404 of a mirror. Only the 404
        # says that there is no such file.
        if status_of(error) != 404:
            raise
        return None
    except EntryNotFoundError:
        return None


def locate(name: str, kind: str, files: tuple[str, ...]) -> Location:
    """Return where `name` is, with a Hub revision pinned to its commit. It must have one of `files`.

    `kind` is a word such as "model", for the refusals.
    """
    is_local = Path(name).expanduser().exists() or name.startswith((".", "/", "~"))
    if is_local:
        return _locate_folder(name, kind, files)
    return _locate_on_hub(name, kind, files)


def _locate_folder(name: str, kind: str, files: tuple[str, ...]) -> Location:
    folder = Path(name).expanduser()
    if any((folder / file).is_file() for file in files):
        return Location(os.path.abspath(folder))
    # Sorting by length first puts checkpoint-1000 after checkpoint-999, which the names alone would not.
    latest_first = sorted(folder.glob("checkpoint-*"), key=lambda path: (len(path.name), path.name), reverse=True)
    if latest_first:
        raise InputError(f"{name} holds checkpoints. Name one of them: {listing(latest_first, most=3)}.")
    raise InputError(f"{name} is not a folder with a {files[0]}. Name a saved {kind} or a Hub id.")


def _locate_on_hub(name: str, kind: str, files: tuple[str, ...]) -> Location:
    repo, _, revision_text = name.partition("@")
    revision = revision_text or None

    def location_with(file: str) -> Location:
        snapshot = Path(hf_hub_download(repo, file, revision=revision)).parent
        return Location(repo, commit=snapshot.name)

    with refusing(f"The {kind} {name} can't be loaded"):
        # The cache is searched for all of the files before the network is asked for any, since it may be down.
        for file in files:
            if isinstance(try_to_load_from_cache(repo, file, revision=revision), str):
                return location_with(file)
        for file in files:
            try:
                return location_with(file)
            except EntryNotFoundError as error:
                hub_could_not_say = isinstance(error, LocalEntryNotFoundError) and known_cause(error) is not None
                if hub_could_not_say:
                    raise
    raise InputError(f"{name} has no {files[0]}, so it is not a timm or transformers {kind}.")
