"""Gets the logits of a module that ends in softmax or sigmoid.

Taken for logits, probabilities give the right top class, but wrong log-odds and paths.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

Forward = Callable[[], Tensor]

_ACTIVATIONS = {"softmax", "special_softmax", "sigmoid", "sigmoid_", "special_expit"}
_ROUNDING = 1e-4


class _LastActivation(TorchFunctionMode):
    """Sees a function as well as a layer. Inverting its result would fail where that has rounded to 0 or 1."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if function.__name__ not in _ACTIVATIONS:
            return function(*args, **kwargs)
        given = args[0] if args else kwargs["input"]
        self.before = given.clone() if function.__name__.endswith("_") else given
        self.after = function(*args, **kwargs)
        return self.after


def as_given(forward: Forward) -> Tensor:
    return forward()


def before_activation(forward: Forward) -> Tensor:
    with _LastActivation() as last:
        shape = forward().shape
    assert last.before is not None
    return last.before.reshape(shape)


def logarithm(forward: Forward) -> Tensor:
    return forward().float().clamp(min=torch.finfo(torch.float32).tiny).log()


def way_to_logits(forward: Forward) -> Callable[[Forward], Tensor]:
    """One of the three above, judged by one forward pass."""
    with _LastActivation() as last:
        output = forward()
    if last.after is not None and last.after.flatten().equal(output.flatten()):
        return before_activation
    # Such as an ensemble's mean, or TorchScript, which can't be watched.
    are_probabilities = output.shape[-1] > 1 and output.min() >= 0 and (output.sum(dim=-1) - 1).abs().max() < _ROUNDING
    return logarithm if are_probabilities else as_given
