"""Opens a dataset once for all the ranks of a machine."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

from freqaudit.engine.ranks import Ranks
from freqaudit.files import scratch_folder
from freqaudit.request import DataRequest

T = TypeVar("T")


def open_once(request: DataRequest, ranks: Ranks, open_in: Callable[[Path], T]) -> T:
    """`open_in` gets a folder for a stream's files. They are unlinked once mapped, so no killed run leaves them."""
    with scratch_folder() as scratch:
        is_stored = isinstance(request.dataset, str | os.PathLike)  # Otherwise each rank holds its own already.
        return ranks.once_a_machine(partial(open_in, scratch)) if is_stored else open_in(scratch)
