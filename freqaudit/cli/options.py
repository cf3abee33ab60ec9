"""Offers the fields of `Options` on the command line."""

import inspect
import json
import logging
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, get_args

import typer

from freqaudit.base.errors import InputError, refusing
from freqaudit.options import Option, Options, flag, mark

Command = Callable[..., None]

_PANELS = ["Where", "Model", "Data", "Labels", "Probes", "Compute", "Checking", "Output"]
"""The groups of options in a command's help, in their order."""


def option(panel: str, help_text: str, metavar: str | None = None, name: str | None = None) -> Any:
    """Return Typer's annotation for an option in one panel of the help. `name` replaces the flag that Typer derives."""
    flags = [name] if name else []
    return typer.Option(*flags, help=help_text, metavar=metavar, rich_help_panel=panel)


Debug = Annotated[bool, option("Output", "Show the traceback of an error.", name="--debug")]


def with_options(*names: str) -> Callable[[Command], Command]:
    """Return a decorator that offers these fields of `Options` on a command, which gets them as its `**options`.

    Without names, it offers every field that is for the command line.
    """
    offered = names or [name for name in Options.model_fields if mark(name, Option)]

    def add_options(command: Command) -> Command:
        parameters = [_parameter_for(name) for name in offered]
        for declared in inspect.signature(command).parameters.values():
            if declared.kind != Parameter.VAR_KEYWORD:
                parameters.append(declared.replace(kind=Parameter.KEYWORD_ONLY))
        # Typer reads a command's options from its signature.
        vars(command)["__signature__"] = inspect.Signature(sorted(parameters, key=_position_in_the_help))
        return command

    return add_options


def _parameter_for(name: str) -> Parameter:
    """Return the parameter for a field of `Options`. Its value stays text, for `Options` to convert and to refuse."""
    field = Options.model_fields[name]
    offer = mark(name, Option)
    is_repeatable = bool(offer.flag)  # Only a repeatable option names its own flag, which is singular.
    value_type: Any
    if field.annotation is bool:
        value_type = bool
    elif is_repeatable:
        value_type = list[str] | None
    else:
        value_type = str | None
    # --limit has no default here, since --time must know whether it was given.
    default = None if is_repeatable or name == "limit" else field.default
    annotation = Annotated[value_type, option(offer.panel, offer.help, metavar=offer.metavar, name=flag(name))]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _position_in_the_help(parameter: Parameter) -> int:
    """Return the position of the parameter's panel. An argument has no panel, and comes first."""
    _, typer_info = get_args(parameter.annotation)
    panel = typer_info.rich_help_panel
    return _PANELS.index(panel) if panel else -1


def set_log_level(*, debug: bool) -> None:
    """Set our logger's level. With `debug`, the libraries that we otherwise silence may speak too."""
    logging.getLogger("freqaudit").setLevel(logging.DEBUG if debug else logging.NOTSET)


def as_keywords(options: dict[str, Any]) -> dict[str, Any]:
    """Return a command's `**options` as keywords for `audit`, without those that were not given."""
    given = {name: value for name, value in options.items() if value is not None}
    return given | {"settings": _parse_settings(given.get("settings", []))}


def _parse_settings(assignments: list[str]) -> dict[str, dict[str, Any]]:
    """Return the values of --set, by probe and then by setting."""
    settings: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        target, equals_sign, text = assignment.partition("=")
        probe, dot, setting = target.partition(".")
        if not (equals_sign and dot):
            raise InputError(f"--set takes PROBE.SETTING=VALUE, such as band-importance.bands=8, not {assignment!r}.")
        with refusing(f"--set {assignment} is not valid JSON"):
            settings.setdefault(probe, {})[setting] = _parse_value(text)
    return settings


def _parse_value(text: str) -> Any:
    """Return the value that a --set gives: None for `none` or `null`, and a list or dict for such JSON.

    Any other text is returned as it is, for the probe's field to convert.
    """
    if text.lower() in ("none", "null"):
        return None
    if text.startswith(("[", "{")):
        return json.loads(text)
    return text
