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
class Streaming:
    """How to read a split, should it be a stream."""

    request: Options
    scratch: Path

    def sample(self, stream: datasets.IterableDataset) -> SplitTable:
        wanted = math.inf if self.request.limit == "all" else _ROWS_FOR_EACH_SAMPLED * self.request.limit
        return _read(stream, wanted, STREAM_BYTES, self.request.seed, self.scratch)

    def peek(self, stream: datasets.IterableDataset) -> SplitTable:
        return _read(stream, _ROWS_AT_ONCE, 0, self.request.seed, self.scratch)


def _read(
    stream: datasets.IterableDataset, least_rows: float, least_bytes: float, seed: int, scratch: Path
) -> SplitTable:
    """Stop once both amounts are read. Shards are often sorted by class, so each gives only its share.

    The rows are mapped from files in `scratch`, which outlive their names.
    """
    count = stream.num_shards
    share = 1 / min(count, _SHARDS_TO_SPREAD_OVER)
    lengths: dict[int, int] = {}
    rows, size, is_whole = 0, 0, True
    folder = mkdtemp(dir=scratch)
    for shard in generator(seed, "shards").permutation(count).tolist():
        if rows >= least_rows and size >= least_bytes:
            is_whole = False
            break
        first_row, first_byte, writer = rows, size, None
        for batch in _batches(stream, shard):
            if rows - first_row >= share * least_rows and size - first_byte >= share * least_bytes:
                is_whole = False
                break
            writer = writer or pa.ipc.new_stream(f"{folder}/{shard}", batch.schema)
            writer.write_table(batch)
            rows, size = rows + len(batch), size + batch.nbytes
        if writer:
            writer.close()
            lengths[shard] = rows - first_row
    if not lengths:
        raise InputError("The dataset has no images.")
    tables = [MemoryMappedTable.from_file(f"{folder}/{shard}") for shard in sorted(lengths)]
    table = datasets.Dataset(concat_tables(tables), fingerprint=uuid.uuid4().hex)
    if is_whole:
        return SplitTable(table)
    ids = [f"{shard}:{row}" for shard in sorted(lengths) for row in range(lengths[shard])]
    part = (
        f"Only part of the stream was read: the first rows of {len(lengths):,} of its {count:,} shards, {rows:,} in all"
    )
    return SplitTable(table, ids, partial=part)


def _batches(stream: datasets.IterableDataset, shard: int) -> Iterator[pa.Table]:
    """Images stay undecoded, so that a damaged one can't end the stream."""
    if (features := stream.features) is None:
        raise InputError("The stream does not say what its columns hold. Give it features, or load it whole.")
    for batch in stream.shard(stream.num_shards, shard).with_format(None).decode(False).iter(_ROWS_AT_ONCE):
        encoded = features.encode_batch(batch)
        yield embed_table_storage(pa.table({name: encoded[name] for name in features}, features.arrow_schema))
