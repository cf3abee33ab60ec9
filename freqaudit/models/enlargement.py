"""The model's resize and crop, as a differentiable map from images that are smaller than its input.

Resizing is linear and treats rows and columns apart, so it is two matrices. Each library words its
geometry differently, so the scale, kernel and crop are recovered from the real pipeline and then checked.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from freqaudit.base.errors import InputError
from freqaudit.models.pipeline import Pipeline

_ROUNDING_LEVELS = 2.5
"""How far, in levels of 255, any pixel may be from the real pipeline's, which rounds after resizing each axis."""
_CLOSE_FIT_LEVELS = 1
"""The mean error, in levels of 255, above which the rare ways of resizing are tried too."""

_Lines = NDArray[np.float32]
"""Rows of pixels, each of which is resized on its own."""


@dataclass(frozen=True)
class Enlargement:
    """Brings each plane of an image to the model's input size, as rows @ plane @ columns.T."""

    rows: Tensor
    """A matrix of the shape (input height, image height)."""
    columns: Tensor
    """A matrix of the shape (input width, image width)."""
    zoom: tuple[float, float]
    """How many of the model's pixels one of the image's spans, down and along."""

    def to(self, device: torch.device) -> "Enlargement":
        return Enlargement(self.rows.to(device), self.columns.to(device), self.zoom)

    def __call__(self, images: Tensor) -> Tensor:
        return self.rows @ (images @ self.columns.T)


class _Resizing(NamedTuple):
    """What a pipeline may do along one axis: take some of the pixels, resize them, and crop or pad the result."""

    kernel: Image.Resampling
    taken: slice
    """The pixels that are resized."""
    length: int
    """How many pixels they become."""
    crop_start: int
    """Where among those the model's input begins. Below 0, it begins with black padding."""

    @property
    def zoom(self) -> float:
        return self.length / (self.taken.stop - self.taken.start)

    def apply(self, lines: _Lines, target: int) -> _Lines:
        """Return each line resized, and then cropped or padded to `target` pixels."""
        image = Image.fromarray(np.ascontiguousarray(lines[:, self.taken]))
        resized = np.asarray(image.resize((self.length, len(lines)), self.kernel))
        padded = np.pad(resized, ((0, 0), (target, target)))
        start = target + self.crop_start
        return padded[:, start : start + target]


def fit_enlargement(pipeline: Pipeline, shape: tuple[int, int]) -> Enlargement:
    """Return the map that does to images of this shape what the pipeline does, or refuse if none is found."""
    rows, zoom_down = _fit_axis(pipeline, shape, axis=0)
    columns, zoom_along = _fit_axis(pipeline, shape, axis=1)
    enlargement = Enlargement(rows, columns, (zoom_down, zoom_along))
    # Each axis was fitted on stripes, so the two are checked together on a plane of noise.
    texture = _mid_tones((*shape, 3))[:, :, 1]
    ours = enlargement(torch.from_numpy(texture).float()).numpy()
    if np.abs(ours - _through_pipeline(pipeline, texture)).max() > _ROUNDING_LEVELS:
        raise InputError(
            f"The model's resizing of {shape[0]}×{shape[1]} images can't be reproduced. "
            f"Pass --resolution {min(pipeline.shape)} to work at the model's own size."
        )
    return enlargement


def keeps_aspect(pipeline: Pipeline) -> bool:
    """Return whether the model crops an oblong image, rather than squashing it."""
    # The image is white with black ends. A crop cuts those off, so that no dark pixel is left in the middle row.
    wide = np.zeros((32, 256, 3), dtype=np.uint8)
    wide[:, 64:192] = 255
    middle_row = pipeline.pixels(Image.fromarray(wide))[0, pipeline.shape[0] // 2]
    return bool(middle_row.min() > 127)


def _fit_axis(pipeline: Pipeline, shape: tuple[int, int], axis: int) -> tuple[Tensor, float]:
    """Return the matrix and the zoom of the resizing that best explains what the pipeline does along one axis."""
    size = shape[axis]
    target = pipeline.shape[axis]
    line = _mid_tones((1, size))
    observed = _line_through_pipeline(pipeline, line, shape, axis)

    def misfit(resizing: _Resizing) -> float:
        return float(np.abs(resizing.apply(line.astype(np.float32), target)[0] - observed).mean())

    # The search ends at the zoom that would make the image's shorter side twice the longer side of the model's input.
    longest = 2 * max(pipeline.shape) * size // min(shape)
    best = min(_usual_resizings(size, target, longest), key=misfit)
    if misfit(best) > _CLOSE_FIT_LEVELS:
        best = min([best, *_rare_resizings(size, target)], key=misfit)
    # What a linear map does to the identity is its matrix.
    matrix = best.apply(np.eye(size, dtype=np.float32), target)
    return torch.from_numpy(matrix.T.copy()), best.zoom


def _usual_resizings(size: int, target: int, longest: int) -> Iterator[_Resizing]:
    """Yield each way to resize `size` pixels to fewer than `longest`, and crop the middle `target` of those."""
    for kernel in Image.Resampling:
        for length in range(target, longest):
            for start in _centred_starts(length, target):
                yield _Resizing(kernel, taken=slice(0, size), length=length, crop_start=start)


def _rare_resizings(size: int, target: int) -> Iterator[_Resizing]:
    """Yield each way to pad with black after resizing, as VOLO does, or to crop before it, as Perceiver does."""
    for kernel in Image.Resampling:
        for length in range(target // 2, target):
            for start in _centred_starts(length, target):
                yield _Resizing(kernel, taken=slice(0, size), length=length, crop_start=start)
        for count in range(size // 4, size):
            for start in _centred_starts(size, count):
                yield _Resizing(kernel, taken=slice(start, start + count), length=target, crop_start=0)


def _centred_starts(outer: int, inner: int) -> set[int]:
    """Return where `inner` pixels start in the middle of `outer`, rounded down and rounded up."""
    return {(outer - inner) // 2, (outer - inner + 1) // 2}


def _line_through_pipeline(
    pipeline: Pipeline, line: NDArray[np.uint8], shape: tuple[int, int], axis: int
) -> NDArray[np.uint8]:
    """Return what the pipeline makes of a line along this axis, when it is repeated as stripes to fill an image."""
    if axis == 0:
        output = _through_pipeline(pipeline, np.broadcast_to(line.T, shape))
        return output[:, output.shape[1] // 2]
    output = _through_pipeline(pipeline, np.broadcast_to(line, shape))
    return output[output.shape[0] // 2]


def _through_pipeline(pipeline: Pipeline, grey: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return a grey image after the model's resize and crop."""
    return pipeline.pixels(Image.fromarray(grey.copy()).convert("RGB"))[0]


def _mid_tones(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Return noise in the middle greys, so that a resizing kernel's overshoot is never clipped at 0 or 255."""
    return np.random.default_rng(0).integers(80, 176, shape, dtype=np.uint8)
