"""What a loader hands back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from PIL.Image import Image
from torch import Tensor, nn

Transform = Callable[[Image], Tensor]


@dataclass(frozen=True)
class Location:
    """A Hub repository at one commit, or a folder."""

    name: str
    commit: str | None = None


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
