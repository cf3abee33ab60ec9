"""Recognises what went wrong beneath a library's exception, and says what to do about it.

An exception's kind is told by the name of its class, since the Hub's client has changed its HTTP library more than
once.
"""

import errno
from collections.abc import Iterator

_CONNECTION_ERRORS = {"TransportError", "ConnectionError", "TimeoutError"}
_MEMORY_ERRORS = {"MemoryError", "OutOfMemoryError"}
_OUT_OF_MEMORY_PHRASES = ("out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED")
_FULL_DISK_CODES = (errno.ENOSPC, errno.EDQUOT)


def known_cause(error: BaseException) -> str | None:
    """Return the cause and the next step for a failure of the Hub, the network or the disk, and None for any other."""
    kinds = _kinds_behind(error)
    status = status_of(error)
    hub_cause = _cause_in_the_repository(kinds, status) or _cause_of_status(status)
    if hub_cause:
        return hub_cause
    if "OfflineModeIsEnabled" in kinds:
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Unset it for one run, or name a folder"
    if kinds & _CONNECTION_ERRORS:
        return "the connection to the Hub failed, and it is not in the cache. Check the network and try again"
    if any(getattr(cause, "errno", None) in _FULL_DISK_CODES for cause in _with_its_causes(error)):
        return "the disk is full. Free some space and try again"
    return None


def _cause_in_the_repository(kinds: set[str], status: int) -> str | None:
    """Return the cause and the next step if the repository is gated or missing, or lacks the revision."""
    if "GatedRepoError" in kinds and status == 401:
        return "it is gated, and no valid token was sent (401). Accept its terms on the Hub, and run `hf auth login`"
    if "GatedRepoError" in kinds:
        return f"it is gated, and your account has no access ({status}). Ask for access on its Hub page"
    if "RevisionNotFoundError" in kinds:
        return "it has no such revision (404). Check what follows the @"
    if "RepositoryNotFoundError" in kinds or "HFValidationError" in kinds:
        status_note = f" ({status})" if status else ""
        return (
            f"it is not a folder, and the Hub shows no such repository{status_note}. "
            "Check the path or id (OWNER/NAME); if it is private, run `hf auth login`"
        )
    return None


def _cause_of_status(status: int) -> str | None:
    """Return the cause and the next step if the HTTP status alone tells them."""
    if status == 401:
        return "the Hub wants a valid token (401). Check HF_TOKEN, or run `hf auth login`"
    if status == 403:
        return "the Hub denies access (403). Check the id, and that your token may read this repository"
    if status == 429:
        return "the Hub is limiting your requests (429). Wait a few minutes, or run `hf auth login` for a higher limit"
    if status >= 500:
        return f"the Hub is failing ({status}). Try again later"
    return None


def hub_is_unreachable(error: BaseException) -> bool:
    """Return whether the Hub gave no answer about the repository, so that a cached copy is the best there is."""
    if _kinds_behind(error) & _CONNECTION_ERRORS:
        return True
    status = status_of(error)
    return status == 429 or status >= 500


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether the host or a GPU ran out of memory. torch often says so only in a RuntimeError's message."""
    if _kinds_behind(error) & _MEMORY_ERRORS:
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)


def status_of(error: BaseException) -> int:
    """Return the HTTP status behind the error, or 0 if no server answered."""
    for cause in _with_its_causes(error):
        response = getattr(cause, "response", None)
        status = getattr(response, "status_code", 0)
        if status:
            return status
    return 0


def _kinds_behind(error: BaseException) -> set[str]:
    """Return the names of the classes, and base classes, of the error and of those that led to it."""
    return {kind.__name__ for cause in _with_its_causes(error) for kind in type(cause).__mro__}


def _with_its_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error, then the one that led to it, and so on, each once."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
