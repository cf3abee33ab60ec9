"""Makes the pictures for report.html: what a probe found, what it does to an image, and which it flips most."""

import io
from contextlib import suppress
from itertools import islice

import pandas as pd
from PIL import Image
from torch import Tensor

from freqaudit.base.digests import digest
from freqaudit.base.errors import NeedsClassesError
from freqaudit.contract.probe import Probe
from freqaudit.contract.rows import SampleInfo
from freqaudit.contract.section import Section
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.report.examples import Example, flipped_images

_IMAGES = 2
_MOST_VARIANTS = 24
_LARGEST_SIDE = 384
_THUMBNAIL_SIDE = 128


def pictures(probe: Probe, rows: pd.DataFrame, section: Section, run: StoredRun) -> list[Example]:
    if rows.empty or "id" not in rows or not ({"class_name", "clean_correct"} <= set(rows.columns) or "apart" in rows):
        return []
    pixels = run.sample.pixels
    positions = {pixels.sample.id(position): position for position in range(len(pixels.sample))}

    def load(image_id: int | str) -> Tensor:
        return pixels.load([positions[image_id]])[0].cpu()

    exhibits = islice(probe.exhibits(run, rows, section), _MOST_VARIANTS)
    examples = [Example(probe.name, "exhibit", title, caption, _exact(image)) for title, caption, image in exhibits]
    seed, right = SampleInfo.of(rows).seed, rows.loc[rows.get("clean_correct", slice(None)), "id"].unique().tolist()
    for image_id in sorted(right, key=lambda image_id: digest(seed, image_id, "example"))[:_IMAGES]:
        own = rows[rows["id"] == image_id]
        variants = []
        with suppress(*[KeyError, NeedsClassesError] * (not run.info.has_classes)):  # Its captions may need classes.
            variants = list(islice(probe.illustrate(run.batch([positions[image_id]]), own), _MOST_VARIANTS))
        if variants:
            unchanged = ": ".join(["Unchanged", *own.get("class_name", [])[:1]])
            for caption, image in [(unchanged, load(image_id)), *variants]:
                examples.append(Example(probe.name, "variant", str(image_id), caption, _exact(image)))
    for image_id in flipped_images(rows).index.tolist():
        examples.append(Example(probe.name, "thumbnail", str(image_id), "", _thumbnail(load(image_id))))
    return examples


def _exact(image: Tensor) -> bytes:
    """Cropped and lossless, since resizing or JPEG would change the very frequencies on show."""
    top, left = (max(0, side - _LARGEST_SIDE) // 2 for side in image.shape[1:])
    return _webp(_picture(image[:, top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE]), lossless=True, quality=0)


def _thumbnail(image: Tensor) -> bytes:
    picture = _picture(image)
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return _webp(picture, lossless=False, quality=85)


def _picture(image: Tensor) -> Image.Image:
    return Image.fromarray((255 * image.detach().clamp(0, 1)).round().byte().permute(1, 2, 0).cpu().numpy())


def _webp(picture: Image.Image, *, lossless: bool, quality: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", lossless=lossless, quality=quality, method=1)
    return file.getvalue()
