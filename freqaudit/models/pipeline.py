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

_ROUNDING = 0.6 / 255  # Rounding a pixel to 8 bits moves it by up to half a level. The rest is a margin.
_TEST_GREY = 90  # The level of the square in the middle of the test image.


class Pipeline:
    """A model's preprocessing, such that at each pixel, transform(image) = matrix @ pixels(image) / 255 + offset."""

    shape: tuple[int, int]
    """The height and width of the model's input."""
    matrix: Tensor
    """What each of R, G and B adds to each of the model's channels, in the shape (channels, 3)."""
    offset: Tensor
    """What the model's channels hold for black, in the shape (channels,)."""
    fingerprint: str
    """A digest of what the transform does, which its settings may not tell."""

    def __init__(self, transform: Transform, geometry: Geometry | None = None) -> None:
        """Measure the transform, and refuse one that can't be split in this way.

        `geometry` is a short cut to the pixels, and is checked against `transform` like the rest.
        """
        self._transform = transform
        self._geometry = geometry
        self.shape = self._measure_shape()
        self.offset = self._response_to("black")
        primaries = [self._response_to(colour) for colour in ("red", "lime", "blue")]
        self.matrix = torch.stack(primaries, dim=1) - self.offset[:, None]
        if len(self.offset) == 1:
            # A one-channel model sees a weighted sum of R, G and B; its pixels are that grey in each.
            self._inverse = torch.ones(3, 1) / self.matrix.sum()
        else:
            self._inverse = torch.linalg.pinv(self.matrix)
        image = _test_image()
        inputs = self._apply(image)
        self._refuse_unless_reproduced(image, inputs)
        self.fingerprint = hashlib.sha256(inputs.numpy().tobytes()).hexdigest()

    def pixels(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the image after the model's resize and crop, as bytes in the shape (3, height, width)."""
        if self._geometry:
            return np.array(self._geometry(image)).transpose(2, 0, 1)
        return (self._unnormalise(self._apply(image)) * 255).round().clamp(0, 255).to(torch.uint8).numpy()

    def _apply(self, image: Image.Image) -> Tensor:
        return self._transform(image).float()

    def _measure_shape(self) -> tuple[int, int]:
        """Return the height and width that the transform gives every image, or refuse it if they vary or are huge."""
        with refusing("The model's preprocessing fails on a plain image"):
            wide = self._apply(Image.new("RGB", (96, 64)))
            tall = self._apply(Image.new("RGB", (64, 96)))
        if wide.shape != tall.shape or wide.ndim != 3 or len(wide) not in (1, 3):
            raise InputError(
                "The model's preprocessing must give every image one size and 1 or 3 channels, "
                f"but gives {tuple(wide.shape)} and {tuple(tall.shape)}."
            )
        _, height, width = wide.shape
        if height * width > limits.MOST_WORKING_PIXELS:
            raise InputError(
                f"The model takes {height}×{width} images, and the limit is {limits.MOST_WORKING_PIXELS:,} pixels."
            )
        return height, width

    def _response_to(self, colour: str) -> Tensor:
        """Return what the model's channels hold in the middle of an image of one colour."""
        inputs = self._apply(Image.new("RGB", (64, 64), colour))
        return inputs[:, inputs.shape[1] // 2, inputs.shape[2] // 2]

    def _unnormalise(self, inputs: Tensor) -> Tensor:
        """Undo the colour map: from inputs (channels, height, width) to pixels in [0, 1], (3, height, width)."""
        return torch.einsum("oc,chw->ohw", self._inverse, inputs - self.offset[:, None, None])

    def _refuse_unless_reproduced(self, test_image: Image.Image, real_inputs: Tensor) -> None:
        """Refuse preprocessing that is not a fixed colour map, such as standardising each image."""
        pixels = torch.from_numpy(self.pixels(test_image)) / 255
        our_inputs = torch.einsum("oc,chw->ohw", self.matrix, pixels) + self.offset[:, None, None]
        # A channel moves furthest when R, G and B are all rounded in the directions that add up.
        tolerance = _ROUNDING * self.matrix.abs().sum(dim=1).max()
        gives_same_inputs = (our_inputs - real_inputs).abs().max() <= tolerance
        # Pixels that were recovered from the inputs can reproduce them and still be wrong, so a known one is checked.
        centre = pixels[:, self.shape[0] // 2, self.shape[1] // 2]
        keeps_the_grey = (centre - _TEST_GREY / 255).abs().max() <= 2 / 255
        if not (gives_same_inputs and keeps_the_grey):
            raise InputError(
                "The model's preprocessing is more than a resize, a crop and a fixed normalisation, "
                "so its results can't be reproduced from pixels."
            )


def _test_image() -> Image.Image:
    """Return coloured noise with a grey square in its middle."""
    texture = np.random.default_rng(0).integers(0, 256, (67, 83, 3), dtype=np.uint8)
    texture[15:52, 23:60] = _TEST_GREY
    return Image.fromarray(texture)
