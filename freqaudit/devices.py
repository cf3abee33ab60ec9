"""Copies to and from a GPU that do not make the host wait for it."""

from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: torch.device) -> Tensor:
    """A plain copy waits for all the work that the GPU has queued, and leaves it idle afterwards."""
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_host(tensor: Tensor) -> Tensor:
    """A copy, queued behind the GPU's other work. Its values are there only after `wait_for`."""
    return tensor.detach().to("cpu", non_blocking=tensor.is_cuda, copy=True)


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
