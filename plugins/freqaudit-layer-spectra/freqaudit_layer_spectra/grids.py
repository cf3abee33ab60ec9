"""Lays what a layer gives on the image's grid, whether it is a map with its channels first or last, or tokens."""

import math
from collections.abc import Iterator

from torch import Tensor

from freqaudit import Classifier, InputError

_MOST_OTHER_TOKENS = 16
"""The most class and register tokens that a layer may have beside those on its grid."""
_COARSEST_STRIDE = 64
_MOST_CELLS_LOST = 3
"""How many cells a map's side may lose to convolutions without padding, as in Inception."""


def as_maps(output: Tensor, model: Classifier) -> Tensor | None:
    """Return the output as NCHW, or None if its shape fits no grid of the image's proportions."""
    if output.ndim == 4:
        return _with_channels_first(output, model)
    if output.ndim == 3:
        return _tokens_as_maps(output, model)
    return None


def _with_channels_first(maps: Tensor, model: Classifier) -> Tensor | None:
    """Return NCHW or NHWC maps as NCHW, by which reading better fits the image's proportions. None if neither does."""
    misfit_as_nchw = _misfit(maps.shape[2], maps.shape[3], model)
    misfit_as_nhwc = _misfit(maps.shape[1], maps.shape[2], model)
    if min(misfit_as_nchw, misfit_as_nhwc) >= 1:
        return None
    is_tie = misfit_as_nhwc == misfit_as_nchw
    # Where the shape can't tell, the architecture does: Swin's maps have their channels last.
    is_channels_last = misfit_as_nhwc < misfit_as_nchw or (is_tie and _has_layer(model, "Swin"))
    return maps.permute(0, 3, 1, 2) if is_channels_last else maps


def _tokens_as_maps(tokens: Tensor, model: Classifier) -> Tensor | None:
    """Return (images, tokens, channels) as NCHW, on the first grid that they fill with few to spare. Else None."""
    if _has_layer(model, "Hiera"):
        raise InputError("layer-spectra can't lay out Hiera's tokens, which are not in the order of the image")
    for grid in _token_grids(model):
        other_tokens = tokens.shape[1] - math.prod(grid)
        # On a small grid, more than 2 × side + 1 spare tokens could be another row and column of patches.
        most_other_tokens = min(_MOST_OTHER_TOKENS, 2 * min(grid) + 1)
        if min(grid) > 0 and 0 <= other_tokens <= most_other_tokens:
            patch_tokens = tokens[:, other_tokens:]  # Class and register tokens come first.
            return patch_tokens.unflatten(1, grid).permute(0, 3, 1, 2)
    return None


def is_spatial(output: Tensor) -> bool:
    """Return whether the output has positions, unlike a pooled vector or a few class tokens."""
    return output.ndim > 3 or (output.ndim == 3 and output.shape[1] > _MOST_OTHER_TOKENS)


def regroups_its_patches(model: Classifier) -> bool:
    """Return whether the blocks work on groups of patches, whose shape may be that of a map by chance."""
    return any(_has_layer(model, prefix) for prefix in ("NestLevel", "MobileVitV2", "MobileViTV2"))


def _misfit(rows: int, columns: int, model: Classifier) -> float:
    """Return how far a grid is from the image's proportions. Under 1, strides and padding can explain it.

    A square image must give a square grid. For any other, |rows × width − columns × height| / longer side is the
    error in cells along the shorter side, and it is divided by the most cells that may be lost.
    """
    height, width = model.input_shape
    if height == width:
        return abs(rows - columns)
    return abs(rows * width - columns * height) / (_MOST_CELLS_LOST * max(height, width))


def _token_grids(model: Classifier) -> Iterator[tuple[int, int]]:
    """Yield the grids that tokens may lie on, the likeliest first. Patches that overlap, as PiT's do, lose a cell."""
    height, width = model.input_shape
    strides = list(range(1, _COARSEST_STRIDE + 1))
    if model.patch_size:
        strides.insert(0, model.patch_size)
    for cells_lost in (0, 1):
        for stride in strides:
            yield height // stride - cells_lost, width // stride - cells_lost


def _has_layer(model: Classifier, prefix: str) -> bool:
    """Return whether the name of some layer's class starts with `prefix`."""
    return any(type(layer).__name__.startswith(prefix) for layer in model.module.modules())
