"""The pass over the searched images: their power at each frequency, and what the model's gradient makes of it."""

import math
import re
from typing import NamedTuple

import torch
from torch import Tensor

from freqaudit import Batch, Classifier, fourier
from freqaudit.fourier import Floats

_ROUNDING_POWER = 1 / 12 / 255**2  # The variance that rounding to 8 bits gives a pixel.
_GRAPHS_A_BATCH = 4  # A gradient takes far more memory than a plain pass, so a batch is cut into this many parts.
# These are torch's messages for code that can't be differentiated. It raises them as a plain RuntimeError, so only the
# text tells them from a real fault.
_NOT_DIFFERENTIABLE = re.compile(
    r"derivative for .* is not implemented|must implement either the backward or vjp|no autograd formula"
    r"|Can't call numpy\(\) on Tensor that requires grad|Can't export tensors that require gradient"
    r"|don't support automatic differentiation|modified by an inplace operation|is being modified inplace"
    r"|Inference tensors cannot be saved for backward"
)


class SearchTerms(NamedTuple):
    """The terms of `search_sums`, as sums or as means over some images. Each is a half spectrum."""

    images: Floats
    """1 for each image."""
    power: Floats
    log_power: Floats
    squared_log_power: Floats
    gain: Floats
    """How far the class's log-odds fall when that frequency is swapped with the partner's.

    It is a first-order estimate, and leaves out a constant factor.
    """
    without_gradient: Floats
    """1 for each image that has no usable gradient."""


def search_sums(batch: Batch, model: Classifier, is_tested: bool) -> Tensor:
    """Return the sums over the batch of each of `SearchTerms`, stacked. Only a tested class has gradients taken."""
    spectrum = fourier.half_spectrum(batch.images)
    # The power is by image and frequency. Each frequency's share of the rounding noise keeps its logarithm finite.
    power = fourier.power(spectrum).mean(dim=1).double() + _ROUNDING_POWER / math.prod(batch.shape)
    gain = torch.zeros_like(power)
    without_gradient = torch.zeros_like(power)
    if is_tested:
        gain, is_usable = _gain(batch, spectrum, model)
        without_gradient += ~is_usable[:, None, None]
    # These are in the order of the fields of `SearchTerms`.
    terms = [torch.ones_like(power), power, power.log(), power.log().square(), gain, without_gradient]
    return torch.stack(terms, dim=1).sum(dim=0)


def _gain(batch: Batch, spectrum: Tensor, model: Classifier) -> tuple[Tensor, Tensor]:
    """Return each image's gain at each frequency, and whether its gradient is finite and not all zero.

        gain = Σ over channels of Re(conj(G) × (X - P))

    X and P are the spectra of the image and its partner, and G is that of the sum of the gradients at the two.
    """
    assert batch.partner is not None
    at_image = _gradient(batch.images, batch.labels, model)
    at_partner = _gradient(batch.partner.images, batch.labels, model)
    gradient = at_image.nan_to_num(0, 0, 0) + at_partner.nan_to_num(0, 0, 0)
    change = spectrum - fourier.half_spectrum(batch.partner.images)
    gain = (fourier.half_spectrum(gradient).conj() * change).real.sum(dim=1).double()
    is_finite = (at_image + at_partner).isfinite().flatten(1).all(dim=1)
    is_nonzero = (gradient != 0).flatten(1).any(dim=1)
    return gain, is_finite & is_nonzero


def _gradient(images: Tensor, labels: Tensor, model: Classifier) -> Tensor:
    """Return the gradient of the log-odds of `labels` by the pixels, or zeros if the model can't be differentiated."""
    size = max(1, model.batch_size // _GRAPHS_A_BATCH)
    chunks = zip(images.split(size), labels[:, None].split(size), strict=True)
    return torch.cat([_gradient_of_chunk(pixels, label, model) for pixels, label in chunks])


def _gradient_of_chunk(pixels: Tensor, label: Tensor, model: Classifier) -> Tensor:
    """Return `_gradient` for as many images as fit in one graph. `label` has the shape images × 1."""
    pixels = pixels.detach().requires_grad_()
    try:
        logits = model(pixels)
        if not logits.requires_grad:
            return torch.zeros_like(pixels)
        log_odds = logits.gather(1, label)[:, 0] - logits.scatter(1, label, -torch.inf).logsumexp(dim=1)
        return torch.autograd.grad(log_odds.sum(), pixels, materialize_grads=True)[0]
    except RuntimeError as error:
        if not _NOT_DIFFERENTIABLE.search(str(error)):
            raise
        return torch.zeros_like(pixels)
