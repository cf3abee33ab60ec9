"""Proposes the faint frequencies that a class may depend on, and says what its images have there."""

import math
import re
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter
from torch import Tensor

from freqaudit import Batch, Classifier, fourier
from freqaudit.fourier import Floats, Shape

# Shares of the images' variance. Blur, noise and JPEG are spread over more of the spectrum than stripes are.
FROM_DATA, FROM_MODEL = 0.003, 0.02
_FAINT = 0.005  # The most that one frequency may hold.
_FOREIGN = 5  # Times the other classes' power.
_CLEAR = 4  # Standard errors, of one frequency among thousands.
_NEIGHBOURHOOD = 1 / 24  # Of the side. One frequency's gain is mostly noise, on so few images.
_ROUNDING_POWER = 1 / 12 / 255**2
_GRAPHS_A_BATCH = 4  # A graph takes far more memory than a pass.
# Torch's own words for code that can't be differentiated. It gives them no class of error, and any other is a fault.
_NOT_DIFFERENTIABLE = re.compile(
    r"derivative for .* is not implemented|must implement either the backward or vjp|no autograd formula"
    r"|Can't call numpy\(\) on Tensor that requires grad|Can't export tensors that require gradient"
    r"|don't support automatic differentiation|modified by an inplace operation|is being modified inplace"
    r"|Inference tensors cannot be saved for backward"
)


def search_sums(batch: Batch, model: Classifier, is_tested: bool) -> Tensor:
    """Return six sums over the batch, by frequency.

    They are of 1, the power, its logarithm, the square of that, the gain, and 1 for an image without a usable gradient.
    """
    assert batch.partner is not None
    spectrum = fourier.half_spectrum(batch.images)
    power = fourier.power(spectrum).mean(dim=1).double() + _ROUNDING_POWER / math.prod(batch.shape)
    gain, lacks_gradient = torch.zeros_like(power), torch.zeros_like(power)
    if is_tested:  # To first order, how far the class's log-odds fall when a frequency is swapped with the partner's.
        at_image = _gradient(batch.images, batch.labels, model)
        at_partner = _gradient(batch.partner.images, batch.labels, model)
        gradient = at_image.nan_to_num(0, 0, 0) + at_partner.nan_to_num(0, 0, 0)
        change = spectrum - fourier.half_spectrum(batch.partner.images)
        gain = (fourier.half_spectrum(gradient).conj() * change).real.sum(dim=1).double()
        is_usable = (at_image + at_partner).isfinite().flatten(1).all(dim=1) & (gradient != 0).flatten(1).any(dim=1)
        lacks_gradient += ~is_usable[:, None, None]
    terms = [torch.ones_like(power), power, power.log(), power.log().square(), gain, lacks_gradient]
    return torch.stack(terms, dim=1).sum(dim=0)


