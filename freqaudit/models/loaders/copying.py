"""Copies a live module, so that the caller's keeps its mode, device, precision and gradients."""

import copy
import inspect
from typing import Any

import torch
from torch import nn

from freqaudit.base.errors import InputError, refusing


def independent_copy(original: nn.Module) -> nn.Module:
    """Without the wrappers that only compile a module or spread it over devices."""
    with refusing("The model can't be copied"), torch.no_grad():  # TorchScript's copies would be no leaves.
        twin = copy.deepcopy(original := unwrapped(original))
        for layer in list(twin.modules()):
            _remove_accelerate_wrappers(layer)
            for name, child in list(layer.named_children()):
                if unwrapped(child) is not child:
                    setattr(layer, name, unwrapped(child))
    theirs = {id(layer) for layer in original.modules()}
    for name, layer in twin.named_modules():
        # deepcopy shares functions. One that holds a layer of the original, as a device map's `to` does, acts on that.
        for attribute in [key for key, value in vars(layer).items() if _holds_any(value, theirs)]:
            if attribute == "forward":
                raise InputError(
                    f"The forward method of {name or 'the model'} was replaced by a function that can't be copied "
                    "with it. Pass the module from before it was patched or compiled."
                )
            if hasattr(type(layer), attribute):
                delattr(layer, attribute)
    return twin


def unwrapped(module: nn.Module) -> nn.Module:
    is_parallel = isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel)
    inner = dict(module.named_children()).get("module" if is_parallel else "_orig_mod")
    return module if inner is None else unwrapped(inner)


def _remove_accelerate_wrappers(layer: nn.Module) -> None:
    attributes = vars(layer)
    if "_original_forward" in attributes:  # Mixed precision, which would round an audit that says fp32.
        attributes["forward"] = attributes.pop("_original_forward")
    if "_hf_hook" in attributes:  # A device map. Detaching its hook brings back offloaded weights.
        attributes.pop("_hf_hook").detach_hook(layer)
        attributes["forward"] = attributes.pop("_old_forward")


def _holds_any(function: Any, layers: set[int]) -> bool:
    if not inspect.isfunction(function):
        return False
    held = inspect.getclosurevars(function).nonlocals.values()
    return any(id(getattr(value, "__self__", value)) in layers for value in held)
