"""Hashes a model's weights, so that an audit can be tied to them."""

import hashlib
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn


def weights_hash(module: nn.Module) -> str:
    """Of the tensors' values alone, since libraries rename layers, and add or drop counters and tables of indices."""
    tensors = (tensor for tensor in _used(module).values() if tensor.dtype != torch.int64)
    digests = {hashlib.sha256(_bytes(tensor)).digest() for tensor in tensors}
    return f"values:{hashlib.sha256(b''.join(sorted(digests))).hexdigest()}"


def named_weights_hash(module: nn.Module) -> str:
    """Also of each tensor's name and shape, which stored rows depend on."""
    return hash_with_names(_used(module))


def hash_with_names(state: Mapping[str, Any]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(_bytes(tensor))
    return f"sha256:{digest.hexdigest()}"


def _used(module: nn.Module) -> dict[str, Tensor]:
    """Without the head that a PEFT adapter replaces: it is never run, and often drawn at random on loading."""
    state = module.state_dict().items()
    return {name: tensor for name, tensor in state if isinstance(tensor, Tensor) and ".original_module." not in name}


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
