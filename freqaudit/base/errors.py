"""The errors that users see, and helpers for wording them."""

import logging
import os
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import cache

from freqaudit.base.diagnosis import known_cause
from freqaudit.base.redaction import redact


class AuditError(Exception):
    """The audit started but could not finish. The command exits with status 1."""

    def __init__(self, message: str) -> None:
        super().__init__(redact(message))


class InputError(AuditError):
    """The input was refused. The command exits with status 2."""


class OtherWeightsError(InputError):
    """The model is not the one that an earlier audit measured."""


class NeedsClassesError(AuditError):
    """A probe asked for labels or logits, of a backbone that has none."""

    def __init__(self, message: str = "it needs classes, and a backbone without labels has none") -> None:
        super().__init__(message)


class FatalError(AuditError):
    """A fault of the machine, not of the probe that met it, so the other probes can't go on either."""


@contextmanager
def refusing(problem: str, next_step: str = "") -> Iterator[None]:
    """Turn whatever a library raises on the user's input into a one-line refusal."""
    try:
        yield
    except AuditError:
        raise
    except Exception as error:
        cause = known_cause(error)
        message = f"{problem}: {cause}." if cause else f"{problem}: {describe(error)}. {next_step}"
        raise InputError(message.strip()) from error


def describe(error: BaseException) -> str:
    """The error on one line, with its kind unless it is one of ours."""
    if isinstance(error, AuditError):
        return str(error).rstrip(".")
    if type(error).__name__ == "DatasetGenerationError" and error.__cause__:  # Its own message says nothing.
        return describe(error.__cause__)
    message = " ".join(redact(str(error)).split())[:400].rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def portable(error: Exception) -> AuditError:
    """A copy that another process can unpickle, with the traceback as a note."""
    kind = next((kind for kind in (OtherWeightsError, InputError, FatalError) if isinstance(error, kind)), AuditError)
    copy = kind(str(error) if isinstance(error, AuditError) else f"{describe(error)}.")
    copy.add_note(redact("".join(traceback.format_exception(error))))
    return copy


def printable(text: str) -> str:
    """Without the control characters that could move the cursor or rewrite the screen."""
    return "".join(letter if letter.isprintable() or letter in "\t\n" else ascii(letter)[1:-1] for letter in text)


def listing(names: Iterable[object], most: int = 8) -> str:
    quoted = [repr(str(name)[:200]) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    choices = list(known)
    nearest = get_close_matches(name, choices, n=3)
    hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
    return InputError(f"There is no {kind} {listing([name])}.{hint} The choices are: {listing(choices, 20) or 'none'}.")


@cache
def warn(message: str) -> None:
    """Once, however often its cause is met, and on one rank."""
    if os.environ.get("RANK", "0") == "0":
        logging.getLogger("freqaudit").warning("%s", message)
