"""`freqaudit.audit`."""

import inspect
import os
import time
from typing import Any, Literal, overload

from torch import nn

from freqaudit.audits import single
from freqaudit.audits.checkpoints import expanded
from freqaudit.audits.plan import Plan
from freqaudit.audits.request import Request
from freqaudit.audits.series import audit_series
from freqaudit.audits.sizing import sized
from freqaudit.base.allocator import keeping_memory
from freqaudit.base.errors import InputError
from freqaudit.comparison.comparison import Comparison
from freqaudit.contract.results import Checkpoint
from freqaudit.engine.ranks.group import joined
from freqaudit.options import Options
from freqaudit.report.report import Report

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
def audit(model: Model | Models, dataset: Any = None, **options: Any) -> Report | Plan | Comparison | list[Plan]:
    """Audit a classifier. The options are those of `freqaudit run`; docs/python.md has the differences.

    `model` is a Hub id, a folder or a live module; a list of them, or a folder of checkpoints, gives a
    `Comparison`. `dataset` is a Hub id, a folder or a `datasets.Dataset`; None is the built-in demonstration sample.
    `settings` maps a probe's name to its settings. `step` and `training` place a live module in a trajectory.
    Files are written, and an interrupted audit resumed, only with `out`: a folder, or True for the default one.

    Raises `InputError` if the input is refused, and `AuditError` if the audit fails. A probe that
    fails alone is in the report's `failures`.
    """
    request = Request.of({"since": time.time()} | options | {"dataset": dataset})
    if request.step is not None:
        checkpoint = Checkpoint.of(os.fspath(request.training), f"step-{request.step}", request.step)
        request = request.changed(checkpoint=checkpoint, half_trained=request.allow_chance)
    models = model if isinstance(model, list | tuple) else [model]
    with joined(request.device) as ranks, keeping_memory():
        requests = sized([each for own in models for each in expanded(request.changed(model=own))], ranks)
        if len(requests) == 1 and models is not model:
            return single.dry_run(requests[0]) if request.dry_run else single.audit(requests[0])
        if request.step is not None:
            raise InputError("step= is the step of one model. Audit them one at a time, and then compare them.")
        return list(map(single.dry_run, requests)) if request.dry_run else audit_series(requests)


# So that help() and a notebook's completion list the options.
_KEYWORDS = [
    inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
    for name, field in Options.model_fields.items()
    if name != "dataset"
]
vars(audit)["__signature__"] = inspect.Signature([*inspect.signature(audit).parameters.values()][:2] + _KEYWORDS)
