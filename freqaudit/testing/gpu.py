"""A CUDA device for machines without one: the CPU's arithmetic, under CUDA's rules on where tensors may meet.

It shows what would raise on a GPU, and what would make the host wait. It shows nothing of kernels, rounding or speed.
"""

import inspect
import sysconfig
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# The host needs their values, or the size of their result depends on them.
_WAITING = {
    "__bool__", "__contains__", "__float__", "__format__", "__index__", "__int__", "allclose", "argwhere", "bincount",
    "equal", "is_nonzero", "item", "masked_select", "nonzero", "tolist", "unique", "unique_consecutive",
}  # fmt: skip
_TAKE_ANY_DEVICE = {"__set__", "_has_compatible_shallow_copy_type", "expand_as", "module_load", "reshape_as", "view_as"}
_READ_NO_VALUES = {"__get__", "__hash__", "__len__", "dim", "size", "untyped_storage"}
_FROM_HOST_DATA = {"as_tensor", "asarray", "new_tensor", "tensor"}
_LIBRARIES = (str(Path(torch.__file__).parent), sysconfig.get_path("stdlib") + "/contextlib", __file__)


class PretendGpu(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.waits: Counter[str] = Counter()
        """How often each line, as FILE:NUMBER, made the host wait."""
        self.operations = 0
        self._times_waited = 0

    def wait(self, *_: Any) -> None:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename.startswith(_LIBRARIES):
            frame = frame.f_back
        self.waits[f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "torch"] += 1
        self._times_waited += 1

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = function.__name__, dict(kwargs or {})
        if name in ("device", "_parse_to"):
            return function(*args, **kwargs)
        if name == "__get__" and _on_gpu(args[0]):
            places = {"device": self.device, "is_cuda": True, "is_cpu": False}
            if (attribute := function.__self__.__name__) in places:
                return places[attribute]
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        if name not in _READ_NO_VALUES and any(_marked(tensor, "_due") == self._times_waited for tensor in tensors):
            raise RuntimeError("A non_blocking copy from the GPU is read before the host has waited for it")
        if name in ("cpu", "cuda", "to", "type_as"):
            return self._moved(*args, name=name, **kwargs)
        if name == "pin_memory" and not _on_gpu(args[0]):
            return _mark(args[0].clone(), "_pinned", True)
        is_there = self._place_of_result(name, args, kwargs, tensors)
        result = function(*args, **kwargs)
        if is_there:
            self.operations += 1
            if name in _FROM_HOST_DATA and not _on_gpu(args[-1]):  # It may share the host's memory.
                result = result.clone()
            for leaf in tree_leaves(result):
                if isinstance(leaf, Tensor):
                    _mark(leaf, "_on_gpu", True)
        return result

    def _place_of_result(self, name: str, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> bool:
        """Whether it is on the GPU. Raises what CUDA would, and points a `device` argument at the CPU."""
        is_there = any(map(_on_gpu, tensors))
        if name in _TAKE_ANY_DEVICE or name == "copy_":
            if name == "copy_" and _on_gpu(args[0]) != _on_gpu(args[1]) and not kwargs.get("non_blocking"):
                self.wait()
            return _on_gpu(args[0])
        if kwargs.get("device") is not None:
            was_there, is_there = is_there, _is_cuda(kwargs["device"])
            kwargs["device"] = "cpu" if is_there else kwargs["device"]
            if name in _FROM_HOST_DATA and was_there != is_there:
                self.wait()
        elif is_there:
            self._check_operands(name, args, tensors)
        generator = kwargs.get("generator")
        if is_there and generator is not None and generator.device.type == "cpu":
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        return is_there

    def _check_operands(self, name: str, args: Any, tensors: list[Tensor]) -> None:
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first")
        if name == "_linear_pointwise":
            raise NotImplementedError("oneDNN's kernels do not run on the CUDA backend")
        if name in ("__getitem__", "__setitem__") and _on_gpu(args[0]):
            indices = args[1] if isinstance(args[1], tuple) else (args[1],)
            if any(map(_index_waits, indices)):
                self.wait()
            tensors = [leaf for leaf in args[2:] if isinstance(leaf, Tensor) and any(map(torch.is_tensor, indices))]
        elif name in _WAITING or name == "new_tensor" or (name == "where" and len(args) == 1):
            self.wait()
        if any(tensor.ndim and not _on_gpu(tensor) for tensor in tensors):  # A scalar may be anywhere.
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {self.device} and cpu")

    def _moved(self, tensor: Tensor, *args: Any, name: str, copy: bool = False, **kwargs: Any) -> Tensor:
        if args and isinstance(args[0], Tensor):
            args = (self.device if _on_gpu(args[0]) else "cpu", args[0].dtype, *args[1:])
        elif name in ("cpu", "cuda"):
            args, kwargs = (name,), {key: value for key, value in kwargs.items() if key != "device"}
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        is_there = _on_gpu(tensor) if device is None else _is_cuda(device)
        crosses = is_there != _on_gpu(tensor)
        target = "cpu" if is_there else device
        moved = tensor.to(target, dtype or tensor.dtype, copy=copy or crosses, memory_format=layout)
        if crosses and non_blocking and not is_there:
            _mark(moved, "_due", self._times_waited)
        elif crosses and not (non_blocking and _marked(tensor, "_pinned")):
            self.wait()
        return _mark(moved, "_on_gpu", True) if is_there else moved


@contextmanager
def pretend_gpu(index: int = 0) -> Iterator[PretendGpu]:
    """Within it, this thread has the device `cuda:index`, and its tensors must not outlive it."""
    gpu = PretendGpu(torch.device("cuda", index))
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": index + 1,
        "current_device": index,
        "get_device_name": "pretend",
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        **dict.fromkeys(["set_rng_state", "set_device", "manual_seed_all", "empty_cache"]),
    }
    fakes: dict[str, Any] = {name: lambda *_, answer=answer, **__: answer for name, answer in answers.items()}
    with patch.multiple(torch.cuda, synchronize=gpu.wait, **fakes), gpu:
        yield gpu


def _mark(tensor: Tensor, name: str, value: Any) -> Tensor:
    """On the storage, which views and parameters share."""
    setattr(tensor.untyped_storage(), name, value)
    return tensor


def _marked(value: Any, name: str) -> Any:
    return getattr(value.untyped_storage(), name, None) if isinstance(value, Tensor) else None


def _on_gpu(value: Any) -> bool:
    return bool(_marked(value, "_on_gpu"))


def _is_cuda(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _index_waits(index: Any) -> bool:
    """A mask or a single number must be read, and indices from the host must be copied."""
    if isinstance(index, Tensor):
        return index.dtype == torch.bool or _on_gpu(index) == (index.ndim == 0)
    return isinstance(index, list) or getattr(index, "ndim", 0) > 0
