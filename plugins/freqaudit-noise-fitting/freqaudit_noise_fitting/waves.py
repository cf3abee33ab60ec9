"""The waves that smooth the labels."""

import math
from dataclasses import dataclass
from typing import Final, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from freqaudit import TrainingData, fourier

_LEAST_VARIANCE = 1e-6  # So that a flat channel is not divided by zero.
_PIXELS_AT_ONCE = 2**21

Direction = tuple[int, int] | None
"""A Fourier image's (u, v), or `RADIAL`."""
RADIAL: Final = None
"""The direction of a wave that runs along the norm of the standardised image."""


@dataclass(frozen=True)
class Standardiser:
    """Standardises images by each channel's mean and deviation over the training images."""

    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, pixels: Tensor) -> Self:
        """Return the standardiser for these training images. A channel's variance is mean(x²) − mean(x)²."""
        # For x and for x², and for each channel, this sums every image's mean over its pixels.
        moment_totals = torch.zeros((2, 3, 1, 1), dtype=torch.float64)
        for chunk in map(Tensor.double, _chunks(pixels)):
            moment_totals += torch.stack([chunk, chunk.square()]).sum(dim=1).mean(dim=(2, 3), keepdim=True)
        mean, mean_square = moment_totals / len(pixels)
        variance = (mean_square - mean.square()).clamp(min=_LEAST_VARIANCE)
        return cls(mean=mean.float(), deviation=variance.sqrt().float())

    def to(self, device: torch.device) -> "Standardiser":
        return Standardiser(self.mean.to(device), self.deviation.to(device))

    def __call__(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.deviation


class Smoothing(NamedTuple):
    """The share S of each image's label that is spread evenly over the classes."""

    training: Tensor
    validation: Tensor


@dataclass(frozen=True)
class Wave:
    """A sine wave over the space of images, which says how much each one's label is smoothed."""

    frequency: float
    """Its cycles per unit of distance. Zero smooths every label alike, which is the control."""
    direction: Direction
    amplitude: float

    @property
    def name(self) -> str:
        """Return its name in metrics and columns, such as `radial_0.04` or `u0_v4_0.04`."""
        if self.direction is RADIAL:
            return f"radial_{self.frequency}"
        u, v = self.direction
        return f"u{u}_v{v}_{self.frequency}"

    @property
    def label(self) -> str:
        """Return its name for readers, such as "0.04 radial" or "0.04 along (0, 4)"."""
        if self.direction is RADIAL:
            return f"{self.frequency} radial"
        u, v = (str(cycles).replace("-", "−") for cycles in self.direction)
        return f"{self.frequency} along ({u}, {v})"

    def smoothing(self, data: TrainingData, standardise: Standardiser) -> Smoothing:
        """Return S = a (1 + sin 2πfd) for each image, with amplitude a and frequency f (Fridovich-Keil et al., 2022).

        For a radial wave, d is the image's norm less the mean norm of the training images. For any other, it is the
        image's inner product with the direction's grey cosine image of unit norm.
        """
        training = self.distances(data.training.pixels, standardise)
        validation = self.distances(data.validation.pixels, standardise)
        origin = training.mean() if self.direction is RADIAL else 0
        return Smoothing(self.smoothing_at(training - origin), self.smoothing_at(validation - origin))

    def smoothing_at(self, distances: Tensor) -> Tensor:
        return (self.amplitude * (1 + torch.sin(2 * math.pi * self.frequency * distances))).float()

    def distances(self, pixels: Tensor, standardise: Standardiser) -> Tensor:
        """Return how far each standardised image lies from zero, in the wave's direction."""
        chunks = (standardise(chunk).double() for chunk in _chunks(pixels))
        if self.direction is RADIAL:
            return torch.cat([images.square().sum(dim=(1, 2, 3)).sqrt() for images in chunks])
        height, width = pixels.shape[2:]
        # The stripes have a norm of 1 in one channel, so dividing by √3 gives them a norm of 1 over all three.
        grey_cosine = fourier.waves(np.array(self.direction), (height, width)) / math.sqrt(3)
        return torch.cat([(images * grey_cosine).sum(dim=(1, 2, 3)) for images in chunks])


def _chunks(pixels: Tensor) -> tuple[Tensor, ...]:
    """Return the images in groups that are small enough to hold as float64."""
    images_at_once = max(1, _PIXELS_AT_ONCE // pixels[0].numel())
    return pixels.split(images_at_once)
