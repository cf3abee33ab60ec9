"""The probe gradient-spectrum, after Krishnamachari, Ng and Foo (2022)."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Section, fourier, hookimpl
from freqaudit_gradient_spectrum.summary import summarize_spectra

_ROUNDING = 1e-12  # Power below this share of that at the zero frequency is rounding error.


class GradientSpectrum(Probe):
    """Which frequencies the prediction reacts to most, when an image changes very slightly."""

    name = "gradient-spectrum"
    cost = "one forward and one backward pass for each image"
    requires_fp32 = True  # Rounding noise in a gradient is spread over all frequencies, most of which are high.

    def measure(self, batch: Batch, model: Classifier) -> Iterator[Columns]:
        gradient = _input_gradient(batch, model)
        shares = _shares_by_ring(gradient, batch)
        is_finite = gradient.isfinite().flatten(1).all(dim=1, keepdim=True)
        # There is a row for each image and ring. The rings start at radius 1, without the zero frequency.
        image_index, ring_index = np.indices(shares.shape).reshape(2, -1)
        yield {
            "batch_index": image_index,
            "radius": ring_index + 1,
            "share": shares.flatten(),
            "is_finite": is_finite.expand_as(shares).flatten(),
        }

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_spectra(rows)


def _input_gradient(batch: Batch, model: Classifier) -> Tensor:
    """Return the gradient of each label's log-odds with respect to its image's pixels.

    Cross-entropy's gradient has the same direction, but underflows on confident predictions.
    """
    pixels = batch.images.detach().requires_grad_()
    log_odds = batch.margin(model(pixels))
    (gradient,) = torch.autograd.grad(log_odds.sum(), pixels)
    return gradient


def _shares_by_ring(gradient: Tensor, batch: Batch) -> Tensor:
    """Return P(r) / ΣP(r) as (images, radii), for r from 1, from an NCHW gradient (Krishnamachari et al., 2022).

    P(r) is the sum of |DFT|² of the gradient's mean over channels, at the frequencies whose L2 radius rounds to r.
    A gradient that is zero or flat has no spectrum. That gives NaN, and the summary leaves it out.
    """
    rings = fourier.rings(batch.shape, "l2")
    power = fourier.power(torch.fft.fft2(gradient.mean(dim=1).double())).flatten(1)
    zeros = power.new_zeros((len(batch), rings.max() + 1))
    power_by_ring = zeros.index_add(1, batch.on_device(rings.ravel()), power)
    at_zero = power_by_ring[:, :1]
    beyond_zero = power_by_ring[:, 1:]
    total = beyond_zero.sum(dim=1, keepdim=True)
    return torch.where(total > _ROUNDING * at_zero, beyond_zero / total, torch.nan)


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [GradientSpectrum]
