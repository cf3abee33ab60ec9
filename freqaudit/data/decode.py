"""The one place where a stored image becomes 8-bit RGB."""

import io
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, Literal

import numpy as np
from datasets.utils.file_utils import xopen
from numpy.typing import NDArray
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from freqaudit.base import limits
from freqaudit.data.deep_colour import DeepColour, hides_low_bytes, opened_for_low_bytes

Depth = Literal["8-bit", "integer", "float"]
Range = tuple[float, float]
"""The values that stand for black and for white."""
Decoded = Image.Image | DeepColour

IN_ALPHA_ALONE = "drawn in its alpha channel alone"
NEEDS_HEIF = "HEIC, which needs pillow-heif: pip install pillow-heif"
_OVER_PIXEL_LIMIT = "over Pillow's pixel limit"
_HEVC_BRANDS = {b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"hevm", b"hevs"}
_GENERAL_HEIF_BRANDS = {b"mif1", b"msf1"}
_AVIF_BRANDS = {b"avif", b"avis"}
_BARELY_VISIBLE = 16  # A channel whose values differ by no more than this, out of 255, looks blank.


class UnreadableImage(Exception):
    """An image that can't be used. The message is the cause, and names no path, since it is published."""


@contextmanager
def _as_unreadable() -> Iterator[None]:
    """Turn any error into `UnreadableImage`.

    Pillow's readers raise errors of every kind on a damaged file, and none may end an audit.
    """
    try:
        yield
    except UnreadableImage:
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage(_OVER_PIXEL_LIMIT) from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("empty or not an image") from error
    except MemoryError as error:
        raise UnreadableImage("too large for the memory") from error
    except Exception as error:
        raise UnreadableImage(getattr(error, "strerror", None) or "truncated or damaged") from error


@dataclass(frozen=True)
class Conversion:
    """How a sample's images become 8-bit RGB. It is the same for all of them, so that they stay comparable."""

    ranges: Mapping[Depth, Range] = field(default_factory=dict)
    """The values that become black and white. An 8-bit image needs none."""
    background: str | None = None
    """The colour behind transparent pixels. Without one, they show the colour that they hold."""

    def apply(self, image: Decoded) -> Image.Image:
        """Return the image as 8-bit RGB."""
        depth = depth_of(image)
        if isinstance(image, DeepColour):
            return self._as_rgb(_with_8_bits(image, self.ranges[depth]))
        if depth != "8-bit":
            return _scaled(values_of(image), self.ranges[depth]).convert("RGB")
        image = self._as_rgb(image)
        return _scaled(values_of(image), self.ranges[depth]) if depth in self.ranges else image

    def _as_rgb(self, image: Image.Image) -> Image.Image:
        """Return an image of 8 bits a channel as RGB, without its transparency."""
        with _as_unreadable():
            if is_transparent(image):
                image = self._opaque(image.convert("RGBA"))
            return image if image.mode == "RGB" else image.convert("RGB")

    def _opaque(self, image: Image.Image) -> Image.Image:
        """Return an RGBA image on the background. Without one, refuse it if dropping its alpha would blank it."""
        if self.background:
            return Image.alpha_composite(Image.new("RGBA", image.size, self.background), image)
        *colour_spreads, alpha_spread = (greatest - least for least, greatest in extremes_of(image))
        if max(colour_spreads) <= _BARELY_VISIBLE < alpha_spread:
            raise UnreadableImage(IN_ALPHA_ALONE)
        return image


def open_stored(stored: dict[str, Any] | None) -> IO[bytes]:
    """Open the file of an image as `datasets` stores it: its `bytes` if it has them, or else its `path`."""
    if stored is not None and stored["bytes"] is not None:
        return io.BytesIO(stored["bytes"])
    if stored is not None and stored["path"]:
        return xopen(stored["path"], "rb")
    raise UnreadableImage("missing")


def read_stored(stored: dict[str, Any] | None) -> bytes:
    """Return the bytes of the image's file."""
    with _as_unreadable(), open_stored(stored) as file:
        if file.seek(0, io.SEEK_END) > limits.MOST_IMAGE_BYTES:
            raise UnreadableImage(f"a file of over {limits.MOST_IMAGE_BYTES:,} bytes")
        file.seek(0)
        return file.read()


def decode(stored: dict[str, Any] | None) -> Decoded:
    """Return the image upright, with all of its bits and in its own mode."""
    content = read_stored(stored)
    with _as_unreadable():
        image = _from_array(content) if content.startswith(np.lib.format.MAGIC_PREFIX) else _from_file(content)
    if depth_of(image) == "float" and not np.isfinite(values_of(image)).all():
        raise UnreadableImage("holds NaN or infinite values")
    return image


def _from_array(content: bytes) -> DeepColour:
    """Return the image in the bytes of an .npy file, which is how `sources/arrays.py` stores deep colour."""
    values = np.load(io.BytesIO(content), allow_pickle=False)
    if values.shape[2:] != (3,) or values.dtype.kind not in "iuf" or values.size == 0:
        raise UnidentifiedImageError
    image = DeepColour(values)
    _check_size(*image.size)
    return image


def _from_file(content: bytes) -> Decoded:
    """Return the image in a file's bytes, loaded and upright."""
    image = _opened(content)
    _check_size(*image.size)
    is_deep_colour = hides_low_bytes(image, content)
    # Pillow seeks through the file to look for more frames, and remembers the answer. It is asked here so that a
    # failure makes the image unreadable now, and is not raised in a later caller.
    has_frames(image)
    _load_upright(image)
    return _with_16_bits(image, content) if is_deep_colour else image


