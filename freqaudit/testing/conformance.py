"""`check_probe`: whether a probe keeps the promises that the engine makes for it."""

import copy
import json
import shutil
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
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

__tracebackhide__ = True  # pytest then shows a fault at the line of the author's test.

_UNUSED_GPU = 99
"""The pretend GPU's index. A probe may keep tensors by device, and a real GPU must never get the pretend one's."""
_OUR_CODE = tuple(str(Path(__file__).parents[1] / package) for package in ("audits", "engine", "models", "base"))


@dataclass(frozen=True)
class _Fault:
    """One way in which a probe can be unsound."""

    statement: str
    """A sentence that names the fault, with {probe} for the probe's name."""
    advice: str

    def error(self, probe: Probe, evidence: str) -> AssertionError:
        return AssertionError(f"{self.statement.format(probe=probe.name)} {evidence}. {self.advice}")


_CHANGES_ITS_INPUTS = _Fault(
    statement="{probe} changes its inputs.",
    advice="Work on a copy: write `images + x`, not `images += x`, and avoid methods that end in _.",
)
_DOES_NOT_REPEAT = _Fault(
    statement="{probe} gives another result each time.",
    advice="Take random numbers from batch.generators(tag) or run.generator(tag), and keep nothing between audits.",
)
_DEPENDS_ON_BATCHES = _Fault(
    statement="{probe} depends on the batch size.",
    advice=(
        "Each image's rows must come from that image alone. For a mean over images use run.mean, for pairs "
        "run.sweep(pairs=...), and for random numbers batch.generators(tag)."
    ),
)
_FAILS_ON_A_GPU = _Fault(
    statement="{probe} does not work on a GPU.",
    advice=(
        "Make tensors beside the images, with batch.on_device(array) or device=batch.images.device, and copy them "
        "with .cpu() before NumPy or Pillow reads them."
    ),
)
_SUMMARISES_FROM_MEMORY = _Fault(
    statement="{probe} does not summarise from its stored rows.",
    advice=(
        "summarize may use only its rows and the probe's fields. Yield what it needs as a column, and seed its draws "
        "with SampleInfo.of(rows).seed."
    ),
)
_DEPENDS_ON_PROCESSES = _Fault(
    statement="{probe} depends on how the images are shared among processes.",
    advice=(
        "Each process sees only some of the images, so measure must not count them or remember earlier ones. "
        "batch.positions gives their places in the sample."
    ),
)
_DOES_NOT_RESUME = _Fault(
    statement="{probe} does not survive a resume.",
    advice=(
        "A resumed audit reads stored rows in place of calling measure, so collect must use only what run.sweep "
        "returns, and must give it the same arguments each time."
    ),
)


def check_probe(probe: Probe | type[Probe], model: Any = None, dataset: Any = None, **options: Any) -> Report:
    """Return the probe's audit if it is sound. Otherwise raise AssertionError, with what is wrong and what to do.

    It audits a small network on 13 images of 32 pixels, several times. For a probe that needs others, pass `model`
    and `dataset`, with any options of `freqaudit.audit`.
    """
    if isinstance(probe, type):
        probe = probe()
    if model is None:
        model = SmallNetwork()
        options = {"preprocessing": Preprocessing(SIDE, mean=(0, 0, 0), std=(1, 1, 1))} | options
    if dataset is None:
        dataset = textures(seed=0)
    usual = {"device": "cpu", "processes": 1, "batch_size": 5, "allow_chance": True, "progress": False} | options

    def run_audit(**changes: Any) -> Report:
        return audit(model, dataset, probes=[copy.deepcopy(probe)], **usual | changes)  # type: ignore[call-overload]

    with TemporaryDirectory(prefix="freqaudit-") as scratch:
        checker = _Checker(probe, run_audit, Path(scratch))
        checker.check_repeating()
        checker.check_batch_sizes()
        checker.check_gpu()
        checker.check_summary()
        checker.check_processes()
        checker.check_resuming()
    return Report(checker.first.results, checker.first.rows)


