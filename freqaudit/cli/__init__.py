"""The `freqaudit` command. Commands import the heavy libraries only when they run."""

import typer

from freqaudit.cli.card import card
from freqaudit.cli.compare import compare
from freqaudit.cli.probes import probes
from freqaudit.cli.run import run
from freqaudit.cli.verify import verify
from freqaudit.redaction import redact_logs
from freqaudit.tuning import tune_process

app = typer.Typer(
    help="Find which image frequencies a classifier depends on, and write it into the model card.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
)
for command in (run, card, compare, verify, probes):
    app.command()(command)


def main() -> None:
    redact_logs()
    tune_process()
    app(prog_name="freqaudit")
