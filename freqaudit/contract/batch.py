"""A few images of the sample, as a probe's `measure` gets them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from freqaudit.base.devices import to_device
from freqaudit.base.digests import generator


@dataclass
class Batch:
    ids: list[int | str]
    """Each image's row in the split, or its path within the folder."""
    positions: list[int]
    """Each image's place in the sample, from 0."""
    images: Tensor
    """float32, NCHW, RGB, in [0, 1]."""
    labels: Tensor
    """Indices of the model's outputs. With no labels, the clean predictions."""
    partner: "Batch | None"
    """In a sweep over pairs, the second image of each."""
    _seed: int
    _load_clean_logits: Callable[[], Tensor]

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def shape(self) -> tuple[int, int]:
        return self.images.shape[2], self.images.shape[3]

    def on_device(self, values: Any) -> Tensor:
        """An array as a tensor beside the images, without making a GPU wait."""
        return to_device(values, self.images.device)

    @cached_property
    def clean_logits(self) -> Tensor:
        return self._load_clean_logits()

    def correct(self, logits: Tensor) -> Tensor:
        """Whether each image's top class is its label."""
        return logits.argmax(dim=-1) == self.labels

    def margin(self, logits: Tensor) -> Tensor:
        """The log-odds of each image's label."""
        label = self.labels[:, None]
        return logits.gather(1, label)[:, 0] - logits.scatter(1, label, -torch.inf).logsumexp(dim=1)

    def generators(self, tag: str) -> list[np.random.Generator]:
        """One for each image, seeded by the run's seed, the image's id and `tag`."""
        return [generator(self._seed, image_id, tag) for image_id in self.ids]
