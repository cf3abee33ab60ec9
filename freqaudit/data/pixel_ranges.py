"""Decides which values are black and white in images of more than 8 bits, whose files do not say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from freqaudit.base.errors import InputError
from freqaudit.data.decode import Decoded, Depth, Range, depth_of, values_of
from freqaudit.data.deep_colour import DeepColour

_USUAL_WHITES: dict[Depth, tuple[int, ...]] = {"integer": (255, 65535), "float": (1, 255)}
_MOST_NEARLY_BLACK = 0.05
_MOST_STRAYS = 0.05


@dataclass(frozen=True)
class Values:
    """Of one such image."""

    depth: Depth
    least: float
    dark: float
    bright: float
    """The 1st and 99th percentiles, which a dead pixel or a burnt-in label does not move."""
    greatest: float
    is_colour: bool

    @classmethod
    def of(cls, image: Decoded) -> Self:
        least, dark, bright, greatest = np.quantile(values_of(image), [0, 0.01, 0.99, 1], method="nearest").tolist()
        return cls(depth_of(image), least, dark, bright, greatest, is_colour=isinstance(image, DeepColour))


def are_strays(images: Sequence[Values], sampled: int) -> bool:
    """Return whether these are a few 16-bit colour files among ordinary photos, too few to judge a scale by."""
    are_16_bit_colour = all(image.is_colour and image.depth == "integer" for image in images)
    return are_16_bit_colour and len(images) <= _MOST_STRAYS * sampled


def settle_ranges(images: Sequence[Values], asked: Range | None, *, must_fit: bool) -> dict[Depth, Range]:
    """Return black and white for each depth. `asked` holds for these images or, if there are none, for 8-bit ones."""
    by_depth: dict[Depth, list[Values]] = {}
    for depth in _USUAL_WHITES:
        alike = [image for image in images if image.depth == depth]
        if alike:
            by_depth[depth] = alike
    if asked is not None:
        return dict.fromkeys(by_depth or ["8-bit"], asked)
    return {depth: _usual_range(depth, alike, must_fit=must_fit) for depth, alike in by_depth.items()}


def _usual_range(depth: Depth, images: list[Values], *, must_fit: bool) -> Range:
    least, greatest = min(image.least for image in images), max(image.greatest for image in images)
    white = next((white for white in _USUAL_WHITES[depth] if greatest <= white), _USUAL_WHITES[depth][-1])
    loses_nothing = (depth, white) == ("integer", 255)
    is_within = least >= 0 and greatest <= white
    if must_fit and not (is_within and (loses_nothing or _fills(images, white))):
        dark, bright = _bulk(images)
        harm = "many would be dark or nearly flat" if is_within else "they would be clipped"
        raise InputError(
            f"The sample's {depth} images hold values from {least:.6g} to {greatest:.6g}, mostly {dark:.6g} to "
            f"{bright:.6g}. Read as 0 to {white}, {harm}. Say which values were black and white when the model was "
            "trained, with --pixel-range LOW,HIGH: for 12 bits, 0,4095."
        )
    return 0, white


def _bulk(images: list[Values]) -> Range:
    dark, bright = np.array([(image.dark, image.bright) for image in images]).T
    return float(np.quantile(dark, 0.1)), float(np.quantile(bright, 0.9))


def _fills(images: list[Values], white: float) -> bool:
    """False for 15 bits or fewer in a 16-bit file, for a narrow range on an offset, and for a mix of two scales."""
    (dark, bright), greatest = _bulk(images), np.array([image.greatest for image in images])
    nearly_black = np.mean((greatest > 0) & (greatest <= white / 16))
    is_bright_enough = greatest.max() > white / 2 and bright > white / 4
    return bool(is_bright_enough and bright - dark > white / 8 and nearly_black <= _MOST_NEARLY_BLACK)
