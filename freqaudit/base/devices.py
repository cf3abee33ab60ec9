"""Copies tensors to and from a GPU without making the host wait, and keeps fp32 arithmetic at its full precision."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor


def to_device(values: Any, device: torch.device) -> Tensor:
    """Return the values as a tensor on `device`, without making the host wait.

    A plain copy waits for all the work that the GPU has queued, and leaves it idle afterwards.
    """
    tensor = torch.as_tensor(values)
    if device.type == "cuda" and tensor.device.type == "cpu":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type == "cuda")


def to_host(tensor: Tensor) -> Tensor:
    """Return a copy on the CPU, queued behind the GPU's other work. Its values are there only after `wait_for`."""
    return tensor.detach().to("cpu", non_blocking=tensor.is_cuda, copy=True)


def wait_for(device: torch.device) -> None:
    """Block until the device has done all the work that is queued on it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def true_fp32(device: torch.device) -> Iterator[None]:
    """Turn off TF32 and autocast, and put the caller's settings back afterwards."""
    backends: Any = torch.backends
    kernels = [
        backends,
        backends.cudnn,
        backends.cuda.matmul,
        backends.cudnn.conv,
        backends.cudnn.rnn,
        backends.mkldnn.matmul,
        backends.mkldnn.conv,
    ]

    def set_flags(*, cudnn_allows_tf32: bool, matmul: str, precisions: list[str]) -> None:
        backends.cudnn.allow_tf32 = cudnn_allows_tf32
        torch.set_float32_matmul_precision(matmul)
        for kernel, precision in zip(kernels, precisions, strict=True):
            kernel.fp32_precision = precision

    callers_precisions = [kernel.fp32_precision for kernel in kernels]
    # torch has two sets of flags for this, and refuses to read the older set once they disagree.
    callers_tf32 = _read_flag(lambda: backends.cudnn.allow_tf32, default=True)
    callers_matmul = _read_flag(torch.get_float32_matmul_precision, default="highest")
    try:
        set_flags(cudnn_allows_tf32=False, matmul="highest", precisions=["ieee"] * len(kernels))
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        set_flags(cudnn_allows_tf32=callers_tf32, matmul=callers_matmul, precisions=callers_precisions)


def _read_flag(read: Callable[[], Any], default: Any) -> Any:
    """Return `read()`, or the default if torch refuses to give the flag's value."""
    try:
        return read()
    except RuntimeError:
        return default
