"""One forward pass: from pixels to the module's input, and from its output to logits."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from freqaudit.errors import InputError, refusing
from freqaudit.models import activations
from freqaudit.models.folding import folded
from freqaudit.models.pipeline import Pipeline
from freqaudit.results import Precision

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


class Network:
    def __init__(self, module: nn.Module, pipeline: Pipeline, device: torch.device) -> None:
        self.original = module.to(device, torch.float32).eval().requires_grad_(False)
        self.device = device
        self._matrix, self._offset = pipeline.matrix.to(device), pipeline.offset.to(device)
        is_diagonal = pipeline.matrix.count_nonzero() == pipeline.matrix.diagonal().count_nonzero() == 3
        self._scales = pipeline.matrix.diagonal().tolist() if is_diagonal else None
        self._row_offsets, self._row_scales = (v.repeat(pipeline.shape[1]) for v in (self._offset, self._matrix.diag()))
        noise = torch.rand((1, 3, *pipeline.shape), generator=torch.Generator().manual_seed(0)).to(device)
        with refusing("The model fails on an image from its own preprocessing"), torch.no_grad():
            try:  # Channels-last is faster, but a module that calls `view` on its activations can't take it.
                self.output_shape = self._try_layout(torch.channels_last, noise)
            except RuntimeError:
                self.output_shape = self._try_layout(torch.contiguous_format, noise)
            self._to_logits = activations.way_to_logits(partial(_output, self.original, self.normalised(noise)))
            self.in_use = folded(self.original, partial(self._logits, inputs=self.normalised(noise)))
        self.gives_probabilities = self._to_logits is not activations.as_given

    def __call__(self, inputs: Tensor, precision: Precision) -> Tensor:
        with torch.autocast(self.device.type, _HALF_TYPES.get(precision), enabled=precision != "fp32"):
            return self._logits(self.in_use, inputs).float()

    def _logits(self, module: nn.Module, inputs: Tensor) -> Tensor:
        return self._to_logits(partial(_output, module, inputs))

    def normalised(self, images: Tensor) -> Tensor:
        """Differentiable, unlike `normalise_into`."""
        inputs = (images.permute(0, 2, 3, 1) @ self._matrix.T + self._offset).permute(0, 3, 1, 2)
        return inputs.contiguous(memory_format=self._layout)

    def empty_inputs(self, count: int, shape: torch.Size) -> Tensor:
        size = (count, len(self._offset), *shape)
        return torch.empty(size, dtype=torch.float32, device=self.device, memory_format=self._layout)

    def normalise_into(self, inputs: Tensor, images: Tensor) -> None:
        """Loops over a last axis of three are slow, so this goes by whole rows or whole planes."""
        if self._scales is None or self._layout != torch.channels_last:
            inputs.copy_(self.normalised(images))
        elif images.is_contiguous(memory_format=torch.channels_last) and 3 * images.shape[3] == len(self._row_scales):
            torch.addcmul(self._row_offsets, _rows(images), self._row_scales, out=_rows(inputs))
        else:
            for channel, scale in enumerate(self._scales):
                torch.add(self._offset[channel], images[:, channel], alpha=scale, out=inputs[:, channel])

    def _try_layout(self, layout: torch.memory_format, images: Tensor) -> tuple[int, ...]:
        self._layout = layout
        self.original.to(memory_format=layout)
        return tuple(_output(self.original, self.normalised(images)).shape[1:])


def _rows(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).view(len(images), images.shape[2], -1)


def _output(module: nn.Module, inputs: Tensor) -> Tensor:
    output = module(inputs)
    logits = output.get("logits") if isinstance(output, Mapping) else output
    if not isinstance(logits, Tensor):
        raise InputError(f"The model gives no logits, but a {type(output).__name__}. It needs a classifier.")
    return logits[None] if logits.ndim == 1 and len(inputs) == 1 else logits  # Some heads squeeze their output.
