"""Copies a live module, so that the caller's keeps its mode, device, precision and gradients."""

import copy
import inspect
from typing import Any

import torch
from torch import nn

from freqaudit.base.errors import InputError, refusing


def independent_copy(original: nn.Module) -> nn.Module:
    """Return a deep copy of a module, without the wrappers that only compile it or spread it over devices."""
    # With gradients on, the copies of a TorchScript module's weights would not be leaves, and could not be frozen.
    with refusing("The model can't be copied"), torch.no_grad():
        original = _unwrapped(original)
        copied = copy.deepcopy(original)
        for layer in list(copied.modules()):
            _remove_accelerate_wrappers(layer)
            _unwrap_children(layer)
    _cut_ties_to_original(copied, original)
    return copied


def _unwrapped(module: nn.Module) -> nn.Module:
    """Return the module inside any wrappers of torch.compile, DataParallel and DistributedDataParallel."""
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    inner = dict(module.named_children()).get("module" if is_parallel else "_orig_mod")
    return module if inner is None else _unwrapped(inner)


def _unwrap_children(layer: nn.Module) -> None:
    for name, child in list(layer.named_children()):
        inner = _unwrapped(child)
        if inner is not child:
            setattr(layer, name, inner)


def _remove_accelerate_wrappers(layer: nn.Module) -> None:
    attributes = vars(layer)
    # Accelerate wraps `forward` for mixed precision, which would round the outputs of an audit that says fp32.
    if "_original_forward" in attributes:
        attributes["forward"] = attributes.pop("_original_forward")
    # It also wraps `forward` for a device map. Detaching that hook brings back the weights that were offloaded.
    if "_hf_hook" in attributes:
        attributes.pop("_hf_hook").detach_hook(layer)
        attributes["forward"] = attributes.pop("_old_forward")


def _cut_ties_to_original(copied: nn.Module, original: nn.Module) -> None:
    """Remove the copy's patched methods that would act on the original, and refuse if `forward` is one.

    deepcopy does not copy functions. So one whose closure holds a layer of the original, as a device map's `to` does,
    still acts on that layer when it is called on the copy.
    """
    original_ids = {id(layer) for layer in original.modules()}
    for name, layer in copied.named_modules():
        tied = [attribute for attribute, value in vars(layer).items() if _closes_over_any(value, original_ids)]
        if "forward" in tied:
            raise InputError(
                f"The forward method of {name or 'the model'} was replaced by a function that can't be copied "
                "with it. Pass the module from before it was patched or compiled."
            )
        for attribute in tied:
            if hasattr(type(layer), attribute):  # The class's own method then takes the place of the patched one.
                delattr(layer, attribute)


def _closes_over_any(value: Any, layer_ids: set[int]) -> bool:
    """Return whether `value` is a function whose closure holds one of these layers, or a method of one."""
    if not inspect.isfunction(value):
        return False
    closure = inspect.getclosurevars(value).nonlocals.values()
    return any(id(getattr(held, "__self__", held)) in layer_ids for held in closure)
