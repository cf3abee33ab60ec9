"""Audits several models so that they can be compared."""

import sys
from collections.abc import Sequence
from pathlib import Path

from freqaudit.audits import single
from freqaudit.audits.checkpoints import last_checkpoints, with_checkpoints
from freqaudit.audits.request import Request
from freqaudit.audits.trials import tried
from freqaudit.base.errors import AuditError, InputError
from freqaudit.comparison.comparison import Comparison, compare
from freqaudit.comparison.folder import check_folder, folder_names
from freqaudit.comparison.requirements import check_count
from freqaudit.engine.ranks.group import is_main
from freqaudit.report.report import Report
from freqaudit.report.run_folder import refuse_if_of_another_model


def audit_series(requests: Sequence[Request]) -> Comparison:
    """Audit the models one after another, and return their comparison. The requests differ only in their model."""
    # Checkpoints have the higher limit, so more models than that can be refused before any is looked up.
    check_count(len(requests), are_checkpoints=True)
    requests = with_checkpoints(requests)
    first = requests[0]
    check_count(len(requests), are_checkpoints=first.checkpoint is not None)
    if isinstance(first.out, Path):
        check_folder(first.out, overwrite=first.overwrite)
        names = folder_names([request.model for request in requests])
        requests = [request.changed(out=first.out / name) for request, name in zip(requests, names, strict=True)]
    reports = _audit_each(_made_comparable(requests))
    try:
        return compare(reports, out=first.out if is_main() else None, overwrite=first.overwrite, plugins=first.plugins)
    except InputError as error:  # By now it is a failure, and no refusal of the input.
        raise AuditError(f"Each model was audited, but then: {error}") from error


def _made_comparable(requests: Sequence[Request]) -> list[Request]:
    """Try every model, so that a slip in the last one's name is not found only after the others have run.

    Return the requests with the same `shots`. If one model is a backbone, all then keep its head's images out of
    their sample.
    """
    trials = [tried(request) for request in requests]
    for request, trial in zip(requests, trials, strict=True):
        # Found later, this would leave the earlier models' folders with results that the comparison lacks.
        if isinstance(request.out, Path) and not request.overwrite:
            refuse_if_of_another_model(request.out, trial.model)
    if len({trial.model.has_classes for trial in trials}) > 1:
        raise InputError(
            "Without labels, a backbone's shift can't be compared with a classifier's agreement. Name a labelled "
            "dataset, or pass --backbone to compare the embeddings of all."
        )
    shapes = [trial.shape for trial in trials]
    if len(set(shapes)) > 1:
        sizes = "; ".join(f"model {number}: {height}×{width}" for number, (height, width) in enumerate(shapes, 1))
        smallest_side = min(min(shape) for shape in shapes)
        raise InputError(
            f"These models would be probed at different sizes ({sizes}), so they can't be compared. Pass a "
            f"--resolution below {smallest_side}, or audit them one at a time."
        )
    shots = next((trial.model.head.shots for trial in trials if trial.model.head), requests[0].shots)
    return [request.changed(shots=shots) for request in requests]


def _audit_each(requests: Sequence[Request]) -> list[Report]:
    """Return each request's report, in their order.

    A training's last checkpoint goes first. It shows that the labels match, so the earlier ones may be at chance.
    """
    every_place = list(range(len(requests)))
    fully_trained = last_checkpoints(requests) or every_place
    half_trained = [place for place in every_place if place not in fully_trained]
    reports: dict[int, Report] = {}
    for place in fully_trained + half_trained:
        request = requests[place]
        if place in half_trained:
            request = request.changed(allow_chance=True, half_trained=True)
        if reports:
            request = _with_shared_settings(request, reports[fully_trained[0]])
        if request.progress and request.checkpoint and is_main():
            print(f"Checkpoint {len(reports) + 1} of {len(requests)}: {request.checkpoint.name}", file=sys.stderr)
        reports[place] = single.audit(request)
    return [reports[place] for place in every_place]


def _with_shared_settings(request: Request, first: Report) -> Request:
    """Return the request with the settings that the first model's rows decided, such as the edges of its bands."""
    settings = dict(request.settings)
    for name, probe in first.results.probes.items():
        decided = {key: value for key, value in probe.shared_settings.items() if probe.settings.get(key) != value}
        if request.checkpoint and not probe.error:
            decided |= request.selection().configured[name].checkpoint_settings(first.rows[name])
        settings[name] = settings.get(name, {}) | decided
    return request.changed(settings=settings)
