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

from freqaudit.base.devices import wait_for
from freqaudit.base.diagnosis import is_out_of_memory
from freqaudit.base.errors import AuditError, describe
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.columns import join_tables
from freqaudit.engine.sweeps.store import Part, Store
from freqaudit.models.classifier import PixelClassifier

Items = NDArray[np.int64]
Fetch = Callable[[], pa.Table]
Compute = Callable[[Items], Fetch]
Merge = Callable[[list[pa.Table]], pa.Table]

# Together these bound the work that a killed run loses.
_LONGEST_BATCH_SECONDS = 3
_SECONDS_BETWEEN_WRITES = 1
_MOST_UNWRITTEN_ITEMS = 2048

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Measured:
    items: list[int]
    passes: int
    fetch: Fetch


class Jobs:
    def __init__(self, store: Store, ranks: Ranks, progress: ProgressBar) -> None:
        self.store = store
        self.keys: set[str] = set()
        """Of the jobs that this audit has asked for."""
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
        """The merged results for items 0 to `total` - 1, on every rank, without the column `leave_on_disk`."""

        def light(part: Part) -> Part:
            return replace(part, table=part.table.drop_columns(leave_on_disk)) if leave_on_disk else part

        # Only the main rank reads the store, since ranks on other machines may not see the same one.
        mine = [light(part) for part in self.store.parts(key)] if self._ranks.is_main else []
        key, done, passes = self._ranks.from_main((key, _items(mine), sum(part.passes for part in mine)))
        if done and key not in self.keys:
            self._progress.skip(passes)
        self.keys.add(key)
        left = np.setdiff1d(np.arange(total), done)
        mine += map(light, self._work(key, left[self._ranks.share(len(left))], compute, model, merge))
        parts = self._ranks.gather(mine)
        whole = _merged(parts, merge)
        if self._ranks.is_main and parts and not leave_on_disk and (len(left) or len(self.store.files(key)) > 1):
            self.store.replace(key, whole)
        return whole.table

    def _work(self, key: str, items: Items, compute: Compute, model: PixelClassifier, merge: Merge) -> Iterator[Part]:
        unwritten: list[_Measured] = []
        written_at, waiting, done = time.monotonic(), 0, 0
        try:
            for batch in _batches(items, compute, model):
                unwritten.append(batch)
                waiting, done = waiting + len(batch.items), done + len(batch.items)
                is_due = time.monotonic() - written_at > _SECONDS_BETWEEN_WRITES or waiting >= _MOST_UNWRITTEN_ITEMS
                if is_due or done == len(items):
                    ready, unwritten = unwritten, []
                    yield self._write(key, ready, model, merge)
                    written_at, waiting = time.monotonic(), 0
        finally:
            if unwritten:  # Ctrl-C, or a probe's error.
                self._write(key, unwritten, model, merge)

    def _write(self, key: str, batches: list[_Measured], model: PixelClassifier, merge: Merge) -> Part:
        """The one place that waits for the device. Until here, it works while the next images are loaded."""
        wait_for(model.device)
        model.check_logits()
        part = _merged([Part(batch.items, batch.passes, batch.fetch()) for batch in batches], merge)
        self.store.add(key, part)
        return part


def _batches(items: Items, compute: Compute, model: PixelClassifier) -> Iterator[_Measured]:
    """Batches grow from one item to the batch size, unless they would then take long to do again."""
    size, first_limit = 1, model.network.batch_size
    while len(items):
        size = min(size, model.network.batch_size)
        started, passes = time.monotonic(), model.network.passes
        fetch = _attempt(compute, items[:size], model, first_limit)
        if fetch is None:
            gc.collect()
            torch.cuda.empty_cache()
            continue
        seconds = time.monotonic() - started
        yield _Measured(items[:size].tolist(), model.network.passes - passes, fetch)
        items = items[size:]
        if seconds < _LONGEST_BATCH_SECONDS / 8:
            size *= 8
        elif seconds < _LONGEST_BATCH_SECONDS / 2:
            size *= 2
        elif seconds > _LONGEST_BATCH_SECONDS:
            size = max(1, size // 2)


def _attempt(compute: Compute, items: Items, model: PixelClassifier, first_limit: int) -> Fetch | None:
    """None after running out of memory. The failed attempt's tensors are freed only once this returns."""
    try:
        return compute(items)
    except Exception as error:
        model.check_logits()  # NaN would be the cause of whatever the probe raised.
        if not is_out_of_memory(error):
            raise
        if model.network.batch_size == 1:
            model.network.batch_size = first_limit  # Not the batch's fault, so other probes need not pay.
            raise AuditError(f"memory ran out even with one image at a time ({describe(error)})") from error
    model.network.batch_size //= 2
    log.warning("Out of memory: going on with a batch size of %d.", model.network.batch_size)
    return None


def _items(parts: list[Part]) -> list[int]:
    return [item for part in parts for item in part.items]


def _merged(parts: list[Part], merge: Merge) -> Part:
    return Part(_items(parts), sum(part.passes for part in parts), merge([part.table for part in parts]))
