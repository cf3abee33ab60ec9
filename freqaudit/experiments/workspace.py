"""What one training gets to work with."""

import io
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from freqaudit.devices import to_device
from freqaudit.files import replace_files


class Workspace:
    def __init__(self, device: torch.device, folder: Path, on_passes: Callable[[int], None]) -> None:
        self.device = device
        self.passes = 0
        self._folder = folder
        self._file = folder / "state.pt"
        self._on_passes = on_passes

    def on_device(self, values: Any) -> torch.Tensor:
        """An array or a tensor on `device`, without making a GPU wait."""
        return to_device(values, self.device)

    def advance(self, images: int) -> None:
        self.passes += images
        self._on_passes(images)

    def save(self, state: Any) -> None:
        """Keep tensors and plain values, in place of the last ones, for a run that resumes."""
        content = io.BytesIO()
        torch.save(state, content)
        replace_files({self._file: content.getvalue()}, self._folder.parent)

    def load(self) -> Any:
        """What an interrupted run last saved, or None."""
        try:
            with zipfile.ZipFile(self._file) as archive:
                is_damaged = archive.testzip()  # torch does not check the sums that it writes.
            return None if is_damaged else torch.load(self._file, map_location="cpu", weights_only=True)
        except Exception:  # If it is damaged, the training starts again.
            return None

    def clear(self) -> None:
        self._file.unlink(missing_ok=True)
