"""Where the unpacked or converted copy of a dataset's files is kept: in the cache of `datasets`, for one user."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import datasets

from freqaudit.base.digests import digest
from freqaudit.base.errors import FatalError
from freqaudit.base.files import replace_files, scratch_folder

_SECONDS_IN_A_TICK = 2  # The coarsest file systems record a file's times in steps of two seconds.


def cache_for(files: list[str]) -> Path:
    """Return a private folder that belongs to the contents of these files, whatever their names and times."""
    return _private_folder(*(_content_digest(Path(file)) for file in files))


def made_once(folder: Path, fill: Callable[[Path], None]) -> Path:
    """Return `folder`. If it is missing, `fill` writes its files into a draft, which takes its name once whole."""
    if folder.is_dir():
        return folder
    with scratch_folder(within=_private_folder("drafts")) as draft:
        fill(draft)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.is_dir():  # Otherwise another run finished first.
                raise
    return folder


def _private_folder(*key: str) -> Path:
    """Return a folder that only this user can open. Users who share a cache each get their own."""
    user = os.getuid() if hasattr(os, "getuid") else 0
    folder = Path(datasets.config.HF_DATASETS_CACHE, "freqaudit", f"{digest(user, *key):032x}")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def _content_digest(file: Path) -> str:
    """Return the file's SHA-256, which is remembered for as long as the file system shows no change to it."""
    status = file.stat()
    state = digest(str(file.resolve()), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    memo = _private_folder("digests") / f"{state:032x}"
    if memo.is_file():
        return memo.read_text()
    # Within the tick of its last change, a file can change again and keep its times.
    is_settled = abs(time.time() - status.st_ctime) >= _SECONDS_IN_A_TICK
    with file.open("rb") as opened:
        sha256 = hashlib.file_digest(opened, "sha256").hexdigest()
    if is_settled:
        with suppress(FatalError):  # The cache may be read-only.
            replace_files({memo: sha256.encode()}, memo.parent)
    return sha256
