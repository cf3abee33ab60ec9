"""Settings of the memory allocators, which hold for a whole process."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4
_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
# glibc raises its thresholds to these by itself once it has freed large tensors, but no longer after any is set.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}
_OBJECTS_BETWEEN_SEARCHES = 100_000

_in_force: dict[int, int] = {}


def tune_process() -> None:
    """glibc hands each large tensor back to the system, and every batch then pays page faults to get it again."""
    _set(_KEEPING)
    # Imports make millions of objects that are never garbage. Python would search them often, and again at the end.
    gc.set_threshold(_OBJECTS_BETWEEN_SEARCHES)
    atexit.register(gc.freeze)


@contextmanager
def keeping_memory() -> Iterator[None]:
    """The same within a block, after which the memory goes back. Settings of the user's own are left alone."""
    is_set = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    if is_set or _in_force.get(_M_MMAP_MAX) == 0:
        yield
        return
    _set(_KEEPING)
    try:
        yield
    finally:
        _set(_USUAL)


def _set(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for parameter, value in settings.items():
            libc.mallopt(parameter, value)
        libc.malloc_trim(0)
        _in_force.update(settings)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """While millions of small objects are made and kept, Python's search for garbage takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
