"""Finds a training's checkpoints and the step of each, and makes a request for each."""

import json
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import Any

from huggingface_hub import HfApi

from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError, refusing, warn
from freqaudit.contract.location import Location, locate
from freqaudit.contract.results import Checkpoint
from freqaudit.models.loaders.load import PROCESSOR_FILES, holds_a_model, model_files

_STATE = "trainer_state.json"
_FOLDER = re.compile(r"checkpoint-(\d+)")
_STEP_IN_A_REVISION = re.compile(r"(?<![a-z])(?:checkpoint|ckpt|step)s?[-_]?(\d+)(?![.,]?\w)", re.IGNORECASE)
_TRAINERS_COMMIT = re.compile(r"Training in progress, step (\d+)")


def checkpoints_in(folder: Path) -> list[Path]:
    """In the order of their steps."""
    steps = {path: found[1] for path in folder.glob("*") if (found := _FOLDER.fullmatch(path.name)) and path.is_dir()}
    return sorted(steps, key=lambda path: int(steps[path]))


def refuse_mixed_trainings(checkpoints: list[Path]) -> None:
    """A second training into the same folder overwrites only some of the first one's checkpoints."""
    for (early, before), (late, after) in pairwise((path, _losses(path)) for path in checkpoints):
        if steps := [step for step in before if after.get(step, before[step]) != before[step]]:
            raise InputError(
                f"{early} and {late.name} are from different trainings: they logged other losses at step {steps[0]}. "
                "Move the older training's checkpoints away, or name the ones to audit."
            )


def _losses(checkpoint: Path) -> dict[int, str]:
    with refusing(f"{checkpoint / _STATE} can't be read"):
        history = (Location(str(checkpoint)).read_json(_STATE) or {}).get("log_history", [])
        return {entry["step"]: json.dumps(entry["loss"]) for entry in history if "loss" in entry}  # NaN equals NaN.


def named_checkpoint(name: str) -> Checkpoint | None:
    """What a model's name alone tells: `FOLDER/checkpoint-500`, or `ID@step500`."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.exists():
        found = _FOLDER.fullmatch(path.name)
        return Checkpoint.of(str(path.parent), path.name, int(found[1])) if found else None
    repo, _, revision = name.partition("@")
    if not revision:
        return None
    found = _STEP_IN_A_REVISION.search(revision)
    return Checkpoint.of(repo, re.sub(r"^([0-9a-f]{7})[0-9a-f]{33}$", r"\1", revision), found and int(found[1]))


def step_on_the_hub(location: Location) -> int | None:
    """From the title of the Trainer's commit, or else from its state, which may be of an earlier commit."""
    with suppress(Exception):  # Without the network, cached revisions are still audited, in the order given.
        title = HfApi().list_repo_commits(location.name, revision=location.commit)[0].title
        if found := _TRAINERS_COMMIT.match(title):
            return int(found[1])
    with suppress(Exception):
        return int((location.read_json(_STATE) or {})["global_step"])
    return None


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


def expanded(request: Request) -> list[Request]:
    models = models_in(request.model, request.plugins, checkpoints=request.checkpoints)
    if models[0] is request.model:
        return [request]
    # Many scripts save the processor once, beside the checkpoints.
    beside = models[0].parent if _has_processor(models[0].parent) else None
    return [
        request.changed(model=model, processor=request.processor or (None if _has_processor(model) else beside))
        for model in models
    ]


def _has_processor(folder: Path) -> bool:
    return any((folder / file).is_file() for file in PROCESSOR_FILES)


def with_checkpoints(requests: Sequence[Request]) -> list[Request]:
    """Each with its place in a training, if they are all checkpoints, and none is the only one of its training."""
    names = [request.model for request in requests]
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
        placed.append(request.changed(checkpoint=place.model_copy(update={"step": step})))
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
