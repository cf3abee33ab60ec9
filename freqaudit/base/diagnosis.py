"""Recognises what went wrong beneath a library's exception, and says what to do about it.

Kinds are told by name, since the Hub's client has changed its HTTP library more than once.
"""

import errno
from collections.abc import Iterator

_LOG_IN = "run `hf auth login`"
_NO_CONNECTION = {"TransportError", "ConnectionError", "TimeoutError"}
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory", "_ALLOC_FAILED")


def known_cause(error: BaseException) -> str | None:
    """The cause and the next step, for failures of the Hub, the network and the disk."""
    kinds, status = _kinds(error), status_of(error)
    if "GatedRepoError" in kinds and status == 401:
        return f"it is gated, and no valid token was sent (401). Accept its terms on the Hub, and {_LOG_IN}"
    if "GatedRepoError" in kinds:
        return f"it is gated, and your account has no access ({status}). Ask for access on its Hub page"
    if "RevisionNotFoundError" in kinds:
        return "it has no such revision (404). Check what follows the @"
    if "RepositoryNotFoundError" in kinds or "HFValidationError" in kinds:
        return (
            f"it is not a folder, and the Hub shows no such repository{f' ({status})' if status else ''}. "
            f"Check the path or id (OWNER/NAME); if it is private, {_LOG_IN}"
        )
    if status == 401:
        return f"the Hub wants a valid token (401). Check HF_TOKEN, or {_LOG_IN}"
    if status == 403:
        return "the Hub denies access (403). Check the id, and that your token may read this repository"
    if status == 429:
        return f"the Hub is limiting your requests (429). Wait a few minutes, or {_LOG_IN} for a higher limit"
    if status >= 500:
        return f"the Hub is failing ({status}). Try again later"
    if "OfflineModeIsEnabled" in kinds:
        return "it is not in the cache, and HF_HUB_OFFLINE is set. Unset it for one run, or name a folder"
    if kinds & _NO_CONNECTION:
        return "the connection to the Hub failed, and it is not in the cache. Check the network and try again"
    if any(getattr(link, "errno", None) in (errno.ENOSPC, errno.EDQUOT) for link in _chain(error)):
        return "the disk is full. Free some space and try again"
    return None


def hub_is_unreachable(error: BaseException) -> bool:
    """Whether the Hub gave no answer about the repository, so that a cached copy is the best there is."""
    return bool(_kinds(error) & _NO_CONNECTION) or status_of(error) == 429 or status_of(error) >= 500


def is_out_of_memory(error: BaseException) -> bool:
    if _kinds(error) & {"MemoryError", "OutOfMemoryError"}:
        return True
    return isinstance(error, RuntimeError) and any(phrase in str(error) for phrase in _OUT_OF_MEMORY)


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for link in _chain(error) for kind in type(link).__mro__}


def status_of(error: BaseException) -> int:
    """Return the HTTP status behind the error, or 0 if no server answered."""
    statuses = (getattr(getattr(link, "response", None), "status_code", 0) for link in _chain(error))
    return next(filter(None, statuses), 0)
