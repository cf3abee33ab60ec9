"""Writes files so that a reader, or a run that resumes, never sees half of one."""

import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from freqaudit.base.errors import FatalError

DRAFT_SUFFIX = ".draft"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with TemporaryDirectory(prefix="freqaudit-", ignore_cleanup_errors=True) as name:  # Windows keeps mapped files.
        yield Path(name)


def replace_files(contents: Mapping[Path, bytes], drafts_in: Path) -> None:
    """All are complete on disk before any replaces an earlier one."""
    drafts = {path: drafts_in / f"{uuid.uuid4().hex}{DRAFT_SUFFIX}" for path in contents}
    try:
        drafts_in.mkdir(parents=True, exist_ok=True)
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                file.write(contents[path])
                file.flush()
                os.fsync(file.fileno())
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
