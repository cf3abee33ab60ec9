"""One forward pass: from the module's input to logits, or to an embedding of length 1."""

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
from freqaudit.models.normaliser import Normaliser
from freqaudit.models.pipeline import Pipeline
from freqaudit.options import Precision

_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# A CPU is fastest while a batch's activations stay near its caches; a GPU needs more to keep it busy.
_PIXELS_A_BATCH = {"cpu": 32 * 224**2, "cuda": 128 * 224**2}
_THREADS_A_CPU_BATCH = 16  # With more threads than this, a CPU's batch grows in proportion.
_LOGITS_A_BATCH = 2**22  # A sweep holds the logits of many batches, so a model with many outputs gets smaller ones.
_LARGEST_BATCH = {"cpu": 1024, "cuda": 4096}


class Network:
    """A loaded module on its device, and what trying it has shown of its outputs."""

    original: nn.Module
    """The module as it was loaded, in fp32 and with frozen weights."""
    faster: nn.Module
    """A faster copy that gives the same outputs, or else `original` itself."""
    normaliser: Normaliser
    has_one_logit: bool
    """Whether a classifier gives a single logit. That is read as the second of two, of which the first is 0."""
    gives_probabilities: bool
    """Whether the module ends in an activation, which is undone to get logits."""
    may_hide_a_sigmoid: bool
    """Whether all the outputs that were seen lie in [0, 1], though no activation was found."""
    width: int
    """How many logits, or how many dimensions of an embedding, a pass gives for an image."""
    batch_size: int
    """The most images in a pass. It is halved when memory runs out."""
    passes: int
    """How many images have been through the network, apart from those that it was first tried on."""

    def __init__(
        self,
        loaded: LoadedModel,
        pipeline: Pipeline,
        device: torch.device,
        batch_size: int | None = None,
        on_passes: Callable[[int], None] = lambda count: None,
    ) -> None:
        """Try the model on a few images, and refuse one that can't be audited. `on_passes` is told of later passes."""
        self.device = device
        self.patch_size = loaded.patch_size
        self.input_shape = pipeline.shape
        self.is_backbone = loaded.embed is not None
        self.passes = 0
        self.on_passes = on_passes
        self.original = _frozen(loaded.module.to(device, torch.float32).eval())
        self._output = partial(_embedding, loaded.embed) if loaded.embed else _class_scores

        outputs_an_image = self._try_on_noise(pipeline)
        self.width = max(outputs_an_image, 2)  # A single logit is read as two.
        self.output_names = self._name_outputs(loaded.class_names, outputs_an_image)
        self.batch_size = batch_size or automatic_batch_size(pipeline.shape, device)
        if batch_size is None:
            images_whose_logits_fit = _LOGITS_A_BATCH / self.width
            rounded_down_to_a_power_of_two = 2 ** max(0, int(math.log2(images_whose_logits_fit)))
            self.batch_size = min(self.batch_size, rounded_down_to_a_power_of_two)
        self._try_on_fixed_inputs()

    def __call__(self, module: nn.Module, inputs: Tensor, precision: Precision) -> Tensor:
        """Return the logits or embeddings that `module`, which is `original` or `faster`, gives for these inputs."""
        with torch.autocast(self.device.type, _HALF_TYPES.get(precision), enabled=precision != "fp32"):
            logits = self._logits(module, inputs).float()
        self.passes += len(inputs)
        self.on_passes(len(inputs))
        return logits

    def _logits(self, module: nn.Module, inputs: Tensor) -> Tensor:
        logits = self._to_logits(partial(self._output, module, inputs))
        if self.has_one_logit:
            return torch.cat([torch.zeros_like(logits), logits], dim=1)
        return logits

    def _try_on_noise(self, pipeline: Pipeline) -> int:
        """Find the module's layout, the way to its logits and a faster copy. Return how many outputs it has."""
        noise = torch.rand((1, 3, *pipeline.shape), generator=torch.Generator().manual_seed(0)).to(self.device)
        with refusing("The model fails on an image from its own preprocessing"), torch.no_grad():
            try:  # Channels-last is faster, but a module that calls `view` on its activations can't take it.
                shape = self._use_layout(torch.channels_last, pipeline, noise)
            except RuntimeError:
                shape = self._use_layout(torch.contiguous_format, pipeline, noise)
            self.has_one_logit = shape == (1,) and not self.is_backbone
            forward = partial(self._output, self.original, self.normaliser(noise))
            self._to_logits = activations.as_given if self.is_backbone else activations.way_to_logits(forward)
            self.faster = folded(self.original, partial(self._logits, inputs=self.normaliser(noise)))
        self.gives_probabilities = self._to_logits is not activations.as_given
        if len(shape) != 1:
            raise InputError(
                f"The model must give one logit for each class, but gives {shape} for an image. If that is an "
                "embedding, pass --backbone."
            )
        return shape[0]

    def _use_layout(self, layout: torch.memory_format, pipeline: Pipeline, images: Tensor) -> tuple[int, ...]:
        """Put the module and its inputs into this layout, and return the shape of its output for one image."""
        self.normaliser = Normaliser(pipeline, self.device, layout)
        self.original.to(memory_format=layout)
        return tuple(self._output(self.original, self.normaliser(images)).shape[1:])

    def _name_outputs(self, class_names: list[str] | None, outputs_an_image: int) -> list[str]:
        """Return a name for each output: the model's class names if it has any, or else placeholders."""
        placeholders = [f"LABEL_{index}" for index in range(self.width)]
        if self.is_backbone or not class_names:
            return placeholders
        if self.has_one_logit and len(class_names) == 1:  # The one name is that of the second, positive class.
            return placeholders if class_names == ["LABEL_0"] else ["LABEL_0", *class_names]
        if len(class_names) != self.width:
            raise InputError(
                f"The model has {outputs_an_image} outputs but {len(class_names)} class names. "
                "Correct its config, or pass class_names= from Python."
            )
        return class_names

    def _try_on_fixed_inputs(self) -> None:
        """Refuse a model whose answers are not consistent, and take its fingerprint."""
        inputs = fixed_inputs(self.normaliser.channels, *self.input_shape).to(self.device)
        inputs = inputs.contiguous(memory_format=self.normaliser.layout)
        with refusing("The model fails on a batch of two images", "Try --batch-size 1."), torch.no_grad():
            forward = partial(self._logits, self.original)
            outputs = consistent_outputs(forward, inputs, must_take_batches=self.batch_size > 1)
        self.fingerprint = fingerprint_of(inputs, outputs, is_embedding=self.is_backbone)
        is_bounded = not self.is_backbone and activations.lie_between_0_and_1(outputs)
        self.may_hide_a_sigmoid = is_bounded and not self.gives_probabilities


