"""Lets a model that another library cached load without a network."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError


@contextmanager
def passing_over_uncached_files() -> Iterator[None]:
    """Skip the rest of the block, without an error, if it needs a file that is not cached and the Hub is out of reach.

    The cache knows only of files that someone has asked for, so it can't tell whether the repository has this one. Use
    this for files that most repositories lack. Never use it where another file would stand in for the missing one, as
    a base model's processor would for an adapter's.
    """
    try:
        yield
    except LocalEntryNotFoundError as error:
        if isinstance(error.__cause__, HfHubHTTPError):  # The Hub is there, and failing.
            raise
