"""A head for a backbone, from a few labelled images: a class's logit is the cosine to its mean, over a temperature."""

import math

from scipy.optimize import minimize_scalar
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

_MOST_TO_FIT_ON = 2000  # The temperature is fitted on at most this many images.
# The range is wide, since the embeddings of some models all lie within a small angle, and their cosines barely differ.
_INVERSE_TEMPERATURE_RANGE = (1, 1e6)


def few_shot_head(embeddings: Tensor, labels: Tensor) -> Tensor:
    """Return the weights W, of the shape (width, classes), such that embeddings @ W are logits.

    Column c is m_c / (|m_c| T), where m_c is the mean embedding of class c and T is the temperature. The embeddings
    have the shape (images, width) and must each have length 1, and every class must have an image.
    """
    embeddings = embeddings.double()
    classes = int(labels.max()) + 1
    class_sums = embeddings.new_zeros((classes, embeddings.shape[1])).index_add_(0, labels, embeddings)
    return (normalize(class_sums).T * _inverse_temperature(embeddings, labels, class_sums)).float()


def _inverse_temperature(embeddings: Tensor, labels: Tensor, class_sums: Tensor) -> float:
    """Return the 1/T that gives the images' cosines / T the least cross-entropy with their labels."""
    cosines, labels = _cosines_to_fit_on(embeddings, labels, class_sums)
    # The labels are smoothed by 1 / (images + 2), as in Platt's scaling. Otherwise, if every image were classified
    # correctly, the loss would keep falling as 1/T grew.
    smoothing = 1 / (len(labels) + 2)

    def loss(log_inverse_temperature: float) -> float:
        return float(cross_entropy(math.exp(log_inverse_temperature) * cosines, labels, label_smoothing=smoothing))

    lowest, highest = _INVERSE_TEMPERATURE_RANGE
    optimum = minimize_scalar(loss, bounds=(math.log(lowest), math.log(highest)), options={"xatol": 1e-9})
    return math.exp(optimum.x)


def _cosines_to_fit_on(embeddings: Tensor, labels: Tensor, class_sums: Tensor) -> tuple[Tensor, Tensor]:
    """Return the cosines of some of the images to each class's mean, as (images, classes), and those images' labels.

    An image is left out of its own class's mean, since it is close to a mean that it is part of. So one that is alone
    in its class is passed over. If every image is alone in its class, none is left out or passed over.
    """
    has_classmates = labels.bincount()[labels] > 1
    can_leave_out = bool(has_classmates.any())
    if can_leave_out:
        embeddings = embeddings[has_classmates]
        labels = labels[has_classmates]
    step = math.ceil(len(labels) / _MOST_TO_FIT_ON)
    embeddings = embeddings[::step].contiguous()
    labels = labels[::step].contiguous()
    cosines = embeddings @ normalize(class_sums).T
    if can_leave_out:
        direction_of_classmates = normalize(class_sums[labels] - embeddings)
        cosines_to_classmates = (embeddings * direction_of_classmates).sum(1, keepdim=True)
        cosines.scatter_(1, labels[:, None], cosines_to_classmates)  # Each goes into the column of its own class.
    return cosines, labels
