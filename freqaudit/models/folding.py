"""Makes a faster copy of a model, with its batch norms folded into convolutions and quicker linear layers."""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_ROUNDING = 1e-4  # How far the copy's outputs may be from the module's, as a share of their standard deviation.


def folded(module: nn.Module, forward: Callable[[nn.Module], Tensor]) -> nn.Module:
    """Return a faster copy of the module, or the module itself if no copy is faster and gives the same outputs.

    `forward` runs the module that it is given on some fixed inputs, and returns the outputs to compare.
    """
    has_hooks = any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules())
    if has_hooks:  # A hook may rely on the layers that would be replaced.
        return module
    expected, pairs = _output_and_foldable_pairs(module, forward)
    if not pairs and not _slow_linears(module):
        return module
    try:
        faster = _copy_sharing_weights(module)
        for conv_name, norm_name in pairs:
            _fold(faster, conv_name, norm_name)
        speed_up_linears(faster)
        is_same = (forward(faster) - expected).abs().max() <= _ROUNDING * expected.std(correction=0)
    except Exception:  # The module's own code may rely on the layers that were replaced.
        return module
    return faster if is_same else module


def _copy_sharing_weights(module: nn.Module) -> nn.Module:
    # deepcopy takes whatever is in its memo as copied already, and so leaves these tensors shared.
    already_copied = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    return copy.deepcopy(module, already_copied)


def _fold(module: nn.Module, conv_name: str, norm_name: str) -> None:
    """Replace a convolution with one that does its batch norm's work too, and take the batch norm out.

    timm's `BatchNormAct2d` also applies an activation, which stays in its place.
    """
    conv: Any = module.get_submodule(conv_name)
    norm: Any = module.get_submodule(norm_name)
    module.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
    module.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())


class _ConvolutionCall(NamedTuple):
    layer: nn.Module
    output: Tensor
    version: int
    """The output's count of changes in place, as the convolution left it."""

    def gave(self, tensor: Any) -> bool:
        """Return whether this is the convolution's output, unchanged."""
        return tensor is self.output and tensor._version == self.version


def _output_and_foldable_pairs(
    module: nn.Module, forward: Callable[[nn.Module], Tensor]
) -> tuple[Tensor, list[tuple[str, str]]]:
    """Return `forward(module)`, and the names of each convolution and batch norm that can be folded together.

    Such a batch norm took the convolution's output directly, and each of the two ran once.
    """
    names = {layer: name for name, layer in module.named_modules()}
    calls: Counter[nn.Module] = Counter()
    last_convolution: _ConvolutionCall | None = None
    pairs = []

    def watch(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal last_convolution
        calls[layer] += 1
        if isinstance(layer, nn.Conv2d):
            last_convolution = _ConvolutionCall(layer, output, output._version)
        # Any other watched layer is a batch norm. One without running statistics has no fixed map to fold.
        elif last_convolution and inputs and last_convolution.gave(inputs[0]) and layer.running_mean is not None:
            pairs.append((last_convolution.layer, layer))

    with ExitStack() as hooks:
        for layer in names:
            if type(layer) in (nn.Conv2d, Conv2dSame, nn.BatchNorm2d, BatchNormAct2d):
                hooks.enter_context(layer.register_forward_hook(watch))
        output = forward(module)
    return output, [(names[conv], names[norm]) for conv, norm in pairs if calls[conv] == calls[norm] == 1]


class _OneDnnLinear(nn.Linear):
    """A linear layer on oneDNN's kernel. Torch's own choice, MKL, has half the speed on AMD's processors."""

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):  # oneDNN's kernel supports neither.
            return super().forward(inputs)
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), self.weight, self.bias, "none", [], "")


def _slow_linears(module: nn.Module) -> list[nn.Module]:
    """Return the linear layers that run on MKL, and could run on oneDNN."""
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return []
    return [layer for layer in module.modules() if type(layer) is nn.Linear and layer.weight.is_cpu]


def speed_up_linears(module: nn.Module) -> None:
    """Make the module's linear layers run on oneDNN, in place."""
    for layer in _slow_linears(module):
        layer.__class__ = _OneDnnLinear
