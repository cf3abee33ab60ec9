"""Spreads decoding over the cores. Pillow lets go of the interpreter's lock while it works on large images."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16


def in_threads(work: Callable[[T], R], items: Sequence[T], *, worthwhile: bool = True) -> list[R]:
    threads = min(torch.get_num_threads(), _MOST_THREADS, len(items))
    if threads < 2 or not worthwhile:
        return [work(item) for item in items]
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, items))
