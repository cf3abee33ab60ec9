"""What an audit would cost, and how precise it would be: for `--dry-run`, `--time` and `--within`."""

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from scipy.special import ndtri

from freqaudit import stats
from freqaudit.audits.inputs import Inputs
from freqaudit.base.devices import wait_for
from freqaudit.base.files import scratch_folder
from freqaudit.contract.probe import Probe, Run
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Store

# The steps of an audit besides its probes.
READING = "reading images"
CLEAN = "clean predictions"
REPORTING = "writing the report"

SECONDS_TO_TIME = 1.5
"""How long a dry run spends on timing the model, and then each probe."""
_WIDEST_DEVIATION = 0.53
"""The largest standard deviation of one image's outcome. A rate's is at most 0.5, and a drop's a little more."""
_SECONDS_TO_REPORT = 0.45
"""How long one probe's bootstraps, figures and pictures take."""
_SECONDS_A_ROW = 4e-6
"""What each row adds to the time for the report. Each pass is taken to give one row."""
_FEWEST_IMAGES_TO_TIME = 8


@dataclass(frozen=True)
class Plan:
    """What a dry run returns. Its dicts are by step: each probe, and those before and after the probes.

    It counts all of the work, even if some rows are stored already.
    """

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
    """How fast one process works, as it was measured."""

    seconds_to_read_an_image: float
    seconds_a_pass: dict[str, float]
    """The time for one pass, under `CLEAN` for the model alone, and under each probe's name with its own work too.

    A probe that made no pass while it was timed has no entry.
    """
    devices: int
    """How many share the work."""

    def seconds(self, images: int, passes: Mapping[str, int]) -> dict[str, float]:
        """Return how long each step of an audit would take. `passes` are by step, with the clean predictions."""
        seconds = {READING: images * self.seconds_to_read_an_image / self.devices}
        for step, count in passes.items():
            seconds_a_pass = self.seconds_a_pass.get(step, self.seconds_a_pass[CLEAN])
            seconds[step] = count * seconds_a_pass / self.devices
        probes = len(passes) - 1  # Every step but the clean predictions is a probe.
        seconds[REPORTING] = _SECONDS_TO_REPORT * probes + _SECONDS_A_ROW * sum(passes.values())
        return seconds


def plan(inputs: Inputs, probes: dict[str, Probe], probes_passes: dict[str, int], processes: int) -> Plan:
    """Return the plan of an audit with these probes. Each is run for a moment, to time it."""
    images = inputs.dataset.images
    speeds = measure_speeds(inputs, probes, processes, SECONDS_TO_TIME)
    with scratch_folder() as scratch:
        levels_by_step = rival_levels(probes, inputs.start_run(Store(scratch)))
    passes = clean_passes(images, probes, inputs) | probes_passes
    return Plan(
        images=images,
        shape=inputs.dataset.shape,
        batch_size=inputs.classifier.batch_size,
        processes=processes,
        passes=passes,
        seconds=speeds.seconds(images, passes),
        within={step: width_factor(levels) / images**0.5 for step, levels in levels_by_step.items()},
    )


def can_run(probe: Probe, run: Run) -> bool:
    """Return False for a probe that needs classes, if the model is a backbone without labels."""
    return run.info.has_classes or not probe.needs_classes(run)


def clean_passes(images: int, probes: Mapping[str, Probe], inputs: Inputs) -> dict[str, int]:
    """Return the passes before any probe: the sample once in each precision, and the images for a backbone's head."""
    model = inputs.classifier
    precisions = {model.precision, *map(model.precision_for, probes.values())}
    return {CLEAN: images * len(precisions) + inputs.model.head_images}


def rival_levels(probes: Mapping[str, Probe], run: Run) -> dict[str, int]:
    """Return, for each step that gives a rate, over how many levels its headline takes the worst."""
    levels = {CLEAN: 1} if run.info.labelled else {}
    for name, probe in probes.items():
        count = probe.rival_levels(run)
        if count > 0:
            levels[name] = count
    return levels


def width_factor(levels: int) -> float:
    """Return c such that the widest 95% interval on n images is ±c/√n, for the worst of so many levels.

    c = z × σ, where z is the normal quantile at which all of the levels' intervals hold together, and σ is the
    largest standard deviation that one image's outcome can have.
    """
    z = float(ndtri((1 + stats.simultaneous(levels)) / 2))
    return z * _WIDEST_DEVIATION


def measure_speeds(inputs: Inputs, probes: Mapping[str, Probe], processes: int, seconds: float) -> Speeds:
    """Return the speeds, from running the model alone and then each probe for about `seconds` each.

    The inputs must just have been opened, since all the time since `inputs.started` is put down to reading images.
    """
    images_read = inputs.dataset.sampled + inputs.model.head_images
    seconds_to_read_an_image = (time.perf_counter() - inputs.started) / images_read
    model = inputs.classifier
    rows = inputs.pixels.sample.rows
    full_batch = inputs.pixels.load([index % len(rows) for index in range(model.batch_size)])

    def run_the_model_forever() -> None:
        while True:
            model(full_batch)

    seconds_a_pass = {CLEAN: _seconds_a_pass(inputs, run_the_model_forever, seconds) or seconds}
    # Take as many images as the model gets through in half the time. That keeps a probe busy, and their clean
    # predictions, which are made before its timing starts, stay quick.
    images = max(_FEWEST_IMAGES_TO_TIME, int(seconds / 2 / seconds_a_pass[CLEAN]))
    with scratch_folder() as scratch:
        run = inputs.start_run(Store(scratch), rows[:images])
        for name, probe in probes.items():
            StoredRun(run.context, model.for_probe(probe)).run_clean_images()
            measured = _seconds_a_pass(inputs, partial(run.rows, probe), seconds)
            if measured:
                seconds_a_pass[name] = measured
    devices = processes if model.device.type == "cuda" else 1  # CPU ranks share the same cores.
    return Speeds(seconds_to_read_an_image, seconds_a_pass, devices)


class _TimeIsUp(BaseException):
    """Ends a probe that is being timed. It is no `Exception`, so that the probe can't catch it by accident."""


def _seconds_a_pass(inputs: Inputs, work: Callable[[], object], seconds: float) -> float | None:
    """Do the work until the first batch that ends after `seconds`. Return the time a pass took, or None without any.

    The first third of the passes is not counted, since those also set up kernels and come in smaller batches.
    """
    network = inputs.classifier.network
    times = [time.perf_counter()]
    passes_so_far = [0]

    def after_a_batch(passes: int) -> None:
        wait_for(network.device)
        times.append(time.perf_counter())
        passes_so_far.append(passes_so_far[-1] + passes)
        if times[-1] - times[0] > seconds:
            raise _TimeIsUp

    usual_callback = network.on_passes
    network.on_passes = after_a_batch
    try:
        with suppress(_TimeIsUp, Exception):  # A probe that fails will do so in the audit, where the others go on.
            work()
    finally:
        network.on_passes = usual_callback
    total = passes_so_far[-1]
    if total == 0:
        return None
    # Both lists have an entry for the start, and then one for the end of each batch. The last batch always counts.
    start_of_last_batch = len(times) - 2
    start = min(bisect_left(passes_so_far, total / 3), start_of_last_batch)
    return (times[-1] - times[start]) / (total - passes_so_far[start])
