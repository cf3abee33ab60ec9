"""Finished work on disk: a folder for each job's key, and in it a Parquet file for each few seconds of work.

A file never changes once it has its name, and no two processes write the same one, so this needs no locking
and works on a network file system. A file that is damaged, or repeats another's items, is passed over, and any item
that is then missing is measured again.
"""

import json
import uuid
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from freqaudit.base.files import replace_files

# Logits do not compress, and trying costs more than writing them.
_QUICK_WRITING = {"use_dictionary": False, "write_statistics": False, "compression": "lz4"}


@dataclass(frozen=True)
class Part:
    """The results for some of a job's items."""

    items: list[int]
    """The images or pairs that are done. Some may have given no rows."""
    passes: int
    """How many forward passes they took."""
    table: pa.Table


class Store:
    """The stored parts of every job, beneath one folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def files(self, key: str) -> list[Path]:
        """Return a job's files, those with the most items first, so that a merged part wins over its sources."""
        return sorted((self.folder / key).glob("*.parquet"), reverse=True)

    def parts(self, key: str) -> Iterator[Part]:
        """Yield a job's parts, but for any that is damaged or repeats an item."""
        seen: set[int] = set()
        for file in self.files(key):
            part = read_part(file)
            if part is not None and seen.isdisjoint(part.items):
                seen.update(part.items)
                yield part

    def add(self, key: str, part: Part) -> Path:
        """Write a part, and return its file."""
        metadata = {"freqaudit": json.dumps({"items": part.items, "passes": part.passes})}
        buffer = pa.BufferOutputStream()
        pq.write_table(part.table.replace_schema_metadata(metadata), buffer, **_QUICK_WRITING)
        content = buffer.getvalue().to_pybytes()
        # The name is COUNT-RANDOM-CHECKSUM. `files` sorts by the padded count, and `read_part` checks the checksum.
        file = self.folder / key / f"{len(part.items):010}-{uuid.uuid4().hex[:12]}-{_checksum(content)}.parquet"
        replace_files({file: content}, self.folder)
        return file

    def replace(self, key: str, merged: Part) -> None:
        """Write a part that holds the whole job, and delete the files that it was merged from."""
        old_files = set(self.files(key))
        new_file = self.add(key, merged)
        for file in old_files - {new_file}:
            file.unlink(missing_ok=True)


def read_part(file: Path, columns: list[str] | None = None) -> Part | None:
    """Return the part in a file, or None if the file is gone or damaged."""
    try:
        content = file.read_bytes()
    except OSError:
        return None
    if not file.stem.endswith(_checksum(content)):
        return None
    parquet = pq.ParquetFile(pa.BufferReader(content))
    metadata = json.loads(parquet.schema_arrow.metadata[b"freqaudit"])
    table = parquet.read(columns, use_threads=False).replace_schema_metadata()
    return Part(metadata["items"], metadata["passes"], table)


def _checksum(content: bytes) -> str:
    """Return the checksum that ends a file's name.

    Parquet's own checksums leave out the footer, which says what the file holds.
    """
    return f"{zlib.crc32(content):08x}"
