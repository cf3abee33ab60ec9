"""Edits a card on disk."""

import os
from dataclasses import dataclass
from pathlib import Path

from freqaudit.cards.card import README, Card
from freqaudit.cards.edit import Edit, edit_card
from freqaudit.errors import AuditError, InputError
from freqaudit.files import replace_files
from freqaudit.results import Results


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


def plan_edit(target: Path, results: Results) -> LocalEdit:
    """`target` is a card, which need not exist yet, or its folder."""
    file = target.expanduser() / README if target.expanduser().is_dir() else target.expanduser()
    if not file.parent.is_dir():
        raise InputError(f"There is no folder {file.parent}. Name the model's card with --into.")
    if file.suffix.lower() not in (".md", ".markdown"):
        raise InputError(f"{file} is not a Markdown file. Name the model's {README} with --into.")
    if not os.access(file.parent, os.W_OK) or (file.exists() and not os.access(file, os.W_OK)):
        raise InputError(f"{file} can't be written to. Check its permissions, and its folder's.")
    edit = edit_card(Card.read(file) if file.exists() else Card.parse(""), results)
    contents = {file.parent / name: png for name, png in edit.figures.items()} | {file.resolve(): edit.after.encode()}
    writes = {path: content for path, content in contents.items() if _content(path) != content}
    return LocalEdit(file, edit, writes, [path for name in edit.stale if (path := file.parent / name).is_file()])


def _content(file: Path) -> bytes:
    return file.read_bytes() if file.is_file() else b""
