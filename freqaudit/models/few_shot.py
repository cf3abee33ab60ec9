"""A head for a backbone, from a few labelled images: a class's logit is the cosine to its mean, over a temperature."""

import math

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

_MOST_TO_FIT_ON = 2000
_SCALES = (1, 1e6)  # The embeddings of some models all lie within a small angle.


def few_shot_head(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Its weights, (width, classes), for embeddings of length 1. Every class has an image."""
    embeddings = embeddings.double()
    sums = embeddings.new_zeros((int(labels.max()) + 1, embeddings.shape[1])).index_add_(0, labels, embeddings)
    return (normalize(sums).T * _inverse_temperature(embeddings, labels, sums)).float()


def _inverse_temperature(embeddings: Tensor, labels: Tensor, sums: Tensor) -> float:
    """Each image is scored by its class's other images, since it is close to a mean that it is part of."""
    has_others = labels.bincount()[labels] > 1
    chosen = (has_others | ~has_others.any()).nonzero()[:, 0]
    chosen = chosen[:: math.ceil(len(chosen) / _MOST_TO_FIT_ON)]
    embeddings, labels = embeddings[chosen], labels[chosen]
    cosines = embeddings @ normalize(sums).T
    if has_others.any():
        cosines.scatter_(1, labels[:, None], (embeddings * normalize(sums[labels] - embeddings)).sum(1, keepdim=True))

    def loss(log_scale: float) -> float:
        # Smoothed as in Platt's scaling. Otherwise, shots that are all right would ask for unbounded confidence.
        return float(cross_entropy(math.exp(log_scale) * cosines, labels, label_smoothing=1 / (len(labels) + 2)))

    return math.exp(minimize_scalar(loss, bounds=tuple(map(math.log, _SCALES)), options={"xatol": 1e-9}).x)
