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
Geometry = Callable[[Image], Image]
Embed = Callable[[Any, Tensor], Tensor]


@dataclass(frozen=True)
class LoadedModel:
    module: nn.Module
    library: str
    transform: Transform
    """The model's own preprocessing, from an RGB image to the module's input."""
    preprocessing: dict[str, Any]
    """A description of `transform`, for the record."""
    class_names: list[str] | None = None
    patch_size: int | None = None
    geometry: Geometry | None = None
    """The resize and crop of `transform` alone, where they can be had apart."""
    base: str | None = None
    """The model beneath an adapter."""
    template: str | None = None
    zero_shot: "Callable[[LoadedModel, list[str], torch.device], tuple[LoadedModel, list[list[int]]]] | None" = None
    """Makes a classifier of an image-text model, for these class names. It also returns the prompts' tokens."""
    corrections: tuple[Correction, ...] = ()
    embed: Embed | None = None
    """It makes the model a backbone: given the module and its inputs, it returns one embedding for each image."""
    assumptions: tuple[Assumption, ...] = ()


def own_output(module: nn.Module, inputs: Tensor) -> Tensor:
    """The `embed` of a module that returns embeddings."""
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
    """The user wants the embedding, even if the model has a classifier."""
    weights_only: bool = False
    """The model is loaded only to be recognised, so it needs no processor."""


class ModelLoader:
    """Loads one kind of model. `freqaudit run NAME:ANYTHING` hands ANYTHING to the loader called NAME."""

    name: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ()
    """A folder or Hub repository with one of these is offered to it, unless a built-in loader takes it."""

    def accepts(self, location: Location) -> bool:
        return any(location.file(name) for name in self.files)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        raise NotImplementedError(f"{type(self).__name__} must define load")
