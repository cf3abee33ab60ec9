"""Decides which values are black and white in images of more than 8 bits, whose files do not say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from freqaudit.base.errors import InputError
from freqaudit.data.decode import Decoded, Depth, Range, depth_of, values_of
from freqaudit.data.deep_colour import DeepColour

# For each depth, these are the two values that commonly stand for white, the lower one first.
_USUAL_WHITES: dict[Depth, tuple[int, int]] = {"integer": (255, 65535), "float": (1, 255)}
_MOST_NEARLY_BLACK = 0.05  # If a greater share of the images is nearly black, they seem to be on two scales.
_MOST_STRAYS = 0.05  # Up to this share of a sample, 16-bit colour files count as strays.


@dataclass(frozen=True)
class Values:
    """The spread of the values in one image of more than 8 bits."""

    depth: Depth
    least: float
    dark: float
    """The 1st percentile, which a dead pixel does not move."""
    bright: float
    """The 99th percentile, which a burnt-in label does not move."""
    greatest: float
    is_colour: bool

    @classmethod
    def of(cls, image: Decoded) -> Self:
        least, dark, bright, greatest = np.quantile(values_of(image), [0, 0.01, 0.99, 1], method="nearest").tolist()
        is_colour = isinstance(image, DeepColour)
        return cls(depth_of(image), least=least, dark=dark, bright=bright, greatest=greatest, is_colour=is_colour)


def are_strays(images: Sequence[Values], sampled: int) -> bool:
    """Return whether these are a few 16-bit colour files among ordinary photos, too few to judge a scale by."""
    are_16_bit_colour = all(image.is_colour and image.depth == "integer" for image in images)
    return are_16_bit_colour and len(images) <= _MOST_STRAYS * sampled


def settle_ranges(images: Sequence[Values], asked: Range | None, *, must_fit: bool) -> dict[Depth, Range]:
    """Return the values of black and white for each depth.

    `asked` is the user's range. It applies to every depth among `images` or, if `images` is empty, to 8-bit images.
    Without it, each depth gets its usual range. With `must_fit`, a usual range is refused if it would clip the images
    or leave them dark or flat.
    """
    by_depth: dict[Depth, list[Values]] = {}
    for depth in _USUAL_WHITES:
        of_depth = [image for image in images if image.depth == depth]
        if of_depth:
            by_depth[depth] = of_depth
    if asked is not None:
        return dict.fromkeys(by_depth or ["8-bit"], asked)
    return {depth: _usual_range(depth, of_depth, must_fit=must_fit) for depth, of_depth in by_depth.items()}


def _usual_range(depth: Depth, images: list[Values], *, must_fit: bool) -> Range:
    """Return the range from 0 to the depth's lower usual white or, if some value exceeds that, to its higher one."""
    least = min(image.least for image in images)
    greatest = max(image.greatest for image in images)
    lower_white, higher_white = _USUAL_WHITES[depth]
    white = lower_white if greatest <= lower_white else higher_white
    if not must_fit:
        return 0, white

    is_within = least >= 0 and greatest <= white
    loses_nothing = depth == "integer" and white == 255  # Integers from 0 to 255 become 8-bit levels unchanged.
    if is_within and (loses_nothing or _fill_the_range(images, white)):
        return 0, white
    dark, bright = _range_of_most_values(images)
    if is_within:
        harm = f"Read as 0 to {white}, many would be dark or nearly flat."
    else:
        harm = f"Read as 0 to {white}, they would be clipped."
    raise InputError(
        f"The sample's {depth} images hold values from {least:.6g} to {greatest:.6g}, mostly {dark:.6g} to "
        f"{bright:.6g}. {harm} Say which values were black and white when the model was trained, with "
        "--pixel-range LOW,HIGH: for 12 bits, 0,4095."
    )


def _range_of_most_values(images: list[Values]) -> Range:
    """Return the 10th percentile of the images' dark values, and the 90th of their bright ones."""
    dark, bright = np.array([(image.dark, image.bright) for image in images]).T
    return float(np.quantile(dark, 0.1)), float(np.quantile(bright, 0.9))


def _fill_the_range(images: list[Values], white: float) -> bool:
    """Return whether the images use enough of the range from 0 to `white` for it to be theirs.

    That is false for 15 bits or fewer in a 16-bit file, for a narrow range on an offset, and for a mix of two scales.
    """
    dark, bright = _range_of_most_values(images)
    greatest = np.array([image.greatest for image in images])
    # An image is nearly black if it stays within a sixteenth of white, as 12 bits do in a 16-bit file. An image of
    # all zeros is not counted, since it is black on any scale.
    share_nearly_black = np.mean((greatest > 0) & (greatest <= white / 16))
    is_bright_enough = greatest.max() > white / 2 and bright > white / 4
    is_wide_enough = bright - dark > white / 8
    return bool(is_bright_enough and is_wide_enough and share_nearly_black <= _MOST_NEARLY_BLACK)
