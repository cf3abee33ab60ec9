"""Turns a request for a training's checkpoints into one for each, and says which of them comes last."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from freqaudit.discovery import warn
from freqaudit.errors import InputError
from freqaudit.models.checkpoints import checkpoints_in, named_checkpoint, refuse_mixed_trainings, step_on_the_hub
from freqaudit.models.load import PROCESSOR_FILES, holds_a_model, model_files
from freqaudit.models.location import locate
from freqaudit.request import Request
from freqaudit.results import Checkpoint


def models_in(model: Any, plugins: Sequence[Path], *, checkpoints: bool) -> list[Any]:
    """A Trainer's output folder stands for its checkpoints, or by default for the final model if it holds one."""
    folder = Path(model).expanduser() if isinstance(model, str | os.PathLike) and os.fspath(model) else None
    found = checkpoints_in(folder) if folder and folder.is_dir() else []
    if not (folder and found):
        if checkpoints:
            raise InputError("--checkpoints takes a Trainer's output folder, which holds folders named checkpoint-N.")
        return [model]
    if not checkpoints and holds_a_model(folder, plugins):
        warn(f"Auditing the final model in {model}. To audit its {len(found)} checkpoints, pass --checkpoints.")
        return [model]
    refuse_mixed_trainings(found)
    return found


def expanded(request: Request, *, checkpoints: bool) -> list[Request]:
    asked = request.model
    models = models_in(asked.model, request.plugins, checkpoints=checkpoints)
    if models[0] is asked.model:
        return [request]
    # Many scripts save the processor once, beside the checkpoints.
    beside = models[0].parent if _has_processor(models[0].parent) else None
    processors = (asked.processor or (None if _has_processor(model) else beside) for model in models)
    return [
        replace(request, model=replace(asked, model=model, processor=processor))
        for model, processor in zip(models, processors, strict=True)
    ]


def _has_processor(folder: Path) -> bool:
    return any((folder / file).is_file() for file in PROCESSOR_FILES)


def with_checkpoints(requests: Sequence[Request]) -> list[Request]:
    """Each with its place in a training, if they are all checkpoints, and none is the only one of its training."""
    names = [request.model.model for request in requests]
    if not all(isinstance(name, str | os.PathLike) for name in names):
        return list(requests)
    places = [_place(os.fspath(name)) for name in names]
    if None in places or 1 in Counter(place.key for place in places if place).values():
        return list(requests)
    placed = []
    for request, name, place in zip(requests, names, filter(None, places), strict=True):
        step = place.step
        if step is None:
            step = step_on_the_hub(locate(name, "model", model_files(request.plugins)))
        placed.append(replace(request, checkpoint=place.model_copy(update={"step": step})))
    return placed


def _place(name: str) -> Checkpoint | None:
    is_hub_id = not (os.path.exists(os.path.expanduser(name)) or name.startswith((".", "/", "~")) or ":" in name)
    return named_checkpoint(name) or (named_checkpoint(f"{name}@main") if is_hub_id else None)


def last_checkpoints(requests: Sequence[Request]) -> list[int]:
    """The index of each training's last checkpoint. Where steps are not known, the one that was named last."""
    trainings: dict[str, dict[int, int | None]] = {}
    for index, request in enumerate(requests):
        if request.checkpoint:
            trainings.setdefault(request.checkpoint.key, {})[index] = request.checkpoint.step
    return [
        max(steps) if None in steps.values() else max(steps, key=lambda index: (steps[index], index))
        for steps in trainings.values()
    ]
