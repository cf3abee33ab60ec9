"""Hashes a model's weights, so that an audit can be tied to them."""

import hashlib
from collections.abc import Iterator

import torch
from torch import Tensor, nn


def weights_hash(module: nn.Module) -> str:
    """Of the tensors' values alone, since libraries rename layers, and add or drop counters and tables of indices."""
    digests = {hashlib.sha256(_bytes(tensor)).digest() for _, tensor in _used(module) if tensor.dtype != torch.int64}
    return f"values:{hashlib.sha256(b''.join(sorted(digests))).hexdigest()}"


def named_weights_hash(module: nn.Module, *, with_replaced: bool = False) -> str:
    """Also of each tensor's name and shape. Records hold this one up to 0.2, and 0.1's are `with_replaced`."""
    digest = hashlib.sha256()
    for name, tensor in _used(module, with_replaced=with_replaced):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(_bytes(tensor))
    return f"sha256:{digest.hexdigest()}"


def has_weights(module: nn.Module, recorded: str) -> bool:
    if recorded.startswith("values:"):
        return weights_hash(module) == recorded
    return any(named_weights_hash(module, with_replaced=choice) == recorded for choice in (False, True))


def _used(module: nn.Module, *, with_replaced: bool = False) -> Iterator[tuple[str, Tensor]]:
    """Without the head that a PEFT adapter replaces: it is never run, and often drawn at random on loading."""
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, Tensor) and (with_replaced or ".original_module." not in name):
            yield name, tensor


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
