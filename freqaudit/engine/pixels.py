"""Chooses the size at which probes work, and brings images to it."""

from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from freqaudit.data.sample import Sample
from freqaudit.errors import InputError
from freqaudit.limits import SMALLEST_RESOLUTION
from freqaudit.models.enlargement import fit_enlargement, keeps_aspect
from freqaudit.models.pipeline import Pipeline

# Below this share of the model's input size, the upper bands would hold only resampling residue.
_NATIVE_BELOW = 0.75


def native_shape(sizes: list[tuple[int, int]], input_side: int, asked: int | None) -> tuple[int, int] | None:
    """The size to work at, or None for the model's own input size."""
    heights, widths = np.array(sizes).T
    median_side = np.median(np.minimum(heights, widths))
    if asked == input_side or (asked is None and median_side >= _NATIVE_BELOW * input_side):
        return None
    side = asked or round(float(median_side))
    if side > input_side:
        raise InputError(f"--resolution {side} is above the model's input size, {input_side}. Lower it.")
    if side < SMALLEST_RESOLUTION:
        raise InputError(f"The images are about {side} pixels across; probes need {SMALLEST_RESOLUTION}.")
    narrow, aspect, wide = (float(q) for q in np.quantile(widths / heights, [0.1, 0.5, 0.9]))
    if narrow < 1 < wide:  # Portraits and landscapes both: only a square is fair to each.
        aspect = 1
    return (side, round(side * aspect)) if aspect >= 1 else (round(side / aspect), side)


class Pixels:
    """Loads images of the sample, by position, as probes see them."""

    def __init__(self, sample: Sample, pipeline: Pipeline, native: tuple[int, int] | None, device: torch.device):
        self.sample = sample
        self.shape = native or pipeline.shape
        self.enlargement = fit_enlargement(pipeline, native) if native else None
        self._crop_odd_images = native is not None and keeps_aspect(pipeline)
        self._pipeline = pipeline
        self._device = device

    def load(self, positions: Sequence[int]) -> Tensor:
        if self.enlargement is None:
            return self.load_through_pipeline(positions)
        return self._stack([self._native(self.sample.image(position)) for position in positions])

    def load_through_pipeline(self, positions: Sequence[int]) -> Tensor:
        return self._stack([self._pipeline.pixels(self.sample.image(position)) for position in positions])

    def _native(self, image: Image.Image) -> Tensor:
        size = (self.shape[1], self.shape[0])
        resize = ImageOps.fit if self._crop_odd_images else Image.Image.resize
        resized = image if image.size == size else resize(image, size, Image.Resampling.BICUBIC)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)

    def _stack(self, images: list[Tensor]) -> Tensor:
        return torch.stack(images).contiguous().to(self._device) / 255
