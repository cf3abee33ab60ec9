"""Guards the folder of a run or a comparison: a file there is replaced unasked only if it is still as we wrote it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from freqaudit.base.errors import listing
from freqaudit.base.files import replace_files
from freqaudit.report.layout import WITH_IMAGES

DEFAULT_PARENT = Path("freqaudit-runs")
Digests = dict[str, list[str]]


class WrittenFiles:
    def __init__(self, folder: Path, manifest: str, listed_elsewhere: Digests | None = None) -> None:
        """`manifest` names the file that lists the digests of the others. It may come from someone else."""
        self._folder, self._manifest, self._digests = folder, folder / manifest, listed_elsewhere or {}
        with suppress(OSError, ValueError):
            listed = TypeAdapter(dict[str, list[str] | str]).validate_json(self._manifest.read_bytes())
            self._digests = self._with({name: [own] if isinstance(own, str) else own for name, own in listed.items()})

    def obstacle(self, names: Iterable[str], figures: Iterable[str]) -> str | None:
        """In words, those of these files that are there and not ours. `figures` are patterns of names."""
        found = (f"figures/{file.name}" for pattern in figures for file in self._folder.glob(f"figures/{pattern}"))
        foreign = [name for name in (*names, *found) if (self._folder / name).exists() and not self._is_ours(name)]
        return f"{listing(foreign)}, which freqaudit did not write or which changed since" if foreign else None

    def replace(self, contents: Mapping[str, bytes], drafts_in: Path) -> None:
        """Put these in place of all that we wrote before."""
        written = {name: [hashlib.sha256(content).hexdigest()] for name, content in contents.items()}
        stale = [name for name in self._digests if name not in contents and self._is_ours(name)]
        # A process that is killed among the renames leaves some files of each kind, so both are listed until then.
        files = {self._manifest: _json(self._with(written))}
        self._keep_out_of_git([name for name in contents if name in WITH_IMAGES], drafts_in)
        replace_files(files | {self._folder / name: content for name, content in contents.items()}, drafts_in)
        for name in stale:
            (self._folder / name).unlink()
        replace_files({self._manifest: _json(written)}, drafts_in)

    def _keep_out_of_git(self, names: list[str], drafts_in: Path) -> None:
        """Add these to the folder's .gitignore, unless it speaks of them already, as with `!report.html`."""
        file = self._folder / ".gitignore"
        rules = file.read_bytes() if file.is_file() else b""
        missing = [f"/{name}\n" for name in names if name.encode() not in rules]
        if missing:
            added = "# These hold images of the dataset, and their names.\n" + "".join(missing)
            replace_files({file: (rules + b"\n" if rules else b"") + added.encode()}, drafts_in)

    def _with(self, more: Digests) -> Digests:
        return {name: self._digests.get(name, []) + more.get(name, []) for name in self._digests | more}

    def _is_ours(self, name: str) -> bool:
        file = self._folder / name
        if not (file.resolve().is_relative_to(self._folder.resolve()) and file.is_file()):
            return False
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() in self._digests.get(name, [])


def _json(digests: Digests) -> bytes:
    return json.dumps(digests, indent=1, sort_keys=True).encode()