def _gradient(images: Tensor, labels: Tensor, model: Classifier) -> Tensor:
    """Return the gradient of the log-odds of `labels`. It is zero for a model that has none."""
    size = max(1, model.batch_size // _GRAPHS_A_BATCH)
    chunks = zip(images.split(size), labels[:, None].split(size), strict=True)
    return torch.cat([_gradient_of_chunk(pixels, label, model) for pixels, label in chunks])


def _gradient_of_chunk(pixels: Tensor, label: Tensor, model: Classifier) -> Tensor:
    pixels = pixels.detach().requires_grad_()
    try:
        logits = model(pixels)
        if not logits.requires_grad:
            return torch.zeros_like(pixels)
        odds = logits.gather(1, label)[:, 0] - logits.scatter(1, label, -torch.inf).logsumexp(dim=1)
        return torch.autograd.grad(odds.sum(), pixels, materialize_grads=True)[0]
    except RuntimeError as error:
        if not _NOT_DIFFERENTIABLE.search(str(error)):
            raise
        return torch.zeros_like(pixels)


class ClassSpectra:
    """Each group's `search_sums`, set against those of all the others. Grids are half spectra."""

    def __init__(self, sums: list[Floats], shape: Shape) -> None:
        self._sums, self._total, self._shape = sums, sum(sums[1:], sums[0]), shape
        self._weight = np.broadcast_to(fourier.multiplicity(shape), self._total.shape[1:]).copy()
        self._weight[0, 0] = 0  # The mean colour is no pattern.
        self._variance = (self._weight * self._total[1] / self._total[0]).sum()

    def proposals(self, group: int) -> NDArray[np.bool_]:
        """From the data, where the class's power stands out; and from the model, where it gains most for the change."""
        (own, others), (effect, error) = self._means(group), self._effect(group)
        cost = self._cost(own, others)
        standing_out = np.where(self._is_faint(cost), np.abs(effect) / error, 0)
        gain = _smoothed(own[4] / (own[1] + others[1]), self._shape)
        from_data = self._best(standing_out, max(_CLEAR, standing_out.max() / 4), cost, FROM_DATA)
        return np.stack([from_data, self._best(gain, 0, cost, FROM_MODEL)])

    def describe(self, group: int, mask: NDArray[np.bool_]) -> dict[str, Any]:
        """`separation` is at least how many standard deviations part the class from the others, at some frequency."""
        (own, others), (effect, error) = self._means(group), self._effect(group)
        is_faint = self._is_faint(self._cost(own, others))
        u, v = (grid[:, : mask.shape[1]] for grid in fourier.frequencies(self._shape))
        # Every class has some more power here and there, which must not drown out its stripes.
        stands_out = is_faint & (effect > np.maximum((_CLEAR - 1) * error, (effect * is_faint).max() / 2))
        excess = self._weight * (own[1] - others[1]).clip(0) * stands_out
        peak = np.unravel_index(excess.argmax(), excess.shape)
        near, mirrored = (((u - sign * u[peak] + 1) % len(u) <= 2) & (abs(v - v[peak]) <= 1) for sign in (1, -1))
        is_narrow = (
            mask[peak] and effect[peak] > _CLEAR * error[peak] and 2 * excess[near | mirrored].sum() > excess.sum()
        )
        is_crossed = 3 * excess[mirrored].sum() > excess[near].sum() and min(abs(u[peak]), v[peak]) > 1
        strongest = peak if is_narrow else np.unravel_index((np.abs(effect) * (mask + 1e-9)).argmax(), mask.shape)
        weights = self._weight * (mask if mask.any() else is_faint) + 1e-12
        radius = fourier.radius(*((u[peak], v[peak]) if is_narrow else (u, v)), self._shape)
        return {
            "u": int(u[strongest]),
            "v": int(v[strongest]),
            "form": ("checks" if is_crossed else "stripes") if is_narrow else "texture",
            "spacing": min(self._shape)
            / float(radius if is_narrow else np.average(radius, weights=weights * others[1])),
            "amplitude": 255 * math.sqrt((1 if is_crossed else 2) * excess[near | mirrored].sum()) * is_narrow,
            "power_ratio": math.exp(np.average(own[2] - others[2], weights=weights)),
            "separation": float(((np.abs(effect) - _CLEAR * error) * is_faint).max()),
        }

    def share_without_gradient(self, group: int) -> float:
        """Return the share of the group's searched images for which the model gave no usable gradient."""
        count, *_, without_gradient = self._sums[group][:, 0, 0]
        return float(without_gradient / count)

    def _means(self, group: int) -> tuple[Floats, Floats]:
        own, others = self._sums[group], self._total - self._sums[group]
        return own / own[0], others / others[0]

    def _effect(self, group: int) -> tuple[Floats, Floats]:
        """The class's log power less the others', and its standard error, both in standard deviations."""
        (own, others), count = self._means(group), self._sums[group][0]
        ours, theirs = (np.maximum(side[3] - side[2] ** 2, 1e-2) for side in (own, others))
        deviation = np.sqrt((ours + theirs) / 2)
        return (own[2] - others[2]) / deviation, np.sqrt(ours / count + theirs / (self._total[0] - count)) / deviation

    def _cost(self, own: Floats, others: Floats) -> Floats:
        """Stripes too strong to count as faint are free, if the other classes have next to nothing there."""
        cost = self._weight * (own[1] + others[1]) / 2 / self._variance
        is_foreign = (own[1] > _FOREIGN * others[1]) & (self._weight * others[1] <= _FAINT * self._variance)
        return np.where(is_foreign, 0, cost) if (cost[is_foreign] > _FAINT).any() else cost

    def _is_faint(self, cost: Floats) -> NDArray[np.bool_]:
        return (cost <= _FAINT) & (self._weight > 0)

    def _best(self, score: Floats, least: float, cost: Floats, budget: float) -> NDArray[np.bool_]:
        """The highest scores that fit the budget, and two more, so that stronger stripes are not lost."""
        order = np.argsort(-score, axis=None, kind="stable")
        order = order[((score > least) & self._is_faint(cost)).ravel()[order]]
        mask = np.zeros(score.shape, dtype=bool)
        mask.flat[np.r_[order[:2], order[2:][np.cumsum(cost.ravel()[order[2:]]) <= budget]]] = True
        # Two columns hold both (u, v) and (-u, -v), and a real image needs them alike.
        return mask | (np.roll(mask[::-1], 1, axis=0) & (fourier.multiplicity(self._shape) == 1))


def _smoothed(half: Floats, shape: Shape) -> Floats:
    rest = np.roll(half[::-1], 1, axis=0)[:, (shape[1] + 1) // 2 - 1 : 0 : -1]
    whole = gaussian_filter(np.hstack([half, rest]), [_NEIGHBOURHOOD * side for side in shape], mode="wrap")
    return whole[:, : half.shape[1]]
