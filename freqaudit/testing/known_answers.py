"""Models whose frequency bias is known, and small datasets, for testing probes."""

import math
from collections.abc import Sequence
from typing import Any

import datasets
import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from freqaudit.api import audit
from freqaudit.contract.preprocessing import Preprocessing
from freqaudit.report.report import Report

SIDE = 32
"""The side of the images that `SmallNetwork` takes, in pixels."""
_IMAGES = 13
_CLASSES = 3


class WaveDetector(nn.Module):
    """A classifier that sees one frequency: class 1 if the grey image's wave (u, v) exceeds `amplitude`, else 0."""

    def __init__(self, u: int, v: int, amplitude: float) -> None:
        super().__init__()
        self.u = u
        self.v = v
        self.amplitude = amplitude

    def forward(self, images: Tensor) -> Tensor:
        spectrum = torch.fft.fft2(images.mean(dim=1), norm="forward")
        amplitude = 2 * spectrum[:, self.u, self.v].abs()  # Half of a wave lies at (-u, -v).
        return torch.stack([torch.ones_like(amplitude), amplitude / self.amplitude], dim=1)


class Oscillator(nn.Module):
    """Class 1 has probability 0.5 + `depth` cos(2π `cycles` b), where b is the image's mean brightness."""

    def __init__(self, cycles: float, depth: float = 0.4) -> None:
        super().__init__()
        self.cycles = cycles
        self.depth = depth

    def forward(self, images: Tensor) -> Tensor:
        brightness = images.mean(dim=(1, 2, 3))
        swing = self.depth * torch.cos(2 * math.pi * self.cycles * brightness)
        return torch.stack([0.5 - swing, 0.5 + swing], dim=1).log()


def image_dataset(pixels: ArrayLike, labels: Sequence[Any] | None = None) -> datasets.Dataset:
    """Return a dataset of NHWC pixels in [0, 1], stored losslessly at 8 bits."""
    levels = np.round(np.clip(pixels, 0, 1) * 255).astype(np.uint8)
    columns: dict[str, list[Any]] = {"image": [Image.fromarray(image) for image in levels]}
    if labels is not None:
        columns["label"] = list(labels)
    return datasets.Dataset.from_dict(columns)


def audit_pixels(module: nn.Module, dataset: datasets.Dataset, **options: Any) -> Report:
    """Audit a module that takes the dataset's pixels as they are, with no resizing or normalisation.

    A known answer often rests on blank or repeated images, so the sample is not checked for those.
    """
    width, height = dataset[0]["image"].size
    unchanged = Preprocessing((height, width), mean=(0, 0, 0), std=(1, 1, 1))
    usual: dict[str, Any] = {"preprocessing": unchanged, "progress": False, "check_sample": False}
    return audit(module, dataset, **usual | options)


class SmallNetwork(nn.Module):
    """A classifier with the layers `features` and `head`. Small changes to an image move its prediction."""

    def __init__(self) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            self.features = nn.Sequential(nn.Conv2d(3, 4, 4, stride=2), nn.Tanh())
            self.head = nn.Linear(4 * 15 * 15, _CLASSES)  # The convolution leaves 4 maps of 15×15.
            self.head.weight.mul_(30)  # Large weights let a small change to an image move the logits far.
            mid_grey = torch.full((1, 3, SIDE, SIDE), 0.5)
            self.head.bias.sub_(self(mid_grey)[0])  # All logits are then 0 on grey, so no class starts ahead.

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(4 * images - 2).flatten(1))


def textures(seed: int) -> datasets.Dataset:
    """Return 13 images of noise, labelled as `SmallNetwork` sees them, but for the first, which it gets wrong."""
    fine_noise = np.random.default_rng(seed).normal(size=(_IMAGES, SIDE, SIDE, 3))
    coarse_noise = gaussian_filter(fine_noise, (0, 2, 2, 0))
    pixels = np.round(255 * np.clip(0.5 + 0.04 * fine_noise + 0.5 * coarse_noise, 0, 1)) / 255
    with torch.no_grad():
        logits = SmallNetwork()(torch.tensor(pixels).permute(0, 3, 1, 2).float())
    labels = logits.argmax(dim=1).tolist()
    labels[0] = (labels[0] + 1) % _CLASSES
    return image_dataset(pixels, labels)
