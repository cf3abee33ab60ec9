"""The measures of one layer's maps: its log amplitude, and its share of the power in each range of frequency."""

from functools import cache
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from freqaudit import Batch, fourier

_RANGE_EDGES = (0, 1 / 16, 1 / 8, 1 / 4, 3 / 8, 1)  # In cycles a cell of the layer's own map.
SPACINGS = ("over 16", "8–16", "4–8", "2.7–4", "under 2.7")
"""The distance between stripes in each range, in cells."""
IS_FINE_DETAIL = np.array(_RANGE_EDGES[:-1]) >= 1 / 4
"""Whether each range lies above half the Nyquist frequency."""
SHARE_COLUMNS = [f"share_{number}" for number in range(1, len(SPACINGS) + 1)]
COLUMNS = ["log_amplitude", *SHARE_COLUMNS]

_AMPLITUDE_FLOOR = 1e-6  # It keeps the logarithm finite where a channel has no power.
_ROUNDING = 1e-12  # Power below this share of that at the zero frequency is rounding error.


def measure_maps(maps: Tensor, batch: Batch) -> Tensor:
    """Return a row of `COLUMNS` for each image of the NCHW maps.

    The log amplitude is the mean over channels of ln(|DFT| + 10⁻⁶) at the finest diagonal frequency, less that at
    zero (Park and Kim, 2022). A share is a range's |DFT|², summed over channels, over that of all the ranges.
    A flat map has no shares. That gives NaN, and the summary leaves it out.
    """
    height, width = maps.shape[2:]
    power = fourier.power(torch.fft.rfft2(maps.float()))  # The axes are image, channel, u and v, for v ≥ 0.
    at_finest_diagonal = power[..., (height - 1) // 2, (width - 1) // 2]
    log_amplitude = _mean_log_amplitude(at_finest_diagonal) - _mean_log_amplitude(power[..., 0, 0])

    power_by_frequency = power.sum(dim=1).flatten(1)
    power_by_range = power_by_frequency @ batch.on_device(_range_weights((height, width)))
    total = power_by_range.sum(dim=1, keepdim=True)
    power_at_zero = power_by_frequency[:, :1]
    varies = total > _ROUNDING * power_at_zero
    shares = torch.where(varies, power_by_range / total, torch.nan)
    return torch.column_stack([log_amplitude, shares])


def white_noise_shares(shape: fourier.Shape) -> fourier.Floats:
    """Return each range's share of the power of white noise, which is its share of the frequencies other than zero."""
    return _range_masks(shape).sum(axis=(1, 2)) / (np.prod(shape) - 1)


def _mean_log_amplitude(power: Tensor) -> Tensor:
    """Return the mean over channels of ln(√power + 10⁻⁶), from (images, channels)."""
    return (power.sqrt() + _AMPLITUDE_FLOOR).log().mean(dim=1)


@cache
def _range_weights(shape: fourier.Shape) -> fourier.Floats:
    """Return the matrix, (frequencies, ranges), that sums a flattened half spectrum's power into each range."""
    weights = fourier.halved(_range_masks(shape)) * fourier.multiplicity(shape)
    return weights.reshape(len(SPACINGS), -1).T.astype(np.float32)


def _range_masks(shape: fourier.Shape) -> fourier.Floats:
    """Return each range's mask of the whole spectrum, as (ranges, height, width). The zero frequency is in none."""
    cycles_a_cell = fourier.radius(*fourier.frequencies(shape), shape) / min(shape)
    radius = cycles_a_cell - 1e-9  # A frequency on an edge goes into the lower range, however it was rounded.
    return np.array([(radius > low) & (radius <= high) for low, high in pairwise(_RANGE_EDGES)], float)
