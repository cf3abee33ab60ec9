"""Hashes a model's weights, so that an audit can be tied to them."""

import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn


def weights_hash(module: nn.Module) -> str:
    """Return a hash of the values of the module's weights, whatever their names and order.

    Libraries rename layers, and add or drop counters and tables of indices. So names are left out of the hash, and so
    are tensors of int64, which is the type of those counters and tables.
    """
    tensors = [*_weights_in_use(module).values(), *_packed_weights(module), *_frozen_weights(module)]
    digests = {hashlib.sha256(_bytes_of(tensor)).digest() for tensor in tensors if tensor.dtype != torch.int64}
    return f"values:{hashlib.sha256(b''.join(sorted(digests))).hexdigest()}"


def named_weights_hash(module: nn.Module) -> str:
    """Return a hash of the weights that also covers their names and shapes, on which stored rows depend."""
    return hash_with_names(_weights_in_use(module))


def hash_with_names(state: Mapping[str, Any]) -> str:
    """Return a hash of the name, shape and values of each tensor in a state dict."""
    digest = hashlib.sha256()
    for name, tensor in sorted(state.items()):
        if isinstance(tensor, Tensor):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(_bytes_of(tensor))
    return f"sha256:{digest.hexdigest()}"


def _weights_in_use(module: nn.Module) -> dict[str, Tensor]:
    """Return the module's saved tensors, without the head that a PEFT adapter replaces.

    That head is never run, and is often drawn at random on loading.
    """
    state = module.state_dict().items()
    return {name: tensor for name, tensor in state if isinstance(tensor, Tensor) and ".original_module." not in name}


def _packed_weights(module: nn.Module) -> Iterator[Tensor]:
    """Yield the weights of quantised linear layers, which are saved in pairs with their biases."""
    for entry in module.state_dict().values():
        if isinstance(entry, tuple):
            yield from (part for part in entry if isinstance(part, Tensor))


def _frozen_weights(module: nn.Module) -> Iterator[Tensor]:
    """Yield the weights that `torch.jit.freeze` has made constants of the code."""
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule) and hasattr(layer, "forward") and not layer.state_dict():
            _code, constants = layer.code_with_constants
            yield from (constant for constant in constants.const_mapping.values() if isinstance(constant, Tensor))


def _bytes_of(tensor: Tensor) -> memoryview:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
