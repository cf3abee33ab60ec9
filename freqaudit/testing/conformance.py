"""`check_probe`: whether a probe keeps the promises that the engine makes for it."""

import copy
import json
import shutil
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
from torch import Tensor

from freqaudit.api import audit
from freqaudit.base.errors import describe
from freqaudit.contract.batch import Batch
from freqaudit.contract.preprocessing import Preprocessing
from freqaudit.contract.probe import Probe, section_of
from freqaudit.engine.sweeps.columns import ITEM
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Part, Store
from freqaudit.report.report import Report
from freqaudit.report.run_folder import STORE
from freqaudit.testing.differences import row_difference, section_difference
from freqaudit.testing.gpu import pretend_gpu
from freqaudit.testing.known_answers import SIDE, SmallNetwork, textures

_UNUSED_GPU = 99  # A probe may keep tensors by device, and a real GPU must never be given the pretend one's.
_OUR_CODE = tuple(str(Path(__file__).parents[1] / package) for package in ("audits", "engine", "models", "base"))
_ADVICE = {
    "changes its inputs": "Work on a copy: write `images + x`, not `images += x`, and avoid methods that end in _.",
    "gives another result each time": (
        "Take random numbers from batch.generators(tag) or run.generator(tag), and keep nothing between audits."
    ),
    "depends on the batch size": (
        "Each image's rows must come from that image alone. For a mean over images use run.mean, for pairs "
        "run.sweep(pairs=...), and for random numbers batch.generators(tag)."
    ),
    "does not summarise from its stored rows": (
        "summarize may use only its rows and the probe's fields. Yield what it needs as a column, and seed its draws "
        "with SampleInfo.of(rows).seed."
    ),
    "depends on how the images are shared among processes": (
        "Each process sees only some of the images, so measure must not count them or remember earlier ones. "
        "batch.positions gives their places in the sample."
    ),
    "does not work on a GPU": (
        "Make tensors beside the images, with batch.on_device(array) or device=batch.images.device, and copy them "
        "with .cpu() before NumPy or Pillow reads them."
    ),
    "does not survive a resume": (
        "A resumed audit reads stored rows in place of calling measure, so collect must use only what run.sweep "
        "returns, and must give it the same arguments each time."
    ),
}


def check_probe(probe: Probe | type[Probe], model: Any = None, dataset: Any = None, **options: Any) -> Report:
    """Raise AssertionError, with what is wrong and what to do, unless the probe is sound. Returns its audit.

    It audits a small network on 13 images of 32 pixels, several times. For a probe that needs others, pass `model`
    and `dataset`, with any options of `freqaudit.audit`.
    """
    __tracebackhide__ = True
    probe = probe() if isinstance(probe, type) else probe
    if model is None:
        model, options = SmallNetwork(), {"preprocessing": Preprocessing(SIDE, (0, 0, 0), (1, 1, 1))} | options
    dataset = textures(seed=0) if dataset is None else dataset
    usual = {"device": "cpu", "processes": 1, "batch_size": 5, "allow_chance": True, "progress": False} | options

    def run(**changes: Any) -> Report:
        return audit(model, dataset, probes=[copy.deepcopy(probe)], **usual | changes)  # type: ignore[call-overload]

    with TemporaryDirectory(prefix="freqaudit-") as scratch:
        first = _check_inputs(probe, lambda: run(out=Path(scratch, "first")))
        for fault, difference in _differences(probe, first, run, Path(scratch)):
            if difference:
                raise _fault(probe, fault, difference)
    return Report(first.results, first.rows)


