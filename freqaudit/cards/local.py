"""Edits a card on disk."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from freqaudit.base.errors import AuditError, InputError
from freqaudit.base.files import replace_files
from freqaudit.cards.card import README, Card
from freqaudit.cards.edit import Edit, edit_card
from freqaudit.contract.results import Results

_CACHED_REPOSITORY = re.compile(r"/(models|datasets|spaces)--[^/]+/(blobs|snapshots)(/|$)")
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth")
_LARGEST_LFS_POINTER = 1024  # Bytes.


@dataclass(frozen=True)
class LocalEdit:
    """An edit of a card on disk, which changes nothing until it is applied."""

    card_file: Path
    edit: Edit
    writes: dict[Path, bytes]
    """The new content of each file that would change, with the card last."""
    deletions: list[Path]

    def apply(self) -> None:
        """Write and delete the files, unless the card has changed since it was read."""
        if _content_or_empty(self.card_file).decode() != self.edit.before:
            raise AuditError(f"{self.card_file} changed meanwhile, so it was left alone. Run the command again.")
        replace_files(self.writes, self.card_file.parent)
        for file in self.deletions:
            file.unlink()


def plan_edit(target: Path, results: Results, *, overwrite: bool = False) -> LocalEdit:
    """Return the edit that puts the run into a card. `target` is the card, which need not exist yet, or its folder."""
    card_file = _writable_card_file(target)
    folder = card_file.parent
    card = Card.read(card_file) if card_file.exists() else Card.parse("")
    edit = edit_card(card, results, overwrite=overwrite)

    contents = {folder / path: png for path, png in edit.figures.items()}
    # If the card is a symbolic link, the file that it points to is written. But a link into the Hub's cache is itself
    # replaced, since other revisions share the cached file.
    destination = card_file if _is_in_the_hubs_cache(card_file) else card_file.resolve()
    contents[destination] = edit.after.encode()
    return LocalEdit(
        card_file=card_file,
        edit=edit,
        writes={file: content for file, content in contents.items() if _content_or_empty(file) != content},
        deletions=[folder / path for path in edit.stale_files if (folder / path).is_file()],
    )


def has_weights_beside(card_file: Path) -> bool:
    """Return whether the card's folder holds weights in a file with one of the usual suffixes."""
    return any(_is_weights_file(file) for file in card_file.parent.iterdir())


def _is_weights_file(file: Path) -> bool:
    # A Trainer's training_args.bin has the suffix of weights, but holds only its settings.
    if file.suffix not in _WEIGHT_SUFFIXES or file.name == "training_args.bin" or not file.is_file():
        return False
    return file.stat().st_size > _LARGEST_LFS_POINTER  # A clone without Git LFS has only pointers to the weights.


def _writable_card_file(target: Path) -> Path:
    """Return the card that `target` is or holds. Raise `InputError` if we can't, or must not, write there."""
    file = target.expanduser()
    if file.is_dir():
        file = file / README
    if not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent}. Name the model's card with --into.")
    if file.suffix.lower() not in (".md", ".markdown"):
        raise InputError(f"{file} is not a Markdown file. Name the model's {README} with --into.")
    if _is_in_the_hubs_cache(file.parent):
        raise InputError(
            f"{file} is in the Hub's cache, where every program would then read your edit as the Hub's card. Use "
            "--push, or --into a copy of it."
        )
    is_read_only = file.exists() and not os.access(file, os.W_OK)
    if is_read_only or not os.access(file.parent, os.W_OK):
        raise InputError(f"{file} can't be written to. Check its permissions, and its folder's.")
    return file


def _is_in_the_hubs_cache(path: Path) -> bool:
    return bool(_CACHED_REPOSITORY.search(path.resolve().as_posix()))


def _content_or_empty(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
