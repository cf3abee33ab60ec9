"""The model's logits or embeddings of the unchanged images: computed once, and kept on disk, as they are many."""

import copy
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_device, to_host
from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.sweeps.columns import ITEM
from freqaudit.engine.sweeps.jobs import Compute, Fetch, Items, Jobs
from freqaudit.engine.sweeps.store import read_part
from freqaudit.models.classifier import PixelClassifier

_OutputsByPosition = dict[int, NDArray[np.float32]]


class CleanOutputs:
    """What one model, in one precision, gives for each unchanged image of the sample."""

    def __init__(self, key: str, jobs: Jobs, model: PixelClassifier, pixels: Pixels) -> None:
        self.key = key
        self.jobs = jobs
        self.model = copy.copy(model)  # Probes share these outputs, so one probe's NaNs must not reach this model.
        self._pixels = pixels
        self._file_of_position: dict[int, Path] = {}
        self._loaded: dict[Path, _OutputsByPosition] = {}

    def __len__(self) -> int:
        return len(self._pixels.sample)

    def complete(self) -> NDArray[np.int64]:
        """Store the outputs that are not stored yet, and return the index of each image's highest output.

        Every rank must call this together, and before any calls `of`.
        """
        compute = outputs_job(self.model, self._pixels)
        table = self.jobs.complete(self.key, len(self), compute, self.model, leave_on_disk="logits")
        for file in self.jobs.store.files(self.key):
            part = read_part(file, columns=[ITEM])
            if part is not None:
                self._file_of_position |= dict.fromkeys(part.items, file)
        return np.array(table["prediction"])

    def of(self, positions: list[int]) -> Tensor:
        """Return the outputs for these images, in the shape (images, width), on the model's device."""
        stored = self._read_stored(positions)
        if len(stored) < len(set(positions)):  # Some are on another machine's disk.
            return self.model(self._pixels.load(positions))
        return to_device(np.stack([stored[position] for position in positions]), self.model.device)

    def _read_stored(self, positions: list[int]) -> _OutputsByPosition:
        """Return those outputs that are on this machine's disk. Their files stay in memory until the next call."""
        files = {self._file_of_position[position] for position in positions if position in self._file_of_position}
        self._loaded = {file: self._loaded.get(file) or _load(file) for file in files}
        stored: _OutputsByPosition = {}
        for outputs in self._loaded.values():
            stored |= {position: outputs[position] for position in positions if position in outputs}
        return stored


def outputs_job(model: PixelClassifier, pixels: Pixels) -> Compute:
    """Return the `compute` of a job that stores the model's outputs for each image."""

    def compute(positions: Items) -> Fetch:
        outputs = model(pixels.load(positions.tolist()))
        return partial(_outputs_table, positions, to_host(outputs))

    return compute


def outputs_of(table: pa.Table) -> NDArray[np.float32]:
    """Return the outputs in a table of such a job, with a row for each image."""
    return table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def _outputs_table(positions: Items, on_host: Tensor) -> pa.Table:
    outputs = on_host.numpy()
    rows = pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1])
    return pa.table({ITEM: positions, "prediction": outputs.argmax(axis=1), "logits": rows})


def _load(file: Path) -> _OutputsByPosition:
    """Return the outputs that a file holds. A damaged file holds none."""
    part = read_part(file)
    if part is None:
        return {}
    return dict(zip(part.table[ITEM].to_pylist(), outputs_of(part.table), strict=True))
