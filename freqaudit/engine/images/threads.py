"""Spreads decoding over the cores. Pillow lets go of the interpreter's lock while it works on large images."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

from freqaudit.engine.ranks.group import launched_processes

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16


def decoding_threads() -> int:
    """Return how many threads this process may decode on.

    Launchers leave torch one thread, which could not feed a GPU, so a rank takes its share of the cores.
    """
    if launched_processes() == 1:
        return torch.get_num_threads()
    ranks_on_machine = int(os.environ.get("LOCAL_WORLD_SIZE", launched_processes()))
    return max(1, _usable_cores() // ranks_on_machine)


def _usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def in_threads(work: Callable[[T], R], items: Sequence[T], *, worthwhile: bool = True) -> list[R]:
    """Return `work(item)` for each item, in order. Unless threads are `worthwhile`, none is started."""
    threads = min(decoding_threads(), _MOST_THREADS, len(items))
    if threads < 2 or not worthwhile:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
