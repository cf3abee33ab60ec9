"""Describes a scanned sample for the record."""

from typing import Literal

from freqaudit.data.sample import fingerprint, usable_rows
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.scan import Scan
from freqaudit.results import DatasetRecord


def dataset_record(
    source: DataSource,
    split: Split,
    scanned: Scan,
    shape: tuple[int, int],
    *,
    label_matching: Literal["name", "index", "map"] | None,
    label_map: dict[str, list[str]] | None = None,
) -> DatasetRecord:
    """The labelled rows of `split` count as available, and its other rows as skipped."""
    available = len(usable_rows(split))
    return DatasetRecord(
        id=source.id,
        origin=source.origin,
        revision=source.revision,
        config=source.config,
        split=split.name,
        content_hash=scanned.content_hash,
        rows=len(split.ids),
        partial=split.partial is not None,
        available=available,
        images=len(scanned.sample),
        skipped=len(split.ids) - available + split.strays + split.not_images + len(scanned.unreadable) + scanned.copies,
        unreadable=scanned.unreadable,
        labelled=label_matching is not None,
        label_matching=label_matching,
        label_map=label_map,
        resolution=min(shape),
        shape=shape,
        copies=scanned.copies,
        fingerprint=fingerprint(split) if source.origin in ("local", "memory") else None,
    )
