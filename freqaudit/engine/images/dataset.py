"""Opens a dataset for all the ranks, and describes its sample for the record."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from freqaudit.base.files import scratch_folder
from freqaudit.contract.results import DatasetRecord, LabelMatching
from freqaudit.data.sample import fingerprint, usable_rows
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.images.scan import Scan
from freqaudit.engine.ranks.group import Ranks
from freqaudit.options import Options

T = TypeVar("T")


def open_once(request: Options, ranks: Ranks, open_in: Callable[[Path], T]) -> T:
    """Return what `open_in` opens. If the dataset is stored, only one rank of each machine calls it.

    `open_in` gets a scratch folder for the files of a streamed dataset. The folder is removed as soon as the dataset
    is open, so that a run that is killed later leaves nothing. The files stay readable, as they are mapped into memory.
    """
    with scratch_folder() as scratch:
        if isinstance(request.dataset, str | os.PathLike):
            return ranks.once_a_machine(partial(open_in, scratch))
        return open_in(scratch)  # Each rank holds the dataset already.


def dataset_record(
    source: DataSource,
    split: Split,
    scanned: Scan,
    shape: tuple[int, int],
    label_matching: LabelMatching | None,
    label_map: dict[str, list[str]] | None = None,
) -> DatasetRecord:
    """Return the record of a scanned sample.

    The labelled rows of `split` count as available, and its other rows as skipped.
    """
    available = len(usable_rows(split))
    unusable = len(split.ids) - available
    return DatasetRecord(
        id=source.id,
        origin=source.origin,
        revision=source.revision,
        config=source.config,
        split=split.name,
        content_hash=scanned.content_hash,
        stored_hash=scanned.stored_hash,
        rows=len(split.ids),
        partial=split.partial is not None,
        available=available,
        images=len(scanned.sample),
        skipped=unusable + split.skipped.total + len(scanned.unreadable) + scanned.copies,
        unreadable=scanned.unreadable,
        labelled=label_matching is not None,
        label_matching=label_matching,
        label_map=label_map,
        resolution=min(shape),
        shape=shape,
        copies=scanned.copies,
        labels_file=split.candidates.named_table,
        fingerprint=fingerprint(split) if source.origin in ("local", "memory") else None,
    )
