"""Collects what several layers give, with one row for each image however the passes were batched."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from freqaudit.base.errors import AuditError, unknown
from freqaudit.contract.classifier import Reduce

_INPUT = ":input"


class Captured(Mapping[str, Tensor]):
    """It holds the layers that ran once in every pass, with a row for each image. Asking for another says why not."""

    def __init__(self, reduce: Reduce | None) -> None:
        self._reduce = reduce
        self._hooked: list[str] = []
        self._this_pass: dict[str, list[Tensor | None]] = defaultdict(list)
        self._rows: dict[str, list[Tensor]] = {}
        self._faults: dict[str, str] = {}

    def hook(self, layers: Mapping[str, nn.Module], name: str) -> RemovableHandle:
        if (layer := layers.get(name.removesuffix(_INPUT))) is None:
            raise unknown("layer", name, filter(None, layers))
        self._hooked.append(name)
        keep = partial(self._keep, name)
        if name.endswith(_INPUT):
            return layer.register_forward_pre_hook(lambda _, *given: keep(given), with_kwargs=True)
        return layer.register_forward_hook(lambda _, _inputs, output: keep(output))

    def end_pass(self, images: int) -> None:
        outputs, self._this_pass = self._this_pass, defaultdict(list)
        for name in dict.fromkeys([*outputs, *self._hooked]):
            if len(own := outputs[name]) != 1:
                self._faults[name] = f"runs {len(own)} times in a pass, and must run once"
            elif own[0] is None or own[0].shape[:1] != (images,):
                self._faults[name] = "does not give a tensor with one row for each image"
            else:
                self._rows.setdefault(name, []).append(own[0])

    def __getitem__(self, name: str) -> Tensor:
        if name in self._faults:
            raise AuditError(f"the layer {name!r} {self._faults[name]}")
        return torch.cat(self._rows[name])

    def __contains__(self, name: object) -> bool:
        return name in self._rows and name not in self._faults

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._rows if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _keep(self, name: str, output: Any) -> None:
        if (tensor := _first_tensor(output)) is not None:
            # A copy, since the next layer may work in place.
            tensor = (self._reduce(name, tensor) if self._reduce else tensor).clone()
        self._this_pass[name].append(tensor)


def _first_tensor(output: Any) -> Tensor | None:
    if isinstance(output, Tensor):
        return output
    parts = output.values() if isinstance(output, Mapping) else output if isinstance(output, tuple | list) else ()
    return next((found for part in parts if (found := _first_tensor(part)) is not None), None)
