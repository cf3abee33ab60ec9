"""Lets a model that another library cached load without a network."""

from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError


@contextmanager
def passing_over_uncached_files() -> Iterator[None]:
    """Leave the block if it needs a file that is not cached, and there is no network to ask.

    The cache knows only of files that someone has asked for. This is for files that most repositories lack, and never
    for one in whose absence another would be used, such as an adapter's processor.
    """
    try:
        yield
    except LocalEntryNotFoundError as error:
        if isinstance(error.__cause__, HfHubHTTPError):  # The Hub is there, and failing.
            raise
