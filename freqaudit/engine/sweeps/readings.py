"""The two ways of reading a model's clean outputs: as predictions of classes, or as embeddings at some distance."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from freqaudit.base.devices import to_device
from freqaudit.base.errors import NeedsClassesError
from freqaudit.engine.sweeps.clean_outputs import CleanOutputs
from freqaudit.engine.sweeps.columns import batch_table
from freqaudit.engine.sweeps.jobs import Fetch, Items
from freqaudit.engine.sweeps.keys import key_of


class Reading(ABC):
    """What a run learns from the clean outputs, and hands on to its batches and rows."""

    def __init__(self, outputs: CleanOutputs) -> None:
        self.outputs = outputs

    @abstractmethod
    def measure(self) -> None:
        """Run the clean images, if that is still to do. Every rank must call this together."""

    @property
    @abstractmethod
    def predictions(self) -> NDArray[np.int64]:
        """Return each image's top class, or raise `NeedsClassesError`."""

    @property
    @abstractmethod
    def labels(self) -> NDArray[np.int64]:
        """Return the class that counts as right for each image, or raise `NeedsClassesError`."""

    @abstractmethod
    def batch_labels(self, positions: list[int]) -> Tensor | None:
        """Return the labels of a batch of these images, if there are classes."""

    @abstractmethod
    def top_classes(self, outputs: Tensor) -> Tensor | None:
        """Return the class that each row of `outputs` predicts, if there are classes."""

    @abstractmethod
    def labels_for_key(self) -> bytes | None:
        """Return the labels as an ingredient of a sweep's key, if there are classes."""

    @abstractmethod
    def usual_distance(self) -> float:
        """Return the unit in which a batch measures the shift of an embedding."""

    @abstractmethod
    def image_columns(self) -> dict[str, Any]:
        """Return the columns that the engine adds to a probe's rows, with a value for each image of the sample."""


class ClassReading(Reading):
    """Reads the outputs as logits, which predict a class that is right or wrong."""

    def __init__(self, outputs: CleanOutputs, dataset_labels: NDArray[np.int64] | None) -> None:
        super().__init__(outputs)
        self._dataset_labels = dataset_labels

    def measure(self) -> None:
        _ = self.predictions

    @cached_property
    def predictions(self) -> NDArray[np.int64]:
        return self.outputs.complete()

    @property
    def labels(self) -> NDArray[np.int64]:
        return self.predictions if self._dataset_labels is None else self._dataset_labels

    def batch_labels(self, positions: list[int]) -> Tensor:
        return to_device(self.labels[positions], self.outputs.model.device)

    def top_classes(self, outputs: Tensor) -> Tensor:
        return outputs.argmax(dim=1)

    def labels_for_key(self) -> bytes:
        return self.labels.tobytes()

    def usual_distance(self) -> float:
        return 1  # Only embeddings have a shift, so this value is never used.

    def image_columns(self) -> dict[str, Any]:
        labels = self.labels
        return {
            "label": labels,
            "class_name": [self.outputs.model.class_names[label] for label in labels],
            "clean_correct": self.predictions == labels,
        }


class EmbeddingReading(Reading):
    """Reads the outputs as embeddings, which have no classes, and lie at some distance from each other."""

    def measure(self) -> None:
        _ = self.distances

    @property
    def predictions(self) -> NDArray[np.int64]:
        raise NeedsClassesError

    @property
    def labels(self) -> NDArray[np.int64]:
        raise NeedsClassesError

    def batch_labels(self, positions: list[int]) -> None:
        return None

    def top_classes(self, outputs: Tensor) -> None:
        return None

    def labels_for_key(self) -> None:
        return None

    def usual_distance(self) -> float:
        return float(self.distances.mean())

    def image_columns(self) -> dict[str, Any]:
        """Return `apart`: each image's distance from the others, as a multiple of the usual distance."""
        return {"apart": self.distances / self.distances.mean()}

    @cached_property
    def distances(self) -> NDArray[np.float64]:
        """Return each image's mean distance from the others, where a distance is 1 − the cosine of two embeddings.

        For n embeddings e of length 1, 1 − cos(e_i, e_j) = |e_i − e_j|² / 2. With s_i = |e_i − mean(e)|², its mean
        over the other images j is (s_i + mean(s)) / 2 × n / (n − 1). So no pair need be compared.
        """
        self.outputs.complete()
        count = len(self.outputs)
        squares = self._squared_distances_from(self._mean_embedding())
        return (squares + squares.mean()) / 2 * count / max(count - 1, 1)

    def _mean_embedding(self) -> Tensor:
        clean = self.outputs

        def sum_of_batch(positions: Items) -> Tensor:
            return self._embeddings(positions).sum(dim=0)

        total = clean.jobs.add_up(key_of(clean.key, "mean embedding"), len(clean), sum_of_batch, clean.model)
        return to_device(total / len(clean), clean.model.device)

    def _squared_distances_from(self, centre: Tensor) -> NDArray[np.float64]:
        clean = self.outputs

        def compute(positions: Items) -> Fetch:
            squares = (self._embeddings(positions) - centre).square().sum(dim=1)
            return batch_table([{"square": squares}], positions)

        table = clean.jobs.complete(key_of(clean.key, "distances"), len(clean), compute, clean.model)
        return table["square"].to_numpy()

    def _embeddings(self, positions: Items) -> Tensor:
        """Return the clean embeddings in float64, scaled to length 1 again, which in fp32 they had only roughly."""
        return normalize(self.outputs.of(positions.tolist()).double())
