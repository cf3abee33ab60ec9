"""What an audit would cost, for `--dry-run`."""

import time
from dataclasses import dataclass

from freqaudit.engine.prepare import Prepared
from freqaudit.probe import Probe
from freqaudit.results import Precision

CLEAN = "clean predictions"
_SECONDS_TO_TIME = 3


@dataclass(frozen=True)
class Plan:
    """Passes and seconds by probe, after "reading images" and "clean predictions". Stored rows are not counted."""

    images: int
    shape: tuple[int, int]
    batch_size: int
    processes: int
    passes: dict[str, int]
    seconds: dict[str, float]


def plan(prepared: Prepared, probes: dict[str, Probe], passes: dict[str, int], processes: int) -> Plan:
    """The images have been read, and the model is timed on some of them."""
    run, reading = prepared.run, time.perf_counter() - prepared.started
    precisions = {CLEAN: run.model.precision} | {name: run.precision_of(probes[name]) for name in passes}
    rates = {precision: _passes_a_second(prepared, precision) for precision in set(precisions.values())}
    passes = {CLEAN: len(run) * len(rates)} | passes
    devices = processes if run.model.device.type == "cuda" else 1  # CPU ranks share the same cores.
    seconds = {name: count / rates[precisions[name]] / devices for name, count in passes.items()}
    return Plan(len(run), run.shape, run.model.batch_size, processes, passes, {"reading images": reading} | seconds)


def _passes_a_second(prepared: Prepared, precision: Precision) -> float:
    model = prepared.run.model
    images = prepared.pixels.load([index % len(prepared.run) for index in range(model.batch_size)])
    model.precision = precision
    model(images).cpu()  # The first batch also pays for setting up the kernels.
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _SECONDS_TO_TIME:
        count += len(model(images).cpu())
    return count / seconds
