"""`freqaudit probes`."""

import inspect
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console
from rich.padding import Padding

from freqaudit.base.errors import unknown
from freqaudit.cli.exit_status import reporting_errors
from freqaudit.cli.options import with_options
from freqaudit.cli.text import plain_console

if TYPE_CHECKING:
    from freqaudit.registry.selection import Installed


@with_options("plugins")
def probes(
    name: Annotated[str | None, typer.Argument(help="Describe this probe in full.")] = None, **options: Any
) -> None:
    """List the installed probes and their settings."""
    from freqaudit.registry.selection import discover

    console = plain_console()
    with reporting_errors():
        installed = discover(list(map(Path, options["plugins"] or ())))
        if name is not None and name not in installed:
            raise unknown("probe", name, installed)
        for entry in [installed[name]] if name else installed.values():
            _describe(console, entry, in_full=name is not None)
    if name is None:
        console.print("`freqaudit probes NAME` explains a probe's settings. Change one with --set NAME.SETTING=VALUE.")


def _describe(console: Console, entry: "Installed", *, in_full: bool) -> None:
    def say(text: str, indent: int = 2) -> None:
        console.print(Padding(" ".join(text.split()), (0, 0, 0, indent), expand=False))

    probe = entry.item
    console.print(f"{probe.name} (version {probe.version}, from {entry.plugin})", style="bold")
    for paragraph in inspect.cleandoc(probe.__doc__ or "").split("\n\n")[: None if in_full else 1]:
        say(paragraph)
    defaults = {
        name: "(required)" if field.is_required() else _value_text(field.get_default(call_default_factory=True))
        for name, field in probe.model_fields.items()
    }
    if in_full:
        say(f"Cost: {probe.cost}.")
        for name, default in defaults.items():
            console.print(f"\n  {name}={default}", style="bold")
            say(probe.model_fields[name].description or "", indent=4)
    else:
        say(f"Settings: {', '.join(f'{name}={default}' for name, default in defaults.items()) or 'none'}")
        console.print()


def _value_text(value: object) -> str:
    return "none" if value is None else value if isinstance(value, str) else json.dumps(value, default=str)
