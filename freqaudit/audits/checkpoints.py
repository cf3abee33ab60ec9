"""Finds a training's checkpoints and the step of each, and makes a request for each."""

import json
import os
import re
from collections import Counter, defaultdict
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
_FULL_COMMIT = re.compile(r"[0-9a-f]{40}")
# This finds the step in a revision such as `step500` or `ckpt-500`, but none in `step1.5` or `step10k`.
_STEP_IN_A_REVISION = re.compile(r"(?<![a-z])(?:checkpoint|ckpt|step)s?[-_]?(\d+)(?![.,]?\w)", re.IGNORECASE)
_TRAINERS_COMMIT = re.compile(r"Training in progress, step (\d+)")


def checkpoints_in(folder: Path) -> list[Path]:
    """Return the folder's `checkpoint-N` folders, in the order of their steps."""
    steps = {}
    for path in folder.glob("*"):
        step = _step_of_folder(path)
        if step is not None and path.is_dir():
            steps[path] = step
    return sorted(steps, key=lambda path: steps[path])


def _step_of_folder(path: Path) -> int | None:
    match = _FOLDER.fullmatch(path.name)
    return int(match[1]) if match else None


def refuse_mixed_trainings(checkpoints: list[Path]) -> None:
    """Refuse checkpoints whose logs disagree. A second training into a folder overwrites only some of the first's."""
    with_losses = ((path, _logged_losses(path)) for path in checkpoints)
    for (early, early_losses), (late, late_losses) in pairwise(with_losses):
        for step, loss in early_losses.items():
            if step in late_losses and late_losses[step] != loss:
                raise InputError(
                    f"{early} and {late.name} are from different trainings: they logged other losses at step {step}. "
                    "Move the older training's checkpoints away, or name the ones to audit."
                )


def _logged_losses(checkpoint: Path) -> dict[int, str]:
    """Return the training loss at each logged step, as text, in which NaN equals NaN."""
    with refusing(f"{checkpoint / _STATE} can't be read"):
        state = Location(str(checkpoint)).read_json(_STATE) or {}
        return {entry["step"]: json.dumps(entry["loss"]) for entry in state.get("log_history", []) if "loss" in entry}


def named_checkpoint(name: str) -> Checkpoint | None:
    """Return the place in a training that a model's name alone gives: `FOLDER/checkpoint-500`, or `ID@step500`."""
    path = Path(os.path.abspath(os.path.expanduser(name)))
    if path.exists():
        step = _step_of_folder(path)
        return None if step is None else Checkpoint.of(str(path.parent), path.name, step)
    repo, _, revision = name.partition("@")
    if not revision:
        return None
    stated_step = _STEP_IN_A_REVISION.search(revision)
    short_revision = revision[:7] if _FULL_COMMIT.fullmatch(revision) else revision
    return Checkpoint.of(repo, short_revision, int(stated_step[1]) if stated_step else None)


def step_on_the_hub(location: Location) -> int | None:
    """Return the step in the title of the Trainer's commit, or else in its state, which may be of an earlier commit."""
    with suppress(Exception):  # Without the network, cached revisions are still audited, in the order given.
        title = HfApi().list_repo_commits(location.name, revision=location.commit)[0].title
        match = _TRAINERS_COMMIT.match(title)
        if match:
            return int(match[1])
    with suppress(Exception):
        state = location.read_json(_STATE) or {}
        return int(state["global_step"])
    return None


def models_in(model: Any, plugins: Sequence[Path], *, checkpoints: bool) -> list[Any]:
    """Return the models that the user's one stands for: itself, or the checkpoints in a Trainer's output folder.

    If that folder holds a final model too, it stands for its checkpoints only with `checkpoints`.
    """
    folders = []
    if isinstance(model, str | os.PathLike) and os.fspath(model):
        folders = checkpoints_in(Path(model).expanduser())
    if not folders:
        if checkpoints:
            raise InputError("--checkpoints takes a Trainer's output folder, which holds folders named checkpoint-N.")
        return [model]
    if not checkpoints and holds_a_model(Path(model).expanduser(), plugins):
        warn(f"Auditing the final model in {model}. To audit its {len(folders)} checkpoints, pass --checkpoints.")
        return [model]
    refuse_mixed_trainings(folders)
    return folders


def one_for_each_checkpoint(request: Request) -> list[Request]:
    """Return a request for each checkpoint that `models_in` finds in the request's model, or else just the request."""
    models = models_in(request.model, request.plugins, checkpoints=request.checkpoints)
    if models[0] is request.model:
        return [request]
    requests = []
    for checkpoint in models:
        processor = request.processor
        # Many scripts save the processor once, beside the checkpoints.
        if not processor and not _has_processor(checkpoint) and _has_processor(checkpoint.parent):
            processor = checkpoint.parent
        requests.append(request.changed(model=checkpoint, processor=processor))
    return requests


def _has_processor(folder: Path) -> bool:
    return any((folder / file).is_file() for file in PROCESSOR_FILES)


def with_checkpoints(requests: Sequence[Request]) -> list[Request]:
    """Return the requests, each with its `checkpoint` set, if the models are a series from one or more trainings.

    They are if every model is a checkpoint, and every training has several. Otherwise the requests are unchanged.
    """
    checkpoints = []
    for request in requests:
        checkpoint = _as_a_checkpoint(request.model)
        if checkpoint is None:
            return list(requests)
        checkpoints.append(checkpoint)
    sizes_of_trainings = Counter(checkpoint.key for checkpoint in checkpoints)
    if 1 in sizes_of_trainings.values():
        return list(requests)

    placed = []
    for request, checkpoint in zip(requests, checkpoints, strict=True):
        step = checkpoint.step
        if step is None:
            step = step_on_the_hub(locate(request.model, "model", model_files(request.plugins)))
        placed.append(request.changed(checkpoint=checkpoint.model_copy(update={"step": step})))
    return placed


def _as_a_checkpoint(model: Any) -> Checkpoint | None:
    """Return the place that a model would have among other checkpoints. A bare Hub id is its main branch."""
    if not isinstance(model, str | os.PathLike):
        return None
    name = os.fspath(model)
    checkpoint = named_checkpoint(name)
    is_a_path = os.path.exists(os.path.expanduser(name)) or name.startswith((".", "/", "~"))
    names_a_loader = ":" in name
    if checkpoint is None and not is_a_path and not names_a_loader:
        return named_checkpoint(f"{name}@main")
    return checkpoint


def last_checkpoints(requests: Sequence[Request]) -> list[int]:
    """Return the index of each training's last checkpoint. Where steps are not known, that is the one named last."""
    steps_by_training: dict[str, dict[int, int | None]] = defaultdict(dict)
    for index, request in enumerate(requests):
        if request.checkpoint:
            steps_by_training[request.checkpoint.key][index] = request.checkpoint.step
    last = []
    for steps in steps_by_training.values():
        if None in steps.values():
            index_named_last = max(steps)
            last.append(index_named_last)
        else:
            _, index = max((step, index) for index, step in steps.items())
            last.append(index)
    return last
