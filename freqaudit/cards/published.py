"""The results that go to the Hub: small, and without the name of any of the dataset's files."""

import json
from collections import Counter
from typing import Any

from freqaudit.base.limits import MOST_PUBLISHED_BYTES
from freqaudit.base.redaction import redact
from freqaudit.contract.results import Results
from freqaudit.report.public import public_results

_FORMAT = "published-1"  # It has other keys than a run's results.json, whose formats are numbers.
_ABOUT = (
    "A summary of a freqaudit run, for publication. It has every metric, but nothing about single images, so it can't "
    "be opened as a run. `freqaudit verify` repeats the audit from the model's card."
)
_NAMES_IMAGES = {"id", "partner_id"}
_ROOM_FOR_THE_LIST = 2000


def published_results(results: Results) -> bytes:
    """Every metric stays. `left_out` names what does not: tables of single images, then the largest parts."""
    record = public_results(results).model_dump(mode="json")
    datasets = [record["dataset"], *([record["experiment"]["training"]] if results.experiment else [])]
    for dataset in datasets:
        dataset["unreadable_causes"] = Counter(dataset.pop("unreadable").values())
    parts = {"dataset.label_map": (record["dataset"], "label_map")}
    parts |= {"run.options.class_names": (record["run"]["options"], "class_names")}
    if results.beside:
        theirs = record["beside"]["results"]
        parts |= {"beside.results.dataset.label_map": (theirs["dataset"], "label_map")}
        parts |= {"beside.results.run.options.class_names": (theirs["run"]["options"], "class_names")}
    left_out = []
    for name, probe in record["probes"].items():
        for table, rows in list(probe["tables"].items()):
            if rows and rows[0].keys() & _NAMES_IMAGES:
                left_out.append(f"probes.{name}.tables.{table}")
                del probe["tables"][table]
            else:
                parts[f"probes.{name}.tables.{table}"] = probe["tables"], table
    sizes = {path: len(_encoded(owner[key])) for path, (owner, key) in parts.items()}
    size = len(_encoded(record))
    for path in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if size > MOST_PUBLISHED_BYTES - _ROOM_FOR_THE_LIST:
            owner, key = parts[path]
            del owner[key]
            size -= sizes[path]
            left_out.append(path)
    return _encoded({"about": _ABOUT} | record | {"format": _FORMAT, "left_out": left_out}) + b"\n"


def _encoded(value: Any) -> bytes:
    return redact(json.dumps(value, ensure_ascii=False, separators=(",", ":"))).encode()
