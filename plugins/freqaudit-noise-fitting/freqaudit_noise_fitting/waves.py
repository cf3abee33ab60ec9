"""The waves that smooth the labels."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from freqaudit import TrainingData, fourier

_FLAT_CHANNEL = 1e-6
_PIXELS_AT_ONCE = 2**21

Direction = tuple[int, int] | None
"""A Fourier image's (u, v), or None for the distance from the mean image."""


@dataclass(frozen=True)
class Standardiser:
    """By each channel's mean and deviation over the training images."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        totals = torch.zeros((2, 3, 1, 1), dtype=torch.float64)
        for chunk in map(Tensor.double, _chunks(pixels)):
            totals += torch.stack([chunk, chunk.square()]).sum(dim=1).mean(dim=(2, 3), keepdim=True)
        mean, square = totals / len(pixels)
        return cls(mean.float(), (square - mean.square()).clamp(min=_FLAT_CHANNEL).sqrt().float())

    def to(self, device: torch.device) -> "Standardiser":
        return Standardiser(self.mean.to(device), self.deviation.to(device))

    def __call__(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.deviation


@dataclass(frozen=True)
class Wave:
    frequency: float
    """Zero smooths every label alike, which is the control."""
    direction: Direction
    amplitude: float

    @property
    def name(self) -> str:
        along = "radial" if self.direction is None else "u{}_v{}".format(*self.direction)
        return f"{along}_{self.frequency}"

    @property
    def label(self) -> str:
        along = "radial" if self.direction is None else "along ({}, {})".format(*self.direction).replace("-", "−")
        return f"{self.frequency} {along}"

    def smoothing(self, data: TrainingData, standardise: Standardiser) -> tuple[Tensor, Tensor]:
        """S, for the training and for the validation images."""
        training, validation = (self.places(part.pixels, standardise) for part in (data.training, data.validation))
        origin = training.mean() if self.direction is None else 0
        return self.at(training - origin), self.at(validation - origin)

    def at(self, places: Tensor) -> Tensor:
        return (self.amplitude * (1 + torch.sin(2 * math.pi * self.frequency * places))).float()

    def places(self, pixels: Tensor, standardise: Standardiser) -> Tensor:
        images = (standardise(chunk).double() for chunk in _chunks(pixels))
        if self.direction is None:
            return torch.cat([chunk.square().sum(dim=(1, 2, 3)).sqrt() for chunk in images])
        grey = fourier.waves(np.array(self.direction), (pixels.shape[2], pixels.shape[3])) / math.sqrt(3)
        return torch.cat([(chunk * grey).sum(dim=(1, 2, 3)) for chunk in images])


def _chunks(pixels: Tensor) -> tuple[Tensor, ...]:
    return pixels.split(max(1, _PIXELS_AT_ONCE // pixels[0].numel()))
