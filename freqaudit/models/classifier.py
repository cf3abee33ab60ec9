"""The classifier as probes see it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from freqaudit.errors import AuditError, InputError, refusing
from freqaudit.models.enlargement import Enlargement
from freqaudit.models.loaded import LoadedModel
from freqaudit.models.pipeline import Pipeline


class Classifier:
    """Maps pixels (float32, NCHW, RGB, in [0, 1]) to logits.

    It enlarges and normalises, splits the work into batches, and builds a graph only for images that
    require gradients. The weights are frozen.
    """

    def __init__(self, loaded: LoadedModel, pipeline: Pipeline, device: torch.device, batch_size: int) -> None:
        self.module = loaded.module.to(device, torch.float32).eval().requires_grad_(False)
        self.patch_size = loaded.patch_size
        self.device = device
        self.batch_size = batch_size
        self.enlargement: Enlargement | None = None
        self.passes = 0
        self.on_passes: Callable[[int], None] = lambda count: None
        self._input_shape = pipeline.shape
        self._matrix = pipeline.matrix.to(device)
        self._offset = pipeline.offset.to(device)
        self._regrouping: tuple[Tensor, Tensor] | None = None
        with refusing("The model fails on an image from its own preprocessing"):
            outputs = self._choose_layout()
        if outputs.ndim != 2 or outputs.shape[1] < 2:
            raise InputError(
                "The model must give one logit for each of two or more classes, "
                f"but gives {tuple(outputs.shape[1:])} for an image. A regression head can't be audited."
            )
        self.class_names = loaded.class_names or [f"LABEL_{index}" for index in range(outputs.shape[1])]
        if len(self.class_names) != outputs.shape[1]:
            raise InputError(f"The model has {outputs.shape[1]} outputs but {len(self.class_names)} class names.")

    def __call__(self, images: Tensor) -> Tensor:
        chunks = []
        for chunk in images.split(self.batch_size):
            with torch.set_grad_enabled(images.requires_grad):
                chunks.append(self._forward(chunk))
            self.passes += len(chunk)
            self.on_passes(len(chunk))
        logits = torch.cat(chunks)
        if not logits.isfinite().all():
            raise AuditError("the model gave NaN or infinite logits")
        return self._regrouped(logits)

    @contextmanager
    def capture(self, layer: str) -> Iterator[list[Any]]:
        """Collect the outputs of the submodule `layer`, one item for each forward call."""
        outputs: list[Any] = []
        submodule = self.module.get_submodule(layer)
        with submodule.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
            yield outputs

    def regroup(self, groups: Sequence[Sequence[int]], names: list[str]) -> None:
        """From now on, give one logit for each group of outputs: its highest, so that the top class stays on top."""
        if [*map(list, groups)] != [[output] for output in range(len(self.class_names))]:
            pairs = [(output, index) for index, group in enumerate(groups) for output in group]
            outputs, targets = torch.tensor(pairs, device=self.device).T
            self._regrouping = outputs, targets
        self.class_names = names

    def _regrouped(self, logits: Tensor) -> Tensor:
        if self._regrouping is None:
            return logits
        outputs, targets = self._regrouping
        empty = logits.new_full((len(logits), len(self.class_names)), -torch.inf)
        return empty.scatter_reduce(1, targets.expand(len(logits), -1), logits[:, outputs], "amax")

    def _forward(self, images: Tensor) -> Tensor:
        if self.enlargement is not None and images.shape[-2:] != self._input_shape:
            images = self.enlargement(images)
        inputs = (images.permute(0, 2, 3, 1) @ self._matrix.T + self._offset).permute(0, 3, 1, 2)
        output = self.module(inputs.contiguous(memory_format=self._layout))
        logits = output.get("logits") if isinstance(output, Mapping) else output
        if not isinstance(logits, Tensor):
            raise InputError(f"The model gives no logits, but a {type(output).__name__}. It needs a classifier.")
        return logits[None] if logits.ndim == 1 and len(images) == 1 else logits  # Some heads squeeze their output.

    def _choose_layout(self) -> Tensor:
        """Channels-last is faster, but a module that calls `view` on its activations can't take it."""
        grey = torch.full((1, 3, *self._input_shape), 0.5, device=self.device)
        try:
            return self._with_layout(torch.channels_last, grey)
        except RuntimeError:
            return self._with_layout(torch.contiguous_format, grey)

    def _with_layout(self, layout: torch.memory_format, images: Tensor) -> Tensor:
        self._layout = layout
        self.module.to(memory_format=layout)
        return self._forward(images)


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and autocast, and put the caller's settings back afterwards."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv]
    before = [kernel.fp32_precision for kernel in kernels]
    try:
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        for kernel, precision in zip(kernels, before, strict=True):
            kernel.fp32_precision = precision
