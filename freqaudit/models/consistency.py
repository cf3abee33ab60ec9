"""Checks that a model is a function of one image: it gives the same answer twice, alone and in a batch.

Every probe takes a change in the output for the effect of its change to the image.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from freqaudit.base.diagnosis import is_out_of_memory
from freqaudit.base.errors import InputError

Forward = Callable[[Tensor], Tensor]

_ROUNDING = 1e-4
"""How far two answers for an image may differ, as a share of the outputs' size."""
_ROUNDING_BY_BATCH = 0.05
"""How much further they may differ in a batch, as a share of how much different images' outputs differ.

Quantised layers round by the range of their batch.
"""


def consistent_outputs(forward: Forward, inputs: Tensor, *, must_take_batches: bool) -> Tensor:
    """Return the output for each of the inputs alone, or refuse a model that has more than one answer for it."""
    alone = _in_batches(forward, inputs, size=1)
    alone_again = _in_batches(forward, inputs, size=1)
    rounding = _ROUNDING * _root_mean_square(alone)
    if _root_mean_square(alone_again - alone) > rounding:
        raise InputError(
            "The model gives one image another answer each time, even in eval mode, so its own noise would pass for "
            "the probes' effects. Turn off what is random, such as F.dropout without training=self.training."
        )
    try:
        in_pairs = _in_batches(forward, inputs, size=2)
    except Exception as error:
        if must_take_batches and not is_out_of_memory(error):
            raise
        return alone  # The batch size is 1, or will be halved to 1 when memory runs out again.
    between_images = _root_mean_square(alone - alone.mean(dim=0))
    if _root_mean_square(in_pairs - alone) > rounding + _ROUNDING_BY_BATCH * between_images:
        raise InputError(
            "The model's answer for an image depends on the other images in its batch, even in eval mode, so the "
            "results would depend on the batch size. Look for a batch norm with track_running_stats=False, a layer "
            "that mixes along the batch's axis, or dynamic quantisation of many layers."
        )
    return alone


def _in_batches(forward: Forward, inputs: Tensor, size: int) -> Tensor:
    # Both are cloned, since a model may change its input in place, or reuse its output's memory.
    return torch.cat([forward(batch.clone()).float().clone() for batch in inputs.split(size)])


def _root_mean_square(values: Tensor) -> float:
    return float(values.double().square().mean().sqrt())
