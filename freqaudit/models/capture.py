"""Collects what several layers give, with one row for each image however the passes were batched."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from freqaudit.base.errors import AuditError, unknown_name_error
from freqaudit.contract.classifier import Reduce

_INPUT = ":input"


class Captured(Mapping[str, Tensor]):
    """Maps a layer's name to its outputs, with a row for each image.

    It holds only the layers that gave such rows, once in every pass. Asking for another raises an error that says why.
    """

    def __init__(self, reduce: Reduce | None) -> None:
        self._reduce = reduce
        self._hooked: list[str] = []
        self._this_pass: dict[str, list[Tensor | None]] = defaultdict(list)
        """What each layer has given in this pass, call by call. None stands for an output with no tensor."""
        self._rows: dict[str, list[Tensor]] = {}
        """What each layer gave in the finished passes."""
        self._faults: dict[str, str] = {}
        """The message for each layer that can't be captured."""

    def hook(self, layers: Mapping[str, nn.Module], name: str) -> RemovableHandle:
        """Start to collect the named layer's output or, for "NAME:input", its input. Return the hook's handle."""
        layer = layers.get(name.removesuffix(_INPUT))
        if layer is None:
            raise unknown_name_error(
                "layer", name, [known for known in layers if known != ""]
            )  # "" is the whole model.
        self._hooked.append(name)
        keep = partial(self._keep, name)
        if name.endswith(_INPUT):
            return layer.register_forward_pre_hook(lambda _layer, args, kwargs: keep((args, kwargs)), with_kwargs=True)
        return layer.register_forward_hook(lambda _layer, _inputs, output: keep(output))

    def end_pass(self, images: int) -> None:
        """Keep each layer's rows from the pass that has just ended, which had so many images, or note its fault."""
        calls_by_layer = self._this_pass
        self._this_pass = defaultdict(list)
        # The layers that ran come first, in the order in which they did.
        for name in dict.fromkeys([*calls_by_layer, *self._hooked]):
            calls = calls_by_layer[name]
            if len(calls) != 1:
                self._faults[name] = f"the layer {name!r} runs {len(calls)} times in a pass, and must run once"
            elif calls[0] is None or calls[0].shape[:1] != (images,):
                self._faults[name] = f"the layer {name!r} does not give a tensor with one row for each image"
            else:
                self._rows.setdefault(name, []).append(calls[0])

    def __getitem__(self, name: str) -> Tensor:
        if name in self._faults:
            raise AuditError(self._faults[name])
        return torch.cat(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows and name not in self._faults

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._rows if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _keep(self, name: str, output: Any) -> None:
        """Record what one call of a layer gave."""
        tensor = _first_tensor(output)
        if tensor is not None:
            if self._reduce:
                tensor = self._reduce(name, tensor)
            tensor = tensor.clone()  # The next layer may work in place.
        self._this_pass[name].append(tensor)


def _first_tensor(output: Any) -> Tensor | None:
    """Return the first tensor in a layer's output, however deep it lies in mappings, tuples and lists."""
    if isinstance(output, Tensor):
        return output
    if isinstance(output, Mapping):
        output = list(output.values())
    if isinstance(output, tuple | list):
        for part in output:
            tensor = _first_tensor(part)
            if tensor is not None:
                return tensor
    return None
