"""The classifier as probes see it."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from freqaudit.errors import AuditError, InputError
from freqaudit.models.enlargement import Enlargement
from freqaudit.models.loaded import LoadedModel
from freqaudit.models.network import Network
from freqaudit.models.pipeline import Pipeline
from freqaudit.results import Precision

# A CPU is fastest while a batch's activations stay near its caches; a GPU needs more to keep it busy.
_PIXELS_A_BATCH = {"cpu": 32 * 224**2, "cuda": 128 * 224**2}
_LARGEST_BATCH = {"cpu": 1024, "cuda": 4096}


class Classifier:
    """Maps pixels (float32, NCHW, RGB, in [0, 1]) to logits.

    It enlarges and normalises, makes full batches of the work, and builds a graph only for images that
    require gradients. The weights are frozen.
    """

    def __init__(self, loaded: LoadedModel, pipeline: Pipeline, device: torch.device, batch_size: int | None) -> None:
        self.patch_size = loaded.patch_size
        self.device = device
        self.batch_size = batch_size or automatic_batch_size(pipeline.shape, device)
        self.precision: Precision = "fp32"
        self.enlargement: Enlargement | None = None
        self.passes = 0
        self.on_passes: Callable[[int], None] = lambda count: None
        self._input_shape = pipeline.shape
        self._network = Network(loaded.module, pipeline, device)
        self.gives_probabilities = self._network.gives_probabilities
        self._regrouping: tuple[Tensor, Tensor] | None = None
        self._nan_if_not_finite = torch.zeros((), device=device)
        shape = self._network.output_shape
        if len(shape) != 1 or shape[0] < 2:
            raise InputError(
                "The model must give one logit for each of two or more classes, "
                f"but gives {shape} for an image. A regression head can't be audited."
            )
        self.class_names = loaded.class_names or [f"LABEL_{index}" for index in range(shape[0])]
        if len(self.class_names) != shape[0]:
            raise InputError(f"The model has {shape[0]} outputs but {len(self.class_names)} class names.")

    @property
    def module(self) -> nn.Module:
        """The model as it was loaded. Whoever asks may hook its layers, so it runs in place of the faster copy."""
        self._network.in_use = self._network.original
        return self._network.original

    @property
    def zoom(self) -> tuple[float, float]:
        """How many of the model's pixels one of the probes' spans, down and along."""
        return self.enlargement.zoom if self.enlargement else (1, 1)

    def __call__(self, images: Tensor) -> Tensor:
        if not images.requires_grad:
            return next(self.each([images]))
        with torch.enable_grad():
            inputs = (self._network.normalised(self._enlarged(chunk)) for chunk in images.split(self.batch_size))
            return torch.cat([self._forward(chunk) for chunk in inputs])

    def each(self, variants: Iterable[Tensor]) -> Iterator[Tensor]:
        """The logits of each tensor of images, in order. It reads ahead, to fill batches across them."""
        counts: deque[int] = deque()
        ready = torch.zeros((0, len(self.class_names)), device=self.device)
        for inputs in self._full_batches(variants, counts.append):
            with torch.no_grad():
                ready = torch.cat([ready, self._forward(inputs)])
            while counts and counts[0] <= len(ready):
                logits, ready = ready.tensor_split([counts.popleft()])
                yield logits
        yield from (ready for _ in counts)  # Tensors of no images.

    @contextmanager
    def capture(self, layer: str) -> Iterator[list[Any]]:
        """Collect the outputs of the submodule `layer`, one item for each forward call."""
        outputs: list[Any] = []
        submodule = self.module.get_submodule(layer)
        with submodule.register_forward_hook(lambda _module, _inputs, output: outputs.append(output)):
            yield outputs

    @contextmanager
    def serving_a_probe(self, precision: Precision) -> Iterator[None]:
        """Its precision, its NaNs and its use of `module` don't reach the next probe."""
        before = self.precision, self._nan_if_not_finite, self._network.in_use
        self.precision = precision
        try:
            yield
            self.check_logits()
        finally:
            self.precision, self._nan_if_not_finite, self._network.in_use = before

    def check_logits(self) -> None:
        """Raise if any of this probe's logits was not finite. Checking each batch would stall a GPU."""
        if self._nan_if_not_finite.isnan():
            hint = "" if self.precision == "fp32" else f" in {self.precision}; try --precision fp32"
            raise AuditError(f"the model gave NaN or infinite logits{hint}")

    def regroup(self, groups: Sequence[Sequence[int]], names: list[str]) -> None:
        """From now on, give one logit for each group of outputs: its highest, so that the top class stays on top."""
        if [*map(list, groups)] != [[output] for output in range(len(self.class_names))]:
            pairs = [(output, index) for index, group in enumerate(groups) for output in group]
            outputs, targets = torch.tensor(pairs, device=self.device).T
            self._regrouping = outputs, targets
        self.class_names = names

    def _full_batches(self, variants: Iterable[Tensor], on_read: Callable[[int], None]) -> Iterator[Tensor]:
        inputs, filled = torch.empty(0), 0
        for images in variants:
            on_read(len(images))
            while len(images):
                piece, images = images.detach().tensor_split([len(inputs) - filled if filled else self.batch_size])
                piece = self._enlarged(piece)
                if filled and piece.shape[2:] != inputs.shape[2:]:
                    yield inputs[:filled]
                    filled = 0
                if not filled:
                    inputs = self._network.empty_inputs(self.batch_size, piece.shape[2:])
                self._network.normalise_into(inputs[filled : filled + len(piece)], piece)
                filled = (filled + len(piece)) % len(inputs)
                if not filled:
                    yield inputs
        if filled:
            yield inputs[:filled]

    def _enlarged(self, images: Tensor) -> Tensor:
        return self.enlargement(images) if self.enlargement and images.shape[2:] != self._input_shape else images

    def _forward(self, inputs: Tensor) -> Tensor:
        logits = self._network(inputs, self.precision)
        self._nan_if_not_finite = self._nan_if_not_finite + (logits.detach() * 0).sum()
        self.passes += len(inputs)
        self.on_passes(len(inputs))
        if self._regrouping is None:
            return logits
        outputs, targets = self._regrouping
        empty = logits.new_full((len(logits), len(self.class_names)), -torch.inf)
        return empty.scatter_reduce(1, targets.expand(len(logits), -1), logits[:, outputs], "amax")


