"""The one place where a stored image becomes 8-bit RGB."""

import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any, Literal

import numpy as np
from datasets.utils.file_utils import xopen
from PIL import Image, ImageOps, UnidentifiedImageError

from freqaudit.base.limits import MOST_ELONGATED, MOST_IMAGE_PIXELS

Depth = Literal["8-bit", "integer", "float"]
Range = tuple[float, float]

IN_ALPHA_ALONE = "drawn in its alpha channel alone"
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftyphevc", b"ftypheim", b"ftypheis")
_BARELY_VISIBLE = 16  # Grey levels.


class UnreadableImage(Exception):
    """The message is the cause. It names no path, since it is published with the results."""


@dataclass(frozen=True)
class Conversion:
    """How a sample's images become 8-bit RGB. It is the same for all of them, so that they stay comparable."""

    ranges: Mapping[Depth, Range] = field(default_factory=dict)
    """The values that become black and white. An 8-bit image needs none."""
    background: str | None = None
    """The colour behind transparent pixels. Without one, they show the colour that they hold."""

    def apply(self, image: Image.Image) -> Image.Image:
        if (depth := depth_of(image)) != "8-bit":
            return _scaled(image, self.ranges[depth]).convert("RGB")
        if is_transparent(image):
            image = self._opaque(image.convert("RGBA"))
        image = image if image.mode == "RGB" else image.convert("RGB")
        return _scaled(image, self.ranges[depth]) if depth in self.ranges else image

    def _opaque(self, image: Image.Image) -> Image.Image:
        if self.background:
            return Image.alpha_composite(Image.new("RGBA", image.size, self.background), image)
        *colours, alpha = (high - low for low, high in extremes_of(image))
        if max(colours) <= _BARELY_VISIBLE < alpha:
            raise UnreadableImage(IN_ALPHA_ALONE)
        return image


def open_stored(stored: dict[str, Any] | None) -> IO[bytes]:
    if stored is None or not (stored["bytes"] is not None or stored["path"]):
        raise UnreadableImage("missing")
    return io.BytesIO(stored["bytes"]) if stored["bytes"] is not None else xopen(stored["path"], "rb")


def decode(stored: dict[str, Any] | None) -> Image.Image:
    """Upright, and in its own mode."""
    try:
        with open_stored(stored) as file:
            is_heic = file.read(12)[4:] in _HEIC_BRANDS
            if is_heic and not _can_read_heic():
                raise UnreadableImage("HEIC, which needs pillow-heif: pip install pillow-heif")
            file.seek(0)
            image = Image.open(file)
            if image.width * image.height > MOST_IMAGE_PIXELS:
                raise UnreadableImage("over Pillow's pixel limit")
            if max(image.size) > MOST_ELONGATED * min(image.size):
                raise UnreadableImage(f"one side is over {MOST_ELONGATED} times the other")
            has_frames(image)  # Pillow needs the open file to tell, and then remembers.
            ImageOps.exif_transpose(image, in_place=True)  # Loads it, too.
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage("over Pillow's pixel limit") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("empty or not an image") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or "truncated or damaged") from error
    if image.mode == "F" and not np.isfinite(np.asarray(image)).all():
        raise UnreadableImage("holds NaN or infinite values")
    return image


@cache
def _can_read_heic() -> bool:
    if found := find_spec("pillow_heif"):
        import_module("pillow_heif").register_heif_opener()
    return found is not None


def depth_of(image: Image.Image) -> Depth:
    return "float" if image.mode == "F" else "integer" if image.mode.startswith("I") else "8-bit"


def is_transparent(image: Image.Image) -> bool:
    return image.has_transparency_data and extremes_of(image.convert("RGBA"))[3][0] < 255


def has_frames(image: Image.Image) -> bool:
    """A phone's JPEG often carries a preview or a depth map, which is no frame."""
    return image.format not in ("MPO", "HEIF") and getattr(image, "is_animated", False)


def extremes_of(image: Image.Image) -> tuple[tuple[int, int], ...]:
    """The least and greatest level in each channel of a colour image."""
    extremes: Any = image.getextrema()
    return extremes


def _scaled(image: Image.Image, values: Range) -> Image.Image:
    """Pillow's own conversion clips deep images, where it should scale them."""
    black, white = values
    levels = (np.asarray(image, dtype=np.float64) - black) * (255 / (white - black))
    return Image.fromarray(np.round(levels.clip(0, 255)).astype(np.uint8))
