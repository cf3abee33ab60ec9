"""Colour images of more than 8 bits a channel. Pillow has no mode for them, and reads only their top 8 bits."""

import io
import sys
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from PIL import Image, ImageFile, TiffImagePlugin

# Pillow writes B for big-endian, L for little-endian and N for native. This gives the opposite of each.
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_RAW_MODES_FOR_LOW_BYTES = {
    f"{channels};16{order}": f"{channels};16{other}"
    for channels in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_BYTE_ORDER.items()
}
_JPEG2000_START = b"\xff\x4f\xff\x51"
_JPEG2000_DEPTH_AT = 42  # The byte at this offset from that start holds the first channel's number of bits, less one.


@dataclass(frozen=True)
class DeepColour:
    """A decoded colour image with all of its bits."""

    values: NDArray[Any]
    """Integers or floats, of the shape (height, width, 3)."""
    alpha: Image.Image | None = None
    """None if the image is opaque."""
    has_frames: bool = False
    """Whether it is the first of several in its file."""

    @property
    def size(self) -> tuple[int, int]:
        """Return the width and height, as Pillow does."""
        return self.values.shape[1], self.values.shape[0]


def hides_low_bytes(image: ImageFile.ImageFile, content: bytes) -> bool:
    """Return whether the opened file has 16 bits a channel, of which Pillow would load 8."""
    if image.mode not in ("RGB", "RGBA", "LA", "CMYK"):
        return False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        return 16 in image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, ())
    if image.format == "PNG":
        return ";16" in _raw_mode(image.tile[0].args)
    if image.format == "PPM":
        return 65535 in _as_tuple(image.tile[0].args)  # The decoder's arguments include the value of white.
    if image.format == "JPEG2000":
        return content[content.index(_JPEG2000_START) + _JPEG2000_DEPTH_AT] == 15
    return False


def opened_for_low_bytes(content: bytes) -> Image.Image | None:
    """Return the file opened to load the low byte of each value, or None if Pillow can't for this layout.

    Pillow takes the byte that the file's byte order says is the high one, so it is told the opposite order.
    """
    image = Image.open(io.BytesIO(content))
    if _has_separate_planes(image):
        return None  # Pillow then ignores the order that it is told.
    tiles = []
    for tile in image.tile:
        raw_mode = _RAW_MODES_FOR_LOW_BYTES.get(_raw_mode(tile.args))
        if raw_mode is None:
            return None
        arguments = (raw_mode, *_as_tuple(tile.args)[1:])
        tiles.append(tile._replace(args=arguments))
    image.tile = tiles
    return image


def _has_separate_planes(image: Image.Image) -> bool:
    """Return whether it is a TIFF that stores one channel after another."""
    if not isinstance(image, TiffImagePlugin.TiffImageFile):
        return False
    return image.tag_v2.get(TiffImagePlugin.PLANAR_CONFIGURATION) == 2


def _as_tuple(arguments: Any) -> tuple[Any, ...]:
    return arguments if isinstance(arguments, tuple) else (arguments,)


def _raw_mode(arguments: Any) -> str:
    """Return how a tile's bytes are laid out, such as `RGB;16B`, from the arguments of its decoder."""
    return _as_tuple(arguments)[0]
