"""The engine's side of `Classifier`: it enlarges images, makes full batches of them, and groups the outputs."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from freqaudit.base.devices import to_device
from freqaudit.base.errors import AuditError, listing
from freqaudit.contract.classifier import Classifier, Layers, Reduce, Variant
from freqaudit.contract.probe import Probe
from freqaudit.models.capture import Captured
from freqaudit.models.enlargement import Enlargement
from freqaudit.models.network import Network
from freqaudit.options import Precision

_PIECES_A_BATCH = 8  # A variant is made in pieces, so that each is still in the CPU's cache when it is normalised.


class PixelClassifier(Classifier):
    def __init__(
        self,
        network: Network,
        groups: Sequence[Sequence[int]],
        class_names: list[str],
        enlargement: Enlargement | None,
        precision: Precision,
        find_outputs: Callable[[str], list[int]],
        *,
        is_zero_shot: bool,
    ) -> None:
        """It gives one logit for each group of outputs: the highest, so that the top class stays on top."""
        self._find_outputs, self.is_zero_shot = find_outputs, is_zero_shot
        self.network, self.class_names, self.precision = network, class_names, precision
        self.device, self.patch_size = network.device, network.patch_size
        self.zoom = enlargement.zoom if enlargement else (1, 1)
        self.input_shape = network.input_shape
        self.head: Tensor | None = None
        """For a backbone with labels, the weights that turn its embeddings into logits."""
        self._enlargement = enlargement
        self._captures: tuple[Captured, ...] = ()
        self._in_use = network.faster
        self._nan_if_not_finite = torch.zeros((), device=self.device)
        self._regrouping = None
        if not network.is_backbone and [*map(list, groups)] != [[output] for output in range(network.width)]:
            pairs = [(output, index) for index, group in enumerate(groups) for output in group]
            self._regrouping = torch.tensor(pairs, device=self.device).T

    def precision_for(self, probe: Probe) -> Precision:
        """What a probe asks for, it asks of the probes whose rows it uses, too."""
        return "fp32" if probe.requires_fp32 else self.precision

    def for_probe(self, probe: Probe) -> Self:
        """A copy, so that its precision, its NaNs and its use of `module` don't reach the next probe."""
        own = copy.copy(self)
        own.precision = self.precision_for(probe)
        return own

    def with_head(self, head: Tensor | None) -> Self:
        own = copy.copy(self)
        own.head = head
        return own

    @property
    def width(self) -> int:
        """Of what it gives for an image."""
        return self.network.width if self.network.is_backbone and self.head is None else len(self.class_names)

    @property
    def batch_size(self) -> int:
        return self.network.batch_size

    @property
    def module(self) -> nn.Module:
        self._in_use = self.network.original  # Whoever has it may hook or change its layers.
        return self._in_use

    def __call__(self, images: Tensor) -> Tensor:
        if not images.requires_grad:
            return next(self.each([images]))
        with torch.enable_grad():
            inputs = (self.network.normalised(self._enlarged(chunk)) for chunk in images.split(self.batch_size))
            return torch.cat([self._forward(chunk) for chunk in inputs])

    def can_score(self, classes: Sequence[str]) -> bool:
        return all(len(self._find_outputs(name)) == 1 for name in classes)

    def each(self, variants: Iterable[Variant], classes: Sequence[str] | None = None) -> Iterator[Tensor]:
        if lacking := [name for name in classes or () if not self.can_score([name])]:
            raise AuditError(f"the model has no single output for {listing(lacking, 3)}")
        outputs = to_device([self._find_outputs(name)[0] for name in classes], self.device) if classes else None
        counts: deque[int] = deque()
        ready = torch.zeros((0, len(classes) if classes else self.width), device=self.device)
        for inputs in self._full_batches(self._pieces(variants, counts.append)):
            with torch.no_grad():
                ready = torch.cat([ready, self._forward(inputs, outputs)])
            while counts and counts[0] <= len(ready):
                logits, ready = ready.tensor_split([counts.popleft()])
                yield logits
        yield from (ready for _ in counts)  # Tensors of no images.

    @contextmanager
    def capture(self, layer: str | Layers, reduce: Reduce | None = None) -> Iterator[Any]:
        if isinstance(layer, str):
            outputs: list[Any] = []
            with self.module.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[-1])):
                yield outputs
            return
        with ExitStack() as stack:
            captured = Captured(reduce)
            layers = dict(self.module.named_modules(remove_duplicate=False)) if layer else {}
            for name in dict.fromkeys(layer):
                stack.enter_context(captured.hook(layers, name))
            stack.callback(setattr, self, "_captures", self._captures)
            self._captures = (*self._captures, captured)
            yield captured

    def check_logits(self) -> None:
        """Raise if any logit was not finite. Checking each batch would stall a GPU."""
        if self._nan_if_not_finite.isnan():
            hint = "" if self.precision == "fp32" else f" in {self.precision}; try --precision fp32"
            outputs = "embeddings" if self.network.is_backbone else "logits"
            raise AuditError(f"the model gave NaN or infinite {outputs}{hint}")

    def _pieces(self, variants: Iterable[Variant], on_read: Callable[[int], None]) -> Iterator[Tensor]:
        size = max(1, self.batch_size // _PIECES_A_BATCH)
        for variant in variants:
            if isinstance(variant, Tensor):
                on_read(len(variant))
                yield variant
                continue
            make, *tensors = variant
            (count,) = torch.broadcast_shapes(*(tensor.shape[:1] for tensor in tensors))
            on_read(count)
            for start in range(0, count, size):
                yield make(*(tensor if len(tensor) == 1 else tensor[start : start + size] for tensor in tensors))

    def _full_batches(self, pieces: Iterable[Tensor]) -> Iterator[Tensor]:
        inputs, filled = torch.empty(0), 0
        for images in pieces:
            while len(images):
                piece, images = images.detach().tensor_split([len(inputs) - filled if filled else self.batch_size])
                piece = self._enlarged(piece)
                if filled and piece.shape[2:] != inputs.shape[2:]:
                    yield inputs[:filled]
                    filled = 0
                if not filled:
                    inputs = self.network.empty_inputs(self.batch_size, piece.shape[2:])
                self.network.normalise_into(inputs[filled : filled + len(piece)], piece)
                filled = (filled + len(piece)) % len(inputs)
                if not filled:
                    yield inputs
        if filled:
            yield inputs[:filled]

    def _enlarged(self, images: Tensor) -> Tensor:
        return (
            self._enlargement(images) if self._enlargement and images.shape[2:] != self.network.input_shape else images
        )

    def _forward(self, inputs: Tensor, chosen: Tensor | None = None) -> Tensor:
        logits = self.network(self._in_use, inputs, self.precision)
        self._nan_if_not_finite = self._nan_if_not_finite + (logits.detach() * 0).sum()
        for captured in self._captures:
            captured.end_pass(len(inputs))
        if chosen is not None:
            return logits[:, chosen]
        if self._regrouping is None:
            return logits if self.head is None else logits @ self.head
        outputs, targets = self._regrouping
        empty = logits.new_full((len(logits), len(self.class_names)), -torch.inf)
        return empty.scatter_reduce(1, targets.expand(len(logits), -1), logits[:, outputs], "amax")
