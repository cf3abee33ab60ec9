"""Decoded images in a temporary file, so that each is decoded once however many sweeps use it."""

import math
import shutil
import tempfile
import threading
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Levels = NDArray[np.uint8]
"""Pixels as whole numbers from 0 to 255."""
Stage = Literal["decoded", "full size", "native"]
"""How far an image has come: just decoded, at the model's input size, or at a smaller size at which probes work.

A decoded image has the shape (height, width, 3). At the other two stages it has the shape (3, height, width).
"""
_Shape = tuple[int, ...]

MOST_BYTES = 8_000_000_000
_SHARE_OF_FREE_SPACE = 0.25


class PixelCache:
    """Holds images by their stage and their row in the split. Those that don't fit are decoded again.

    The file has no name, so the system removes it even if the process is killed.
    """

    def __init__(self, sharers: int = 1) -> None:
        """Open an empty cache. `sharers` is how many processes divide the room on the disk, each with its own cache."""
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        free_bytes = shutil.disk_usage(tempfile.gettempdir()).free
        self._room = min(MOST_BYTES, _SHARE_OF_FREE_SPACE * free_bytes) / sharers
        self._size = 0
        self._entries: dict[tuple[Stage, int], tuple[int, _Shape]] = {}
        """Each image's offset in the file and its shape, by its stage and row."""
        self._shapes: dict[_Shape, _Shape] = {}
        """One tuple for each shape, which entries share to save memory."""
        self._lock = threading.Lock()

    def close(self) -> None:
        self._file.close()

    def put(self, stage: Stage, row: int, levels: Levels) -> None:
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
                shape = self._shapes.setdefault(levels.shape, levels.shape)
                self._entries[stage, row] = (self._size, shape)
                self._size += len(content)
            else:
                self._room = 0  # The disk is full, so nothing more is tried.

    def get(self, stage: Stage, row: int) -> Levels | None:
        """Return the image, or None if it was not kept."""
        entry = self._entries.get((stage, row))
        if entry is None:
            return None
        offset, shape = entry
        with self._lock:
            self._file.seek(offset)
            return np.frombuffer(self._file.read(math.prod(shape)), np.uint8).reshape(shape)