def _opened(content: bytes) -> ImageFile.ImageFile:
    """Return the file opened by Pillow, with its pixels not yet loaded."""
    if not _is_heic(content):
        return Image.open(io.BytesIO(content))
    if not _can_read_heic():
        raise UnreadableImage(NEEDS_HEIF)
    return Image.open(io.BytesIO(content), formats=["HEIF"])


def _is_heic(content: bytes) -> bool:
    """Return whether the file is HEIF but not AVIF. Pillow reads AVIF by itself, and needs a plugin for the rest.

    Such a file starts with a box: its length in four bytes, `ftyp`, and then four-letter brands that name the format.
    """
    if content[4:8] != b"ftyp":
        return False
    main_brand = content[8:12]
    box = content[: int.from_bytes(content[:4])]
    is_avif = any(brand in box for brand in _AVIF_BRANDS)
    return main_brand in _HEVC_BRANDS or (main_brand in _GENERAL_HEIF_BRANDS and not is_avif)


@cache
def _can_read_heic() -> bool:
    """Return whether pillow-heif is installed and, if so, give Pillow its reader."""
    if find_spec("pillow_heif") is None:
        return False
    import_module("pillow_heif").register_heif_opener()
    return True


def _check_size(width: int, height: int) -> None:
    """Refuse an image that has too many pixels, or is too long and thin."""
    if width * height > limits.MOST_IMAGE_PIXELS:
        raise UnreadableImage(_OVER_PIXEL_LIMIT)
    if max(width, height) > limits.MOST_ELONGATED * min(width, height):
        raise UnreadableImage(f"one side is over {limits.MOST_ELONGATED} times the other")


def _load_upright(image: Image.Image) -> None:
    """Load the pixels, and turn them in place as the EXIF orientation says."""
    image.load()
    try:
        ImageOps.exif_transpose(image, in_place=True)
    except Exception:
        # Pillow turns the pixels, and then rewrites the EXIF data without the orientation. A malformed tag makes
        # that second step fail, which leaves an upright image whose metadata still asks for a turn. So that it is
        # not turned twice, the metadata is dropped, except for the entry that says which colour is transparent.
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}


def _with_16_bits(high_bytes: Image.Image, content: bytes) -> DeepColour:
    """Return the whole values of a 16-bit colour file, given the top 8 bits that Pillow loaded."""
    high = np.asarray(high_bytes.convert("RGB"), np.uint16)
    low_bytes = opened_for_low_bytes(content)
    if low_bytes is not None:
        _load_upright(low_bytes)
        values = 256 * high + np.asarray(low_bytes.convert("RGB"))
    elif high.max() > 64:  # It uses over 14 bits, so the top 8 show it well.
        values = 257 * high  # 257 × 255 is 65535, so white stays white.
    else:
        raise UnreadableImage("16-bit, but Pillow reads only the top 8, which are dark: save it as a 16-bit RGB PNG")
    alpha = high_bytes.convert("RGBA").getchannel("A") if is_transparent(high_bytes) else None
    return DeepColour(values, alpha=alpha, has_frames=has_frames(high_bytes))


def depth_of(image: Decoded) -> Depth:
    if isinstance(image, DeepColour):
        return "float" if image.values.dtype.kind == "f" else "integer"
    if image.mode == "F":
        return "float"
    return "integer" if image.mode.startswith("I") else "8-bit"


def values_of(image: Decoded) -> NDArray[Any]:
    return image.values if isinstance(image, DeepColour) else np.asarray(image)


def is_transparent(image: Decoded) -> bool:
    """Return whether some pixel is less than opaque."""
    if isinstance(image, DeepColour):
        return image.alpha is not None
    if not image.has_transparency_data:
        return False
    least_alpha, _ = extremes_of(image.convert("RGBA"))[3]
    return least_alpha < 255


def has_frames(image: Decoded) -> bool:
    """Return whether the image's file holds several frames. The preview that a phone's photo carries does not count."""
    if isinstance(image, DeepColour):
        return image.has_frames
    return image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)


def extremes_of(image: Image.Image) -> tuple[tuple[int, int], ...]:
    """Return the least and greatest level in each channel of a colour image."""
    extremes: Any = image.getextrema()
    return extremes


def _with_8_bits(image: DeepColour, black_and_white: Range) -> Image.Image:
    """Return the image scaled to 8 bits a channel, with its alpha channel if it has one."""
    if image.values.dtype == np.uint16 and black_and_white == (0, 65535):
        # Pillow keeps the top 8 bits of such a file, so these are the pixels that a model's own pipeline would see.
        scaled = Image.fromarray((image.values >> 8).astype(np.uint8))
    else:
        scaled = _scaled(image.values, black_and_white)
    if image.alpha is not None:
        scaled.putalpha(image.alpha)
    return scaled


def _scaled(values: NDArray[Any], black_and_white: Range) -> Image.Image:
    """Return the 8-bit image with the levels 255 × (value − black) / (white − black), clipped to 0–255 and rounded.

    `values` has the shape (height, width) or (height, width, 3). Pillow's own conversion would clip without scaling.
    """
    black, white = black_and_white
    levels = (values.astype(np.float64) - black) * (255 / (white - black))
    return Image.fromarray(np.round(levels.clip(0, 255)).astype(np.uint8))
