"""A CUDA device for machines without one: the CPU's arithmetic, under CUDA's rules on where tensors may meet.

It shows what would raise on a GPU, and what would make the host wait. It shows nothing of kernels, rounding or speed.
"""

import inspect
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These calls make the host wait for the GPU: it needs a tensor's values, or the result's size depends on them.
_MAKE_THE_HOST_WAIT = {
    "__bool__", "__contains__", "__float__", "__format__", "__index__", "__int__", "allclose", "argwhere", "bincount",
    "equal", "is_nonzero", "item", "masked_select", "nonzero", "tolist", "unique", "unique_consecutive",
}  # fmt: skip
# These calls accept tensors from both devices, and their result belongs where the first one is.
_TAKE_ANY_DEVICE = {"__set__", "_has_compatible_shallow_copy_type", "expand_as", "module_load", "reshape_as", "view_as"}
# These calls do not read a tensor's values, so they are safe while it is still being copied.
_READ_NO_VALUES = {"__get__", "__hash__", "__len__", "dim", "size", "untyped_storage"}
# These calls make a tensor from data that is usually the host's, such as a list or an array.
_FROM_HOST_DATA = {"as_tensor", "asarray", "new_tensor", "tensor"}
_MOVES = {"cpu", "cuda", "to", "type_as"}
_LIBRARY_PATHS = (str(Path(torch.__file__).parent), sysconfig.get_path("stdlib") + "/contextlib", __file__)

# The marks that a tensor's storage can bear.
_ON_GPU = "_on_gpu"
_PINNED = "_pinned"
_WAITS_BEFORE_COPY = "_waits_before_copy"
"""On a non_blocking copy to the host, how many waits came before it. The copy is ready after the next one."""


class PretendGpu(TorchFunctionMode):
    """Sees every call of torch, runs it on the CPU, and marks the tensors that would be on the GPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device
        self.waits: Counter[str] = Counter()
        """How often each line, as FILE:NUMBER, made the host wait."""
        self.operations = 0
        """How many calls would have run on the GPU."""
        self._times_waited = 0

    def wait(self, *_: Any) -> None:
        """Count a wait against the nearest calling line that is outside torch."""
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename.startswith(_LIBRARY_PATHS):
            frame = frame.f_back
        line = f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "torch"
        self.waits[line] += 1
        self._times_waited += 1

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = function.__name__
        kwargs = dict(kwargs or {})
        if name in ("device", "_parse_to"):  # These only name a device, and compute nothing.
            return function(*args, **kwargs)
        if name == "__get__" and _is_on_gpu(args[0]):  # torch reports the reading of an attribute as this call.
            attribute = function.__self__.__name__
            pretend_attributes = {"device": self.device, "is_cuda": True, "is_cpu": False}
            if attribute in pretend_attributes:
                return pretend_attributes[attribute]
        tensors = _tensors_in((args, kwargs))
        if name not in _READ_NO_VALUES and any(map(self._is_still_being_copied, tensors)):
            raise RuntimeError("A non_blocking copy from the GPU is read before the host has waited for it")
        if name in _MOVES:
            return self._move(*args, method=name, **kwargs)
        if name == "pin_memory" and not _is_on_gpu(args[0]):
            return _set_mark(args[0].clone(), _PINNED, True)
        is_result_on_gpu = self._check_call(name, args, kwargs, tensors)
        if not is_result_on_gpu:
            return function(*args, **kwargs)
        return self._run_on_gpu(function, args, kwargs)

    def _is_still_being_copied(self, tensor: Tensor) -> bool:
        return _get_mark(tensor, _WAITS_BEFORE_COPY) == self._times_waited

    def _run_on_gpu(self, function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Return the function's result, which is computed on the CPU and marked as being on the GPU."""
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": "cpu"}
        result = function(*args, **kwargs)
        self.operations += 1
        # The result may share its storage with the host's data, which must not be marked along with it.
        if function.__name__ in _FROM_HOST_DATA and not _is_on_gpu(args[-1]):
            result = result.clone()
        for tensor in _tensors_in(result):
            _set_mark(tensor, _ON_GPU, True)
        return result

    def _check_call(self, name: str, args: Any, kwargs: dict[str, Any], tensors: list[Tensor]) -> bool:
        """Raise what CUDA would, count any wait, and return whether the call's result belongs on the GPU."""
        if name == "copy_" and _is_on_gpu(args[0]) != _is_on_gpu(args[1]) and not kwargs.get("non_blocking"):
            self.wait()
        if name == "copy_" or name in _TAKE_ANY_DEVICE:
            return _is_on_gpu(args[0])
        has_input_on_gpu = any(map(_is_on_gpu, tensors))
        if kwargs.get("device") is not None:
            is_result_on_gpu = _is_cuda(kwargs["device"])
            if name in _FROM_HOST_DATA and has_input_on_gpu != is_result_on_gpu:
                self.wait()
        else:
            is_result_on_gpu = has_input_on_gpu
            if has_input_on_gpu:
                self._check_operands(name, args, tensors)
        generator = kwargs.get("generator")
        if is_result_on_gpu and generator is not None and generator.device.type == "cpu":
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        return is_result_on_gpu

    def _check_operands(self, name: str, args: Any, tensors: list[Tensor]) -> None:
        """Raise what CUDA would, and count any wait, for a call that has at least one tensor on the GPU."""
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() first")
        if name == "_linear_pointwise":
            raise NotImplementedError("oneDNN's kernels do not run on the CUDA backend")
        if name in ("__getitem__", "__setitem__") and _is_on_gpu(args[0]):
            self._check_indexing(name, index=args[1], assigned=args[2:])
            return
        # `where(condition)` returns the indices at which it holds, as `nonzero` does, so their number must be read.
        is_one_argument_where = name == "where" and len(args) == 1
        # `new_tensor` waits too, since it copies its data from the host.
        if name in _MAKE_THE_HOST_WAIT or name == "new_tensor" or is_one_argument_where:
            self.wait()
        self._require_on_gpu(name, tensors)

    def _check_indexing(self, name: str, index: Any, assigned: Any) -> None:
        """Check `tensor[index]` or `tensor[index] = value`, for a tensor on the GPU. An index may be anywhere."""
        indices = index if isinstance(index, tuple) else (index,)
        if any(map(_index_makes_host_wait, indices)):
            self.wait()
        if any(map(torch.is_tensor, indices)):  # Assigning to a plain slice is a copy, which may cross devices.
            self._require_on_gpu(name, [value for value in assigned if isinstance(value, Tensor)])

    def _require_on_gpu(self, name: str, tensors: list[Tensor]) -> None:
        if any(tensor.ndim > 0 and not _is_on_gpu(tensor) for tensor in tensors):  # A scalar may be anywhere.
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {self.device} and cpu")

    def _move(self, tensor: Tensor, *args: Any, method: str, copy: bool = False, **kwargs: Any) -> Tensor:
        """Return what `cpu`, `cuda`, `to` or `type_as` would, and count a wait if the copy blocks."""
        # Write the call as one of `to(device, ...)`, for torch to parse.
        if args and isinstance(args[0], Tensor):
            example, *other_args = args
            args = (self.device if _is_on_gpu(example) else "cpu", example.dtype, *other_args)
        elif method in ("cpu", "cuda"):
            args = (method,)
            kwargs.pop("device", None)
        device, dtype, non_blocking, memory_format = torch._C._nn._parse_to(*args, **kwargs)

        starts_on_gpu = _is_on_gpu(tensor)
        ends_on_gpu = starts_on_gpu if device is None else _is_cuda(device)
        changes_device = starts_on_gpu != ends_on_gpu
        real_device = "cpu" if ends_on_gpu else device
        moved = tensor.to(real_device, dtype or tensor.dtype, copy=copy or changes_device, memory_format=memory_format)
        if ends_on_gpu:
            _set_mark(moved, _ON_GPU, True)
        if changes_device:
            if non_blocking and starts_on_gpu:
                _set_mark(moved, _WAITS_BEFORE_COPY, self._times_waited)
            elif not (non_blocking and _get_mark(tensor, _PINNED)):  # A copy to the GPU blocks unless it is pinned.
                self.wait()
        return moved


