"""Models whose frequency bias is known, and small datasets, for testing probes."""

import math
from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch import Tensor, nn

from freqaudit.api import audit
from freqaudit.models.preprocessing import Preprocessing
from freqaudit.report.report import Report


class WaveDetector(nn.Module):
    """Reads one direction alone: class 1 if the grey image has wave (u, v) above this amplitude, else 0."""

    def __init__(self, u: int, v: int, amplitude: float) -> None:
        super().__init__()
        self.u, self.v, self.amplitude = u, v, amplitude

    def forward(self, images: Tensor) -> Tensor:
        found = 2 * torch.fft.fft2(images.mean(dim=1), norm="forward")[:, self.u, self.v].abs()
        return torch.stack([torch.ones_like(found), found / self.amplitude], dim=1)


class Oscillator(nn.Module):
    """Class 1 has probability 0.5 + `depth` cos(2π `cycles` b), where b is the image's mean brightness."""

    def __init__(self, cycles: float, depth: float = 0.4) -> None:
        super().__init__()
        self.cycles, self.depth = cycles, depth

    def forward(self, images: Tensor) -> Tensor:
        swing = self.depth * torch.cos(2 * math.pi * self.cycles * images.mean(dim=(1, 2, 3)))
        return torch.stack([0.5 - swing, 0.5 + swing], dim=1).log()


def image_dataset(pixels: ArrayLike, labels: Sequence[Any] | None = None) -> datasets.Dataset:
    """A dataset of NHWC pixels in [0, 1], stored losslessly at 8 bits."""
    levels = np.round(np.clip(pixels, 0, 1) * 255).astype(np.uint8)
    columns: dict[str, list[Any]] = {"image": [Image.fromarray(image) for image in levels]}
    return datasets.Dataset.from_dict(columns if labels is None else columns | {"label": list(labels)})


def audit_pixels(module: nn.Module, dataset: datasets.Dataset, **options: Any) -> Report:
    """Audit a module that takes the dataset's pixels as they are, with no resizing or normalisation.

    A known answer often rests on blank or repeated images, so the sample is not checked for those.
    """
    width, height = dataset[0]["image"].size
    unchanged = Preprocessing((height, width), mean=(0, 0, 0), std=(1, 1, 1))
    return audit(module, dataset, preprocessing=unchanged, progress=False, **{"check_sample": False} | options)
