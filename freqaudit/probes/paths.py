"""Pairs of images, and the spectrum of a model's output along the path between them."""

from collections import defaultdict

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit import fourier

Pairs = list[tuple[int, int]]


def within_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Up to `count` random pairs of one class, no image twice."""
    members = defaultdict(list)
    for position in rng.permutation(len(labels)).tolist():
        members[labels[position]].append(position)
    pairs = [pair for group in members.values() for pair in zip(group[::2], group[1::2], strict=False)]
    return [pairs[index] for index in rng.permutation(len(pairs))[:count]]


def between_class_pairs(labels: NDArray[np.int64], count: int, rng: np.random.Generator) -> Pairs:
    """Up to `count` random pairs of two classes, no image twice."""
    pairs: Pairs = []
    waiting: list[int] = []  # Always of one class.
    for position in rng.permutation(len(labels)).tolist():
        if waiting and labels[waiting[-1]] != labels[position]:
            pairs.append((waiting.pop(), position))
        else:
            waiting.append(position)
    return pairs[:count]


def path_spectrum(probabilities: Tensor) -> tuple[Tensor, Tensor]:
    """Frequencies in cycles a sample, and each one's share of the two-sided spectrum.

    `probabilities` has a row for each point of the path and a column for each class.
    """
    points = len(probabilities)
    magnitude = fourier.power(torch.fft.rfft(probabilities.double().T)).sqrt_().mean(dim=0)
    magnitude[1 : (points + 1) // 2] *= 2  # These stand for their negative twins too.
    return torch.arange(len(magnitude), dtype=torch.float64) / points, magnitude / magnitude.sum()
