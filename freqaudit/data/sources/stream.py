"""Reads a stream, or a part of each of its shards, into a table that can be sampled like any other."""

import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

import datasets
import pyarrow as pa
from datasets.table import MemoryMappedTable, concat_tables, embed_table_storage

from freqaudit.base.digests import generator
from freqaudit.base.errors import InputError
from freqaudit.data.split import SplitTable
from freqaudit.options import Options

STREAM_BYTES = 1_000_000_000
_SHARDS_TO_SPREAD_OVER = 64
_ROWS_AT_ONCE = 50
_ROWS_FOR_EACH_SAMPLED = 3


@dataclass(frozen=True)
class _Amount:
    """An amount of a stream, both as rows and as their size in bytes."""

    rows: float = 0
    size: float = 0

    def plus(self, *, rows: float, size: float) -> "_Amount":
        return _Amount(self.rows + rows, self.size + size)

    def reaches(self, wanted: "_Amount") -> bool:
        return self.rows >= wanted.rows and self.size >= wanted.size


@dataclass(frozen=True)
class Streaming:
    """How to read a split, should it be a stream."""

    request: Options
    scratch: Path
    """The folder for the rows that are read. Its files are memory-mapped, so stay readable after it is deleted."""

    def sample(self, stream: datasets.IterableDataset) -> SplitTable:
        """Return enough of the stream to draw the sample from.

        Reading aims at both `_ROWS_FOR_EACH_SAMPLED` times the sample's size in rows, and `STREAM_BYTES` in bytes.
        """
        rows = math.inf if self.request.limit == "all" else _ROWS_FOR_EACH_SAMPLED * self.request.limit
        return self._read(stream, _Amount(rows=rows, size=STREAM_BYTES))

    def peek(self, stream: datasets.IterableDataset) -> SplitTable:
        """Return a few rows, to see what the columns hold."""
        return self._read(stream, _Amount(rows=_ROWS_AT_ONCE, size=0))

    def _read(self, stream: datasets.IterableDataset, wanted: _Amount) -> SplitTable:
        """Return the first rows of shards in a random order, up to the amount wanted.

        Shards are often sorted by class, so each gives only its share.
        """
        share = 1 / min(stream.num_shards, _SHARDS_TO_SPREAD_OVER)
        wanted_of_a_shard = _Amount(rows=share * wanted.rows, size=share * wanted.size)
        folder = mkdtemp(dir=self.scratch)
        rows_by_shard: dict[int, int] = {}
        total = _Amount()
        is_whole = True
        for shard in generator(self.request.seed, "shards").permutation(stream.num_shards).tolist():
            if total.reaches(wanted):
                is_whole = False
                break
            copied, is_whole_shard = _copy_first_rows(_batches(stream, shard), wanted_of_a_shard, f"{folder}/{shard}")
            total = total.plus(rows=copied.rows, size=copied.size)
            if copied.rows:
                rows_by_shard[shard] = int(copied.rows)
            if not is_whole_shard:
                is_whole = False
        if not rows_by_shard:
            raise InputError("The dataset has no images.")

        shards = sorted(rows_by_shard)
        tables = [MemoryMappedTable.from_file(f"{folder}/{shard}") for shard in shards]
        table = datasets.Dataset(concat_tables(tables), fingerprint=uuid.uuid4().hex)
        if is_whole:
            return SplitTable(table)
        ids = [f"{shard}:{row}" for shard in shards for row in range(rows_by_shard[shard])]
        why_partial = (
            f"Only part of the stream was read: the first rows of {len(shards):,} of its {stream.num_shards:,} "
            f"shards, {len(ids):,} in all"
        )
        return SplitTable(table, ids=ids, partial=why_partial)


def _copy_first_rows(batches: Iterator[pa.Table], wanted: _Amount, path: str) -> tuple[_Amount, bool]:
    """Write batches to an Arrow file until it has enough. Return how much it has, and whether that is all of them."""
    copied = _Amount()
    is_whole = True
    writer = None
    for batch in batches:
        if copied.reaches(wanted):
            is_whole = False
            break
        if writer is None:
            writer = pa.ipc.new_stream(path, batch.schema)
        writer.write_table(batch)
        copied = copied.plus(rows=len(batch), size=batch.nbytes)
    if writer is not None:
        writer.close()
    return copied, is_whole


def _batches(stream: datasets.IterableDataset, shard: int) -> Iterator[pa.Table]:
    """Yield one shard's rows in batches. Images stay undecoded, so that a damaged one can't end the stream."""
    features = stream.features
    if features is None:
        raise InputError("The stream does not say what its columns hold. Give it features, or load it whole.")
    for batch in stream.shard(stream.num_shards, shard).with_format(None).decode(False).iter(_ROWS_AT_ONCE):
        encoded = features.encode_batch(batch)
        yield embed_table_storage(pa.table({name: encoded[name] for name in features}, features.arrow_schema))
