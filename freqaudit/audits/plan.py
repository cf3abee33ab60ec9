"""What an audit would cost, for `--dry-run`."""

import time
from dataclasses import dataclass

from torch import Tensor

from freqaudit.audits.inputs import Inputs
from freqaudit.contract.classifier import Classifier
from freqaudit.contract.probe import Probe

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


def plan(inputs: Inputs, probes: dict[str, Probe], passes: dict[str, int], processes: int) -> Plan:
    """The images have been read, and the model is timed on some of them."""
    reading, count, model = time.perf_counter() - inputs.started, inputs.dataset.images, inputs.classifier
    models = {CLEAN: model} | {name: model.for_probe(probes[name]) for name in passes}
    images = inputs.pixels.load([index % count for index in range(model.batch_size)])
    by_precision = {own.precision: own for own in models.values()}
    rates = {precision: _passes_a_second(own, images) for precision, own in by_precision.items()}
    passes = {CLEAN: count * len(rates)} | passes
    devices = processes if model.device.type == "cuda" else 1  # CPU ranks share the same cores.
    seconds = {name: own / rates[models[name].precision] / devices for name, own in passes.items()}
    return Plan(count, inputs.dataset.shape, model.batch_size, processes, passes, {"reading images": reading} | seconds)


def _passes_a_second(model: Classifier, images: Tensor) -> float:
    model(images).cpu()  # The first batch also pays for setting up the kernels.
    started, count = time.perf_counter(), 0
    while (seconds := time.perf_counter() - started) < _SECONDS_TO_TIME:
        count += len(model(images).cpu())
    return count / seconds
