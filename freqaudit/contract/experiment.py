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
    pixels: Tensor
    """uint8, NCHW, RGB and square."""
    labels: Tensor
    ids: list[int | str]
    record: DatasetRecord

    def __len__(self) -> int:
        return len(self.ids)


@dataclass(frozen=True)
class TrainingData:
    training: Images
    validation: Images
    class_names: list[str]
    resolution: int
    notes: list[str]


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


Training = Callable[[TrainingData, Workspace], DataFrame]


class Experiment(Measurement):
    """A measurement that trains networks of its own. Its metrics must include `accuracy`: the run's clean accuracy."""

    package: ClassVar[str | None] = None

    architecture: str | None = None
    """What is trained. `resolve` must leave it filled in."""

    def resolve(self, data: TrainingData) -> Self:
        """Fill in settings that depend on the images, or raise InputError."""
        return self

    def trainings(self, seed: int) -> Sequence[Training]:
        """Independent pieces of work, each a value that can be pickled. Equal ones must give equal rows."""
        raise NotImplementedError(f"{type(self).__name__} must define trainings")

    def passes(self, data: TrainingData) -> int:
        """How many images one training sends through its network, for the progress bar."""
        raise NotImplementedError(f"{type(self).__name__} must define passes")

    def collect(self, parts: list[DataFrame], data: TrainingData) -> DataFrame:
        """The run's rows, from those of each training in order."""
        raise NotImplementedError(f"{type(self).__name__} must define collect")

    def shared_settings(self) -> dict[str, Any]:
        """The settings that two runs must share to be compared."""
        return self.model_dump(mode="json", exclude={"architecture"})

    def command(self) -> list[str]:
        """The command that repeats it, without the options for the data and the seed."""
        raise NotImplementedError(f"{type(self).__name__} must define command")
