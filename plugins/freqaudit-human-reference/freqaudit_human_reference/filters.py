"""The probe human-filters, after Geirhos, Medina Temme, Rauber, Schütt, Bethge and Wichmann (2018)."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn.functional import interpolate

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier, verdicts
from freqaudit_human_reference import people
from freqaudit_human_reference.categories import CATEGORIES, LACKS_THE_CLASSES, can_decide, category_of, decisions
from freqaudit_human_reference.curves import summarize_curves

SIDE = 224
"""The side of the images that people saw, in pixels."""
_LUMA = (0.2125, 0.7154, 0.0721)  # The weights of red, green and blue in grey.
_BACKGROUND = 0.4423  # The grey beyond an image's edges, and the mean of a high-pass image.
_SMALLEST_SIDE = 168
_FEWEST_IN_A_CATEGORY = 5
_FEWEST_IMAGES = 20


class _Level(NamedTuple):
    """One filter at one strength."""

    kind: str
    sigma: float


# Both curves start from the unfiltered image, which is measured once: as the low-pass filter with a σ of 0.
_LEVELS = [
    *(_Level("low-pass", sigma) for sigma in people.LOW_PASS),
    *(_Level("high-pass", sigma) for sigma in people.HIGH_PASS if sigma != math.inf),
]


class HumanFilters(Probe):
    """Accuracy on grey images that are blurred, or stripped of their coarse shapes, beside people's.

    It uses those of the sample's images that belong to one of 16 everyday categories, such as dog or car.
    """

    name = "human-filters"
    cost = "15 passes for each image of the 16 categories"
    prompts = CATEGORIES

    def passes(self, run: Run) -> int:
        if _obstacle(run):
            return 0
        return len(_LEVELS) * len(_categories_by_position(run))

    def collect(self, run: Run) -> pd.DataFrame:
        """Return a row for each usable image and level, or one row that says why there are none."""
        obstacle = _obstacle(run)
        if obstacle:
            return pd.DataFrame({"obstacle": [obstacle]})
        return run.sweep(self.measure, categories=_categories_by_position(run))

    def measure(self, batch: Batch, model: Classifier, categories: dict[int, int]) -> Iterator[Columns]:
        """Yield rows for the batch's usable images. `categories` has the category of each, by its position."""
        usable = [index for index, position in enumerate(batch.positions) if position in categories]
        if not usable:
            return
        true_categories = np.array([categories[batch.positions[index]] for index in usable])
        stimuli = _stimuli(batch.images[batch.on_device(usable)], batch)
        variants = (_resized(images, model.input_shape) for images in stimuli)
        for level, decision in zip(_LEVELS, decisions(model, variants), strict=True):
            yield {
                "batch_index": usable,
                "category": np.array(CATEGORIES)[true_categories],
                "filter": level.kind,
                "sigma": float(level.sigma),
                "right": decision == batch.on_device(true_categories),
            }

    def summarize(self, rows: pd.DataFrame) -> Section:
        if "obstacle" in rows:
            return Section(finding=f"Not measured: {rows['obstacle'][0]}.")
        return summarize_curves(rows)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        endings = verdicts(rows.rename(columns={"right": "correct"}))
        for level, ending, images in zip(_LEVELS, endings, _stimuli(batch.images, batch), strict=True):
            if level.sigma == 0:
                yield f"Grey{ending}", images[0]
            else:
                yield f"{level.kind.capitalize()}, σ = {level.sigma:g}{ending}", images[0]


def _obstacle(run: Run) -> str | None:
    """Return why the probe can't measure this model on this sample, or None if it can."""
    if not can_decide(run.model):
        return LACKS_THE_CLASSES
    if not run.info.labelled:
        return "it needs labels"
    if min(run.shape) < _SMALLEST_SIDE:
        return f"people saw images of {SIDE} pixels, and these have {min(run.shape)}"
    usable_images = len(_categories_by_position(run))
    if usable_images < _FEWEST_IMAGES:
        return (
            f"it needs {_FEWEST_IMAGES} images of everyday categories such as dog, bird or car, with "
            f"{_FEWEST_IN_A_CATEGORY} of each, and the sample has {usable_images}"
        )
    return None


def _categories_by_position(run: Run) -> dict[int, int]:
    """Return the category of each image that has one, unless that category has too few images."""
    labels = run.labels.tolist()
    category_of_label = {label: category_of(run.model.class_names[label]) for label in set(labels)}
    categories = [category_of_label[label] for label in labels]
    counts = Counter(categories)
    return {
        position: category
        for position, category in enumerate(categories)
        if category is not None and counts[category] >= _FEWEST_IN_A_CATEGORY
    }


def _stimuli(images: Tensor, batch: Batch) -> Iterator[Tensor]:
    """Yield the images at each level as people saw theirs: grey, 224 pixels square, and rounded down to 8 bits."""
    luma = batch.on_device(np.array(_LUMA))[:, None, None]
    grey = (_resized(images, (SIDE, SIDE)).double() * luma).sum(dim=1)
    for level in _LEVELS:
        changed = filtered(grey, batch.on_device(blur_matrix(level.sigma)), is_high_pass=level.kind == "high-pass")
        # An image that was grey already may come out just under its 8-bit levels. The 1e-4 keeps it from losing one.
        at_8_bits = (255 * changed.clamp(0, 1) + 1e-4).floor() / 255
        yield at_8_bits.float()[:, None].expand(-1, 3, -1, -1)


def filtered(grey: Tensor, blur: Tensor, *, is_high_pass: bool) -> Tensor:
    """Return the images x after a filter of Geirhos et al. (2018), for the blur matrix B and the background b.

    The low-pass image is B (x − b) Bᵀ + b, so that every pixel outside the image counts as the background.
    The high-pass image is x less the low-pass one, shifted to a mean of b.
    """
    blurred = blur @ (grey - _BACKGROUND) @ blur.T + _BACKGROUND
    if not is_high_pass:
        return blurred
    detail = grey - blurred
    return detail - detail.mean(dim=(-2, -1), keepdim=True) + _BACKGROUND


@cache
def blur_matrix(sigma: float) -> fourier.Floats:
    """Return the matrix that blurs a column of 224 pixels with a Gaussian of σ pixels, with zeros beyond its ends."""
    identity = np.eye(SIDE)
    if sigma == 0:
        return identity
    return gaussian_filter1d(identity, sigma, axis=0, mode="constant", truncate=4)


def _resized(images: Tensor, shape: fourier.Shape) -> Tensor:
    if images.shape[2:] == shape:
        return images
    return interpolate(images, shape, mode="bicubic", antialias=True).clamp(0, 1)
