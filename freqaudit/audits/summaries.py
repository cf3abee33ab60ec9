"""Turns a probe's rows into its section, its files, and its pictures for report.html."""

import io
from dataclasses import dataclass
from itertools import islice
from typing import Any

import pandas as pd
from PIL import Image
from torch import Tensor

from freqaudit.base.digests import digest
from freqaudit.base.errors import NeedsClassesError
from freqaudit.contract.probe import Probe, section_of
from freqaudit.contract.rows import SampleInfo
from freqaudit.contract.section import Section
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.report.examples import Example, flipped_images
from freqaudit.report.report import probe_files

_PANDAS_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
_IMAGES_TO_ILLUSTRATE = 2
_MOST_PICTURES = 24
"""The limit on a probe's exhibits, and also on its variants of any one image."""
_LARGEST_SIDE = 384
_THUMBNAIL_SIDE = 128


@dataclass(frozen=True)
class Summary:
    """All that is made of one probe's rows."""

    section: Section
    shared_settings: dict[str, Any]
    files: dict[str, bytes]
    """Its rows and figures, by their paths in the run's folder."""
    examples: list[Example]
    needs_classes: bool = False


def summarize(probe: Probe, rows: pd.DataFrame, run: StoredRun, *, with_files: bool, with_pictures: bool) -> Summary:
    """Return the summary of a probe that measured these rows."""
    section = section_of(probe, _copy_for_a_probe(rows))
    files = probe_files(probe.name, section, rows) if with_files else {}
    examples = _pictures(probe, rows, section, run) if with_pictures else []
    return Summary(section, probe.shared_settings(_copy_for_a_probe(rows)), files, examples)


def summary_without_classes(probe: Probe, rows: pd.DataFrame, *, with_files: bool) -> Summary:
    """Return the summary of a probe that could not run, since the model is a backbone without labels."""
    section = Section(finding="Not measured: it needs classes, which a backbone has only with a labelled dataset.")
    files = probe_files(probe.name, section, rows) if with_files else {}
    return Summary(section, shared_settings={}, files=files, examples=[], needs_classes=True)


def _copy_for_a_probe(rows: pd.DataFrame) -> pd.DataFrame:
    """Return rows that a probe may change without changing those that are stored."""
    return rows.copy(deep=not _PANDAS_COPIES_ON_WRITE)


def _pictures(probe: Probe, rows: pd.DataFrame, section: Section, run: StoredRun) -> list[Example]:
    """Return what the probe found, what it does to a few images, and the images that it flips most."""
    if not _are_of_sampled_images(rows):
        return []
    sample = run.context.pixels.sample
    positions = {sample.id(position): position for position in range(len(sample))}

    examples = []
    for title, caption, image in islice(probe.exhibits(run, rows, section), _MOST_PICTURES):
        examples.append(Example(probe.name, "exhibit", title, caption, _exact_picture(image)))
    for image_id in _images_to_illustrate(rows):
        for caption, image in _variants(probe, rows[rows["id"] == image_id], run, positions[image_id]):
            examples.append(Example(probe.name, "variant", str(image_id), caption, _exact_picture(image)))
    for image_id in flipped_images(rows).index.tolist():
        thumbnail = _thumbnail(_unchanged_image(run, positions[image_id]))
        examples.append(Example(probe.name, "thumbnail", str(image_id), "", thumbnail))
    return examples


def _are_of_sampled_images(rows: pd.DataFrame) -> bool:
    """Return whether the rows have the columns that the engine adds in a sweep over the sample."""
    if rows.empty or "id" not in rows:
        return False
    # The engine adds "apart" for a backbone without labels, and the other two for a model with classes.
    return "apart" in rows or ("class_name" in rows and "clean_correct" in rows)


def _images_to_illustrate(rows: pd.DataFrame) -> list[int | str]:
    """Return the ids of a few random images, among those that the model gets right if it has classes."""
    seed = SampleInfo.of(rows).seed
    if "clean_correct" in rows:
        rows = rows.loc[rows["clean_correct"]]
    shuffled = sorted(rows["id"].unique().tolist(), key=lambda image_id: digest(seed, image_id, "example"))
    return shuffled[:_IMAGES_TO_ILLUSTRATE]


def _variants(probe: Probe, rows: pd.DataFrame, run: StoredRun, position: int) -> list[tuple[str, Tensor]]:
    """Return one image and what the probe makes of it, each with a caption. Empty if the probe shows nothing."""
    try:
        variants = list(islice(probe.illustrate(run.batch([position]), rows), _MOST_PICTURES))
    except (KeyError, NeedsClassesError):
        if run.info.has_classes:
            raise
        return []  # The probe's captions need classes, which a backbone without labels lacks.
    if not variants:
        return []
    caption = f"Unchanged: {rows['class_name'].iloc[0]}" if "class_name" in rows else "Unchanged"
    return [(caption, _unchanged_image(run, position)), *variants]


def _unchanged_image(run: StoredRun, position: int) -> Tensor:
    return run.context.pixels.load([position])[0].cpu()


def _exact_picture(image: Tensor) -> bytes:
    """Return the image's centre as lossless WebP, since resizing or JPEG would change the very frequencies on show."""
    _, height, width = image.shape
    top = max(0, height - _LARGEST_SIDE) // 2
    left = max(0, width - _LARGEST_SIDE) // 2
    centre = image[:, top : top + _LARGEST_SIDE, left : left + _LARGEST_SIDE]
    return _as_webp(_as_pil_image(centre), lossless=True, quality=0)


def _thumbnail(image: Tensor) -> bytes:
    picture = _as_pil_image(image)
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    return _as_webp(picture, lossless=False, quality=85)


def _as_pil_image(image: Tensor) -> Image.Image:
    levels = (255 * image.detach().clamp(0, 1)).round().byte()
    return Image.fromarray(levels.permute(1, 2, 0).cpu().numpy())


def _as_webp(picture: Image.Image, *, lossless: bool, quality: int) -> bytes:
    file = io.BytesIO()
    picture.save(file, "WEBP", lossless=lossless, quality=quality, method=1)
    return file.getvalue()
