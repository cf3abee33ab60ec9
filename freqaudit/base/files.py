"""Writes files so that a reader, or a run that resumes, never sees half of one, and none is left behind."""

import os
import shutil
import socket
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

from filelock import FileLock

from freqaudit.base.digests import digest
from freqaudit.base.errors import FatalError

DRAFT_SUFFIX = ".draft"

_SCRATCH_PREFIX = "freqaudit-scratch-"
_LOCK = "lock"
_CONTENTS = "contents"
_SECONDS_IN_A_DAY = 24 * 60 * 60


@contextmanager
def scratch_folder(within: Path | None = None) -> Iterator[Path]:
    """Yield a private, empty folder that is removed afterwards or, if the process is killed, by a later call."""
    parent = within or Path(gettempdir())
    _remove_abandoned(parent)
    # Windows can't remove a file that is still mapped.
    temporary = TemporaryDirectory(prefix=_prefix_of_this_machine(), dir=parent, ignore_cleanup_errors=True)
    with temporary as name, FileLock(Path(name, _LOCK)):
        folder = Path(name, _CONTENTS)
        folder.mkdir(mode=0o700)
        yield folder


def _prefix_of_this_machine() -> str:
    """Return how the names of this machine's scratch folders begin."""
    machine = digest(socket.gethostname()) % 2**32
    return f"{_SCRATCH_PREFIX}{machine:08x}-"


def _remove_abandoned(parent: Path) -> None:
    """Remove the scratch folders whose lock nobody holds. A folder has contents only once it has been locked."""
    for folder in parent.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError):  # The folder is in use, is another user's, or has just gone.
            # Some shared file systems don't show one machine's locks to another, so another machine's folder is
            # removed only once it is old.
            is_from_here = folder.name.startswith(_prefix_of_this_machine())
            is_old = time.time() - folder.stat().st_mtime > _SECONDS_IN_A_DAY
            if (is_from_here or is_old) and not folder.is_symlink() and (folder / _CONTENTS).is_dir():
                with FileLock(folder / _LOCK, blocking=False):
                    shutil.rmtree(folder / _CONTENTS)
                shutil.rmtree(folder)


def replace_files(contents: Mapping[Path, bytes], drafts_in: Path) -> None:
    """Write each file's contents. All are complete, as drafts in `drafts_in`, before any replaces an earlier file."""
    drafts = {path: drafts_in / f"{uuid.uuid4().hex}{DRAFT_SUFFIX}" for path in contents}
    try:
        drafts_in.mkdir(parents=True, exist_ok=True)
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            _write_to_disk(draft, contents[path])
            if path.is_file():
                shutil.copymode(path, draft)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise FatalError(
            f"{drafts_in} can't be written to: {error.strerror}. "
            "Put that right and run the same command again; nothing that was stored is lost."
        ) from error
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()


def _write_to_disk(path: Path, content: bytes) -> None:
    """Write the file, and wait until the disk has it."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
