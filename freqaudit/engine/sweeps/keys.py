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

_PLAIN = (bool, int, float, str, tuple, list, dict)


def key_of(*ingredients: Any) -> str:
    """Equal for equal values and functions, in any process. What can't be compared gets a key that never recurs."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(Hasher.hash(ingredients))
    except Exception as error:
        warn(f"This work can't be resumed, since its code or settings can't be hashed: {describe(error)}.")
        return uuid.uuid4().hex[:16]


def describe_probe(probe: Probe) -> Any:
    classes = [kind for kind in type(probe).__mro__ if issubclass(kind, Probe)]
    code = [(kind.__qualname__, kind._source, _members(kind)) for kind in classes]
    return probe.version, probe.model_dump(), code


def describe_function(function: Callable[..., Any]) -> Any:
    if isinstance(owner := getattr(function, "__self__", None), Probe):
        return describe_probe(owner), function.__name__
    return function, source_digest(getattr(function, "__module__", None) or "")


def module_key(module: nn.Module) -> str:
    """What the weights do not tell of a model: its code, its configuration and its unsaved buffers."""
    if isinstance(module, torch.jit.ScriptModule):
        return key_of(module.save_to_buffer())
    layers = dict(module.named_modules())
    kinds = dict.fromkeys(kind for layer in layers.values() for kind in type(layer).__mro__[:-1])
    saved = module.state_dict().keys()
    return key_of(
        [(kind.__qualname__, _members(kind)) for kind in kinds],
        [source_digest(name) for name in sorted({kind.__module__ for kind in kinds})],
        [(name, type(layer).__qualname__, _attributes(layer)) for name, layer in layers.items()],
        {name: buffer for name, buffer in module.named_buffers() if name not in saved},
    )


def _members(kind: type) -> dict[str, Any]:
    """The methods and constants of a class that no module's file defines, such as one from a notebook."""
    if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__:
        return {}
    members = {name: member for name, member in vars(kind).items() if not name.startswith(("__", "model_"))}
    return {name: item for name, item in members.items() if inspect.isfunction(item) or isinstance(item, _PLAIN)}


def _attributes(layer: nn.Module) -> dict[str, Any]:
    own = {name: value for name, value in vars(layer).items() if name not in _BOOKKEEPING}
    return own | {"hooks": [*layer._forward_pre_hooks.values(), *layer._forward_hooks.values()]}


_BOOKKEEPING = vars(nn.Module()).keys()
