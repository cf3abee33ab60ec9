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

_LONGEST_MESSAGE = 400
_LONGEST_NAME = 200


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
    """Turn whatever a library raises on the user's input into a one-line refusal that begins with `problem`.

    `next_step` ends it, unless the cause is a known one, which has advice of its own.
    """
    try:
        yield
    except AuditError:
        raise
    except Exception as error:
        cause = known_cause(error)
        message = f"{problem}: {cause}." if cause else f"{problem}: {describe(error)}. {next_step}"
        raise InputError(message.strip()) from error


def describe(error: BaseException) -> str:
    """Return the error on one line, with its kind unless it is one of ours."""
    if isinstance(error, AuditError):
        return str(error).rstrip(".")
    if type(error).__name__ == "DatasetGenerationError" and error.__cause__:  # Its own message says nothing.
        return describe(error.__cause__)
    one_line = " ".join(redact(str(error)).split())
    message = one_line[:_LONGEST_MESSAGE].rstrip(".")
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def picklable_copy(error: Exception) -> AuditError:
    """Return a copy that another process can unpickle, with the traceback as a note."""
    message = str(error) if isinstance(error, AuditError) else f"{describe(error)}."
    copy = _portable_class(error)(message)
    copy.add_note(redact("".join(traceback.format_exception(error))))
    return copy


def _portable_class(error: Exception) -> type[AuditError]:
    """Return the class for the error's copy: the narrowest of ours that the receiving process handles differently."""
    for kind in (OtherWeightsError, InputError, FatalError):
        if isinstance(error, kind):
            return kind
    return AuditError


def printable(text: str) -> str:
    """Return the text with escapes in place of control characters, which could move the cursor or rewrite lines."""
    return "".join(map(_escaped_if_control, text))


def _escaped_if_control(character: str) -> str:
    if character.isprintable() or character in "\t\n":
        return character
    return ascii(character).strip("'")


def listing(names: Iterable[object], most: int = 8) -> str:
    """Return the names in quotes, with a count in place of those beyond `most`: `'a', 'b' and 3 more`."""
    quoted = [repr(str(name)[:_LONGEST_NAME]) for name in names]
    shown = ", ".join(quoted[:most])
    if len(quoted) > most:
        return f"{shown} and {len(quoted) - most} more"
    return shown


def unknown_name_error(kind: str, name: str, known: Iterable[str]) -> InputError:
    """Return the refusal of a name that is not among the known ones. `kind` is a word such as "probe"."""
    choices = list(known)
    sentences = [f"There is no {kind} {listing([name])}."]
    nearest = get_close_matches(name, choices, n=3)
    if nearest:
        sentences.append(f"Did you mean {' or '.join(map(repr, nearest))}?")
    sentences.append(f"The choices are: {listing(choices, most=20) or 'none'}.")
    return InputError(" ".join(sentences))


@cache
def warn(message: str) -> None:
    """Log a warning once, however often its cause is met, and on the main rank alone."""
    if os.environ.get("RANK", "0") == "0":
        logging.getLogger("freqaudit").warning("%s", message)
