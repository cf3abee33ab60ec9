"""`freqaudit probes`."""

import inspect
import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding

from freqaudit.base.errors import unknown_name_error
from freqaudit.cli.console import plain_console
from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import with_options

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from freqaudit.registry.selection import Installed


@with_options("plugins")
def probes(
    name: Annotated[str | None, typer.Argument(help="Describe this probe in full.")] = None, **options: Any
) -> None:
    """List the installed probes and their settings."""
    from freqaudit.registry.selection import discover

    console = plain_console()
    with reporting_errors():
        installed = discover([Path(file) for file in options["plugins"] or ()])
        if name is None:
            _print_list(console, installed.values())
        elif name in installed:
            _print_in_full(console, installed[name])
        else:
            raise unknown_name_error("probe", name, installed)


def _print_list(console: Console, installed: Iterable["Installed"]) -> None:
    """Print each probe with the first paragraph of its docstring, and its settings on one line."""
    for entry in installed:
        _print_heading(console, entry)
        _print_indented(console, _docstring_paragraphs(entry)[0])
        settings = ", ".join(f"{name}={_default_text(field)}" for name, field in entry.item.model_fields.items())
        _print_indented(console, f"Settings: {settings or 'none'}")
        console.print()
    console.print("`freqaudit probes NAME` explains a probe's settings. Change one with --set NAME.SETTING=VALUE.")


def _print_in_full(console: Console, entry: "Installed") -> None:
    """Print a probe's whole docstring, its cost, and each setting with its description."""
    _print_heading(console, entry)
    for paragraph in _docstring_paragraphs(entry):
        _print_indented(console, paragraph)
    _print_indented(console, f"Cost: {entry.item.cost}.")
    for name, field in entry.item.model_fields.items():
        console.print(f"\n  {name}={_default_text(field)}", style="bold")
        _print_indented(console, field.description or "", indent=4)


def _print_heading(console: Console, entry: "Installed") -> None:
    probe = entry.item
    console.print(f"{probe.name} (version {probe.version}, from {entry.plugin})", style="bold")


def _print_indented(console: Console, paragraph: str, indent: int = 2) -> None:
    """Print a paragraph, wrapped anew to the terminal's width."""
    console.print(Padding.indent(" ".join(paragraph.split()), indent))


def _docstring_paragraphs(entry: "Installed") -> list[str]:
    return inspect.cleandoc(entry.item.__doc__ or "").split("\n\n")


def _default_text(field: "FieldInfo") -> str:
    """Return a setting's default as --set would take it."""
    if field.is_required():
        return "(required)"
    default = field.get_default(call_default_factory=True)
    if default is None:
        return "none"
    if isinstance(default, str):
        return default
    return json.dumps(default, default=str)
