"""Commands that plugins add."""

from collections.abc import Collection

import typer

from freqaudit.base.errors import InputError
from freqaudit.cli.options import Command
from freqaudit.registry.discovery import Plugin, Provided, installed_plugins, items_by_name

ENTRY_POINT_FOR_HELP = "commands"
"""`--help` must not wait for torch, so it imports only the entry points with this name."""


def command_name(command: Command) -> str:
    return command.__name__.replace("_", "-")


def plugin_commands(built_in: Collection[str], entry_point: str | None) -> dict[str, Provided[Command]]:
    """Return the installed plugins' commands by name. With `entry_point`, only entry points of that name are loaded."""

    def commands_of(plugin: Plugin) -> list[Command]:
        return plugin.call("freqaudit_commands")

    def checked_name(command: Command) -> str:
        name = command_name(command)
        if name in built_in:
            raise InputError(f"freqaudit has the command {name} already")
        _check_signature(command)
        return name

    return items_by_name(list(installed_plugins(entry_point)), commands_of, checked_name)


def _check_signature(command: Command) -> None:
    """Raise if Typer can't read the command's signature, which would break every other command."""
    trial_app = typer.Typer()
    trial_app.command()(command)
    typer.main.get_command(trial_app)
