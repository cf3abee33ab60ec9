"""The contract between a model loader and the engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from PIL.Image import Image
from torch import Tensor, nn

from freqaudit.contract.location import Location
from freqaudit.contract.results import Assumption, Correction

Transform = Callable[[Image], Tensor]
"""A function from an RGB image to a module's input."""
Geometry = Callable[[Image], Image]
"""A function that resizes and crops an image."""
Embed = Callable[[Any, Tensor], Tensor]
"""A function from a module and its inputs to one embedding for each image."""
MakeZeroShot = Callable[["LoadedModel", list[str], torch.device], tuple["LoadedModel", list[list[int]]]]
"""A function from an image-text model, class names and a device to a classifier, and the tokens of its prompts."""


@dataclass(frozen=True)
class LoadedModel:
    """A model and its preprocessing, as a loader returns them."""

    module: nn.Module
    library: str
    """The name of the library that defines the module, such as "timm"."""
    transform: Transform
    """The model's own preprocessing, from an RGB image to the module's input."""
    preprocessing: dict[str, Any]
    """A description of `transform`, for the record."""
    class_names: list[str] | None = None
    """The name of each output, if the model has them."""
    patch_size: int | None = None
    """The side of a transformer's patches, in pixels."""
    geometry: Geometry | None = None
    """The resize and crop of `transform` alone, where they can be had apart."""
    base: str | None = None
    """The model beneath an adapter."""
    template: str | None = None
    """The text around each class name in a zero-shot model's prompts."""
    zero_shot: MakeZeroShot | None = None
    """For an image-text model, the function that makes a classifier of it."""
    corrections: tuple[Correction, ...] = ()
    """What the loader put right in the model as it was published."""
    embed: Embed | None = None
    """The function that gives its embeddings. A model that has one is a backbone."""
    assumptions: tuple[Assumption, ...] = ()
    """What the loader had to assume, since the model does not say."""


def output_as_embedding(module: nn.Module, inputs: Tensor) -> Tensor:
    """Return the module's output as it is. This is the `embed` of a module that returns embeddings."""
    return module(inputs)


@dataclass(frozen=True)
class ModelRequest:
    """The options that a loader may need."""

    model: Any
    processor: Any = None
    preprocessing: Any = None
    class_names: Sequence[str] | None = None
    template: str | None = None
    trust_remote_code: bool = False
    backbone: bool = False
    """Whether the user wants the embedding, even if the model has a classifier."""
    weights_only: bool = False
    """Whether the model is loaded only to be recognised, so that it needs no processor."""


class ModelLoader:
    """Loads one kind of model. `freqaudit run NAME:ANYTHING` hands ANYTHING to the loader called NAME."""

    name: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ()
    """A folder or Hub repository with one of these is offered to it, unless a built-in loader takes it."""

    def accepts(self, location: Location) -> bool:
        """Return whether the model there is of this loader's kind."""
        return any(location.file(name) for name in self.files)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        """Return the model, with its own preprocessing."""
        raise NotImplementedError(f"{type(self).__name__} must define load")
