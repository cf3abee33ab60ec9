"""The `freqaudit` command. Commands import the heavy libraries only when they run."""

import io
import sys

import typer

from freqaudit.base.allocator import tune_process
from freqaudit.base.errors import AuditError
from freqaudit.base.redaction import redact_logs
from freqaudit.cli.card import card
from freqaudit.cli.compare import compare
from freqaudit.cli.exit_status import exit_status_for, print_error
from freqaudit.cli.new_plugin import new_plugin
from freqaudit.cli.plugin_commands import ENTRY_POINT_FOR_HELP, command_name, plugin_commands
from freqaudit.cli.probes import probes
from freqaudit.cli.run import run
from freqaudit.cli.verify import verify

app = typer.Typer(
    help="Find which image frequencies a classifier depends on, and write it into the model card.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
_BUILT_IN = {command_name(command): command for command in (run, card, compare, verify, probes, new_plugin)}
for command in _BUILT_IN.values():
    app.command()(command)


def main() -> None:
    """Run the command in `sys.argv`, and exit with its status."""
    _write_utf_8()
    redact_logs()
    tune_process()
    first_argument = sys.argv[1] if len(sys.argv) > 1 else ""
    if first_argument not in _BUILT_IN:  # A built-in command need not wait for the plugins' commands to be imported.
        only_shows_help = not first_argument or first_argument.startswith("-")
        _add_plugin_commands(ENTRY_POINT_FOR_HELP if only_shows_help else None)
    try:
        app(prog_name="freqaudit")
    except AuditError as error:  # Our commands report their own errors, but a plugin's command may raise one.
        print_error(error)
        sys.exit(exit_status_for(error))


def _write_utf_8() -> None:
    """Set the output streams to UTF-8. Windows would give a pipe or a file its local code page."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _add_plugin_commands(entry_point: str | None) -> None:
    for name, provided in plugin_commands(_BUILT_IN, entry_point).items():
        app.command(name, rich_help_panel=f"From {provided.plugin.package}")(provided.item)
