"""Finds a training's checkpoints, and the step of each."""

import json
import os
import re
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from huggingface_hub import HfApi

from freqaudit.errors import InputError, refusing
from freqaudit.models.location import Location
from freqaudit.results import Checkpoint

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
