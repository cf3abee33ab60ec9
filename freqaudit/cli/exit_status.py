"""The one place where an error becomes a message and an exit status."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from freqaudit.base.diagnosis import known_cause
from freqaudit.base.errors import AuditError, InputError, describe, listing, printable
from freqaudit.base.redaction import redact

_INTERRUPTED = 130


@contextmanager
def reporting_errors(*, debug: bool = False) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command goes on from the stored rows.", err=True)
        raise typer.Exit(_INTERRUPTED) from None
    except Exception as error:
        if debug:
            typer.echo(redact(traceback.format_exc()), err=True)
        raise typer.Exit(show_error(error)) from error


def show_error(error: Exception) -> int:
    """Returns the exit status."""
    unexpected = f"{known_cause(error) or describe(error)}. --debug shows where."
    typer.echo(printable(f"Error: {error if isinstance(error, AuditError) else unexpected}"), err=True)
    return 2 if isinstance(error, InputError) else 1


def fail_for_probes(failures: dict[str, AuditError]) -> None:
    if failures:
        message = f"{listing(failures)} failed; the other results are saved. --debug shows where."
        raise AuditError(message) from ExceptionGroup("probes failed", list(failures.values()))