def automatic_batch_size(shape: tuple[int, int], device: torch.device) -> int:
    """Return a batch size for inputs of this shape: a power of two, so that smaller batches fill it exactly."""
    pixels: float = _PIXELS_A_BATCH[device.type]
    if device.type == "cpu":
        pixels *= max(1, torch.get_num_threads() / _THREADS_A_CPU_BATCH)
    images = pixels / math.prod(shape)
    return min(2 ** max(0, round(math.log2(images))), _LARGEST_BATCH[device.type])


def _frozen(module: nn.Module) -> nn.Module:
    """Turn off the gradients of the module's weights, and return it."""
    for weight in module.parameters():  # TorchScript has no `requires_grad_`.
        weight.requires_grad_(False)
    return module


def _embedding(embed: Embed, module: nn.Module, inputs: Tensor) -> Tensor:
    """Return a backbone's embeddings, scaled to length 1, or refuse an output that is no vector."""
    output = embed(module, inputs)
    if not isinstance(output, Tensor):
        raise _not_a_vector(f"a {type(output).__name__}")
    # Further axes of length 1, which pooling leaves, do no harm.
    is_a_vector = output.ndim > 1 and output.shape[1] > 1 and output.shape[1] == output[0].numel()
    if not is_a_vector:
        raise _not_a_vector(f"{tuple(output.shape[1:])} for an image")
    return normalize(output.flatten(1).float())


def _not_a_vector(given: str) -> InputError:
    return InputError(f"A backbone must give one vector for each image, but this gives {given}. Pool its features.")


def _class_scores(module: nn.Module, inputs: Tensor) -> Tensor:
    """Return the tensor in a classifier's output, with a row for each image. It may hold logits or probabilities."""
    output = module(inputs)
    scores = output.get("logits") if isinstance(output, Mapping) else output
    if scores is None and type(module).__name__.endswith("ForImageClassification"):
        # PP-LCNet's classifier returns its logits under this name.
        scores = output.get("last_hidden_state")
    if not isinstance(scores, Tensor):
        raise InputError(
            f"The model gives no logits, but a {type(output).__name__}. If it has no head, pass --backbone."
        )
    if scores.ndim < 2:  # Some heads squeeze their output.
        return scores.reshape(len(inputs), -1)
    return scores
