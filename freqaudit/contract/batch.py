"""A few images of the sample, as a probe's `measure` gets them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_device
from freqaudit.base.digests import generator
from freqaudit.base.errors import NeedsClassesError


@dataclass
class Batch:
    """Some images of the sample, with their labels and what the model gives for them unchanged."""

    ids: list[int | str]
    """Each image's row in the split, or its path within the folder."""
    positions: list[int]
    """Each image's place in the sample, from 0."""
    images: Tensor
    """The pixels: float32, NCHW, RGB, in [0, 1]."""
    _labels: Tensor | None
    """What `labels` returns. It is None for a backbone without labels."""
    partner: "Batch | None"
    """In a sweep over pairs, the second image of each."""
    _seed: int
    _load_clean_outputs: Callable[[], Tensor]
    _planes: NDArray[np.uint8]
    """The same images as NCHW bytes on the host."""
    _usual_distance: float = 1
    """The mean of one minus the cosine between the embeddings of different images of the sample."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def shape(self) -> tuple[int, int]:
        """Return the images' height and width."""
        return self.images.shape[2], self.images.shape[3]

    @property
    def pixels(self) -> NDArray[np.uint8]:
        """Return the same images as NHWC bytes on the host, for Pillow or NumPy, without making a GPU wait."""
        return self._planes.transpose(0, 2, 3, 1).copy()

    def on_device(self, values: Any) -> Tensor:
        """Return an array as a tensor beside the images, without making a GPU wait."""
        return to_device(values, self.images.device)

    @property
    def has_classes(self) -> bool:
        """Return False for a backbone without labels, which gives embeddings of length 1 in place of logits."""
        return self._labels is not None

    @property
    def labels(self) -> Tensor:
        """Return each label as an index of the model's outputs or, with no labels, the clean prediction."""
        if self._labels is None:
            raise NeedsClassesError
        return self._labels

    @property
    def clean_logits(self) -> Tensor:
        """Return the logits of the unchanged images."""
        if not self.has_classes:
            raise NeedsClassesError
        return self.clean_outputs

    @cached_property
    def clean_outputs(self) -> Tensor:
        """Return what the model gives for the unchanged images: logits, or embeddings."""
        return self._load_clean_outputs()

    def correct(self, logits: Tensor) -> Tensor:
        """Return whether each image's top class is its label."""
        return logits.argmax(dim=-1) == self.labels

    def outcome(self, outputs: Tensor) -> dict[str, Tensor]:
        """Return what a change did, as columns: `correct` and `taken_for` or, without classes, `shift`."""
        if self.has_classes:
            return {"correct": self.correct(outputs), "taken_for": outputs.argmax(dim=-1)}
        # Embeddings have length 1, so half their squared distance is one minus their cosine. Computed this way, a
        # small value is not lost to rounding.
        squared_distance = (outputs - self.clean_outputs).square().sum(dim=-1)
        return {"shift": squared_distance / (2 * self._usual_distance)}

    def margin(self, logits: Tensor) -> Tensor:
        """Return the log-odds of each image's label: its logit, less log Σ exp of the other logits."""
        label = self.labels[:, None]
        label_logit = logits.gather(1, label)[:, 0]
        other_logits = logits.scatter(1, label, -torch.inf)
        return label_logit - other_logits.logsumexp(dim=1)

    def generators(self, tag: str) -> list[np.random.Generator]:
        """Return a random generator for each image, seeded by the run's seed, the image's id and `tag`."""
        return [generator(self._seed, image_id, tag) for image_id in self.ids]
