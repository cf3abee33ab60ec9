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
_LARGEST_POINTER = 1024


@dataclass(frozen=True)
class LocalEdit:
    file: Path
    edit: Edit
    writes: dict[Path, bytes]
    """The files that would change, with the card last."""
    deletions: list[Path]

    def apply(self) -> None:
        if _content(self.file).decode() != self.edit.before:
            raise AuditError(f"{self.file} changed meanwhile, so it was left alone. Run the command again.")
        replace_files(self.writes, self.file.parent)
        for file in self.deletions:
            file.unlink()


def card_file(target: Path) -> Path:
    """`target` is a card, which need not exist yet, or its folder."""
    file = target.expanduser() / README if target.expanduser().is_dir() else target.expanduser()
    if not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent}. Name the model's card with --into.")
    if file.suffix.lower() not in (".md", ".markdown"):
        raise InputError(f"{file} is not a Markdown file. Name the model's {README} with --into.")
    if _is_in_the_hubs_cache(file.parent):
        raise InputError(
            f"{file} is in the Hub's cache, where every program would then read your edit as the Hub's card. Use "
            "--push, or --into a copy of it."
        )
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise InputError(f"{file} can't be written to. Check its permissions, and its folder's.")
    return file


def plan_edit(target: Path, results: Results, *, overwrite: bool = False) -> LocalEdit:
    file = card_file(target)
    edit = edit_card(Card.read(file) if file.exists() else Card.parse(""), results, overwrite=overwrite)
    # A link is written through, but one into the cache is replaced: other revisions share that file.
    card = file if _is_in_the_hubs_cache(file) else file.resolve()
    contents = {file.parent / name: png for name, png in edit.figures.items()} | {card: edit.after.encode()}
    writes = {path: content for path, content in contents.items() if _content(path) != content}
    return LocalEdit(file, edit, writes, [path for name in edit.stale if (path := file.parent / name).is_file()])


def has_weights_beside(card: Path) -> bool:
    """A clone without Git LFS has only small pointers to them."""
    files = (file for file in card.parent.iterdir() if file.suffix in _WEIGHT_SUFFIXES and file.is_file())
    return any(file.name != "training_args.bin" and file.stat().st_size > _LARGEST_POINTER for file in files)


def _is_in_the_hubs_cache(path: Path) -> bool:
    return bool(_CACHED_REPOSITORY.search(path.resolve().as_posix()))


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
