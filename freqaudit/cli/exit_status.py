"""The one place where an error becomes a message and an exit status."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from freqaudit.base.diagnosis import known_cause
from freqaudit.base.errors import AuditError, InputError, describe, listing
from freqaudit.base.redaction import redact
from freqaudit.cli.console import print_to_stderr

SUCCESS = 0
FAILURE = 1
"""The command could not finish, or its check failed."""
REFUSED = 2
"""The input was refused, or something in it could not be checked."""
INTERRUPTED = 130


@contextmanager
def reporting_errors(*, debug: bool = False) -> Iterator[None]:
    """Turn an error in the block into a one-line message and an exit status. With `debug`, show its traceback too."""
    try:
        yield
    except KeyboardInterrupt:
        typer.echo("Interrupted. The same command goes on from the stored rows.", err=True)
        raise typer.Exit(INTERRUPTED) from None
    except Exception as error:
        if debug:
            typer.echo(redact(traceback.format_exc()), err=True)
        print_error(error)
        raise typer.Exit(exit_status_for(error)) from error


def print_error(error: Exception) -> None:
    if isinstance(error, AuditError):
        print_to_stderr(f"Error: {error}")
    else:
        print_to_stderr(f"Error: {known_cause(error) or describe(error)}. --debug shows where.")


def exit_status_for(error: Exception) -> int:
    return REFUSED if isinstance(error, InputError) else FAILURE


def raise_if_probes_failed(failures: dict[str, AuditError]) -> None:
    """Raise one `AuditError` that names each of the failures, and has them all as its cause."""
    if failures:
        message = f"{listing(failures)} failed; the other results are saved. --debug shows where."
        raise AuditError(message) from ExceptionGroup("probes failed", list(failures.values()))
