"""Chooses the size at which probes work, and brings images to it."""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from freqaudit.base.devices import to_device
from freqaudit.base.errors import InputError
from freqaudit.base.limits import SMALLEST_RESOLUTION
from freqaudit.data.sample import Sample
from freqaudit.engine.images.cache import Levels, PixelCache
from freqaudit.engine.images.threads import in_threads
from freqaudit.models.enlargement import fit_enlargement, keeps_aspect
from freqaudit.models.pipeline import Pipeline

# Below this share of the model's input size, the upper bands would hold only resampling residue.
_NATIVE_BELOW = 0.75
# A sample is mixed if this share of it, at each end, differs in size by this factor: the first makes the
# median a matter of luck, and the second leaves many images with no detail in most bands.
_MIXED = {0.35: 1.4, 0.2: 3}


def native_shape(sizes: Sequence[Sequence[int]], input_side: int, asked: int | None) -> tuple[int, int] | None:
    """The size to work at, or None for the model's own input size."""
    heights, widths = np.array(sizes).T
    median_side = np.median(np.minimum(heights, widths))
    if _is_full_size(median_side, input_side, asked):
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


def refuse_mixed_sizes(sizes: Sequence[Sequence[int]], input_side: int) -> None:
    sides = np.min(sizes, axis=1)
    for share, factor in _MIXED.items():
        small, large = np.quantile(sides, [share, 1 - share], method="inverted_cdf")
        if min(large, input_side) >= factor * small:
            raise InputError(
                f"The sample mixes sizes: {np.mean(sides <= small):.0%} of its images have a shorter side of {small} "
                f"pixels or less, and {np.mean(sides >= large):.0%} of {large} or more. The small ones lack the finer "
                f"frequencies. Pass --resolution {small} to shrink the large ones, or --resolution "
                f"{min(large, input_side)} to enlarge the small ones."
            )


def _is_full_size(side: float, input_side: int, asked: int | None) -> bool:
    return asked == input_side or (asked is None and side >= _NATIVE_BELOW * input_side)


def keep_for_later(cache: PixelCache, pipeline: Pipeline, asked: int | None, row: int, image: Image.Image) -> None:
    """The working size is not known until every image is read, so go by what this one alone would ask for."""
    if _is_full_size(min(image.size), min(pipeline.shape), asked):
        cache.put("full size", row, pipeline.pixels(image))
    else:
        cache.put("decoded", row, np.asarray(image))


def resized_whole(file: Path, shape: tuple[int, int]) -> Levels:
    """For an image that a probe brings, which no crop should cut."""
    with Image.open(file) as image:
        return np.asarray(image.convert("RGB").resize(shape[::-1], Image.Resampling.BICUBIC)).transpose(2, 0, 1)


class Pixels:
    """Loads images of the sample, by position, as probes see them. They cross to the device as bytes."""

    def __init__(
        self,
        sample: Sample,
        pipeline: Pipeline,
        native: tuple[int, int] | None,
        cache: PixelCache,
        device: torch.device,
    ) -> None:
        self.sample = sample
        self.shape = native or pipeline.shape
        self.enlargement = fit_enlargement(pipeline, native).to(device) if native else None
        self._crop_odd_images = native is not None and keeps_aspect(pipeline)
        self._pipeline = pipeline
        self._cache = cache
        self._device = device

    def of(self, sample: Sample) -> Self:
        """For other images of the same split, at the same size."""
        pixels = copy.copy(self)
        pixels.sample = sample
        return pixels

    def load(self, positions: Sequence[int]) -> Tensor:
        return self.as_images(self.planes(positions))

    def load_through_pipeline(self, positions: Sequence[int]) -> Tensor:
        return self.as_images(self._planes(positions, "full size"))

    def planes(self, positions: Sequence[int]) -> Levels:
        return self._planes(positions, "native" if self.enlargement else "full size")

    def as_images(self, planes: Levels) -> Tensor:
        return to_device(planes, self._device).float().div_(255)

    def _planes(self, positions: Sequence[int], stage: str) -> Levels:
        found = {position: self._cache.get(stage, self.sample.rows[position]) for position in positions}
        missing = [position for position, levels in found.items() if levels is None]
        made = in_threads(lambda position: self._make(position, stage), missing, worthwhile=stage == "full size")
        images = found | dict(zip(missing, made, strict=True))
        return np.stack([np.asarray(images[position]) for position in positions])

    def _make(self, position: int, stage: str) -> Levels:
        row = self.sample.rows[position]
        decoded = self._cache.get("decoded", row)
        image = self.sample.image(position) if decoded is None else Image.fromarray(decoded)
        levels = self._native(image) if stage == "native" else self._pipeline.pixels(image)
        self._cache.put(stage, row, levels)
        return levels

    def _native(self, image: Image.Image) -> Levels:
        size = (self.shape[1], self.shape[0])
        resize = ImageOps.fit if self._crop_odd_images else Image.Image.resize
        resized = image if image.size == size else resize(image, size, Image.Resampling.BICUBIC)
        return np.ascontiguousarray(np.asarray(resized).transpose(2, 0, 1))
