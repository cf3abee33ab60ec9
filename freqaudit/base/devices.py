"""Copies that do not make the host wait for a GPU, and arithmetic that does not round more than it says."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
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
