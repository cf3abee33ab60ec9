"""The errors that users see, and helpers for wording them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class AuditError(Exception):
    """The audit started but could not finish. The command exits with status 1."""


class InputError(AuditError):
    """The input was refused. The command exits with status 2."""


@contextmanager
def refusing(problem: str, next_step: str = "") -> Iterator[None]:
    """Turn whatever a library raises on the user's input into a one-line refusal."""
    try:
        yield
    except AuditError:
        raise
    except Exception as error:
        raise InputError(f"{problem}: {describe(error)}. {next_step}".strip()) from error


def describe(error: BaseException) -> str:
    """The error's kind and message on one line."""
    message = " ".join(str(error).split())[:400].rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return InputError(f"There is no {kind} {name!r}.{hint} The choices are: {listing(choices, 20) or 'none'}.")
