"""What an audit would cost, and how precise it would be: for `--dry-run`, `--time` and `--within`."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import ndtri

from freqaudit import stats
from freqaudit.audits.inputs import Inputs
from freqaudit.base.devices import wait_for
from freqaudit.base.files import scratch_folder
from freqaudit.contract.probe import Probe, Run
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Store

READING, CLEAN, REPORTING = "reading images", "clean predictions", "writing the report"
SECONDS_TO_TIME = 1.5
_WIDEST_DEVIATION = 0.53  # Of one image's outcome. That of a rate is at most 0.5, and of a drop a little more.
_SECONDS_TO_REPORT = 0.45  # For a probe: its bootstraps, figures and pictures.
_SECONDS_A_ROW = 4e-6


@dataclass(frozen=True)
class Plan:
    """Passes and seconds by probe, after "reading images" and "clean predictions". Stored rows are not counted."""

    images: int
    shape: tuple[int, int]
    batch_size: int
    processes: int
    passes: dict[str, int]
    seconds: dict[str, float]
    within: dict[str, float]
    """How far, at most, the intervals of its headline rates and drops will reach to either side. 0.02 is 2 points."""


@dataclass(frozen=True)
class Speeds:
    """Measured on one process."""

    seconds_an_image: float
    """To read it."""
    seconds_a_pass: dict[str, float]
    """By probe, with the work around the model. A probe that made too few passes to time has the clean images'."""
    devices: int

    def seconds(self, images: int, passes: Mapping[str, int]) -> dict[str, float]:
        costs = self.seconds_a_pass
        measuring = {name: count * costs.get(name, costs[CLEAN]) / self.devices for name, count in passes.items()}
        reporting = _SECONDS_TO_REPORT * (len(passes) - 1) + _SECONDS_A_ROW * sum(passes.values())
        return {READING: images * self.seconds_an_image / self.devices} | measuring | {REPORTING: reporting}


def plan(inputs: Inputs, probes: dict[str, Probe], passes: dict[str, int], processes: int) -> Plan:
    speeds, count = measure_speeds(inputs, probes, processes, SECONDS_TO_TIME), inputs.dataset.images
    with scratch_folder() as scratch:
        run = inputs.start_run(Store(scratch))
        within = {name: reach(levels) / count**0.5 for name, levels in rival_levels(probes, run).items()}
    passes = clean_passes(count, probes, inputs) | passes
    seconds = speeds.seconds(count, passes)
    return Plan(count, inputs.dataset.shape, inputs.classifier.batch_size, processes, passes, seconds, within)


def can_run(probe: Probe, run: Run) -> bool:
    return run.info.has_classes or not probe.needs_classes(run)


def clean_passes(images: int, probes: Mapping[str, Probe], inputs: Inputs) -> dict[str, int]:
    model = inputs.classifier
    precisions = {model.precision, *map(model.precision_for, probes.values())}
    return {CLEAN: images * len(precisions) + inputs.model.head_images}


def rival_levels(probes: Mapping[str, Probe], run: Run) -> dict[str, int]:
    levels = {CLEAN: int(run.info.labelled)} | {name: probe.rival_levels(run) for name, probe in probes.items()}
    return {name: count for name, count in levels.items() if count}


def reach(levels: int) -> float:
    """Of the interval for the worst of these levels, times the root of the number of images."""
    return float(ndtri((1 + stats.simultaneous(levels)) / 2)) * _WIDEST_DEVIATION


def measure_speeds(inputs: Inputs, probes: Mapping[str, Probe], processes: int, seconds: float) -> Speeds:
    """The images have been read. Each probe really runs on a few of them, for about that many seconds."""
    reading = (time.perf_counter() - inputs.started) / (inputs.dataset.sampled + inputs.model.head_images)
    model, rows = inputs.classifier, inputs.pixels.sample.rows
    images = inputs.pixels.load([index % len(rows) for index in range(model.batch_size)])

    def clean() -> None:
        while True:
            model(images)

    with scratch_folder() as scratch:
        costs = {CLEAN: _seconds_a_pass(inputs, clean, seconds) or seconds}
        # Enough images to keep a probe busy, and so few that their clean predictions take no longer.
        run = inputs.start_run(Store(scratch), rows[: max(8, int(seconds / 2 / costs[CLEAN]))])
        for name, probe in probes.items():
            StoredRun(run.sample, model.for_probe(probe)).run_clean_images()
            if cost := _seconds_a_pass(inputs, partial(run.rows, probe), seconds):
                costs[name] = cost
    return Speeds(reading, costs, processes if model.device.type == "cuda" else 1)  # CPU ranks share the same cores.


class _TimeIsUp(BaseException):
    """A probe's `except Exception` must not stop it."""


def _seconds_a_pass(inputs: Inputs, work: Callable[[], object], seconds: float) -> float | None:
    """From the later passes, since the first also set up kernels and come in smaller batches."""
    network, marks = inputs.classifier.network, [(time.perf_counter(), 0)]

    def mark(count: int) -> None:
        wait_for(network.device)
        marks.append((time.perf_counter(), marks[-1][1] + count))
        if marks[-1][0] - marks[0][0] > seconds:
            raise _TimeIsUp

    usual, network.on_passes = network.on_passes, mark
    try:
        with suppress(_TimeIsUp, Exception):  # A probe that fails will do so in the audit, where the others go on.
            work()
    finally:
        network.on_passes = usual
    times, passes = np.array(marks).T
    if passes[-1] == 0:
        return None
    start = min(int(np.searchsorted(passes, passes[-1] / 3)), len(marks) - 2)
    return float((times[-1] - times[start]) / (passes[-1] - passes[start]))
