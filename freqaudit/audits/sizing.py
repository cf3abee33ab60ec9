"""Turns `--time` or `--within` into an ordinary sample size and settings. No result has any part in the choice."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from huggingface_hub import constants
from torch import nn

from freqaudit.audits import lifecycle, plan
from freqaudit.audits.inputs import Inputs, opened_inputs
from freqaudit.audits.request import Request
from freqaudit.base import limits
from freqaudit.base.errors import FatalError, InputError, warn
from freqaudit.base.files import replace_files, scratch_folder
from freqaudit.base.records import Record
from freqaudit.contract.probe import Probe
from freqaudit.data.sample import drawn_rows
from freqaudit.engine.ranks.group import Ranks
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Store
from freqaudit.models.weights import weights_hash
from freqaudit.registry.selection import Selection
from freqaudit.report.guard import DEFAULT_PARENT
from freqaudit.report.identity import Identity

_TRIAL_IMAGES, _FEWEST_IMAGES = 128, 10
_STEPS = [1.08**step for step in range(200)]
_MOST_EFFORT = 1000
_OVERSHOOT = 1.05  # Sizes come in steps, and a probe's first seconds are slower than its later ones.
_SHARE_FOR_TIMING = 0.01  # Of the time, for each probe.
_MACHINES_OPTIONS = {
    "since",
    "device",
    "processes",
    "batch_size",
    "progress",
    "overwrite",
    "dry_run",
    "model",
    "dataset",
}


class _Size(Record):
    images: int
    effort: float = 1


@dataclass(frozen=True)
class _Costs:
    """Of one model's audit, at each size."""

    sizes: list[_Size]
    seconds: list[float]
    inputs_key: str
    default_folder: str


class _Choice(Record):
    """The size that `--time` chose, and what for. Each list has an entry for each model."""

    size: _Size
    inputs_keys: list[str]
    default_folders: list[str]


def sized(requests: Sequence[Request], ranks: Ranks) -> list[Request]:
    """The same size for all of them, so that they can be compared."""
    if not (requests[0].time or requests[0].within):
        return list(requests)
    size = None
    with ranks.together():
        if ranks.is_main:
            alone = Ranks(ranks.device)
            size = _fitting(requests, alone) if requests[0].time else _precise_enough(requests[0], alone)
    return [_at(request, ranks.from_main(size)) for request in requests]


def _at(request: Request, size: _Size | None) -> Request:
    assert size is not None
    chosen = _settings_at(request, request.selection(), size)
    settings = request.settings | {name: own | request.settings.get(name, {}) for name, own in chosen.items()}
    return request.changed(limit=size.images, settings=settings, time=None, within=None)


def _settings_at(request: Request, selection: Selection, size: _Size) -> dict[str, dict[str, Any]]:
    """Without those that the user gave."""
    found = {}
    for name in selection.names:
        probe = selection.configured[name]
        given = request.settings.get(name, {}) if request.dataset is None else probe.model_fields_set
        found[name] = {
            key: own for key, own in probe.settings_for(size.images, size.effort).items() if key not in given
        }
    return found


def _probes_at(request: Request, run: StoredRun, size: _Size) -> dict[str, Probe]:
    selection = run.sample.selection
    settings = _settings_at(request, selection, size)
    probes = {name: selection.configured[name].model_copy(update=own) for name, own in settings.items()}
    return {name: probe.resolve(run) for name, probe in probes.items() if plan.can_run(probe, run)}


@contextmanager
def _on_trial(request: Request, ranks: Ranks) -> Iterator[tuple[Inputs, Store]]:
    trial = request.changed(limit=_TRIAL_IMAGES, check_sample=False, progress=False)
    with opened_inputs(trial, request.selection(), ranks) as inputs, scratch_folder() as scratch:
        yield inputs, Store(scratch)


def _precise_enough(request: Request, ranks: Ranks) -> _Size:
    """Return a size at which enough images are left for `--within`, once copies and unreadable files are skipped."""
    with _on_trial(request, ranks) as (inputs, store):
        run = inputs.start_run(store)
        probes = _probes_at(request, run, _Size(images=_TRIAL_IMAGES))
        reach = 100 * plan.reach(max([1, *plan.rival_levels(probes, run).values()]))
        available = len(drawn_rows(inputs.pixels.sample.split, "all", request.seed))
    assert request.within is not None
    needed = math.ceil((reach / request.within) ** 2)

    def too_few(count: int, what: str) -> InputError:
        possible = math.ceil(10 * reach / count**0.5) / 10
        return InputError(
            f"The split has too few images for --within {request.within:g}: that may take {needed:,}, and it has "
            f"{count:,} {what}. With --limit all, that many will be within {possible:g} points."
        )

    if needed > available:
        raise too_few(available, "in all")
    limit, allowance = max(needed, min(_FEWEST_IMAGES, available)), 2
    while True:
        kept = _images_kept(request, ranks, limit)
        if kept >= needed:
            return _Size(images=limit)
        if limit == available:
            raise too_few(kept, "that are readable and not copies")
        # Copies grow commoner as a sample grows. The allowance for that doubles, so that there are few rounds.
        limit = min(available, limit + math.ceil(allowance * (needed - kept) * limit / kept))
        allowance *= 2


