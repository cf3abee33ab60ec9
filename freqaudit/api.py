"""`freqaudit.audit`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast, overload

from torch import nn

from freqaudit.comparison.comparison import Comparison
from freqaudit.engine import ranks, start
from freqaudit.engine.plan import Plan
from freqaudit.errors import InputError
from freqaudit.models.preprocessing import Preprocessing
from freqaudit.probe import Probe
from freqaudit.report.report import Report
from freqaudit.request import DEFAULT_LIMIT, DataRequest, ModelRequest, Request
from freqaudit.results import Checkpoint, Precision
from freqaudit.several import audit_several
from freqaudit.trainings import expanded

Model = str | os.PathLike[str] | nn.Module
Models = list[Any] | tuple[Any, ...]


@overload
def audit(model: Model, dataset: Any = None, *, dry_run: Literal[True], **options: Any) -> Plan: ...
@overload
def audit(model: Model, dataset: Any = None, *, dry_run: Literal[False] = False, **options: Any) -> Report: ...
@overload
def audit(model: Models, dataset: Any = None, *, dry_run: Literal[True], **options: Any) -> list[Plan]: ...
@overload
def audit(model: Models, dataset: Any = None, *, dry_run: Literal[False] = False, **options: Any) -> Comparison: ...
def audit(  # type: ignore[misc]
    model: Model | Models,
    dataset: Any = None,
    *,
    processor: Any = None,
    preprocessing: Preprocessing | None = None,
    class_names: Sequence[str] | None = None,
    template: str | None = None,
    trust_remote_code: bool = False,
    checkpoints: bool = False,
    step: int | None = None,
    training: str = "training",
    config: str | None = None,
    split: str | None = None,
    streaming: bool = False,
    limit: int | Literal["all"] = DEFAULT_LIMIT,
    seed: int = 0,
    image_column: str | None = None,
    group_column: str | None = None,
    pixel_range: tuple[float, float] | str | None = None,
    background: str | None = None,
    check_sample: bool = True,
    resolution: int | None = None,
    label_column: str | None = None,
    label_map: str | os.PathLike[str] | Mapping[Any, Any] | None = None,
    no_labels: bool = False,
    restrict_classes: bool = False,
    allow_chance: bool = False,
    probes: Sequence[str | Probe] | None = None,
    settings: Mapping[str, Mapping[str, Any]] | None = None,
    plugins: Sequence[str | os.PathLike[str]] = (),
    device: str | None = None,
    processes: int | None = None,
    batch_size: int | None = None,
    precision: str = "fp32",
    out: str | os.PathLike[str] | Literal[True] | None = None,
    overwrite: bool = False,
    dry_run: bool = False,
    progress: bool = True,
) -> Report | Plan | Comparison | list[Plan]:
    """Audit a classifier. The options are those of `freqaudit run`; docs/python.md has the differences.

    `model` is a Hub id, a folder or a live module; a list of them, or a folder of checkpoints, gives a
    `Comparison`. `dataset` is a Hub id, a folder or a `datasets.Dataset`; None is the built-in demonstration sample.
    `settings` maps a probe's name to its settings. `step` and `training` place a live module in a trajectory.
    Files are written, and an interrupted audit resumed, only with `out`: a folder, or True for the default one.

    Raises `InputError` if the input is refused, and `AuditError` if the audit fails. A probe that
    fails alone is in the report's `failures`.
    """
    request = Request(
        ModelRequest(model, processor, preprocessing, class_names, template, trust_remote_code),
        DataRequest(
            *(dataset, config, split, image_column, label_column, no_labels, limit, streaming, label_map),
            *(group_column, pixel_range, background, check_sample),
        ),
        probes=[probes] if isinstance(probes, str | Probe) else probes,
        settings=settings or {},
        seed=seed,
        resolution=resolution,
        restrict_classes=restrict_classes,
        allow_chance=allow_chance,
        device=None if device is None else str(device),
        processes=processes,
        batch_size=batch_size,
        precision=cast(Precision, precision),
        out="auto" if out is True else None if out is None else Path(out).expanduser(),
        overwrite=overwrite,
        progress=progress,
        plugins=[Path(file).expanduser() for file in ([plugins] if isinstance(plugins, str) else plugins)],
        checkpoint=None if step is None else Checkpoint.of(os.fspath(training), f"step-{step}", step),
        half_trained=step is not None and allow_chance,
    )
    is_list = isinstance(model, list | tuple)
    models = model if isinstance(model, list | tuple) else [model]
    named = [replace(request, model=replace(request.model, model=each)) for each in models]
    with ranks.joined(request.device):
        requests = [each for own in named for each in expanded(own, checkpoints=checkpoints)]
        if len(requests) == 1 and not is_list:
            return start.estimate(requests[0]) if dry_run else start.perform(requests[0])
        if step is not None:
            raise InputError("step= is the step of one model. Audit them one at a time, and then compare them.")
        return list(map(start.estimate, requests)) if dry_run else audit_several(requests)
