"""Guards the folder of a run or a comparison: a file there is replaced unasked only if it is still as we wrote it."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter

from freqaudit.base.errors import listing
from freqaudit.base.files import replace_files
from freqaudit.report.layout import WITH_IMAGES

DEFAULT_PARENT = Path("freqaudit-runs")
Digests = dict[str, list[str]]
"""For each file's path within the folder, the SHA-256 of each content that counts as ours."""


class WrittenFiles:
    """The files that we wrote into a folder, as a manifest in that folder lists them."""

    def __init__(self, folder: Path, manifest: str) -> None:
        """`manifest` names the file in the folder that lists the digests of the others.

        The folder may come from someone else, so the manifest may be damaged, or list paths outside the folder.
        """
        self._folder = folder
        self._manifest = folder / manifest
        self._digests = _read_manifest(self._manifest)

    def obstacle(self, names: Iterable[str], figures: Iterable[str]) -> str | None:
        """Return words that list those of these files that exist and are not ours, or None if there are none.

        `names` are paths within the folder, and `figures` are glob patterns for names within its figures/.
        """
        wanted = list(names)
        for pattern in figures:
            wanted += [f"figures/{file.name}" for file in self._folder.glob(f"figures/{pattern}")]
        foreign = [name for name in wanted if (self._folder / name).exists() and not self._is_ours(name)]
        if not foreign:
            return None
        return f"{listing(foreign)}, which freqaudit did not write or which changed since"

    def replace(self, contents: Mapping[str, bytes], drafts_in: Path) -> None:
        """Write these files, by their paths within the folder, and delete our earlier ones that are not among them.

        An earlier file that was changed since we wrote it is no longer ours, and is not deleted.
        """
        new_digests = {name: [hashlib.sha256(content).hexdigest()] for name, content in contents.items()}
        stale = [name for name in self._digests if name not in contents and self._is_ours(name)]
        self._keep_out_of_git([name for name in contents if name in WITH_IMAGES], drafts_in)

        # A process that is killed among the renames leaves some old files and some new. So the manifest lists the
        # digests of both until every file is in place, and only then just the new ones.
        files = {self._manifest: _manifest_file(_merged(self._digests, new_digests))}
        files |= {self._folder / name: content for name, content in contents.items()}
        replace_files(files, drafts_in)
        for name in stale:
            (self._folder / name).unlink()
        replace_files({self._manifest: _manifest_file(new_digests)}, drafts_in)

    def _keep_out_of_git(self, names: list[str], drafts_in: Path) -> None:
        """Add these to the folder's .gitignore, unless it speaks of them already, as with `!report.html`."""
        file = self._folder / ".gitignore"
        rules = file.read_bytes() if file.is_file() else b""
        missing_rules = [f"/{name}\n" for name in names if name.encode() not in rules]
        if not missing_rules:
            return
        if rules:
            rules += b"\n"
        rules += b"# These hold images of the dataset, and their names.\n" + "".join(missing_rules).encode()
        replace_files({file: rules}, drafts_in)

    def _is_ours(self, name: str) -> bool:
        """Return whether it is a file within the folder, with a content that the manifest lists for it."""
        file = self._folder / name
        if not (file.resolve().is_relative_to(self._folder.resolve()) and file.is_file()):
            return False
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest() in self._digests.get(name, [])


def _read_manifest(file: Path) -> Digests:
    """Return what a manifest lists, or nothing if it is missing or damaged. An older one has one digest to a file."""
    try:
        listed = TypeAdapter(dict[str, list[str] | str]).validate_json(file.read_bytes())
    except (OSError, ValueError):
        return {}
    return {name: [digests] if isinstance(digests, str) else digests for name, digests in listed.items()}


def _manifest_file(digests: Digests) -> bytes:
    return json.dumps(digests, indent=1, sort_keys=True).encode()


def _merged(first: Digests, second: Digests) -> Digests:
    return {name: first.get(name, []) + second.get(name, []) for name in first | second}
