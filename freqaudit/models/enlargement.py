"""The model's resize and crop, as a differentiable map from images that are smaller than its input.

Resizing is linear and treats rows and columns apart, so it is two matrices. Each library words its
geometry differently, so the scale, kernel and crop are recovered from the real pipeline and then checked.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from freqaudit.base.errors import InputError
from freqaudit.models.pipeline import Pipeline

_Way = tuple[Image.Resampling, slice, int, int]
"""The kernel, the pixels that are resized, their new length, and where the crop starts."""

_ROUNDING_LEVELS = 2.5  # The real pipeline rounds to 8 bits after each of its two passes.


@dataclass(frozen=True)
class Enlargement:
    rows: Tensor
    columns: Tensor
    zoom: tuple[float, float]

    def to(self, device: torch.device) -> "Enlargement":
        return Enlargement(self.rows.to(device), self.columns.to(device), self.zoom)

    def __call__(self, images: Tensor) -> Tensor:
        return self.rows @ (images @ self.columns.T)


def fit_enlargement(pipeline: Pipeline, shape: tuple[int, int]) -> Enlargement:
    (rows, down), (columns, along) = (_fit_axis(pipeline, shape, axis) for axis in (0, 1))
    enlargement = Enlargement(rows, columns, (down, along))
    texture = _mid_tones((*shape, 3))
    ours = enlargement(torch.from_numpy(texture).permute(2, 0, 1).float()[1])
    real = pipeline.pixels(Image.fromarray(texture[:, :, 1]).convert("RGB"))[0]
    if np.abs(ours.numpy() - real).max() > _ROUNDING_LEVELS:
        raise InputError(
            f"The model's resizing of {shape[0]}×{shape[1]} images can't be reproduced. "
            f"Pass --resolution {min(pipeline.shape)} to work at the model's own size."
        )
    return enlargement


def keeps_aspect(pipeline: Pipeline) -> bool:
    """Whether the model crops an oblong image, rather than squashing it."""
    wide = np.zeros((32, 256, 3), dtype=np.uint8)
    wide[:, 64:192] = 255
    middle_row = pipeline.pixels(Image.fromarray(wide))[0, pipeline.shape[0] // 2]
    return bool(middle_row.min() > 127)


def _mid_tones(shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Noise that no kernel's overshoot takes out of range."""
    return np.random.default_rng(0).integers(80, 176, shape, dtype=np.uint8)


def _resize(lines: NDArray[np.float32], length: int, kernel: Image.Resampling) -> NDArray[np.float32]:
    return np.asarray(Image.fromarray(np.ascontiguousarray(lines)).resize((length, len(lines)), kernel))


def _fit_axis(pipeline: Pipeline, shape: tuple[int, int], axis: int) -> tuple[Tensor, float]:
    size, target = shape[axis], pipeline.shape[axis]
    line = _mid_tones((1, size))
    stripes = np.broadcast_to(line if axis else line.T, shape)
    output = pipeline.pixels(Image.fromarray(stripes.copy()).convert("RGB"))[0]
    observed = output[len(output) // 2] if axis else output[:, output.shape[1] // 2]

    def resized(lines: NDArray[np.float32], way: _Way) -> NDArray[np.float32]:
        kernel, taken, length, start = way
        padded = np.pad(_resize(lines[:, taken], length, kernel), ((0, 0), (target, target)))
        return padded[:, target + start : 2 * target + start]

    def misfit(way: _Way) -> float:
        return float(np.abs(resized(line.astype(np.float32), way)[0] - observed).mean())

    longest, whole = 2 * max(pipeline.shape) * size // min(shape), slice(0, size)
    usual = [(whole, length, start) for length in range(target, longest) for start in _middles(length, target)]
    # A model may also pad with black after it resizes, as VOLO does, or crop before it resizes, as Perceiver does.
    rare = [(whole, length, start) for length in range(target // 2, target) for start in _middles(length, target)]
    rare += [(slice(at, at + count), target, 0) for count in range(size // 4, size) for at in _middles(size, count)]
    best: _Way | None = None
    for ways in (usual, rare):
        if best is None or misfit(best) > 1:
            best = min(
                [*filter(None, [best]), *((kernel, *way) for kernel in Image.Resampling for way in ways)], key=misfit
            )
    assert best is not None
    matrix = resized(np.eye(size, dtype=np.float32), best)
    return torch.from_numpy(matrix.T.copy()), best[2] / (best[1].stop - best[1].start)


def _middles(outer: int, inner: int) -> set[int]:
    return {(outer - inner) // 2, (outer - inner + 1) // 2}
