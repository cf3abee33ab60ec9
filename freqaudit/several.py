"""Audits several models so that they can be compared."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from freqaudit.comparison.compare import compare
from freqaudit.comparison.comparison import Comparison, check_count
from freqaudit.comparison.folder import check_folder
from freqaudit.engine import execute, start
from freqaudit.errors import AuditError, InputError
from freqaudit.request import Request
from freqaudit.results import Results

_TRIAL_IMAGES = 50


def audit_several(requests: Sequence[Request]) -> Comparison:
    """The requests differ only in their model."""
    check_count(len(requests))
    out, overwrite = requests[0].out, requests[0].overwrite
    if isinstance(out, Path):
        check_folder(out, overwrite=overwrite)
        names = folder_names([request.model.model for request in requests])
        requests = [replace(request, out=out / name) for request, name in zip(requests, names, strict=True)]
    _try_each(requests)
    reports = [start.perform(requests[0])]
    reports += [start.perform(_sharing(request, reports[0].results)) for request in requests[1:]]
    writes = out is not None and start.here(requests[0]).is_main
    folder: Any = (out == "auto" or out) if writes else None
    try:
        return compare(reports, out=folder, overwrite=overwrite, plugins=requests[0].plugins)
    except InputError as error:  # By now it is a failure, and no refusal of the input.
        raise AuditError(f"Each model was audited, but then: {error}") from error


def folder_names(models: Sequence[Any]) -> list[str]:
    """The fewest trailing parts of each id or path that tell them all apart."""
    texts = [os.path.abspath(model) if isinstance(model, str | os.PathLike) else "model" for model in models]
    for parts in (1, 2):
        names = [re.sub(r"[^\w.@]+", "-", "-".join(Path(text).parts[-parts:])).strip("-.")[-80:] for text in texts]
        if len({name.casefold() for name in names} - {"", "figures"}) == len(names):
            return names
    return [f"model-{number}" for number in range(1, len(models) + 1)]


def _try_each(requests: Sequence[Request]) -> None:
    """So that a slip in the last model's name is not found only after the others have run."""
    shapes = {}
    for number, request in enumerate(requests, 1):
        limit = _TRIAL_IMAGES if request.data.limit == "all" else min(request.data.limit, _TRIAL_IMAGES)
        trial = replace(request, data=replace(request.data, limit=limit), progress=False)
        shapes[f"model {number}"] = execute.working_shape(trial, start.here(request))
    if len(set(shapes.values())) > 1:
        each = "; ".join(f"{model}: {height}×{width}" for model, (height, width) in shapes.items())
        raise InputError(
            f"These models would be probed at different sizes ({each}), so they can't be compared. Pass a "
            f"--resolution below {min(map(min, shapes.values()))}, or audit them one at a time."
        )


def _sharing(request: Request, first: Results) -> Request:
    """With the settings that the first model's rows decided."""
    settings = {name: dict(own) for name, own in request.settings.items()}
    for name, probe in first.probes.items():
        decided = {key: value for key, value in probe.shared_settings.items() if probe.settings.get(key) != value}
        settings[name] = settings.get(name, {}) | decided
    return replace(request, settings=settings)
