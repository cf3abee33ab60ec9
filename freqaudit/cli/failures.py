"""The one place where an error becomes a message and an exit status."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from freqaudit.errors import AuditError, InputError, describe


@contextmanager
def reporting_errors(*, debug: bool = False) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if debug:
            traceback.print_exc()
        message = str(error) if isinstance(error, AuditError) else f"{describe(error)}. --debug shows where."
        typer.echo(f"Error: {message}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from error
