"""Gets the logits of a module that ends in softmax or sigmoid.

Taken for logits, probabilities give the right top class, but wrong log-odds and paths.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

Forward = Callable[[], Tensor]
"""Runs the module on inputs that are given already, and returns its output."""

_ACTIVATIONS = {"softmax", "special_softmax", "sigmoid", "sigmoid_", "special_expit"}
_ROUNDING = 1e-4  # How far from 1 the sum of probabilities may be.


class _LastActivation(TorchFunctionMode):
    """Records the input and the result of the last softmax or sigmoid, whether that is a layer or a function.

    The input is recorded because inverting the result would fail where that has rounded to 0 or 1.
    """

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function.__name__ not in _ACTIVATIONS:
            return function(*args, **kwargs)
        given = args[0] if args else kwargs["input"]
        works_in_place = function.__name__.endswith("_")
        self.before = given.clone() if works_in_place else given
        self.after = function(*args, **kwargs)
        return self.after


class _LastSigmoidKernel(TorchDispatchMode):
    """Records the input and the result of the last sigmoid in TorchScript, which `_LastActivation` can't see."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function not in (torch.ops.aten.sigmoid.default, torch.ops.aten.sigmoid_.default):
            return function(*args, **(kwargs or {}))
        works_in_place = function is torch.ops.aten.sigmoid_.default
        self.before = args[0].clone() if works_in_place else args[0]
        self.after = function(*args)
        return self.after


@contextmanager
def _watching_for_a_sigmoid() -> Iterator[_LastSigmoidKernel]:
    last = _LastSigmoidKernel()  # type: ignore[no-untyped-call]
    # TorchScript's optimiser would fuse the sigmoid with its neighbours, or cut its input off from the gradient.
    with torch.jit.optimized_execution(False), last:  # type: ignore[attr-defined]
        yield last


def as_given(forward: Forward) -> Tensor:
    """Return the output of a module that gives logits."""
    return forward()


def before_activation(forward: Forward) -> Tensor:
    """Return what goes into the module's last softmax or sigmoid."""
    with _LastActivation() as last:
        shape = forward().shape
    assert last.before is not None
    return last.before.reshape(shape)


def before_scripted_sigmoid(forward: Forward) -> Tensor:
    """Return what goes into the last sigmoid of a TorchScript module."""
    with _watching_for_a_sigmoid() as last:
        shape = forward().shape
    assert last.before is not None
    return last.before.reshape(shape)


def logarithm(forward: Forward) -> Tensor:
    """Return the logarithm of probabilities that sum to 1, which differs from their logits only by a shift."""
    return forward().float().clamp(min=torch.finfo(torch.float32).tiny).log()


def way_to_logits(forward: Forward) -> Callable[[Forward], Tensor]:
    """Return the function that gets this model's logits, judged by its output for one image.

    That is `as_given`, `before_activation`, `before_scripted_sigmoid` or `logarithm`.
    """
    with _LastActivation() as last:
        output = forward()
    if _is_the_output(last.after, output):
        return before_activation
    if not lie_between_0_and_1(output):
        return as_given
    with _watching_for_a_sigmoid() as last_kernel:
        output = forward()
    if _is_the_output(last_kernel.after, output):
        return before_scripted_sigmoid
    # The outputs may be probabilities though no activation was seen to give them. That is so of an ensemble's mean,
    # and of a softmax in TorchScript.
    sums_to_1 = output.shape[-1] > 1 and (output.sum(dim=-1) - 1).abs().max() < _ROUNDING
    return logarithm if sums_to_1 else as_given


def lie_between_0_and_1(outputs: Tensor) -> bool:
    return bool(outputs.min() >= 0 and outputs.max() <= 1)


def _is_the_output(result: Tensor | None, output: Tensor) -> bool:
    """Return whether an activation's result is what the module returned, in whatever shape."""
    return result is not None and result.flatten().equal(output.flatten())