@contextmanager
def pretend_gpu(index: int = 0) -> Iterator[PretendGpu]:
    """Give this thread the device `cuda:index` within the block. Its tensors must not outlive the block."""
    gpu = PretendGpu(torch.device("cuda", index))
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": index + 1,
        "current_device": index,
        "get_device_name": "pretend",
        "get_rng_state": torch.zeros(1, dtype=torch.uint8),
        "set_rng_state": None,
        "set_device": None,
        "manual_seed_all": None,
        "empty_cache": None,
    }
    stand_ins: dict[str, Any] = {name: _function_returning(answer) for name, answer in answers.items()}
    with patch.multiple(torch.cuda, synchronize=gpu.wait, **stand_ins), gpu:
        yield gpu


def _function_returning(answer: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: answer


def _tensors_in(nested: Any) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _set_mark(tensor: Tensor, mark: str, value: Any) -> Tensor:
    """Mark the tensor's storage, which its views and parameters share, and return the tensor."""
    setattr(tensor.untyped_storage(), mark, value)
    return tensor


def _get_mark(tensor: Tensor, mark: str) -> Any:
    return getattr(tensor.untyped_storage(), mark, None)


def _is_on_gpu(value: Any) -> bool:
    return isinstance(value, Tensor) and bool(_get_mark(value, _ON_GPU))


def _is_cuda(device: Any) -> bool:
    return isinstance(device, int) or torch.device(device).type == "cuda"


def _index_makes_host_wait(index: Any) -> bool:
    """Return whether the host waits when a tensor on the GPU is indexed by this."""
    if not isinstance(index, Tensor):
        return isinstance(index, list) or getattr(index, "ndim", 0) > 0  # It must be copied from the host.
    if index.dtype == torch.bool:
        return True  # The size of the result depends on the mask.
    if index.ndim == 0:
        return _is_on_gpu(index)  # The host must read the number.
    return not _is_on_gpu(index)  # It must be copied from the host.
