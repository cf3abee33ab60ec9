"""The one place where a stored image becomes 8-bit RGB."""

import io
from typing import Any

import numpy as np
from datasets.utils.file_utils import xopen
from PIL import Image, ImageOps, UnidentifiedImageError

from freqaudit.limits import MOST_ELONGATED, MOST_IMAGE_PIXELS


class UnreadableImage(Exception):
    """The message is the cause. It names no path, since it is published with the results."""


def decode(stored: dict[str, Any] | None) -> Image.Image:
    if stored is None or not (stored["bytes"] is not None or stored["path"]):
        raise UnreadableImage("missing")
    try:
        with io.BytesIO(stored["bytes"]) if stored["bytes"] is not None else xopen(stored["path"], "rb") as file:
            image = Image.open(file)
            if image.width * image.height > MOST_IMAGE_PIXELS:
                raise UnreadableImage("over Pillow's pixel limit")
            if max(image.size) > MOST_ELONGATED * min(image.size):
                raise UnreadableImage(f"one side is over {MOST_ELONGATED} times the other")
            ImageOps.exif_transpose(image, in_place=True)  # Loads it, too.
    except (Image.DecompressionBombError, Image.DecompressionBombWarning) as error:
        raise UnreadableImage("over Pillow's pixel limit") from error
    except UnidentifiedImageError as error:
        raise UnreadableImage("empty or not an image") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise UnreadableImage(getattr(error, "strerror", None) or "truncated or damaged") from error
    return image if image.mode == "RGB" else _to_eight_bits(image).convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep images, where it should scale them."""
    if not image.mode.startswith(("I", "F")):
        return image
    white = 1 if image.mode == "F" else 65535
    values = np.asarray(image, dtype=np.float64)
    if not (values.min() >= 0 and values.max() <= white):
        raise UnreadableImage(f"mode {image.mode} with values outside 0 to {white}")
    return Image.fromarray(np.round(values * (255 / white)).astype(np.uint8))
