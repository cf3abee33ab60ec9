"""`--time`: the largest audit that fits, from running each probe for a moment."""

import math
import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from huggingface_hub import constants
from torch import nn

from freqaudit.audits import lifecycle, plan
from freqaudit.audits.inputs import Inputs
from freqaudit.audits.request import Request, Trial
from freqaudit.audits.sizing.size import FEWEST_IMAGES, Size, Sizing, probes_at
from freqaudit.audits.trials import TRIAL_IMAGES, on_trial, trial_of
from freqaudit.base import limits
from freqaudit.base.errors import FatalError, InputError, warn
from freqaudit.base.files import replace_files, scratch_folder
from freqaudit.base.records import Record
from freqaudit.data.sample import drawn_rows
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.store import Store
from freqaudit.models.weights import weights_hash
from freqaudit.report.guard import DEFAULT_PARENT
from freqaudit.report.identity import default_folder_name

_GROWTH = [1.08**step for step in range(200)]  # Each size that is considered is 8% larger than the last.
_MOST_EFFORT = 1000
_OVERSHOOT = 1.05
"""An estimate may exceed --time by this factor: sizes come in steps, and a probe is timed while it is still slow."""
_SHARE_FOR_TIMING = 0.01
"""The share of a model's time that is spent on timing each probe, within the two limits below."""
_LEAST_SECONDS_OF_TIMING = 0.3
_MOST_SECONDS_OF_TIMING = 5
_NO_PART_OF_THE_COMMAND = {"since", "device", "processes", "batch_size", "progress", "overwrite", "dry_run"}
"""The options that may differ between two commands which share a remembered size."""


@dataclass(frozen=True)
class _Estimate:
    """How long one model's audit would take at each size."""

    sizes: list[Size]
    seconds: list[float]
    """The time at each of `sizes`. It ends early, once a size is too slow or needs too many passes."""
    inputs_key: str
    default_folder: str
    trial: Trial


class _RememberedChoice(Record):
    """The size that `--time` chose, and what for. Each list has an entry for each model."""

    size: Size
    inputs_keys: list[str]
    default_folders: list[str]


def size_for_time(requests: Sequence[Request], ranks: Ranks) -> Sizing:
    """Return the largest size at which all of the audits together fit the time.

    A machine's speed varies, so the choice is remembered. Otherwise the same command could not resume.
    """
    first = requests[0]
    assert first.time is not None
    memo = _memo_file(requests, ranks)
    remembered = _sizing_to_resume(memo, requests, ranks)
    if remembered is not None:
        return remembered

    estimates = [_estimate(request, ranks, share_of_the_time=first.time / len(requests)) for request in requests]
    size = _largest_that_fits(estimates, _seconds_already_spent(first), first.time)
    if first.out and not first.dry_run:
        choice = _RememberedChoice(
            size=size,
            inputs_keys=[estimate.inputs_key for estimate in estimates],
            default_folders=[estimate.default_folder for estimate in estimates],
        )
        with suppress(FatalError):  # The cache may be read-only.
            replace_files({memo: choice.model_dump_json().encode()}, memo.parent)
    return Sizing(size, trials={place: estimate.trial for place, estimate in enumerate(estimates)})


def _seconds_already_spent(request: Request) -> float:
    """Return the time since the command began, which counts towards --time."""
    return time.time() - (request.since or 0)


def _seconds_to_load_again(inputs: Inputs, began_loading: float) -> float:
    """Return how long the audit will take to load this model and dataset again: half as long as the first time."""
    return (inputs.started - began_loading) / 2


def _largest_that_fits(estimates: list[_Estimate], already_spent: float, seconds_allowed: float) -> Size:
    """Return the largest size at which the models' times add up to what is allowed. Refuse if there is none."""
    seconds_by_size = zip(*(estimate.seconds for estimate in estimates), strict=False)
    totals = [already_spent + sum(of_each_model) for of_each_model in seconds_by_size]
    if not totals:
        raise InputError(
            f"Even the smallest audit needs over {limits.MOST_PASSES:,} forward passes. Lower the probes' settings."
        )
    sizes_that_fit = sum(total <= _OVERSHOOT * seconds_allowed for total in totals)
    if sizes_that_fit == 0:
        raise InputError(
            f"--time is too short: here the smallest audit takes {timedelta(seconds=math.ceil(totals[0]))}. Allow "
            "that, or choose fewer probes."
        )
    if sizes_that_fit == len(totals):
        warn("Nothing that these probes can do with the split takes that long, so the audit will end sooner.")
    return estimates[0].sizes[sizes_that_fit - 1]


