"""Frequencies, filters, waves and spectra.

A frequency (u, v) counts cycles per image down the rows and along the columns. Radii are in cycles per
N pixels, N being the shorter side, so they mean the same along both axes of a non-square image.
Grids are in the DFT's own order, with the zero frequency first.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.base.devices import to_device

Shape = tuple[int, int]
Norm = Literal["l1", "l2", "max"]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]


def _signed(index: Ints, size: int) -> Ints:
    """Return the same frequencies modulo `size`, in (-size / 2, size / 2]."""
    return size // 2 - (size // 2 - index) % size


def frequencies(shape: Shape) -> tuple[Ints, Ints]:
    """Return two H×W grids: of u, and of v.

    >>> frequencies((2, 4))[1][0].tolist()
    [0, 1, 2, -1]
    """
    u, v = np.indices(shape)
    return _signed(u, shape[0]), _signed(v, shape[1])


def radius(u: Ints, v: Ints, shape: Shape, norm: Norm = "l2") -> Floats:
    """Return how fine each wave (u, v) is: l2 is √(u² + v²), l1 is |u| + |v|, and max is the larger of the two."""
    scaled = np.stack([u * min(shape) / shape[0], v * min(shape) / shape[1]])
    order = {"l1": 1, "l2": 2, "max": np.inf}[norm]
    return np.asarray(np.linalg.norm(scaled, ord=order, axis=0))


def rings(shape: Shape, norm: Norm = "l1") -> Ints:
    """Return an H×W grid of each frequency's radius, rounded. Ring 0 holds the zero frequency alone: the mean colour.

    >>> rings((4, 4))[:2].tolist()
    [[0, 1, 2, 1], [1, 2, 3, 2]]
    """
    exact = radius(*frequencies(shape), shape, norm)
    rounded = np.floor(exact + 0.5 + 1e-9)  # A half goes up, even if float error left it a little short.
    return np.where(exact > 0, np.maximum(rounded, 1), 0).astype(np.int64)


def directions(shape: Shape) -> Ints:
    """Return one row (u, v) for each distinct wave: (u, v) and (-u, -v) count once, and (0, 0) not at all.

    >>> directions((224, 224)).shape
    (25089, 2)
    """
    u, v = frequencies(shape)
    mirror_u, mirror_v = _signed(-u, shape[0]), _signed(-v, shape[1])
    is_greater_of_the_two = (u > mirror_u) | ((u == mirror_u) & (v >= mirror_v))
    is_zero = (u == 0) & (v == 0)
    chosen = is_greater_of_the_two & ~is_zero
    return np.column_stack([u[chosen], v[chosen]])


def half_spectrum(images: Tensor) -> Tensor:
    """Return the DFT divided by the number of pixels, as (..., H, W // 2 + 1). The rest is its mirror image."""
    spectrum: Tensor = torch.fft.rfft2(images, norm="forward")
    return spectrum


def from_half_spectrum(spectrum: Tensor, shape: Shape) -> Tensor:
    """Return the (..., H, W) images whose `half_spectrum` this is."""
    images: Tensor = torch.fft.irfft2(spectrum, shape, norm="forward")
    return images


def halved(grid: NDArray[Any]) -> Floats:
    """Return (..., H, W) weights as (..., H, W // 2 + 1) ones, which can multiply a half spectrum.

    The weight at (u, v) becomes the mean of those at (u, v) and (-u, -v).
    """
    mirrored = np.roll(np.flip(grid, (-2, -1)), 1, (-2, -1))
    return ((grid.astype(np.float32) + mirrored) / 2)[..., : grid.shape[-1] // 2 + 1]


def multiplicity(shape: Shape) -> Ints:
    """Return how many frequencies each column of a half spectrum stands for: 2, or 1 if it is its own mirror image."""
    width = shape[1]
    v = np.arange(width // 2 + 1)
    is_own_mirror = 2 * v % width == 0
    return np.where(is_own_mirror, 1, 2)


def power(spectrum: Tensor) -> Tensor:
    """Return the squared magnitude, several times faster than through `abs`."""
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def filtered(images: Tensor, masks: Iterable[NDArray[Any]]) -> Iterator[Tensor]:
    """Yield the (..., H, W) images with only the frequencies of each H×W mask in turn: the real part, unclipped.

    >>> (mean_alone,) = filtered(torch.tensor([[0.0, 1.0], [1.0, 0.0]]), [rings((2, 2)) == 0])
    >>> mean_alone.tolist()
    [[0.5, 0.5], [0.5, 0.5]]
    """
    spectrum = half_spectrum(images)
    shape = (images.shape[-2], images.shape[-1])
    for mask in masks:
        yield from_half_spectrum(spectrum * to_device(halved(mask), images.device), shape)


def wave_factors(uv: Ints, shape: Shape, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return two tensors, (..., H, 2) and (..., 2, W), whose matrix product is `waves`. `uv` is (..., 2).

    With these, one operation can both make a wave and add it to an image.

    With the phases a = 2πuy/H down the image and b = 2πvx/W along it, cos(a + b) = cos a cos b - sin a sin b.
    """
    height, width = shape
    u, v = to_device(uv, device).unbind(dim=-1)
    down, along = _phases(u, height), _phases(v, width)
    # A wave's mean square is 1/2, or 1 if it is its own mirror image, whose pixels are all ±1.
    is_own_mirror = (2 * u % height == 0) & (2 * v % width == 0)
    scale = ((2 - is_own_mirror.float()) / math.prod(shape)).sqrt()[..., None, None]
    return scale * torch.stack([down.cos(), -down.sin()], dim=-1), torch.stack([along.cos(), along.sin()], dim=-2)


def _phases(cycles: Tensor, size: int) -> Tensor:
    """Return the phase in radians at each of `size` pixels, of waves that repeat `cycles` times across them."""
    # Whole turns are taken out first, in integers, so that high frequencies lose no precision.
    steps = cycles[..., None] * torch.arange(size, device=cycles.device) % size
    return steps * (2 * math.pi / size)


def waves(uv: Ints, shape: Shape, device: torch.device | None = None) -> Tensor:
    """Return an H×W image for each row (u, v): the stripes cos 2π(uy/H + vx/W), scaled to an L2 length of 1.

    >>> waves(np.array([[0, 2]]), (1, 4)).round(decimals=2).tolist()
    [[[0.5, -0.5, 0.5, -0.5]]]
    """
    return torch.matmul(*wave_factors(uv, shape, device or torch.device("cpu")))


def spacing_text(pixels: float) -> str:
    """Return the distance between stripes as text. Readers know it better than their cycles per image.

    >>> spacing_text(224 / 9), spacing_text(224 / 60), spacing_text(2)
    ('25', '3.7', '2')
    """
    # Whatever rounds to 10 or more is a whole number, and anything less keeps two digits.
    return f"{pixels:.0f}" if pixels >= 9.95 else f"{pixels:.2g}"
