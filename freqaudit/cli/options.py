"""Offers the fields of `Options` on the command line."""

import inspect
import json
import logging
from collections.abc import Callable
from typing import Annotated, Any, get_args

import typer

from freqaudit.base.errors import InputError, refusing
from freqaudit.options import Option, Options, flag, mark

Command = Callable[..., None]

_PANELS = ["Where", "Model", "Data", "Labels", "Probes", "Compute", "Checking", "Output"]


def option(panel: str, text: str, metavar: str | None = None, name: str | None = None) -> Any:
    return typer.Option(*filter(None, [name]), help=text, metavar=metavar, rich_help_panel=panel)


Debug = Annotated[bool, option("Output", "Show the traceback of an error.", name="--debug")]


def with_options(*names: str) -> Callable[[Command], Command]:
    """Gives a command these fields of `Options` as its `**options`, or else all that the command line has."""

    def extend(command: Command) -> Command:
        own = [item for item in inspect.signature(command).parameters.values() if item.kind != item.VAR_KEYWORD]
        added = map(_parameter, names or [name for name in Options.model_fields if mark(name, Option)])
        parameters = [item.replace(kind=item.KEYWORD_ONLY) for item in (*added, *own)]
        vars(command)["__signature__"] = inspect.Signature(sorted(parameters, key=_place_in_the_help))
        return command

    return extend


def _parameter(name: str) -> inspect.Parameter:
    """Values stay text, for `Options` to convert and to refuse in its own words."""
    field, about = Options.model_fields[name], mark(name, Option)
    kind: Any = bool if field.annotation is bool else list[str] | None if about.flag else str | None
    annotation = Annotated[kind, option(about.panel, about.help, about.metavar, flag(name))]
    default = None if about.flag or name == "limit" else field.default  # --time must know whether it was given.
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _place_in_the_help(parameter: inspect.Parameter) -> int:
    panel = get_args(parameter.annotation)[1].rich_help_panel
    return _PANELS.index(panel) if panel else -1


def as_keywords(options: dict[str, Any], *, debug: bool) -> dict[str, Any]:
    """For `audit`. With `debug`, libraries may speak."""
    logging.getLogger("freqaudit").setLevel(logging.DEBUG if debug else logging.NOTSET)
    given = {name: value for name, value in options.items() if value is not None}
    return given | {"settings": _settings(given.get("settings", []))}


def _settings(assignments: list[str]) -> dict[str, dict[str, Any]]:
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
