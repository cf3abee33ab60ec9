"""Finds a model's blocks, and lays what each gives on its grid."""

import math
import re
from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from freqaudit import Classifier, InputError

STEM = "stem"
_BLOCK = re.compile(r"(Block(2d|V?\d)?|Bottleneck|(?<!Conv)Layer|Residual|SeparableConv|MBConv)$")
_AFTER_ATTENTION = ("norm2", "layernorm_after", "layer_norm2", "ln_2", "mlp", "intermediate")
_MOST_OTHER_TOKENS = 16
_COARSEST_STRIDE = 64
_MOST_CELLS_LOST = 3  # To convolutions without padding, as in Inception.


def candidates(module: nn.Module) -> dict[str, tuple[str, str]]:
    """What to capture: for each, its block, and whether it is that block's "input", "attention" or "output".

    A model without blocks, such as VGG, has its convolutions captured.
    """
    layers = dict(module.named_modules())
    blocks = [name for name, layer in layers.items() if _is_block(layer, layers[name.rpartition(".")[0]])]
    blocks = [name for name in blocks if not any(other.startswith(f"{name}.") for other in blocks)]
    if not blocks:
        convolutions = [name for name, layer in layers.items() if isinstance(layer, nn.Conv2d)]
        leaves = [name for name, layer in layers.items() if name and next(layer.children(), None) is None]
        return {name: (name, "output") for name in convolutions or leaves}
    found: dict[str, tuple[str, str]] = {}
    for name in blocks:
        parts = dict(layers[name].named_children())
        inner = (
            [part for part in _AFTER_ATTENTION if part in parts] if re.search("attn|attention", str([*parts])) else []
        )
        found |= {f"{name}:input": (name, "input"), name: (name, "output")}
        found |= {f"{name}.{part}:input": (name, "attention") for part in inner}
    return found


def chosen(ran: Iterable[str], offered: dict[str, tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Of the candidates that ran, in that order: those to report, each with its label.

    The stem is what goes into the first block. The sum after attention is what goes into the first part after it.
    """
    places: dict[tuple[str, str], str] = {}
    for name in ran:
        block, place = offered[name]
        places.setdefault((STEM if place == "input" else block, place), name)
    for (block, place), name in places.items():
        yield name, f"{block} attention" if place == "attention" else block


def _is_block(layer: nn.Module, parent: nn.Module) -> bool:
    is_listed = isinstance(parent, nn.Sequential | nn.ModuleList | nn.ModuleDict) and parent is not layer
    return is_listed and bool(_BLOCK.search(type(layer).__name__)) and bool([*layer.children()])


def as_maps(output: Tensor, model: Classifier) -> Tensor | None:
    """Return the output as NCHW, or None if its shape fits no grid of the image's proportions."""
    if output.ndim == 4:
        misfit_as_nchw = _misfit(output.shape[2], output.shape[3], model)
        misfit_as_nhwc = _misfit(output.shape[1], output.shape[2], model)
        if min(misfit_as_nchw, misfit_as_nhwc) >= 1:
            return None
        is_tie = misfit_as_nhwc == misfit_as_nchw
        is_channels_last = misfit_as_nhwc < misfit_as_nchw or (is_tie and _has_layer(model, "Swin"))
        return output.permute(0, 3, 1, 2) if is_channels_last else output
    if output.ndim != 3:
        return None
    if _has_layer(model, "Hiera"):
        raise InputError("layer-spectra can't lay out Hiera's tokens, which are not in the order of the image")
    for grid in _token_grids(model):
        # Class and register tokens come first.
        if min(grid) > 0 and 0 <= output.shape[1] - math.prod(grid) <= min(_MOST_OTHER_TOKENS, 2 * min(grid) + 1):
            return output[:, -math.prod(grid) :].unflatten(1, grid).permute(0, 3, 1, 2)
    return None


def is_spatial(output: Tensor) -> bool:
    """Return whether the output has positions, unlike a pooled vector or a few class tokens."""
    return output.ndim > 3 or (output.ndim == 3 and output.shape[1] > _MOST_OTHER_TOKENS)


def regroups_its_patches(model: Classifier) -> bool:
    """Return whether the blocks work on groups of patches, whose shape may be that of a map by chance."""
    return any(_has_layer(model, prefix) for prefix in ("NestLevel", "MobileVitV2", "MobileViTV2"))


def _misfit(rows: int, columns: int, model: Classifier) -> float:
    """Return how far a grid is from the image's proportions. Under 1, strides and padding can explain it."""
    height, width = model.input_shape
    if height == width:
        return abs(rows - columns)
    return abs(rows * width - columns * height) / (_MOST_CELLS_LOST * max(height, width))


def _token_grids(model: Classifier) -> Iterator[tuple[int, int]]:
    """Yield the grids that tokens may lie on, the likeliest first. Patches that overlap, as PiT's do, lose a cell."""
    height, width = model.input_shape
    strides = [*filter(None, [model.patch_size]), *range(1, _COARSEST_STRIDE + 1)]
    for cells_lost in (0, 1):
        for stride in strides:
            yield height // stride - cells_lost, width // stride - cells_lost


def _has_layer(model: Classifier, prefix: str) -> bool:
    return any(type(layer).__name__.startswith(prefix) for layer in model.module.modules())
