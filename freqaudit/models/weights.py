"""Hashes a model's weights, so that an audit can be tied to them."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn


def weights_hash(module: nn.Module) -> str:
    """Of the tensors' values alone, since libraries rename layers, and add or drop counters and tables of indices."""
    return _hash_of_values([*_used(module).values(), *_packed(module), *_frozen(module)])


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


def _packed(module: nn.Module) -> Iterator[Tensor]:
    """Yield the weights of quantised linear layers, which are saved in pairs with their biases."""
    for entry in module.state_dict().values():
        if isinstance(entry, tuple):
            yield from (part for part in entry if isinstance(part, Tensor))


def _frozen(module: nn.Module) -> Iterator[Tensor]:
    """Yield the weights that `torch.jit.freeze` has made constants of the code."""
    for layer in module.modules():
        if isinstance(layer, torch.jit.ScriptModule) and hasattr(layer, "forward") and not layer.state_dict():
            constants = layer.code_with_constants[1].const_mapping.values()
            yield from (constant for constant in constants if isinstance(constant, Tensor))


def _hash_of_values(tensors: Iterable[Tensor]) -> str:
    digests = {hashlib.sha256(_bytes(tensor)).digest() for tensor in tensors if tensor.dtype != torch.int64}
    return f"values:{hashlib.sha256(b''.join(sorted(digests))).hexdigest()}"


def _bytes(tensor: Tensor) -> memoryview:
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data
