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
        """Return the same settings as a timm data config."""
        config = asdict(self)
        size = config.pop("size")
        sides = (size, size) if isinstance(size, int) else size
        return {"input_size": (len(self.mean), *sides), **config}

    def applied_to(
        self, module: nn.Module, library: str = "torch", class_names: list[str] | None = None
    ) -> LoadedModel:
        """Return the module with this preprocessing, as a model loader must."""
        config = self.config()
        return LoadedModel(
            module=module,
            library=library,
            transform=timm_transform(config),
            preprocessing=config,
            class_names=class_names,
            geometry=timm_geometry(config),
        )


def timm_transform(config: dict[str, Any]) -> Transform:
    """Return timm's evaluation transform for a data config."""
    channels = config["input_size"][0]
    mode = "L" if channels == 1 else "RGB"
    return partial(_convert_and_transform, create_transform(**config), mode)


def timm_geometry(config: dict[str, Any]) -> Geometry | None:
    """Return `timm_transform` without its last two steps, which make a tensor and normalise it.

    It returns None if what is left would not be the resize and crop of an RGB image: for a model that does not take
    three channels, or for the crop mode "border", which pads after making the tensor.
    """
    channels = config["input_size"][0]
    pads_tensors = config.get("crop_mode") == "border"
    if channels != 3 or pads_tensors:
        return None
    geometry: Geometry = Compose(create_transform(**config).transforms[:-2])
    return geometry


def _convert_and_transform(transform: Transform, mode: str, image: Image) -> Tensor:
    return transform(image.convert(mode))