def automatic_batch_size(shape: tuple[int, int], device: torch.device) -> int:
    """A power of two, so that smaller batches of images fill it exactly."""
    threads = max(1, torch.get_num_threads() / 16) if device.type == "cpu" else 1
    fitting = threads * _PIXELS_A_BATCH[device.type] / math.prod(shape)
    return min(2 ** max(0, round(math.log2(fitting))), _LARGEST_BATCH[device.type])


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and autocast, and put the caller's settings back afterwards."""
    backends: Any = torch.backends
    kernels = [backends, backends.cudnn, backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv]
    before = [kernel.fp32_precision for kernel in kernels]
    # torch has two sets of flags for this, and refuses to read the older set once they disagree.
    older = _readable(lambda: backends.cudnn.allow_tf32, True), _readable(torch.get_float32_matmul_precision, "highest")

    def put(cudnn_allows_tf32: bool, matmul: str, precisions: list[str]) -> None:
        backends.cudnn.allow_tf32 = cudnn_allows_tf32
        torch.set_float32_matmul_precision(matmul)
        for kernel, precision in zip(kernels, precisions, strict=True):
            kernel.fp32_precision = precision

    try:
        put(False, "highest", ["ieee"] * len(kernels))
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        put(*older, before)


def _readable(read: Callable[[], Any], default: Any) -> Any:
    try:
        return read()
    except RuntimeError:
        return default
