"""Compares what a Trainer gives its model with what the audit would give it, for the same images."""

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
"""The largest root mean square difference between the regions' means, as a share of the inputs' deviation."""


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
    audit_inputs = torch.stack([transform(pair.image).float() for pair in pairs])
    for pair in pairs:
        if pair.pixel_values.shape != audit_inputs.shape[1:]:
            trainers_shape = tuple(pair.pixel_values.shape)
            return f"the Trainer's have the shape {trainers_shape}, and the audit's {tuple(audit_inputs.shape[1:])}"
    trainer_inputs = torch.stack([pair.pixel_values for pair in pairs])
    difference = adaptive_avg_pool2d(trainer_inputs - audit_inputs, _REGIONS_ACROSS).square().mean().sqrt()
    if difference <= _MOST_DIFFERENCE * audit_inputs.std():
        return None
    return (
        f"they are cropped or normalised differently (the Trainer's have mean {trainer_inputs.mean():.2f} and standard "
        f"deviation {trainer_inputs.std():.2f}, and the audit's {audit_inputs.mean():.2f} and {audit_inputs.std():.2f})"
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
    is_a_batch_of_one = tensor.ndim == 4
    return tensor[0] if is_a_batch_of_one else tensor
