"""`freqaudit.audit`, which turns its keywords into a request for each model."""

import inspect
import os
import time
from typing import Any, Literal, overload

from torch import nn

from freqaudit.audits import single
from freqaudit.audits.checkpoints import one_for_each_checkpoint
from freqaudit.audits.plan import Plan
from freqaudit.audits.request import Request
from freqaudit.audits.series import audit_series
from freqaudit.audits.sizing.choice import sized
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
        # A checkpoint that may be at chance can't show whether the labels are matched rightly.
        request = request.changed(checkpoint=checkpoint, half_trained=request.allow_chance)
    is_a_list = isinstance(model, list | tuple)
    models = model if isinstance(model, list | tuple) else [model]
    with joined(request.device) as ranks, keeping_memory():
        requests = []
        for one_model in models:
            requests += one_for_each_checkpoint(request.changed(model=one_model))
        requests = sized(requests, ranks)
        if len(requests) == 1 and not is_a_list:
            return single.dry_run(requests[0]) if request.dry_run else single.audit(requests[0])
        if request.step is not None:
            raise InputError("step= is the step of one model. Audit them one at a time, and then compare them.")
        if request.dry_run:
            return [single.dry_run(one_request) for one_request in requests]
        return audit_series(requests)


def _signature_with_every_option() -> inspect.Signature:
    """Return `audit`'s signature with a keyword for each option in place of `**options`."""
    model, dataset, _ = inspect.signature(audit).parameters.values()
    keywords = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=field.default)
        for name, field in Options.model_fields.items()
        if name != "dataset"
    ]
    return inspect.Signature([model, dataset, *keywords])


# So that help() and a notebook's completion list the options.
vars(audit)["__signature__"] = _signature_with_every_option()
