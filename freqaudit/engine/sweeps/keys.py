"""Keys for stored work. A key covers all that can change the rows, and nothing about batches, ranks or devices."""

import inspect
import uuid
import warnings
from collections.abc import Callable
from typing import Any

import torch
from datasets.fingerprint import Hasher
from torch import nn

from freqaudit.base.digests import source_digest
from freqaudit.base.errors import describe, warn
from freqaudit.contract.probe import Probe

_CONSTANT_TYPES = (bool, int, float, str, tuple, list, dict)
_ATTRIBUTES_OF_EVERY_MODULE = vars(nn.Module()).keys()


def key_of(*ingredients: Any) -> str:
    """Return a key that is equal for equal values and functions, in any process.

    What can't be hashed gets a key that never recurs.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(Hasher.hash(ingredients))
    except Exception as error:
        warn(f"This work can't be resumed, since its code or settings can't be hashed: {describe(error)}.")
        return uuid.uuid4().hex[:16]


def describe_probe(probe: Probe) -> Any:
    """Return what a key must cover of a probe: its version, its settings and the code of its classes."""
    classes = [kind for kind in type(probe).__mro__ if issubclass(kind, Probe)]
    code = [(kind.__qualname__, kind._source, _members_without_a_file(kind)) for kind in classes]
    return probe.version, probe.model_dump(), code


def describe_function(function: Callable[..., Any]) -> Any:
    """Return what a key must cover of a function.

    For a probe's method, that is the probe and the method's name. For any other, it is the function itself and the
    digest of its module's source.
    """
    owner = getattr(function, "__self__", None)
    if isinstance(owner, Probe):
        return describe_probe(owner), function.__name__
    module_name = getattr(function, "__module__", None) or ""
    return function, source_digest(module_name)


def module_key(module: nn.Module) -> str:
    """Return a key for what the weights do not tell of a model: its code, its configuration and its unsaved buffers."""
    if isinstance(module, torch.jit.ScriptModule):
        return key_of(module.save_to_buffer())
    layers = dict(module.named_modules())
    classes = dict.fromkeys(kind for layer in layers.values() for kind in type(layer).__mro__)
    del classes[object]
    members = [(kind.__qualname__, _members_without_a_file(kind)) for kind in classes]
    sources = [source_digest(name) for name in sorted({kind.__module__ for kind in classes})]
    configuration = [(name, type(layer).__qualname__, _configuration(layer)) for name, layer in layers.items()]
    saved = module.state_dict().keys()
    unsaved_buffers = {name: buffer for name, buffer in module.named_buffers() if name not in saved}
    return key_of(members, sources, configuration, unsaved_buffers)


def _members_without_a_file(kind: type) -> dict[str, Any]:
    """Return the methods and constants of a class that no module's file defines, such as one from a notebook.

    For any other class it returns nothing, since the digest of its file covers them.
    """
    is_in_a_module_file = kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__
    if is_in_a_module_file:
        return {}
    members = {}
    for name, member in vars(kind).items():
        is_pythons_or_pydantics = name.startswith(("__", "model_"))
        if not is_pythons_or_pydantics and (inspect.isfunction(member) or isinstance(member, _CONSTANT_TYPES)):
            members[name] = member
    return members


def _configuration(layer: nn.Module) -> dict[str, Any]:
    """Return a layer's hooks, and the attributes that its class adds to those of `nn.Module`."""
    attributes = {name: value for name, value in vars(layer).items() if name not in _ATTRIBUTES_OF_EVERY_MODULE}
    return attributes | {"hooks": [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]}
