"""Holds what a Trainer gives its model against what the audit would give it, for the same images."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import datasets
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from freqaudit.contract.loader import Transform

_IMAGES = 8
_REGIONS_ACROSS = 4  # Means over regions show another crop or normalisation, but not another resampling kernel.
_MOST_DIFFERENCE = 0.05
"""A share of the inputs' standard deviation."""


@dataclass(frozen=True)
class TrainerInput:
    """An image, and what the Trainer gives its model for it."""

    image: Image
    pixel_values: Tensor


def evaluation_inputs(dataset: Any, collate: Callable[[list[Any]], Any]) -> list[TrainerInput]:
    """Return a few evaluation images, each with what the Trainer makes of it. Empty if the two can't be paired."""
    if isinstance(dataset, Mapping):
        return [pair for part in dataset.values() for pair in evaluation_inputs(part, collate)]
    if not isinstance(dataset, datasets.Dataset):
        return []
    columns = [name for name, kind in dataset.features.items() if isinstance(kind, datasets.Image) and kind.decode]
    if len(columns) != 1:
        return []
    stored = dataset.with_format(None)
    pairs = []
    for row in range(0, len(dataset), max(1, len(dataset) // _IMAGES)):
        pixel_values = _pixel_values(dataset[row], collate)
        if pixel_values is not None:
            pairs.append(TrainerInput(stored[row][columns[0]].convert("RGB"), pixel_values))
    return pairs


def difference_from(transform: Transform, pairs: list[TrainerInput]) -> str | None:
    """Return how the Trainer's inputs differ from the transform's, in words. None if they agree."""
    audits = torch.stack([transform(pair.image).float() for pair in pairs])
    for pair in pairs:
        if pair.pixel_values.shape != audits.shape[1:]:
            trainers_shape = tuple(pair.pixel_values.shape)
            return f"the Trainer's have the shape {trainers_shape}, and the audit's {tuple(audits.shape[1:])}"
    trainers = torch.stack([pair.pixel_values for pair in pairs])
    difference = adaptive_avg_pool2d(trainers - audits, _REGIONS_ACROSS).square().mean().sqrt()
    if difference <= _MOST_DIFFERENCE * audits.std():
        return None
    return (
        f"they are cropped or normalised differently (the Trainer's have mean {trainers.mean():.2f} and standard "
        f"deviation {trainers.std():.2f}, and the audit's {audits.mean():.2f} and {audits.std():.2f})"
    )


def _pixel_values(item: Mapping[str, Any], collate: Callable[[list[Any]], Any]) -> Tensor | None:
    """Return what the model gets for one item of the dataset, or None if that can't be told."""
    values = item.get("pixel_values")
    # The collator may prepare the images itself. It may also fail on a column that the Trainer would first drop.
    with suppress(Exception):
        values = collate([item])["pixel_values"]
    if values is None or isinstance(values, Image):
        return None
    tensor = torch.as_tensor(values).float().cpu()
    return tensor[0] if tensor.ndim == 4 else tensor
