"""Splits a model's preprocessing into its geometry and its colour map.

The colour map is measured on the real transform, not read from its settings: some processors swap
channels or normalise twice, which `mean` and `std` do not tell.
"""

import hashlib

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from freqaudit.base import limits
from freqaudit.base.errors import InputError, refusing
from freqaudit.contract.loader import Geometry, Transform

_ROUNDING = 0.6 / 255


class Pipeline:
    """`normalise(pixels(image) / 255)` equals the model's own `transform(image)`."""

    def __init__(self, transform: Transform, geometry: Geometry | None = None) -> None:
        """`geometry` is a short cut to the pixels, and is checked against `transform` like the rest."""
        self._transform = transform
        self._geometry = geometry
        with refusing("The model's preprocessing fails on a plain image"):
            wide, tall = (self._apply(Image.new("RGB", size)) for size in ((96, 64), (64, 96)))
        if wide.shape != tall.shape or wide.ndim != 3 or len(wide) not in (1, 3):
            raise InputError(
                "The model's preprocessing must give every image one size and 1 or 3 channels, "
                f"but gives {tuple(wide.shape)} and {tuple(tall.shape)}."
            )
        self.shape = (wide.shape[1], wide.shape[2])
        if wide[0].numel() > limits.MOST_WORKING_PIXELS:
            raise InputError(
                f"The model takes {self.shape[0]}×{self.shape[1]} images, and the limit is "
                f"{limits.MOST_WORKING_PIXELS:,} pixels."
            )
        black, *primaries = (self._flat(colour) for colour in ("black", "red", "lime", "blue"))
        self.offset = black
        self.matrix = torch.stack(primaries, dim=1) - black[:, None]
        # A one-channel model sees a weighted sum of R, G and B; its pixels are that grey in each.
        grey = len(black) == 1
        self._inverse = torch.ones(3, 1) / self.matrix.sum() if grey else torch.linalg.pinv(self.matrix)
        self.fingerprint = hashlib.sha256(self._check().numpy().tobytes()).hexdigest()
        """Of what the transform does, which its settings may not tell."""

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """The image after the model's resize and crop, as three planes of 8 bits."""
        if self._geometry:
            return np.array(self._geometry(image)).transpose(2, 0, 1)
        return (self._unnormalise(self._apply(image)) * 255).round().clamp(0, 255).to(torch.uint8).numpy()

    def _apply(self, image: Image.Image) -> Tensor:
        return self._transform(image).float()

    def _flat(self, colour: str) -> Tensor:
        output = self._apply(Image.new("RGB", (64, 64), colour))
        return output[:, output.shape[1] // 2, output.shape[2] // 2]

    def _unnormalise(self, inputs: Tensor) -> Tensor:
        return torch.einsum("oc,chw->ohw", self._inverse, inputs - self.offset[:, None, None])

    def _check(self) -> Tensor:
        """Refuse preprocessing that is not a fixed colour map, such as standardising each image.

        Returns what it made of the test image.
        """
        texture = np.random.default_rng(0).integers(0, 256, (67, 83, 3), dtype=np.uint8)
        texture[15:52, 23:60] = 90
        image = Image.fromarray(texture)
        real = self._apply(image)
        pixels = torch.from_numpy(self.pixels(image)) / 255
        ours = torch.einsum("oc,chw->ohw", self.matrix, pixels) + self.offset[:, None, None]
        centre = pixels[:, self.shape[0] // 2, self.shape[1] // 2]
        tolerance = _ROUNDING * self.matrix.abs().sum(dim=1).max()
        if not ((ours - real).abs().max() <= tolerance and (centre - 90 / 255).abs().max() <= 2 / 255):
            raise InputError(
                "The model's preprocessing is more than a resize, a crop and a fixed normalisation, "
                "so its results can't be reproduced from pixels."
            )
        return real
