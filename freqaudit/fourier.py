"""Frequencies, filters, waves and spectra.

A frequency (u, v) counts cycles per image down the rows and along the columns. Radii are in cycles per
N pixels, N being the shorter side, so they mean the same along both axes of a non-square image.
Grids are in the DFT's own order, with the zero frequency first.
"""

import math
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Shape = tuple[int, int]
Norm = Literal["l1", "l2", "max"]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]


def _signed(index: Ints, size: int) -> Ints:
    """Frequencies modulo `size`, in (-size / 2, size / 2]."""
    return size // 2 - (size // 2 - index) % size


def frequencies(shape: Shape) -> tuple[Ints, Ints]:
    """Grids of u and of v."""
    u, v = np.indices(shape)
    return _signed(u, shape[0]), _signed(v, shape[1])


def radius(u: Ints, v: Ints, shape: Shape, norm: Norm = "l2") -> Floats:
    scaled = np.stack([u * min(shape) / shape[0], v * min(shape) / shape[1]])
    return np.asarray(np.linalg.norm(scaled, ord={"l1": 1, "l2": 2, "max": np.inf}[norm], axis=0))


def rings(shape: Shape, norm: Norm = "l1") -> Ints:
    """Each frequency's radius as a whole number. Ring 0 holds the zero frequency alone."""
    exact = radius(*frequencies(shape), shape, norm)
    return np.where(exact > 0, np.maximum(np.floor(exact + 0.5 + 1e-9), 1), 0).astype(np.int64)


def directions(shape: Shape) -> Ints:
    """One row (u, v) for each direction: (u, v) and (-u, -v) count once, and (0, 0) not at all."""
    u, v = frequencies(shape)
    mirror_u, mirror_v = _signed(-u, shape[0]), _signed(-v, shape[1])
    chosen = ((u > mirror_u) | ((u == mirror_u) & (v >= mirror_v))) & ((u != 0) | (v != 0))
    return np.column_stack([u[chosen], v[chosen]])


def magnitude(images: Tensor) -> Tensor:
    """Each image's DFT magnitude, averaged over channels. The DFT is divided by the number of pixels."""
    spectrum: Tensor = torch.fft.fft2(images.double(), norm="forward")
    return spectrum.abs().mean(dim=1)


def power(images: Tensor) -> Tensor:
    """Like `magnitude`, but squared. Summed over some frequencies, it is the MSE of removing them."""
    spectrum: Tensor = torch.fft.fft2(images.double(), norm="forward")
    return spectrum.abs().square().mean(dim=1)


def filtered(images: Tensor, masks: list[NDArray[np.bool_]]) -> Iterator[Tensor]:
    """The images with only the frequencies of each mask in turn: the real part, unclipped."""
    spectrum = torch.fft.fft2(images)
    for mask in masks:
        yield torch.fft.ifft2(spectrum * torch.as_tensor(mask, device=images.device)).real


def waves(uv: Ints, shape: Shape, device: torch.device | None = None) -> Tensor:
    """For each row (u, v), cos 2π(uy/H + vx/W) scaled to an L2 length of 1."""
    cycles = torch.as_tensor(uv, device=device)
    # Whole turns go first, in integers, so that high frequencies lose no precision.
    down, along = (
        cycles[:, axis, None] * torch.arange(size, device=device) % size * (2 * math.pi / size)
        for axis, size in enumerate(shape)
    )
    wave = torch.cos(down[:, :, None] + along[:, None, :])
    return wave / wave.square().sum(dim=(1, 2), keepdim=True).sqrt()
