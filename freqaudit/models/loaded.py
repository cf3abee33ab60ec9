"""What a loader hands back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from freqaudit.results import Correction

Transform = Callable[[Image], Tensor]
Geometry = Callable[[Image], Image]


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
