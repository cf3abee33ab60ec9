"""The model's logits or embeddings of the unchanged images: computed once, and kept on disk, as they are many."""

import copy
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_device, to_host
from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.sweeps.columns import ITEM
from freqaudit.engine.sweeps.jobs import Fetch, Items, Jobs
from freqaudit.engine.sweeps.store import read_part
from freqaudit.models.classifier import PixelClassifier


class CleanLogits:
    def __init__(self, key: str, jobs: Jobs, model: PixelClassifier, pixels: Pixels) -> None:
        self._key = key
        self._jobs = jobs
        self._model = copy.copy(model)  # So that one probe's NaNs are not held against the next.
        self._pixels = pixels
        self._files: dict[int, Path] = {}
        self._loaded: dict[Path, dict[int, NDArray[np.float32]]] = {}

    @cached_property
    def predictions(self) -> NDArray[np.int64]:
        """Every rank must ask for these together, and before any asks for logits."""
        table = self._jobs.complete(
            self._key, len(self._pixels.sample), self._measure, self._model, leave_on_disk="logits"
        )
        for file in self._jobs.store.files(self._key):
            if part := read_part(file, [ITEM]):
                self._files |= dict.fromkeys(part.items, file)
        return np.array(table["prediction"])

    def of(self, positions: list[int]) -> Tensor:
        files = {self._files[position] for position in positions if position in self._files}
        self._loaded = {file: self._loaded.get(file) or _load(file) for file in files}
        found = {p: logits[p] for logits in self._loaded.values() for p in positions if p in logits}
        if len(found) < len(set(positions)):  # Some are on another machine's disk.
            return self._model(self._pixels.load(positions))
        return to_device(np.stack([found[position] for position in positions]), self._model.device)

    def _measure(self, positions: Items) -> Fetch:
        return outputs_table(positions, self._model(self._pixels.load(positions.tolist())))


def outputs_table(positions: Items, outputs: Tensor) -> Fetch:
    return partial(_table, positions, to_host(outputs))


def outputs_of(table: pa.Table) -> NDArray[np.float32]:
    return table["logits"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def _table(positions: Items, copied: Tensor) -> pa.Table:
    logits = copied.numpy()
    rows = pa.FixedSizeListArray.from_arrays(logits.ravel(), logits.shape[1])
    return pa.table({ITEM: positions, "prediction": logits.argmax(axis=1), "logits": rows})


def _load(file: Path) -> dict[int, NDArray[np.float32]]:
    if (part := read_part(file)) is None:
        return {}
    return dict(zip(part.table[ITEM].to_pylist(), outputs_of(part.table), strict=True))
