"""How the commands print. Their text may be a stranger's, such as a card's, so it must stay plain text."""

import typer
from rich import box
from rich.console import Console
from rich.table import Column, Table

from freqaudit.base.errors import printable


def plain_console() -> Console:
    """Return a console that reads no markup or emoji codes in what it prints."""
    return Console(markup=False, highlight=False, emoji=False)


def print_to_stderr(message: str) -> None:
    """Print a message to standard error, with its control characters escaped."""
    typer.echo(printable(message), err=True)


def simple_table(*columns: str | Column) -> Table:
    """Return an empty table whose only rule is the one under its header."""
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False)
