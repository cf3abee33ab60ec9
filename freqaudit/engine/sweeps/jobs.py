"""Works through images or pairs: shares them among the ranks, stores what is done, and skips what is stored."""

import gc
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_host, wait_for
from freqaudit.base.diagnosis import is_out_of_memory
from freqaudit.base.errors import AuditError, describe
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.columns import join_tables
from freqaudit.engine.sweeps.store import Part, Store
from freqaudit.models.classifier import PixelClassifier

Items = NDArray[np.int64]
"""The numbers of some of a job's images or pairs, which count from 0."""
Fetch = Callable[[], pa.Table]
"""Returns a batch's results. It may be called once the device has done its work."""
Compute = Callable[[Items], Fetch]
"""Starts the work on a batch, without waiting for the device."""
Merge = Callable[[list[pa.Table]], pa.Table]
"""Makes one table of the results of several batches."""

# Together these bound the work that a killed run loses.
_LONGEST_BATCH_SECONDS = 3
_SECONDS_BETWEEN_WRITES = 1
_MOST_UNWRITTEN_ITEMS = 2048

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _ComputedBatch:
    """A batch whose results may still be on the device."""

    items: list[int]
    passes: int
    fetch: Fetch


class Jobs:
    """Runs the jobs of one audit. A job is one computation over numbered items, and is stored under its key."""

    def __init__(self, store: Store, ranks: Ranks, progress: ProgressBar) -> None:
        self.store = store
        self.keys: set[str] = set()
        """The keys of the jobs that this audit has asked for."""
        self._ranks = ranks
        self._progress = progress

    def complete(
        self,
        key: str,
        total: int,
        compute: Compute,
        model: PixelClassifier,
        *,
        merge: Merge = join_tables,
        leave_on_disk: str | None = None,
    ) -> pa.Table:
        """Compute what is not stored of items 0 to `total` - 1, and return the results of all, on every rank.

        The column `leave_on_disk` is stored, but not returned.
        """
        # Only the main rank reads the store, since ranks on other machines may not see the same one.
        stored = self.store.parts(key) if self._ranks.is_main else ()
        our_parts = [_without_column(part, leave_on_disk) for part in stored]
        # The key is sent too, since work that can't be hashed gets a different, random key on each rank.
        key, done, stored_passes = self._ranks.from_main((key, _items_of(our_parts), _passes_of(our_parts)))
        if done and key not in self.keys:  # The stored work is from an earlier run, not from earlier in this one.
            self._progress.skip(stored_passes)
        self.keys.add(key)

        remaining = np.setdiff1d(np.arange(total), done)
        our_items = remaining[self._ranks.share(len(remaining))]
        computed = self._compute_and_store(key, our_items, compute=compute, model=model, merge=merge)
        our_parts += [_without_column(part, leave_on_disk) for part in computed]

        all_parts = self._ranks.gather(our_parts)
        whole = _merged(all_parts, merge)
        # One file replaces the job's parts, unless it is one file already. With `leave_on_disk`, `whole` lacks that
        # column, so the parts must stay.
        may_store_whole = self._ranks.is_main and all_parts and not leave_on_disk
        if may_store_whole and (len(remaining) > 0 or len(self.store.files(key)) > 1):
            self.store.replace(key, whole)
        return whole.table

    def add_up(
        self, key: str, total: int, sum_of_batch: Callable[[Items], Tensor], model: PixelClassifier
    ) -> NDArray[np.float64]:
        """Return the sum of `sum_of_batch` over batches of items 0 to `total` - 1. Only sums are stored."""

        def compute(items: Items) -> Fetch:
            on_host = to_host(sum_of_batch(items))
            return lambda: _sum_as_table(on_host.numpy())

        return _sum_in_table(self.complete(key, total, compute, model, merge=_add_tables))

    def _compute_and_store(
        self, key: str, items: Items, *, compute: Compute, model: PixelClassifier, merge: Merge
    ) -> Iterator[Part]:
        """Compute the items in batches, write a part whenever one is due, and yield each part that is written."""
        unwritten: list[_ComputedBatch] = []
        unwritten_count = 0
        computed_count = 0
        written_at = time.monotonic()
        try:
            for batch in _compute_in_batches(items, compute, model):
                unwritten.append(batch)
                unwritten_count += len(batch.items)
                computed_count += len(batch.items)
                is_due = time.monotonic() - written_at > _SECONDS_BETWEEN_WRITES
                if is_due or unwritten_count >= _MOST_UNWRITTEN_ITEMS or computed_count == len(items):
                    to_write = unwritten
                    unwritten = []  # It is emptied before the write, so that `finally` does not repeat one that fails.
                    yield self._write(key, to_write, model, merge)
                    written_at = time.monotonic()
                    unwritten_count = 0
        finally:
            if unwritten:  # Ctrl-C or a probe's error ended the loop, and the finished batches are still worth keeping.
                self._write(key, unwritten, model, merge)

    def _write(self, key: str, batches: list[_ComputedBatch], model: PixelClassifier, merge: Merge) -> Part:
        """Store the results of these batches as one part, and return it.

        This is the one place that waits for the device. Until here, it works while the next images are loaded.
        """
        wait_for(model.device)
        model.check_logits()
        part = _merged([Part(batch.items, batch.passes, batch.fetch()) for batch in batches], merge)
        self.store.add(key, part)
        return part


