"""Preprocessing for a module that brings none."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

from PIL.Image import Image
from timm.data import create_transform
from torch import Tensor, nn
from torchvision.transforms import Compose

from freqaudit.contract.loader import Geometry, LoadedModel, Transform


@dataclass(frozen=True)
class Preprocessing:
    """Resize to `size / crop_pct`, crop the centre to `size`, scale to [0, 1], then normalise.

    A `mean` and `std` of one value each describe a model with one input channel.
    """

    size: int | tuple[int, int]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str = "bicubic"
    crop_pct: float = 1.0

    def config(self) -> dict[str, Any]:
        """The same settings as a timm data config."""
        config = asdict(self)
        size = config.pop("size")
        sides = (size, size) if isinstance(size, int) else size
        return {"input_size": (len(self.mean), *sides), **config}

    def applied_to(
        self, module: nn.Module, library: str = "torch", class_names: list[str] | None = None
    ) -> LoadedModel:
        """What a model loader returns."""
        config = self.config()
        return LoadedModel(module, library, timm_transform(config), config, class_names, geometry=timm_geometry(config))


def timm_transform(config: dict[str, Any]) -> Transform:
    """timm's evaluation transform for a data config."""
    return partial(_apply, create_transform(**config), "L" if config["input_size"][0] == 1 else "RGB")


def timm_geometry(config: dict[str, Any]) -> Geometry | None:
    """The same without its last steps, which make a tensor and normalise it."""
    if config["input_size"][0] != 3 or config.get("crop_mode") == "border":  # That one pads tensors.
        return None
    geometry: Geometry = Compose(create_transform(**config).transforms[:-2])
    return geometry


def _apply(transform: Transform, mode: str, image: Image) -> Tensor:
    return transform(image.convert(mode))
