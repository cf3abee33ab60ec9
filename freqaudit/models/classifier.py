"""The engine's side of `Classifier`: it enlarges images, makes full batches of them, and groups the outputs."""

import copy
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
    """A network as probes get it: it takes pixels at the working size, and gives one logit for each audited class."""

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
        """Wrap a network.

        `groups` lists the network's outputs that make up each class. `find_outputs` returns those that a name may mean.
        """
        self.network = network
        self.class_names = class_names
        self.precision = precision
        self.is_zero_shot = is_zero_shot
        self.device = network.device
        self.patch_size = network.patch_size
        self.input_shape = network.input_shape
        self.zoom = enlargement.zoom if enlargement else (1, 1)
        self.head: Tensor | None = None
        """For a backbone with labels, the matrix (embedding width, classes) that turns its embeddings into logits."""
        self._find_outputs = find_outputs
        self._enlargement = enlargement
        self._grouping = _grouping(network, groups)
        self._module_in_use = network.faster
        self._captures: tuple[Captured, ...] = ()
        self._nan_if_not_finite = torch.zeros((), device=self.device)
        """Stays 0 until an output is NaN or infinite, and is NaN from then on. `check_logits` reads it."""

    def precision_for(self, probe: Probe) -> Precision:
        """Return the precision in which a probe runs. The probes whose rows it uses then run in it too."""
        return "fp32" if probe.requires_fp32 else self.precision

    def for_probe(self, probe: Probe) -> Self:
        """Return a copy for a probe, so that its precision, its NaNs and its use of `module` don't reach the next."""
        classifier = copy.copy(self)
        classifier.precision = self.precision_for(probe)
        return classifier

    def with_head(self, head: Tensor | None) -> Self:
        """Return a copy of a backbone that has this head, or none."""
        classifier = copy.copy(self)
        classifier.head = head
        return classifier

    @property
    def width(self) -> int:
        """Return how many values it gives for an image: an embedding's dimensions, or the number of classes."""
        if self.network.is_backbone and self.head is None:
            return self.network.width
        return len(self.class_names)

    @property
    def batch_size(self) -> int:
        return self.network.batch_size

    @property
    def module(self) -> nn.Module:
        # The caller may hook or change the layers, so from now on passes go through them and not the faster copy.
        self._module_in_use = self.network.original
        return self._module_in_use

    def __call__(self, images: Tensor) -> Tensor:
        if not images.requires_grad:
            return next(self.each([images]))
        with torch.enable_grad():
            logits = []
            for chunk in images.split(self.batch_size):
                inputs = self.network.normaliser(self._enlarged(chunk))
                logits.append(self._forward(inputs))
            return torch.cat(logits)

    def can_score(self, classes: Sequence[str]) -> bool:
        return all(len(self._find_outputs(name)) == 1 for name in classes)

    def each(self, variants: Iterable[Variant], classes: Sequence[str] | None = None) -> Iterator[Tensor]:
        chosen_outputs = self._outputs_for(classes) if classes else None
        width = len(classes) if classes else self.width
        # A batch may span several variants. `waiting_sizes` counts the images of each variant that has been read but
        # not yet yielded, and `ready` holds the logits that have been computed for them so far.
        waiting_sizes: deque[int] = deque()
        ready = torch.zeros((0, width), device=self.device)
        for inputs in self._full_batches(self._pieces(variants, on_variant=waiting_sizes.append)):
            with torch.no_grad():
                ready = torch.cat([ready, self._forward(inputs, chosen_outputs)])
            while waiting_sizes and waiting_sizes[0] <= len(ready):
                logits, ready = ready.tensor_split([waiting_sizes.popleft()])
                yield logits
        for _ in waiting_sizes:  # Only variants of no images are left, and `ready` has no rows.
            yield ready

    def capture(self, layer: str | Layers, reduce: Reduce | None = None) -> AbstractContextManager[Any]:
        if not isinstance(layer, str):
            return self._capturing_rows(layer, reduce)
        if reduce is not None:
            raise AuditError(f"`reduce` needs a list of layers, such as capture([{layer!r}], reduce)")
        return self._capturing_calls(layer)

    def check_logits(self) -> None:
        """Raise if any output so far was not finite. This waits for a GPU, so it is not done after every pass."""
        if not self._nan_if_not_finite.isnan():
            return
        outputs = "embeddings" if self.network.is_backbone else "logits"
        if self.precision == "fp32":
            raise AuditError(f"the model gave NaN or infinite {outputs}")
        raise AuditError(f"the model gave NaN or infinite {outputs} in {self.precision}; try --precision fp32")

    @contextmanager
    def _capturing_calls(self, name: str) -> Iterator[list[Any]]:
        """Yield a list that gets this layer's output from each call."""
        outputs: list[Any] = []
        layer = self.module.get_submodule(name)
        with layer.register_forward_hook(lambda _layer, _inputs, output: outputs.append(output)):
            yield outputs

    @contextmanager
    def _capturing_rows(self, names: Layers, reduce: Reduce | None) -> Iterator[Captured]:
        """Yield a mapping that gets a row for each image from each of these layers."""
        captured = Captured(reduce)
        # With no names, `module` is left alone, since asking for it gives up the faster copy.
        layers = dict(self.module.named_modules(remove_duplicate=False)) if names else {}
        with ExitStack() as hooks:
            for name in dict.fromkeys(names):
                hooks.enter_context(captured.hook(layers, name))
            outer_captures = self._captures
            self._captures = (*outer_captures, captured)
            try:
                yield captured
            finally:
                self._captures = outer_captures

    def _outputs_for(self, classes: Sequence[str]) -> Tensor:
        """Return the index of the network's output for each of these classes."""
        lacking = [name for name in classes if not self.can_score([name])]
        if lacking:
            raise AuditError(f"the model has no single output for {listing(lacking, 3)}")
        return to_device([self._find_outputs(name)[0] for name in classes], self.device)

    def _pieces(self, variants: Iterable[Variant], on_variant: Callable[[int], None]) -> Iterator[Tensor]:
        """Yield the images of each variant, whole or in pieces. Before that, tell `on_variant` how many it has."""
        piece_size = max(1, self.batch_size // _PIECES_A_BATCH)
        for variant in variants:
            if isinstance(variant, Tensor):
                on_variant(len(variant))
                yield variant
                continue
            make_images, *arguments = variant
            (count,) = torch.broadcast_shapes(*(argument.shape[:1] for argument in arguments))
            on_variant(count)
            for start in range(0, count, piece_size):
                rows = slice(start, start + piece_size)
                # An argument with one row is for all the images.
                yield make_images(*(argument if len(argument) == 1 else argument[rows] for argument in arguments))

    def _full_batches(self, pieces: Iterable[Tensor]) -> Iterator[Tensor]:
        """Yield the network's inputs for these images. A batch is short only at the end, or where the size changes."""
        normaliser = self.network.normaliser
        batch = torch.empty(0)
        filled = 0
        for remaining in pieces:
            while len(remaining) > 0:
                room = self.batch_size if filled == 0 else len(batch) - filled
                images, remaining = remaining.detach().tensor_split([room])
                images = self._enlarged(images)
                if filled > 0 and images.shape[2:] != batch.shape[2:]:
                    yield batch[:filled]
                    filled = 0
                if filled == 0:
                    batch = normaliser.empty_inputs(self.batch_size, images.shape[2:])
                normaliser.write_into(batch[filled : filled + len(images)], images)
                filled += len(images)
                if filled == len(batch):
                    yield batch
                    filled = 0
        if filled > 0:
            yield batch[:filled]

    def _enlarged(self, images: Tensor) -> Tensor:
        """Return the images at the model's input size, if probes work at a smaller one."""
        if self._enlargement is None or images.shape[2:] == self.network.input_shape:
            return images
        return self._enlargement(images)

    def _forward(self, inputs: Tensor, chosen_outputs: Tensor | None = None) -> Tensor:
        """Return a row for each input: the logits of the audited classes or, without a head, a backbone's embedding.

        With `chosen_outputs`, the row holds the network's own outputs at those indices instead.
        """
        outputs = self.network(self._module_in_use, inputs, self.precision)
        # Times 0, a finite output is 0 and any other is NaN. The sum is not made in place, since copies share it.
        self._nan_if_not_finite = self._nan_if_not_finite + (outputs.detach() * 0).sum()
        for captured in self._captures:
            captured.end_pass(len(inputs))
        if chosen_outputs is not None:
            return outputs[:, chosen_outputs]
        if self._grouping is not None:
            return self._highest_of_each_class(outputs, self._grouping)
        if self.head is not None:
            return outputs @ self.head
        return outputs

    def _highest_of_each_class(self, logits: Tensor, grouping: Tensor) -> Tensor:
        """Return the highest logit among each class's outputs, so that the top output's class stays on top."""
        outputs, classes = grouping
        lowest = logits.new_full((len(logits), len(self.class_names)), -torch.inf)
        return lowest.scatter_reduce(1, classes.expand(len(logits), -1), logits[:, outputs], "amax")


def _grouping(network: Network, groups: Sequence[Sequence[int]]) -> Tensor | None:
    """Return which outputs make up which class, or None if the outputs need no grouping.

    The tensor has two rows. Each column holds the index of an output of the network, and beneath it that of its class.
    """
    if network.is_backbone:
        return None
    one_output_a_class = [[output] for output in range(network.width)]
    if [list(group) for group in groups] == one_output_a_class:
        return None
    pairs = [(output, class_index) for class_index, group in enumerate(groups) for output in group]
    return torch.tensor(pairs, device=network.device).T