def _estimate(request: Request, ranks: Ranks, share_of_the_time: float) -> _Estimate:
    """Time the probes on a few images, and work out from their passes how long each size would take."""
    assert request.time is not None
    began = time.perf_counter()
    with on_trial(request, ranks) as inputs, scratch_folder() as scratch:
        seconds_to_load = _seconds_to_load_again(inputs, began)
        store = Store(scratch)
        probes = probes_at(Size(images=TRIAL_IMAGES), request, inputs.selection, inputs.start_run(store))
        seconds_of_timing = _SHARE_FOR_TIMING * share_of_the_time
        seconds_of_timing = min(max(seconds_of_timing, _LEAST_SECONDS_OF_TIMING), _MOST_SECONDS_OF_TIMING)
        speeds = plan.measure_speeds(inputs, probes, lifecycle.processes_for(request), seconds_of_timing)

        limit = request.limit if "limit" in request.model_fields_set else "all"
        rows = drawn_rows(inputs.pixels.sample.split, limit, request.seed)
        sizes = _growing_sizes(most_images=len(rows))
        seconds = []
        for size in sizes:
            passes = _passes_at(size, request, inputs, store, rows[: size.images])
            if sum(passes.values()) > limits.MOST_PASSES:
                break
            seconds.append(seconds_to_load + sum(speeds.seconds(size.images, passes).values()))
            if seconds[-1] > _OVERSHOOT * request.time:
                break
        return _Estimate(
            sizes=sizes,
            seconds=seconds,
            inputs_key=_inputs_key(inputs),
            default_folder=default_folder_name(inputs.model, inputs.dataset),
            trial=trial_of(inputs),
        )


def _growing_sizes(most_images: int) -> list[Size]:
    """Return the sizes to consider: first more images and, once there are no more, more effort on each."""
    counts = sorted({min(most_images, round(FEWEST_IMAGES * factor)) for factor in _GROWTH})
    efforts = [factor for factor in _GROWTH if 1 < factor < _MOST_EFFORT]
    return [Size(images=count) for count in counts] + [Size(images=most_images, effort=effort) for effort in efforts]


def _passes_at(size: Size, request: Request, inputs: Inputs, store: Store, rows: list[int]) -> dict[str, int]:
    """Return the forward passes of each step of an audit of these rows."""
    run = inputs.start_run(store, rows)
    probes = probes_at(size, request, inputs.selection, run)
    return plan.clean_passes(size.images, probes, inputs) | {name: probe.passes(run) for name, probe in probes.items()}


def _sizing_to_resume(memo: Path, requests: Sequence[Request], ranks: Ranks) -> Sizing | None:
    """Return the remembered size, if its audit's folder is still there and its models and data are unchanged."""
    try:
        choice = _RememberedChoice.model_validate_json(memo.read_bytes())
    except (OSError, ValueError):
        return None
    if not _has_a_folder(requests[0], choice):
        return None
    trials = {}
    for place, request in enumerate(requests):
        with on_trial(request, ranks) as inputs:
            if _inputs_key(inputs) != choice.inputs_keys[place]:
                return None
            trials[place] = trial_of(inputs)
    return Sizing(choice.size, trials)


def _has_a_folder(request: Request, choice: _RememberedChoice) -> bool:
    """Return whether there is a folder to resume in: that of --out, or with `out=True` a model's default one."""
    if request.out is True:
        return any(any(DEFAULT_PARENT.glob(f"{name}*")) for name in choice.default_folders)
    return request.out is not None and request.out.exists()


def _inputs_key(inputs: Inputs) -> str:
    """Return a key that changes when the model or the data changes under the same name."""
    data = inputs.dataset
    return key_of(inputs.model.weights_hash, data.revision, data.fingerprint, data.available, data.content_hash)


def _memo_file(requests: Sequence[Request], ranks: Ranks) -> Path:
    """Return the file that remembers the choice for this command, on this kind and number of devices."""
    first = requests[0]
    models = [
        weights_hash(request.model) if isinstance(request.model, nn.Module) else os.fspath(request.model)
        for request in requests
    ]
    dataset = getattr(first.dataset, "_fingerprint", str(first.dataset))
    options = {name: value for name, value in first if name not in {*_NO_PART_OF_THE_COMMAND, "model", "dataset"}}
    devices = lifecycle.processes_for(first) if ranks.device.type == "cuda" else 1  # CPU ranks share the same cores.
    key = key_of(os.getcwd(), models, dataset, options, ranks.device_name, devices)
    return Path(constants.HF_ASSETS_CACHE, "freqaudit", "sizes", f"{key}.json")