class _Checker:
    """Audits with a probe once, and then in other ways that must give the same. Each check raises if they do not."""

    def __init__(self, probe: Probe, run_audit: Callable[..., Report], scratch: Path) -> None:
        self._probe = probe
        self._run_audit = run_audit
        self._first_folder = scratch / "first"
        self._gpu_folder = scratch / "gpu"
        self.first = self._audit_and_check_inputs()

    def _audit_and_check_inputs(self) -> Report:
        """Return the first audit, if the probe finishes it and alters none of the tensors that it is given."""
        with _recording_inputs() as inputs:
            report = self._run_audit(out=self._first_folder)
        if report.failures:
            error = report.failures[self._probe.name]
            raise AssertionError(f"{self._probe.name} fails: {describe(error)}.") from error
        for given in inputs.values():
            if not given.tensor.detach().equal(given.original):
                raise _CHANGES_ITS_INPUTS.error(self._probe, f"It alters {given.name}")
        return report

    def check_repeating(self) -> None:
        self._require_same(self._run_audit(), _DOES_NOT_REPEAT, case="On a second audit")

    def check_batch_sizes(self) -> None:
        for size in (1, 64):
            report = self._run_audit(batch_size=size)
            self._require_same(report, _DEPENDS_ON_BATCHES, case=f"With batches of {size}")

    def check_gpu(self) -> None:
        """Check the probe on a pretend GPU, and warn if a line of it makes the host wait for the GPU in every batch.

        Waiting is no fault: it only costs speed, and a probe that needs Pillow or NumPy can't avoid it.
        """
        with pretend_gpu(_UNUSED_GPU) as gpu:
            report = self._run_audit(device=str(gpu.device), batch_size=1, out=self._gpu_folder)
        self._require_same(report, _FAILS_ON_A_GPU, case="On a pretend one, which keeps CUDA's rules")
        batches = self.first.results.dataset.images  # Each batch held one image.
        lines = [line for line, waits in gpu.waits.items() if waits >= batches and not line.startswith(_OUR_CODE)]
        if lines:
            warnings.warn(
                f"{self._probe.name} makes a GPU wait for each batch, at {', '.join(lines)}. Yield tensors as they "
                "are, without .cpu(), .item() or an `if` on them, and make new ones with batch.on_device(array).",
                stacklevel=3,
            )

    def check_summary(self) -> None:
        """Check that the stored settings and rows are enough to make the section again, and that it alters no row."""
        probe = self._probe
        results = self.first.results
        # An audit of another sample spoils whatever the probe remembers of the first.
        self._run_audit(seed=results.run.seed + 1, limit=max(2, results.dataset.images // 2))
        stored = Report.load(self._first_folder)
        record = stored.results.probes[probe.name]
        rows = stored.rows[probe.name].copy()
        try:
            new_probe = type(probe)(**json.loads(json.dumps(record.settings)))
            difference = section_difference(record, section_of(new_probe, rows))
        except Exception as error:
            difference = _failure(error)
        if difference:
            raise _SUMMARISES_FROM_MEMORY.error(probe, f"Made anew from its settings and given them, {difference}")
        alteration = row_difference(stored.rows[probe.name], rows)
        if alteration:
            raise _CHANGES_ITS_INPUTS.error(probe, f"summarize alters its rows: {alteration}")

    def check_processes(self) -> None:
        self._require_same(self._run_audit(processes=2), _DEPENDS_ON_PROCESSES, case="On two processes")

    def check_resuming(self) -> None:
        """Repeat the first audit in its folder: with all of its rows stored, and then with half of them."""
        repeated = self._run_audit(out=self._first_folder)
        self._require_same(repeated, _DOES_NOT_RESUME, case="With all of its rows stored")
        passes = repeated.results.run.forward_passes
        if passes:
            raise _DOES_NOT_RESUME.error(self._probe, f"With all of its rows stored, it made {passes:,} passes again")
        _forget_half(Store(self._first_folder / STORE))
        resumed = self._run_audit(out=self._first_folder)
        self._require_same(resumed, _DOES_NOT_RESUME, case="With half of its rows stored")

    def _require_same(self, report: Report, fault: _Fault, case: str) -> None:
        """Raise the fault unless the report agrees with the first. `case` says how its audit differed."""
        difference = _report_difference(self.first, report, self._probe.name)
        if difference:
            raise fault.error(self._probe, f"{case}, {difference}")


def _report_difference(first: Report, second: Report, name: str) -> str:
    """Return where the second report of the probe `name` first differs, or an empty text."""
    if second.failures:
        return _failure(second.failures[name])
    in_rows = row_difference(first.rows[name], second.rows[name])
    if in_rows:
        return in_rows
    return section_difference(first.results.probes[name], second.results.probes[name])


def _failure(error: BaseException) -> str:
    return f"it fails ({describe(error)})"


@dataclass(frozen=True)
class _Input:
    """A tensor that the engine handed to the probe."""

    name: str
    tensor: Tensor
    original: Tensor
    """A copy from before the probe had it."""


@contextmanager
def _recording_inputs() -> Iterator[dict[int, _Input]]:
    """Yield a dict that gains, by its `id`, every weight and every tensor of a batch that is made within the block."""
    inputs: dict[int, _Input] = {}
    make_batch = StoredRun.batch

    def make_and_record_batch(run: StoredRun, *arguments: Any, **keywords: Any) -> Batch:
        batch = make_batch(run, *arguments, **keywords)
        fields = ("images", "labels", "clean_logits") if batch.has_classes else ("images", "clean_outputs")
        tensors = {f"batch.{field}": getattr(batch, field) for field in fields}
        tensors |= {f"the model's {name}": weight for name, weight in run.model.network.original.named_parameters()}
        for name, tensor in tensors.items():
            if id(tensor) not in inputs:
                inputs[id(tensor)] = _Input(name=name, tensor=tensor, original=tensor.detach().clone())
        return batch

    with patch.object(StoredRun, "batch", make_and_record_batch):
        yield inputs


def _forget_half(store: Store) -> None:
    """Leave what an interrupted run might have: the first half of each part's items, and none of the sums."""
    job_folders = [folder for folder in store.folder.iterdir() if folder.is_dir()]
    for folder in job_folders:
        parts = list(store.parts(folder.name))
        shutil.rmtree(folder)
        for part in parts:
            first_half = part.items[: len(part.items) // 2]
            if first_half and ITEM in part.table.column_names:
                is_in_first_half = pa.array(np.isin(part.table[ITEM], first_half))
                store.add(folder.name, Part(first_half, 0, part.table.filter(is_in_first_half)))
