"""A faster copy of a model: each batch norm is folded into the convolution before it, and linear layers retargeted."""

import copy
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from timm.layers import BatchNormAct2d, Conv2dSame
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_ROUNDING = 1e-4


def folded(module: nn.Module, forward: Callable[[nn.Module], Tensor]) -> nn.Module:
    """A faster copy that shares the other weights; or `module`, unless `forward` gives the same on both."""
    if any(layer._forward_hooks or layer._forward_pre_hooks for layer in module.modules()):
        return module
    expected, pairs = _trace(module, forward)
    if not (pairs or slow_linears(module)):
        return module
    try:
        twin = copy.deepcopy(module, {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())})
        for conv_name, norm_name in pairs:
            conv: Any = twin.get_submodule(conv_name)
            norm: Any = twin.get_submodule(norm_name)
            twin.set_submodule(conv_name, fuse_conv_bn_eval(conv, norm))
            twin.set_submodule(norm_name, norm.act if isinstance(norm, BatchNormAct2d) else nn.Identity())
        speed_up_linears(twin)
        is_same = (forward(twin) - expected).abs().max() <= _ROUNDING * expected.std(correction=0)
    except Exception:  # The module's own code may rely on the layers that were replaced.
        return module
    return twin if is_same else module


def _trace(module: nn.Module, forward: Callable[[nn.Module], Tensor]) -> tuple[Tensor, list[tuple[str, str]]]:
    """The output, and the names of each convolution and batch norm that ran once, one on the other's result."""
    names = {layer: name for name, layer in module.named_modules()}
    calls: Counter[nn.Module] = Counter()
    last: list[Any] = [None, None, None]
    pairs = []

    def watch(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        calls[layer] += 1
        if isinstance(layer, nn.Conv2d):
            last[:] = layer, output, output._version  # It counts changes in place.
        elif inputs and inputs[0] is last[1] and inputs[0]._version == last[2] and layer.running_mean is not None:
            pairs.append((last[0], layer))

    with ExitStack() as hooks:
        for layer in names:
            if type(layer) in (nn.Conv2d, Conv2dSame, nn.BatchNorm2d, BatchNormAct2d):
                hooks.enter_context(layer.register_forward_hook(watch))
        output = forward(module)
    return output, [(names[conv], names[norm]) for conv, norm in pairs if calls[conv] == calls[norm] == 1]


class _OneDnnLinear(nn.Linear):
    """Torch's own choice of kernel, MKL, has half the speed on AMD's processors."""

    def forward(self, inputs: Tensor) -> Tensor:
        if torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"):  # The kernel knows of neither.
            return super().forward(inputs)
        return torch.ops.mkldnn._linear_pointwise(inputs.contiguous(), self.weight, self.bias, "none", [], "")


def slow_linears(module: nn.Module) -> list[nn.Module]:
    if not (torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()):
        return []
    return [layer for layer in module.modules() if type(layer) is nn.Linear and layer.weight.is_cpu]


def speed_up_linears(module: nn.Module) -> None:
    for layer in slow_linears(module):
        layer.__class__ = _OneDnnLinear
