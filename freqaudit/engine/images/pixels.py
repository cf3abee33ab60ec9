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
from freqaudit.engine.images.cache import Levels, PixelCache, Stage
from freqaudit.engine.images.threads import in_threads
from freqaudit.models.enlargement import fit_enlargement, keeps_aspect
from freqaudit.models.pipeline import Pipeline

# Images below this share of the model's input size are probed at their own, "native" size. If they were enlarged
# first, the upper bands would hold only resampling residue.
_NATIVE_BELOW = 0.75
# A sample mixes sizes if its largest images are this factor larger than its smallest, taking this share at each end.
# With 35% at each end 1.4 times apart, the median size is a matter of luck. With 20% at each end 3 times apart, many
# images have no detail in most bands.
_MIXED_FACTOR_BY_SHARE = {0.35: 1.4, 0.2: 3}


def native_shape(sizes: Sequence[Sequence[int]], input_side: int, asked: int | None) -> tuple[int, int] | None:
    """Return the height and width to work at, or None for the model's own input size.

    `sizes` holds each image's height and width, and `asked` is the shorter side that --resolution gives.
    """
    heights, widths = np.array(sizes).T
    median_side = np.median(np.minimum(heights, widths))
    if _is_full_size(median_side, input_side, asked):
        return None
    side = asked or round(float(median_side))
    if side > input_side:
        raise InputError(f"--resolution {side} is above the model's input size, {input_side}. Lower it.")
    if side < SMALLEST_RESOLUTION:
        raise InputError(f"The images are about {side} pixels across; probes need {SMALLEST_RESOLUTION}.")
    low_aspect, aspect, high_aspect = np.quantile(widths / heights, [0.1, 0.5, 0.9]).tolist()
    if low_aspect < 1 < high_aspect:  # Portraits and landscapes both: only a square is fair to each.
        return side, side
    if aspect >= 1:
        return side, round(side * aspect)
    return round(side / aspect), side


def refuse_mixed_sizes(sizes: Sequence[Sequence[int]], input_side: int) -> None:
    """Raise if the images differ so much in size that no one working size suits them."""
    sides = np.min(sizes, axis=1)
    for share, factor in _MIXED_FACTOR_BY_SHARE.items():
        small, large = np.quantile(sides, [share, 1 - share], method="inverted_cdf")
        if min(large, input_side) >= factor * small:  # The model sees no detail beyond its input size.
            raise InputError(
                f"The sample mixes sizes: {np.mean(sides <= small):.0%} of its images have a shorter side of {small} "
                f"pixels or less, and {np.mean(sides >= large):.0%} of {large} or more. The small ones lack the finer "
                f"frequencies. Pass --resolution {small} to shrink the large ones, or --resolution "
                f"{min(large, input_side)} to enlarge the small ones."
            )


def _is_full_size(side: float, input_side: int, asked: int | None) -> bool:
    """Return whether images with this shorter side are probed at the model's own input size."""
    if asked is not None:
        return asked == input_side
    return side >= _NATIVE_BELOW * input_side


def cache_decoded_image(cache: PixelCache, pipeline: Pipeline, asked: int | None, row: int, image: Image.Image) -> None:
    """Put an image that has just been decoded into the cache, at the stage that is likely to be needed.

    The working size is not known until every image is read, so this goes by what this one alone would ask for.
    """
    if _is_full_size(min(image.size), min(pipeline.shape), asked):
        cache.put("full size", row, pipeline.pixels(image))
    else:
        cache.put("decoded", row, np.asarray(image))


def resized_whole(file: Path, shape: tuple[int, int]) -> Levels:
    """Return the three planes of an image that a probe brings, resized to `shape` with no crop."""
    height, width = shape
    with Image.open(file) as image:
        resized = image.convert("RGB").resize((width, height), Image.Resampling.BICUBIC)
        return np.asarray(resized).transpose(2, 0, 1)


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
        """Prepare to load images at the size `native` or, if that is None, at the model's input size."""
        self.sample = sample
        self.shape = native or pipeline.shape
        """The height and width at which probes work."""
        self.enlargement = fit_enlargement(pipeline, native).to(device) if native else None
        """The map from that size to the model's input, if they differ."""
        self._crop_odd_images = native is not None and keeps_aspect(pipeline)
        self._pipeline = pipeline
        self._cache = cache
        self._device = device

    def for_sample(self, sample: Sample) -> Self:
        """Return a copy that loads other images of the same split, at the same size."""
        pixels = copy.copy(self)
        pixels.sample = sample
        return pixels

    def load(self, positions: Sequence[int]) -> Tensor:
        """Return these images at the working size, on the device, with values in [0, 1]."""
        return self.as_images(self.planes(positions))

    def load_through_pipeline(self, positions: Sequence[int]) -> Tensor:
        """Return these images as the model's own resize and crop leave them, whatever the working size."""
        return self.as_images(self._planes_at(positions, "full size"))

    def planes(self, positions: Sequence[int]) -> Levels:
        """Return these images at the working size, as NCHW bytes on the host."""
        return self._planes_at(positions, "native" if self.enlargement else "full size")

    def as_images(self, planes: Levels) -> Tensor:
        """Return NCHW bytes as values in [0, 1], on the device."""
        return to_device(planes, self._device).float().div_(255)

    def _planes_at(self, positions: Sequence[int], stage: Stage) -> Levels:
        """Return these images at this stage. Those that the cache lacks are made."""
        images = {position: self._cache.get(stage, self.sample.rows[position]) for position in positions}
        missing = [position for position, levels in images.items() if levels is None]
        made = in_threads(lambda position: self._make(position, stage), missing, worthwhile=stage == "full size")
        images.update(zip(missing, made, strict=True))
        return np.stack([np.asarray(images[position]) for position in positions])

    def _make(self, position: int, stage: Stage) -> Levels:
        """Bring an image to this stage, put it into the cache, and return it."""
        row = self.sample.rows[position]
        decoded = self._cache.get("decoded", row)
        image = self.sample.image(position) if decoded is None else Image.fromarray(decoded)
        levels = self._native_planes(image) if stage == "native" else self._pipeline.pixels(image)
        self._cache.put(stage, row, levels)
        return levels

    def _native_planes(self, image: Image.Image) -> Levels:
        """Return an image's planes at the working size. One of another shape is cropped if the model would crop it."""
        height, width = self.shape
        if image.size != (width, height):
            if self._crop_odd_images:
                image = ImageOps.fit(image, (width, height), Image.Resampling.BICUBIC)
            else:
                image = image.resize((width, height), Image.Resampling.BICUBIC)
        return np.ascontiguousarray(np.asarray(image).transpose(2, 0, 1))
