"""The `freqaudit` command. Commands import the heavy libraries only when they run."""

import io
import sys

import typer

from freqaudit.base.allocator import tune_process
from freqaudit.base.errors import AuditError
from freqaudit.base.redaction import redact_logs
from freqaudit.cli.card import card
from freqaudit.cli.compare import compare
from freqaudit.cli.exit_status import show_error
from freqaudit.cli.new_plugin import new_plugin
from freqaudit.cli.plugin_commands import LISTED_IN_HELP, command_name, plugin_commands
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
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Windows would give a pipe or a file its local code page.
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    redact_logs()
    tune_process()
    asked = "".join(sys.argv[1:2])
    if asked not in _BUILT_IN:
        for name, found in plugin_commands(_BUILT_IN, LISTED_IN_HELP if asked[:1] in ("", "-") else None).items():
            app.command(name, rich_help_panel=f"From {found.plugin.package}")(found.item)
    try:
        app(prog_name="freqaudit")
    except AuditError as error:  # From a plugin's command.
        sys.exit(show_error(error))
