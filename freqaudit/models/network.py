"""One forward pass: from pixels to the module's input, and from its output to logits or an embedding of length 1."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from freqaudit.base.errors import InputError, refusing
from freqaudit.contract.loader import Embed, LoadedModel
from freqaudit.models import activations
from freqaudit.models.consistency import consistent_outputs
from freqaudit.models.fixed_inputs import fingerprint_of, fixed_inputs
from freqaudit.models.folding import folded
from freqaudit.models.pipeline import Pipeline
from freqaudit.options import Precision

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# A CPU is fastest while a batch's activations stay near its caches; a GPU needs more to keep it busy.
_PIXELS_A_BATCH = {"cpu": 32 * 224**2, "cuda": 128 * 224**2}
_LOGITS_A_BATCH = 2**22
_LARGEST_BATCH = {"cpu": 1024, "cuda": 4096}


class Network:
    def __init__(
        self,
        loaded: LoadedModel,
        pipeline: Pipeline,
        device: torch.device,
        batch_size: int | None = None,
        on_passes: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.patch_size, self.input_shape = loaded.patch_size, pipeline.shape
        self.batch_size = batch_size or automatic_batch_size(pipeline.shape, device)
        """It is halved when memory runs out."""
        self.passes, self.on_passes = 0, on_passes
        self.original = loaded.module.to(device, torch.float32).eval()
        for weight in self.original.parameters():  # TorchScript has no `requires_grad_`.
            weight.requires_grad_(False)
        self.device, self.is_backbone = device, loaded.embed is not None
        self._output = partial(_embedding, loaded.embed) if loaded.embed else _output
        self._matrix, self._offset = pipeline.matrix.to(device), pipeline.offset.to(device)
        is_diagonal = pipeline.matrix.count_nonzero() == pipeline.matrix.diagonal().count_nonzero() == 3
        self._scales = pipeline.matrix.diagonal().tolist() if is_diagonal else None
        self._row_offsets, self._row_scales = (v.repeat(pipeline.shape[1]) for v in (self._offset, self._matrix.diag()))
        noise = torch.rand((1, 3, *pipeline.shape), generator=torch.Generator().manual_seed(0)).to(device)
        with refusing("The model fails on an image from its own preprocessing"), torch.no_grad():
            try:  # Channels-last is faster, but a module that calls `view` on its activations can't take it.
                shape = self._try_layout(torch.channels_last, noise)
            except RuntimeError:
                shape = self._try_layout(torch.contiguous_format, noise)
            self.has_one_logit = shape == (1,) and not self.is_backbone
            """Then it is read as the second of two, of which the first is 0."""
            forward = partial(self._output, self.original, self.normalised(noise))
            self._to_logits = activations.as_given if self.is_backbone else activations.way_to_logits(forward)
            self.faster = folded(self.original, partial(self._logits, inputs=self.normalised(noise)))
        self.gives_probabilities = self._to_logits is not activations.as_given
        if len(shape) != 1:
            raise InputError(
                f"The model must give one logit for each class, but gives {shape} for an image. If that is an "
                "embedding, pass --backbone."
            )
        count, names = max(shape[0], 2), None if self.is_backbone else loaded.class_names
        self.width = count
        if self.has_one_logit and names and len(names) == 1:
            names = None if names == ["LABEL_0"] else ["LABEL_0", *names]
        if batch_size is None:  # A sweep holds the logits of many batches.
            self.batch_size = min(self.batch_size, 2 ** max(0, int(math.log2(_LOGITS_A_BATCH / count))))
        self.output_names = names or [f"LABEL_{index}" for index in range(count)]
        if len(self.output_names) != count:
            raise InputError(
                f"The model has {shape[0]} outputs but {len(self.output_names)} class names. "
                "Correct its config, or pass class_names= from Python."
            )
        inputs = fixed_inputs(len(self._offset), *pipeline.shape).to(device).contiguous(memory_format=self._layout)
        with refusing("The model fails on a batch of two images", "Try --batch-size 1."), torch.no_grad():
            answer = partial(self._logits, self.original)
            outputs = consistent_outputs(answer, inputs, must_take_batches=self.batch_size > 1)
        self.fingerprint = fingerprint_of(inputs, outputs, is_embedding=self.is_backbone)
        is_bounded = not self.is_backbone and activations.lie_between_0_and_1(outputs)
        self.may_hide_a_sigmoid = is_bounded and not self.gives_probabilities

    def __call__(self, module: nn.Module, inputs: Tensor, precision: Precision) -> Tensor:
        """`module` is `original` or `faster`."""
        with torch.autocast(self.device.type, _HALF_TYPES.get(precision), enabled=precision != "fp32"):
            logits = self._logits(module, inputs).float()
        self.passes += len(inputs)
        self.on_passes(len(inputs))
        return logits

    def _logits(self, module: nn.Module, inputs: Tensor) -> Tensor:
        logits = self._to_logits(partial(self._output, module, inputs))
        return torch.cat([torch.zeros_like(logits), logits], dim=1) if self.has_one_logit else logits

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
        return tuple(self._output(self.original, self.normalised(images)).shape[1:])


def automatic_batch_size(shape: tuple[int, int], device: torch.device) -> int:
    """A power of two, so that smaller batches of images fill it exactly."""
    threads = max(1, torch.get_num_threads() / 16) if device.type == "cpu" else 1
    fitting = threads * _PIXELS_A_BATCH[device.type] / math.prod(shape)
    return min(2 ** max(0, round(math.log2(fitting))), _LARGEST_BATCH[device.type])


def _rows(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).view(len(images), images.shape[2], -1)


def _embedding(embed: Embed, module: nn.Module, inputs: Tensor) -> Tensor:
    output = embed(module, inputs)
    is_tensor = isinstance(output, Tensor)
    if not (is_tensor and output.ndim > 1 and 1 < output.shape[1] == output[0].numel()):
        found = f"{tuple(output.shape[1:])} for an image" if is_tensor else f"a {type(output).__name__}"
        raise InputError(f"A backbone must give one vector for each image, but this gives {found}. Pool its features.")
    return normalize(output.flatten(1).float())


def _output(module: nn.Module, inputs: Tensor) -> Tensor:
    output = module(inputs)
    logits = output.get("logits") if isinstance(output, Mapping) else output
    if logits is None and type(module).__name__.endswith("ForImageClassification"):  # PP-LCNet misnames them.
        logits = output.get("last_hidden_state")
    if not isinstance(logits, Tensor):
        raise InputError(
            f"The model gives no logits, but a {type(output).__name__}. If it has no head, pass --backbone."
        )
    return logits.reshape(len(inputs), -1) if logits.ndim < 2 else logits  # Some heads squeeze their output.
