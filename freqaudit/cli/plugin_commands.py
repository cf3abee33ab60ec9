"""Commands that plugins add."""

from collections.abc import Collection
from typing import Any

import typer

from freqaudit.base.errors import InputError
from freqaudit.cli.options import Command
from freqaudit.registry.discovery import Provided, installed_plugins, provided

LISTED_IN_HELP = "commands"
"""`--help` must not wait for torch, so it imports only the entry points with this name."""


def command_name(command: Command) -> str:
    return command.__name__.replace("_", "-")


def plugin_commands(built_in: Collection[str], entry_point: str | None) -> dict[str, Provided[Command]]:
    def checked_name(command: Any) -> str:
        if command_name(command) in built_in:
            raise InputError(f"freqaudit has the command {command_name(command)} already")
        trial = typer.Typer()
        trial.command()(command)
        typer.main.get_command(trial)  # A signature that Typer can't read would break every other command.
        return command_name(command)

    return provided(list(installed_plugins(entry_point)), lambda own: own.call("freqaudit_commands"), checked_name)
