"""The model, as a probe gets it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn

from freqaudit.options import Precision

Variant: TypeAlias = Tensor | tuple[Callable[..., Tensor], *tuple[Tensor, ...]]
"""Images; or a function and the tensors from which it makes them, each with one row for each image or one for all."""


class Classifier(ABC):
    """Maps pixels (float32, NCHW, RGB, in [0, 1]) to logits. It does the model's own normalisation."""

    class_names: list[str]
    device: torch.device
    precision: Precision
    patch_size: int | None
    zoom: tuple[float, float]
    """How many of the model's pixels one of the probe's spans, down and along."""

    @property
    @abstractmethod
    def batch_size(self) -> int: ...

    @property
    @abstractmethod
    def module(self) -> nn.Module:
        """The model as it was loaded, with frozen weights. A probe that asks for it gets no faster copy."""

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor:
        """For any number of images. It builds a graph only if they require gradients."""

    @abstractmethod
    def each(self, variants: Iterable[Variant]) -> Iterator[Tensor]:
        """The logits of each variant, in order. It reads ahead, to fill batches across them."""

    @contextmanager
    def capture(self, layer: str) -> Iterator[list[Any]]:
        """Collect the outputs of the submodule `layer`, one item for each forward call."""
        outputs: list[Any] = []
        with self.module.get_submodule(layer).register_forward_hook(lambda _, _inputs, output: outputs.append(output)):
            yield outputs
