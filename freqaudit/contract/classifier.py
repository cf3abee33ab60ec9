"""The model, as a probe gets it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias, overload

import torch
from torch import Tensor, nn

from freqaudit.options import Precision

Variant: TypeAlias = Tensor | tuple[Callable[..., Tensor], *tuple[Tensor, ...]]
"""Some images to run the model on: a tensor, or a tuple of a function and the tensors from which it makes them.

Each of those tensors has a row for each image, or a single row that serves them all.
"""
Layers: TypeAlias = list[str] | tuple[str, ...]
"""The names of submodules."""
Reduce: TypeAlias = Callable[[str, Tensor], Tensor]
"""A function from a layer's name and output to what is kept of that output."""


class Classifier(ABC):
    """Maps pixels (float32, NCHW, RGB, in [0, 1]) to logits. It does the model's own normalisation.

    A backbone without labels has no `class_names`, and gives embeddings of length 1.
    """

    class_names: list[str]
    is_zero_shot: bool
    device: torch.device
    precision: Precision
    patch_size: int | None
    """The side of a transformer's patches, in the model's pixels."""
    input_shape: tuple[int, int]
    """The height and width of the images that the network itself takes."""
    zoom: tuple[float, float]
    """How many of the model's pixels one of the probe's spans, down and along."""

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """Return how many images go through the network at once."""

    @property
    @abstractmethod
    def module(self) -> nn.Module:
        """Return the model as it was loaded, with frozen weights.

        Passes usually go through a faster copy. Once a probe asks for this module, it runs in place of that copy.
        """

    @abstractmethod
    def __call__(self, images: Tensor) -> Tensor:
        """Return the logits of any number of images. It builds a graph only if they require gradients."""

    @abstractmethod
    def each(self, variants: Iterable[Variant], classes: Sequence[str] | None = None) -> Iterator[Tensor]:
        """Yield the logits of each variant, in order. It reads ahead, to fill batches across them.

        With `classes`, they are the model's original logits for those classes, whatever a label map made of them.
        """

    @abstractmethod
    def can_score(self, classes: Sequence[str]) -> bool:
        """Return whether it has one output for each of these classes.

        `classes` are ImageNet ids or names or, for a zero-shot model, a probe's `prompts`.
        """

    @overload
    def capture(self, layer: str) -> AbstractContextManager[list[Any]]: ...
    @overload
    def capture(self, layer: Layers, reduce: Reduce | None = None) -> AbstractContextManager[Mapping[str, Tensor]]: ...
    @abstractmethod
    def capture(self, layer: str | Layers, reduce: Reduce | None = None) -> AbstractContextManager[Any]:
        """Collect what submodules give, for the passes made within the block.

        A list of names gives a mapping from each to one tensor, with a row for each image, in the order in which the
        layers ran. "NAME:input" is what goes into NAME. `reduce(name, output)` is kept in place of each output.
        One name alone gives a list, with that submodule's own output from each forward call.
        """
