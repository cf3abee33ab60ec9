"""Options that several commands share."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from freqaudit.errors import InputError, refusing


def option(panel: str, text: str, metavar: str | None = None, name: str | None = None) -> Any:
    return typer.Option(*filter(None, [name]), help=text, metavar=metavar, rich_help_panel=panel)


Processor = Annotated[
    str | None, option("Model", "The image processor, for a checkpoint saved without one.", "ID_OR_PATH")
]
TrustRemoteCode = Annotated[
    bool, option("Model", "Run the code in the model's repository.", name="--trust-remote-code")
]
Assignments = Annotated[
    list[str] | None, option("Probes", "Change a setting; repeat for more.", "PROBE.SETTING=VALUE", "--set")
]
Plugins = Annotated[
    list[Path] | None, option("Probes", "Load the probes in this Python file; repeat for more.", "FILE.py", "--plugin")
]
Device = Annotated[str | None, option("Compute", "cpu, cuda or cuda:N. By default, cuda if there is one.", "D")]
Processes = Annotated[int | None, option("Compute", "By default, one for each visible GPU.", "N")]
BatchSize = Annotated[int | None, option("Compute", "By default, chosen for the device and image size.", "N")]
Debug = Annotated[bool, option("Output", "Show the traceback of an error.", name="--debug")]


def quieten_transformers(*, debug: bool) -> None:
    if not debug:
        os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # Our refusals say what its warnings would.


def parse_settings(assignments: list[str]) -> dict[str, dict[str, Any]]:
    """Values stay text, for the probe's field types to convert, except `none` and JSON lists or objects."""
    settings: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        probe, dot, setting = target.partition(".")
        if not (equals and dot):
            raise InputError(f"--set takes PROBE.SETTING=VALUE, such as band-importance.bands=8, not {assignment!r}.")
        with refusing(f"--set {assignment} is not valid JSON"):
            value = json.loads(text) if text.startswith(("[", "{")) else text
        settings.setdefault(probe, {})[setting] = None if text.lower() in ("none", "null") else value
    return settings