def _differences(probe: Probe, first: Report, run: Callable[..., Report], scratch: Path) -> Iterator[tuple[str, str]]:
    name = probe.name

    def against(other: Report, case: str) -> str:
        found = f"it fails ({describe(other.failures[name])})" if other.failures else ""
        found = found or row_difference(first.rows[name], other.rows[name])
        found = found or section_difference(first.results.probes[name], other.results.probes[name])
        return found and f"{case}, {found}"

    yield "gives another result each time", against(run(), "On a second audit")
    for size in (1, 64):
        yield "depends on the batch size", against(run(batch_size=size), f"With batches of {size} in place of 5")
    with pretend_gpu(_UNUSED_GPU) as gpu:
        on_gpu = run(device=str(gpu.device), batch_size=1, out=scratch / "gpu")
    yield "does not work on a GPU", against(on_gpu, "On a pretend one, which keeps CUDA's rules")
    _warn_of_waits(probe, gpu.waits, first.results.dataset.images)
    run(seed=first.results.run.seed + 1, limit=max(2, first.results.dataset.images // 2))  # Spoils what it remembers.
    yield from _summary_differences(probe, Report.load(scratch / "first"))
    yield "depends on how the images are shared among processes", against(run(processes=2), "On two processes")
    again = run(out=scratch / "first")
    yield "does not survive a resume", against(again, "With all of its rows stored")
    if passes := again.results.run.forward_passes:
        yield "does not survive a resume", f"With all of its rows stored, it made {passes:,} passes again"
    _forget_half(Store(scratch / "first" / STORE))
    yield "does not survive a resume", against(run(out=scratch / "first"), "With half of its rows stored")


def _warn_of_waits(probe: Probe, waits: Mapping[str, int], batches: int) -> None:
    """It only costs speed, and a probe that needs Pillow or NumPy can't avoid it."""
    if lines := [line for line, count in waits.items() if count >= batches and not line.startswith(_OUR_CODE)]:
        warnings.warn(
            f"{probe.name} makes a GPU wait for each batch, at {', '.join(lines)}. Yield tensors as they are, without "
            ".cpu(), .item() or an `if` on them, and make new ones with batch.on_device(array).",
            stacklevel=4,
        )


def _summary_differences(probe: Probe, stored: Report) -> Iterator[tuple[str, str]]:
    record, rows = stored.results.probes[probe.name], stored.rows[probe.name].copy()
    try:
        again = section_of(type(probe)(**json.loads(json.dumps(record.settings))), rows)
        found = section_difference(record, again)
    except Exception as error:
        found = f"it fails ({describe(error)})"
    yield "does not summarise from its stored rows", found and f"Made anew from its settings and given them, {found}"
    if found := row_difference(stored.rows[probe.name], rows):
        yield "changes its inputs", f"summarize alters its rows: {found}"


def _check_inputs(probe: Probe, run: Callable[[], Report]) -> Report:
    with _watching() as watched:
        report = run()
    if report.failures:
        error = report.failures[probe.name]
        raise AssertionError(f"{probe.name} fails: {describe(error)}.") from error
    for name, tensor, before in watched.values():
        if not tensor.detach().equal(before):
            raise _fault(probe, "changes its inputs", f"It alters {name}")
    return report


@contextmanager
def _watching() -> Iterator[dict[int, tuple[str, Tensor, Tensor]]]:
    """Each tensor that the engine hands out, with a copy from before the probe had it."""
    watched: dict[int, tuple[str, Tensor, Tensor]] = {}
    make = StoredRun.batch

    def batch(run: StoredRun, *arguments: Any) -> Batch:
        made = make(run, *arguments)
        names = ("images", "labels", "clean_logits") if made.has_classes else ("images", "clean_outputs")
        tensors = {f"batch.{name}": getattr(made, name) for name in names}
        tensors |= {f"the model's {name}": weight for name, weight in run.model.network.original.named_parameters()}
        for name, tensor in tensors.items():
            if id(tensor) not in watched:
                watched[id(tensor)] = name, tensor, tensor.detach().clone()
        return made

    with patch.object(StoredRun, "batch", batch):
        yield watched


def _forget_half(store: Store) -> None:
    """Leave what an interrupted run might have."""
    for job in [folder for folder in store.folder.iterdir() if folder.is_dir()]:
        parts = list(store.parts(job.name))
        shutil.rmtree(job)
        for part in parts:
            if ITEM in part.table.column_names and (kept := part.items[: len(part.items) // 2]):
                store.add(job.name, Part(kept, 0, part.table.filter(pa.array(np.isin(part.table[ITEM], kept)))))


def _fault(probe: Probe, fault: str, evidence: str) -> AssertionError:
    return AssertionError(f"{probe.name} {fault}. {evidence}. {_ADVICE[fault]}")