def _compute_in_batches(items: Items, compute: Compute, model: PixelClassifier) -> Iterator[_ComputedBatch]:
    """Compute the items in batches, and yield each batch. One that runs out of memory is tried again.

    The first batch has one item. Later ones grow towards the model's batch size, but only while they stay quick, since
    a killed run loses the batch that it is in.
    """
    network = model.network
    first_batch_size = network.batch_size
    size = 1
    while len(items) > 0:
        size = min(size, network.batch_size)
        started = time.monotonic()
        passes_before = network.passes
        fetch = _attempt(compute, items[:size], model, first_batch_size)
        if fetch is None:
            gc.collect()
            torch.cuda.empty_cache()
            continue
        seconds = time.monotonic() - started
        yield _ComputedBatch(items[:size].tolist(), network.passes - passes_before, fetch)
        items = items[size:]
        size = _next_size(size, seconds)


def _next_size(size: int, seconds: float) -> int:
    """Return how many items to take next, after `size` of them took so many seconds."""
    if seconds < _LONGEST_BATCH_SECONDS / 8:
        return size * 8
    if seconds < _LONGEST_BATCH_SECONDS / 2:
        return size * 2
    if seconds > _LONGEST_BATCH_SECONDS:
        return max(1, size // 2)
    return size


def _attempt(compute: Compute, items: Items, model: PixelClassifier, first_batch_size: int) -> Fetch | None:
    """Return `compute(items)`. If memory runs out, halve the model's batch size and return None.

    The failed attempt's tensors are freed only once this returns.
    """
    try:
        return compute(items)
    except Exception as error:
        model.check_logits()  # If the model gave NaN, that is the likely cause of the error, and is reported instead.
        if not is_out_of_memory(error):
            raise
        if model.network.batch_size == 1:
            # Smaller batches did not help, so the size is put back for the other probes.
            model.network.batch_size = first_batch_size
            raise AuditError(f"memory ran out even with one image at a time ({describe(error)})") from error
    model.network.batch_size //= 2
    log.warning("Out of memory: going on with a batch size of %d.", model.network.batch_size)
    return None


def _without_column(part: Part, column: str | None) -> Part:
    if column is None:
        return part
    return replace(part, table=part.table.drop_columns(column))


def _items_of(parts: list[Part]) -> list[int]:
    return [item for part in parts for item in part.items]


def _passes_of(parts: list[Part]) -> int:
    return sum(part.passes for part in parts)


def _merged(parts: list[Part], merge: Merge) -> Part:
    return Part(_items_of(parts), _passes_of(parts), merge([part.table for part in parts]))


def _sum_as_table(values: NDArray[np.float64]) -> pa.Table:
    """Return an array of any shape as a table of one row, which is what the store can hold."""
    return pa.table({"sum": [values.ravel()], "shape": [np.array(values.shape, dtype=np.int64)]})


def _sum_in_table(table: pa.Table) -> NDArray[np.float64]:
    """Return the array that `_sum_as_table` put into a table."""
    return np.asarray(table["sum"][0].values).reshape(table["shape"][0].as_py())


def _add_tables(tables: list[pa.Table]) -> pa.Table:
    return _sum_as_table(np.asarray(sum(_sum_in_table(table) for table in tables)))
