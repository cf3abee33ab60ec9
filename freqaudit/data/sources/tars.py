"""Reads tar files strictly. `tarfile` takes a cut or a damaged header for the archive's end, and says nothing."""

import gzip
import lzma
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

from datasets.utils.file_utils import xopen

from freqaudit.base.errors import InputError
from freqaudit.data.listing import is_archive_name
from freqaudit.data.sources.copies import cache_for

DAMAGE = (tarfile.TarError, EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error)
"""What reading a cut or damaged tar raises, compressed or not."""

_END_MARK_BYTES = 2 * tarfile.BLOCKSIZE
# These are the sizes of a record in bytes, above the default, that people commonly choose with `tar -b`.
_LARGER_RECORDS = (126 * tarfile.BLOCKSIZE, *(2**power for power in range(14, 21)))
_BYTES_AT_ONCE = 2**20


class _StrictHeader(tarfile.TarInfo):
    """A tar header that raises where `tarfile` would silently stop."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """Return the next header. Only a block of zeros may end the archive."""
        try:
            return super().fromtarfile(tar)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(str(error)) from error


@contextmanager
def whole_tar(file: IO[bytes], name: str) -> Iterator[tarfile.TarFile]:
    """Yield the open tar, and then read whatever the caller left unread. Refuse it if any part is cut or damaged."""
    try:
        with tarfile.open(fileobj=file, tarinfo=_StrictHeader) as tar:
            yield tar
            tar.getmembers()
            _check_end(tar, name)
    except DAMAGE as error:
        raise _damage_refusal(name) from error


def check_tars(files: list[str]) -> None:
    """Refuse any cut or damaged tar among these paths or addresses, for a library that would read it in part."""
    for file in filter(_is_tar, files):
        with xopen(file, "rb") as opened, whole_tar(opened, Path(file).name):
            pass


def check_tars_once(files: list[str]) -> None:
    """Do as `check_tars` for local files, unless files with the same contents have passed before."""
    if not any(map(_is_tar, files)):
        return
    mark_of_passing = cache_for(files) / "checked"
    if not mark_of_passing.exists():
        check_tars(files)
        mark_of_passing.touch()


def _is_tar(file: str) -> bool:
    return is_archive_name(file) and not file.lower().endswith(".zip")


def _check_end(tar: tarfile.TarFile, name: str) -> None:
    """Refuse the tar unless only padding follows its last member.

    Reading to the end also makes a compressed tar check its checksum.
    """
    assert tar.fileobj is not None
    while rest := tar.fileobj.read(_BYTES_AT_ONCE):
        if rest.strip(b"\0"):
            raise InputError(
                f"{name} goes on after the mark that ends a tar, so it is damaged, or is several tars joined. Copy "
                "or download it again, or unpack it with `tar --ignore-zeros` and name the folder."
            )
    # A tar is padded to a whole record. More zeros than that are the room which a stopped download had reserved.
    size = tar.fileobj.tell()
    padding = size - tar.offset - _END_MARK_BYTES
    fills_a_larger_record = any(padding < record and size % record == 0 for record in _LARGER_RECORDS)
    if padding >= tarfile.RECORDSIZE and not fills_a_larger_record:
        raise _damage_refusal(name)


def _damage_refusal(name: str) -> InputError:
    return InputError(
        f"{name} is cut short or damaged, so some of its files can't be read. Copy or download it again. To audit "
        "the part that is left, unpack it yourself and name the folder."
    )
