"""Audits several models so that they can be compared."""

import sys
from collections.abc import Sequence
from pathlib import Path

from freqaudit.audits import single
from freqaudit.audits.checkpoints import last_checkpoints, with_checkpoints
from freqaudit.audits.request import Request
from freqaudit.base.errors import AuditError, InputError
from freqaudit.comparison.compare import compare
from freqaudit.comparison.comparison import Comparison
from freqaudit.comparison.folder import check_folder, folder_names
from freqaudit.comparison.side_by_side import check_count
from freqaudit.engine.ranks.group import is_main
from freqaudit.report.report import Report

_TRIAL_IMAGES = 50


def audit_series(requests: Sequence[Request]) -> Comparison:
    """The requests differ only in their model."""
    check_count(len(requests), are_checkpoints=True)
    requests = with_checkpoints(requests)
    check_count(len(requests), are_checkpoints=requests[0].checkpoint is not None)
    out, overwrite = requests[0].out, requests[0].overwrite
    if isinstance(out, Path):
        check_folder(out, overwrite=overwrite)
        names = folder_names([request.model for request in requests])
        requests = [request.changed(out=out / name) for request, name in zip(requests, names, strict=True)]
    reports = _audit_each(_tried(requests))
    try:
        return compare(reports, out=out if is_main() else None, overwrite=overwrite, plugins=requests[0].plugins)
    except InputError as error:  # By now it is a failure, and no refusal of the input.
        raise AuditError(f"Each model was audited, but then: {error}") from error


def _audit_each(requests: Sequence[Request]) -> list[Report]:
    """A training's last checkpoint goes first. It shows that the labels match, so the others may be at chance."""
    leading = last_checkpoints(requests) or list(range(len(requests)))
    reports: dict[int, Report] = {}
    for index in dict.fromkeys([*leading, *range(len(requests))]):
        request = requests[index] if index in leading else requests[index].changed(allow_chance=True, half_trained=True)
        if request.progress and request.checkpoint and is_main():
            print(f"Checkpoint {len(reports) + 1} of {len(requests)}: {request.checkpoint.name}", file=sys.stderr)
        reports[index] = single.audit(_sharing(request, reports[leading[0]]) if reports else request)
    return [reports[index] for index in range(len(requests))]


def _tried(requests: Sequence[Request]) -> list[Request]:
    """So that a slip in the last model's name is not found only after the others have run.

    If one is a backbone, all keep its head's images out of their sample.
    """
    shapes, models = {}, []
    for number, request in enumerate(requests, 1):
        limit = _TRIAL_IMAGES if request.limit == "all" else min(request.limit, _TRIAL_IMAGES)
        trial = request.changed(limit=limit, check_sample=False, progress=False)
        model, dataset = single.try_inputs(trial)
        shapes[f"model {number}"] = dataset.shape
        models.append(model)
    if len({model.has_classes for model in models}) > 1:
        raise InputError(
            "Without labels, a backbone's shift can't be compared with a classifier's agreement. Name a labelled "
            "dataset, or pass --backbone to compare the embeddings of all."
        )
    if len(set(shapes.values())) > 1:
        each = "; ".join(f"{model}: {height}×{width}" for model, (height, width) in shapes.items())
        raise InputError(
            f"These models would be probed at different sizes ({each}), so they can't be compared. Pass a "
            f"--resolution below {min(map(min, shapes.values()))}, or audit them one at a time."
        )
    shots = next((model.head.shots for model in models if model.head), requests[0].shots)
    return [request.changed(shots=shots) for request in requests]


def _sharing(request: Request, first: Report) -> Request:
    """With the settings that the first model's rows decided."""
    settings = {name: dict(own) for name, own in request.settings.items()}
    for name, probe in first.results.probes.items():
        decided = {key: value for key, value in probe.shared_settings.items() if probe.settings.get(key) != value}
        if request.checkpoint and not probe.error:
            decided |= request.selection().configured[name].checkpoint_settings(first.rows[name])
        settings[name] = settings.get(name, {}) | decided
    return request.changed(settings=settings)
