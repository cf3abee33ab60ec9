"""The results that go to the Hub: small, and without the name of any of the dataset's files."""

import json
from collections import Counter
from typing import Any

from freqaudit.base.limits import MOST_PUBLISHED_BYTES
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.report.public import public_results
from freqaudit.report.subject import subject_of

_KeyPath = tuple[str, ...]
"""The keys that lead to a part of the results' JSON."""

_FORMAT = "published-1"  # It has other keys than a run's results.json, whose formats are numbers.
_ABOUT = (
    "A summary of a freqaudit run, for publication. It has every metric, but nothing about single images, so it can't "
    "be opened as a run. `freqaudit verify` repeats the audit from the model's card."
)
_IMAGE_ID_COLUMNS = {"id", "partner_id"}
_CLASS_LISTS: tuple[_KeyPath, ...] = (("dataset", "label_map"), ("run", "options", "class_names"))
_BYTES_FOR_LEFT_OUT = 2000  # This much room is kept for `left_out` and the other keys that are added last.


def published_results(results: Results) -> bytes:
    """Return the results.json to upload.

    Every metric stays. The tables that name single images are dropped, and so are the largest other tables and lists
    of classes while the file is too large. Its key `left_out` lists all that was dropped.
    """
    record = public_results(results).model_dump(mode="json")
    for path in subject_of(results).dataset_paths:
        dataset = _part_at(record, path)
        dataset["unreadable_causes"] = Counter(dataset.pop("unreadable").values())
    left_out = _drop_tables_of_images(record)
    left_out += _drop_largest_parts(record)
    ending = {"format": _FORMAT, "left_out": [".".join(path) for path in left_out]}
    return _encoded({"about": _ABOUT} | record | ending) + b"\n"


def _drop_tables_of_images(record: dict[str, Any]) -> list[_KeyPath]:
    """Delete the tables that name single images, and return their paths."""
    dropped = []
    for path in _table_paths(record):
        rows = _part_at(record, path)
        if rows and rows[0].keys() & _IMAGE_ID_COLUMNS:
            _delete_part(record, path)
            dropped.append(path)
    return dropped


def _drop_largest_parts(record: dict[str, Any]) -> list[_KeyPath]:
    """Delete tables and lists of classes, the largest first, until the record is small enough. Return their paths."""
    dispensable = list(_CLASS_LISTS)
    if record.get("beside"):
        dispensable += [("beside", "results", *path) for path in _CLASS_LISTS]
    dispensable += _table_paths(record)
    sizes = {path: len(_encoded(_part_at(record, path))) for path in dispensable}
    total_size = len(_encoded(record))
    dropped = []
    for path in sorted(sizes, key=lambda path: sizes[path], reverse=True):
        if total_size <= MOST_PUBLISHED_BYTES - _BYTES_FOR_LEFT_OUT:
            break
        _delete_part(record, path)
        total_size -= sizes[path]
        dropped.append(path)
    return dropped


def _table_paths(record: dict[str, Any]) -> list[_KeyPath]:
    return [("probes", name, "tables", table) for name, probe in record["probes"].items() for table in probe["tables"]]


def _part_at(record: dict[str, Any], path: _KeyPath) -> Any:
    part = record
    for key in path:
        part = part[key]
    return part


def _delete_part(record: dict[str, Any], path: _KeyPath) -> None:
    parent = _part_at(record, path[:-1])
    del parent[path[-1]]


def _encoded(value: Any) -> bytes:
    return redact(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
