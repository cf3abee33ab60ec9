"""Settings of the memory allocators, which hold for a whole process."""

import atexit
import ctypes
import gc
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# The parameters of glibc's `mallopt`, as malloc.h numbers them.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4

# No block gets a mapping of its own, which freeing would hand back, and the heap is trimmed only beyond 2 GiB.
_KEEP_FREED_MEMORY = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 2**31 - 1}
# Left alone, glibc raises its two thresholds to these values as large tensors are freed. It stops adjusting them once
# any parameter has been set, so they are set here by hand, with its default for the most mappings.
_RETURN_FREED_MEMORY = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 2**25, _M_TRIM_THRESHOLD: 2**26}
_OBJECTS_BETWEEN_GARBAGE_SEARCHES = 100_000

_settings_in_force: dict[int, int] = {}


def tune_process() -> None:
    """Keep freed memory, and seldom search for garbage, for the rest of this process.

    Otherwise glibc hands each large tensor back to the system, and every batch pays page faults to get it again.
    """
    _configure_malloc(_KEEP_FREED_MEMORY)
    # Imports make millions of objects that are never garbage. Python would search them often, and again at the end.
    gc.set_threshold(_OBJECTS_BETWEEN_GARBAGE_SEARCHES)
    atexit.register(gc.freeze)


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Keep freed memory within the block, and hand it back afterwards. The user's own settings are left alone."""
    is_kept_already = _settings_in_force.get(_M_MMAP_MAX) == 0
    if is_kept_already or _user_has_configured_malloc():
        yield
        return
    _configure_malloc(_KEEP_FREED_MEMORY)
    try:
        yield
    finally:
        _configure_malloc(_RETURN_FREED_MEMORY)


def _user_has_configured_malloc() -> bool:
    return any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")


def _configure_malloc(settings: dict[int, int]) -> None:
    """Apply the settings, and hand free memory back to the system. Without glibc, do nothing."""
    libc_name, _ = platform.libc_ver()
    if libc_name != "glibc":
        return
    libc = ctypes.CDLL(None)
    for parameter, value in settings.items():
        libc.mallopt(parameter, value)
    libc.malloc_trim(0)
    _settings_in_force.update(settings)


@contextmanager
def without_garbage_collection() -> Iterator[None]:
    """Pause Python's search for garbage within the block.

    While millions of small objects are made and kept, that search takes a third of the time.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