def _images_kept(request: Request, ranks: Ranks, limit: int) -> int:
    """Return how many images an audit would measure under this limit."""
    with opened_inputs(request.changed(limit=limit, progress=False), request.selection(), ranks) as inputs:
        return inputs.dataset.images


def _fitting(requests: Sequence[Request], ranks: Ranks) -> _Size:
    """A machine's speed varies, so the choice is remembered. Otherwise the same command could not resume."""
    first, memo = requests[0], _memo(requests, ranks)
    assert first.time is not None
    remembered = _size_to_resume(memo, requests, ranks)
    if remembered is not None:
        return remembered
    costs = [_costs(request, ranks, first.time / len(requests)) for request in requests]
    spent = time.time() - (first.since or 0)
    totals = [spent + sum(own) for own in zip(*(each.seconds for each in costs), strict=False)]
    if not (count := sum(total <= _OVERSHOOT * first.time for total in totals)):
        raise InputError(
            f"--time is too short: here the smallest audit takes {timedelta(seconds=math.ceil(totals[0]))}. Allow "
            "that, or choose fewer probes."
        )
    if count == len(totals):
        warn("Nothing that these probes can do with the split takes that long, so the audit will end sooner.")
    choice = _Choice(
        size=costs[0].sizes[count - 1],
        inputs_keys=[each.inputs_key for each in costs],
        default_folders=[each.default_folder for each in costs],
    )
    if first.out and not first.dry_run:
        with suppress(FatalError):
            replace_files({memo: choice.model_dump_json().encode()}, memo.parent)
    return choice.size


def _size_to_resume(memo: Path, requests: Sequence[Request], ranks: Ranks) -> _Size | None:
    """Return the remembered size, if its audit's folder is still there and its models and data are unchanged."""
    try:
        choice = _Choice.model_validate_json(memo.read_bytes())
    except (OSError, ValueError):
        return None
    out = requests[0].out
    if out is True:
        has_folder = any(folder for name in choice.default_folders for folder in DEFAULT_PARENT.glob(f"{name}*"))
    else:
        has_folder = out is not None and out.exists()
    if not has_folder:
        return None
    for request, inputs_key in zip(requests, choice.inputs_keys, strict=True):
        with _on_trial(request, ranks) as (inputs, _):
            if _inputs_key(inputs) != inputs_key:
                return None
    return choice.size


def _inputs_key(inputs: Inputs) -> str:
    """Return a key that changes when the model or the data changes under the same name."""
    data = inputs.dataset
    return key_of(inputs.model.weights_hash, data.revision, data.fingerprint, data.available, data.content_hash)


def _costs(request: Request, ranks: Ranks, budget: float) -> _Costs:
    """More images come first, and once the split has no more, more effort on each."""
    began, processes = time.perf_counter(), lifecycle.processes_for(request)
    with _on_trial(request, ranks) as (inputs, store):
        loading, split = (inputs.started - began) / 2, inputs.pixels.sample.split  # It is quicker a second time.
        probes = _probes_at(request, inputs.start_run(store), _Size(images=_TRIAL_IMAGES))
        speeds = plan.measure_speeds(inputs, probes, processes, min(max(_SHARE_FOR_TIMING * budget, 0.3), 5))
        limit = request.limit if "limit" in request.model_fields_set and request.limit != "all" else len(split.ids)
        rows = drawn_rows(split, limit, request.seed)

        def passes_at(size: _Size) -> dict[str, int]:
            own = _probes_at(request, run := inputs.start_run(store, rows[: size.images]), size)
            return plan.clean_passes(size.images, own, inputs) | {name: own[name].passes(run) for name in own}

        counts = sorted({min(len(rows), round(_FEWEST_IMAGES * step)) for step in _STEPS})
        sizes = [_Size(images=count) for count in counts] + [
            _Size(images=len(rows), effort=own) for own in _STEPS[1:] if own < _MOST_EFFORT
        ]
        seconds = []
        for size in sizes:
            if sum((passes := passes_at(size)).values()) > limits.MOST_PASSES:
                break
            seconds.append(loading + sum(speeds.seconds(size.images, passes).values()))
            if seconds[-1] > _OVERSHOOT * (request.time or 0):
                break
        default_folder = Identity.of(inputs.model, inputs.dataset, request.seed, request.precision, {}).name
        return _Costs(sizes, seconds, _inputs_key(inputs), default_folder)


def _memo(requests: Sequence[Request], ranks: Ranks) -> Path:
    """Return the file that remembers the choice for this command, on this kind and number of devices."""
    first = requests[0]
    models = [
        weights_hash(request.model) if isinstance(request.model, nn.Module) else os.fspath(request.model)
        for request in requests
    ]
    dataset = getattr(first.dataset, "_fingerprint", str(first.dataset))
    options = {name: value for name, value in first if name not in _MACHINES_OPTIONS}
    devices = lifecycle.processes_for(first) if ranks.device.type == "cuda" else 1  # CPU ranks share the same cores.
    key = key_of(os.getcwd(), models, dataset, options, ranks.device_name, devices)
    return Path(constants.HF_ASSETS_CACHE, "freqaudit", "sizes", f"{key}.json")
