"""Runs linear layers through oneDNN. Torch's own choice, MKL, has half the speed on AMD's processors."""

import torch
from torch import Tensor, nn


class _OneDnnLinear(nn.Linear):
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
