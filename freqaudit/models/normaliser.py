"""Applies a model's colour map to pixels, on the device and in the memory layout that the model takes."""

import torch
from torch import Tensor

from freqaudit.models.pipeline import Pipeline


class Normaliser:
    """Turns pixels in [0, 1] into a module's inputs. For each pixel, input = matrix @ (R, G, B) + offset."""

    def __init__(self, pipeline: Pipeline, device: torch.device, layout: torch.memory_format) -> None:
        self.layout = layout
        self.channels = len(pipeline.offset)
        """How many channels the module takes: 1 or 3."""
        self._device = device
        self._matrix = pipeline.matrix.to(device)
        self._offset = pipeline.offset.to(device)
        is_diagonal = pipeline.matrix.count_nonzero() == pipeline.matrix.diagonal().count_nonzero() == 3
        self._scales = pipeline.matrix.diagonal().tolist() if is_diagonal else None
        """The factor for each channel, if the map does not mix channels."""
        # For `write_into`, the offsets and scales are repeated along a row of the model's input: R, G, B, R, G, B…
        width = pipeline.shape[1]
        self._row_offsets = self._offset.repeat(width)
        self._row_scales = self._matrix.diag().repeat(width)

    def __call__(self, images: Tensor) -> Tensor:
        """Return the inputs for these images, both in NCHW. This is differentiable, unlike `write_into`."""
        inputs = (images.permute(0, 2, 3, 1) @ self._matrix.T + self._offset).permute(0, 3, 1, 2)
        return inputs.contiguous(memory_format=self.layout)

    def empty_inputs(self, count: int, shape: torch.Size) -> Tensor:
        """Return an unfilled tensor for the inputs of `count` images, whose height and width are `shape`."""
        size = (count, self.channels, *shape)
        return torch.empty(size, dtype=torch.float32, device=self._device, memory_format=self.layout)

    def write_into(self, inputs: Tensor, images: Tensor) -> None:
        """Write the inputs for `images` into `inputs`.

        Loops over a last axis of three are slow, so where it can, this goes by whole rows or whole planes.
        """
        if self._scales is None or self.layout != torch.channels_last:
            inputs.copy_(self(images))
        elif images.is_contiguous(memory_format=torch.channels_last) and 3 * images.shape[3] == len(self._row_scales):
            torch.addcmul(self._row_offsets, _as_rows(images), self._row_scales, out=_as_rows(inputs))
        else:
            for channel, scale in enumerate(self._scales):
                torch.add(self._offset[channel], images[:, channel], alpha=scale, out=inputs[:, channel])


def _as_rows(images: Tensor) -> Tensor:
    """Return a view of channels-last images with the shape (images, height, width × channels)."""
    return images.permute(0, 2, 3, 1).view(len(images), images.shape[2], -1)
