"""Decoded images in a temporary file, so that each is decoded once however many sweeps use it."""

import math
import shutil
import tempfile
import threading

import numpy as np
from numpy.typing import NDArray

Levels = NDArray[np.uint8]

MOST_BYTES = 8_000_000_000
_SHARE_OF_FREE_SPACE = 0.25


class PixelCache:
    """The file has no name, so it goes however the process ends. Images that don't fit are decoded again."""

    def __init__(self, sharers: int = 1) -> None:
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._room = min(MOST_BYTES, _SHARE_OF_FREE_SPACE * shutil.disk_usage(tempfile.gettempdir()).free) / sharers
        self._size = 0
        self._entries: dict[tuple[str, int], tuple[int, tuple[int, ...]]] = {}
        self._shapes: dict[tuple[int, ...], tuple[int, ...]] = {}
        self._lock = threading.Lock()

    def close(self) -> None:
        self._file.close()

    def put(self, stage: str, row: int, levels: Levels) -> None:
        """Keep the image if there is room. Whatever was kept for it before is forgotten either way."""
        content = levels.tobytes()
        with self._lock:
            self._entries.pop((stage, row), None)
            if self._size + len(content) > self._room:
                return
            self._file.seek(self._size)
            try:
                is_written = self._file.write(content) == len(content)
            except OSError:
                is_written = False
            if is_written:
                self._entries[stage, row] = self._size, self._shapes.setdefault(levels.shape, levels.shape)
                self._size += len(content)
            else:
                self._room = 0

    def get(self, stage: str, row: int) -> Levels | None:
        if (entry := self._entries.get((stage, row))) is None:
            return None
        offset, shape = entry
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)
