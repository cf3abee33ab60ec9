"""Chooses the layers to read: a model's stem, its blocks, and the sums after their attention."""

import re
from collections.abc import Iterable, Mapping

from torch import nn

_STEM = "stem"
_BLOCK_CLASS = re.compile(r"(Block(2d|V?\d)?|Bottleneck|(?<!Conv)Layer|Residual|SeparableConv|MBConv)$")
_PARTS_AFTER_ATTENTION = ("norm2", "layernorm_after", "layer_norm2", "ln_2", "mlp", "intermediate")


def candidates(module: nn.Module) -> dict[str, str]:
    """Return the names to capture, each with the label that it would be reported by.

    Several share a label where only a pass can tell which comes first. The stem is what goes into the first block
    that runs, and the sum after attention is what goes into the first part that runs after it.
    """
    layers = dict(module.named_modules())
    blocks = _innermost_blocks(layers)
    if not blocks:
        return {name: name for name in _layers_in_place_of_blocks(layers)}
    labels = {}
    for block in blocks:
        labels[f"{block}:input"] = _STEM
        labels[block] = f"{block} output" if block == _STEM else block
        for part in _parts_after_attention(layers[block]):
            labels[f"{block}.{part}:input"] = f"{block} attention"
    return labels


def first_of_each_label(names: Iterable[str], labels: Mapping[str, str]) -> dict[str, str]:
    """Return the first of the names to bear each label, with that label, in their order."""
    first_names: dict[str, str] = {}
    for name in names:
        first_names.setdefault(labels[name], name)
    return {name: label for label, name in first_names.items()}


def _innermost_blocks(layers: Mapping[str, nn.Module]) -> list[str]:
    """Return the names of the blocks that hold no other block."""
    blocks = []
    for name, layer in layers.items():
        parent_name = name.rpartition(".")[0]
        if _is_block(layer, parent=layers[parent_name]):
            blocks.append(name)
    return [name for name in blocks if not any(other.startswith(f"{name}.") for other in blocks)]


def _is_block(layer: nn.Module, parent: nn.Module) -> bool:
    """Return whether the layer is one of a list, has parts, and is of a class that is named as blocks are."""
    is_listed = isinstance(parent, nn.Sequential | nn.ModuleList | nn.ModuleDict) and parent is not layer
    is_named_as_a_block = _BLOCK_CLASS.search(type(layer).__name__) is not None
    return is_listed and is_named_as_a_block and _has_parts(layer)


def _layers_in_place_of_blocks(layers: Mapping[str, nn.Module]) -> list[str]:
    """Return the convolutions of a model without blocks, such as VGG, or else all its layers without parts."""
    convolutions = [name for name, layer in layers.items() if isinstance(layer, nn.Conv2d)]
    if convolutions:
        return convolutions
    return [name for name, layer in layers.items() if name and not _has_parts(layer)]


def _parts_after_attention(block: nn.Module) -> list[str]:
    """Return the names of the block's parts that may be given the sum after its attention, if it has attention."""
    parts = [name for name, _ in block.named_children()]
    if not any("attn" in part or "attention" in part for part in parts):
        return []
    return [part for part in _PARTS_AFTER_ATTENTION if part in parts]


def _has_parts(layer: nn.Module) -> bool:
    return next(layer.children(), None) is not None
