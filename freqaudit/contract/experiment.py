"""The contract between an experiment and the engine."""

import io
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from pandas import DataFrame
from torch import Tensor

from freqaudit.base.devices import to_device
from freqaudit.base.files import replace_files
from freqaudit.contract.probe import Measurement
from freqaudit.contract.results import DatasetRecord


@dataclass(frozen=True)
class Images:
    """Labelled images, held in memory."""

    pixels: Tensor
    """The images: uint8, NCHW, RGB and square."""
    labels: Tensor
    """Each image's class, as an index into the class names."""
    ids: list[int | str]
    """Each image's row in the split, or its path within the folder."""
    record: DatasetRecord
    """What the results say of where the images came from."""

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class TrainingData:
    """The images that every training of an experiment gets."""

    training: Images
    validation: Images
    class_names: list[str]
    resolution: int
    """The side of every image, in pixels."""
    notes: list[str]
    """What the report should say of how the images were chosen and read."""


class Workspace:
    """What one training has of the engine: a device, the progress bar, and a place to save its state."""

    def __init__(self, device: torch.device, folder: Path, on_passes: Callable[[int], None]) -> None:
        self.device = device
        self.passes = 0
        self._folder = folder
        self._state_file = folder / "state.pt"
        self._on_passes = on_passes

    def on_device(self, values: Any) -> torch.Tensor:
        """Return an array or a tensor on `device`, without making a GPU wait."""
        return to_device(values, self.device)

    def advance(self, images: int) -> None:
        """Count this many more images as sent through the network."""
        self.passes += images
        self._on_passes(images)

    def save(self, state: Any) -> None:
        """Keep tensors and plain values, in place of the last ones, for a run that resumes."""
        content = io.BytesIO()
        torch.save(state, content)
        replace_files({self._state_file: content.getvalue()}, drafts_in=self._folder.parent)

    def load(self) -> Any:
        """Return what an interrupted run last saved, or None."""
        try:
            with zipfile.ZipFile(self._state_file) as archive:
                damaged_member = archive.testzip()  # torch does not check the sums that it writes.
            if damaged_member:
                return None
            return torch.load(self._state_file, map_location="cpu", weights_only=True)
        except Exception:  # If it is missing or damaged, the training starts again.
            return None

    def clear(self) -> None:
        """Delete what was saved."""
        self._state_file.unlink(missing_ok=True)


Training = Callable[[TrainingData, Workspace], DataFrame]
"""A function that trains one network, and returns its rows."""


class Experiment(Measurement):
    """A measurement that trains networks of its own. Its metrics must include `accuracy`: the run's clean accuracy."""

    package: ClassVar[str | None] = None
    """The name and version of the package that provides it, for the record."""

    architecture: str | None = None
    """What is trained. `resolve` must leave it filled in."""

    def resolve(self, data: TrainingData) -> Self:
        """Return a copy with the settings that depend on the images filled in, or raise InputError."""
        return self

    def trainings(self, seed: int) -> Sequence[Training]:
        """Return the trainings to run, which must not depend on each other.

        Each must be a value that can be pickled, and two that are equal must give equal rows.
        """
        raise NotImplementedError(f"{type(self).__name__} must define trainings")

    def passes(self, data: TrainingData) -> int:
        """Return how many images one training sends through its network, for the progress bar."""
        raise NotImplementedError(f"{type(self).__name__} must define passes")

    def collect(self, parts: list[DataFrame], data: TrainingData) -> DataFrame:
        """Return the run's rows, from those of each training in order."""
        raise NotImplementedError(f"{type(self).__name__} must define collect")

    def shared_settings(self) -> dict[str, Any]:
        """Return the settings that two runs must share to be compared."""
        return self.model_dump(mode="json", exclude={"architecture"})

    def command(self) -> list[str]:
        """Return the command that repeats it, without the options for the data and the seed."""
        raise NotImplementedError(f"{type(self).__name__} must define command")
