"""human-filters: Geirhos, Medina Temme, Rauber, Schütt, Bethge and Wichmann (2018)."""

from collections import Counter
from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.nn.functional import interpolate

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier
from freqaudit_human_reference import people
from freqaudit_human_reference.categories import CATEGORIES, LACKS_THE_CLASSES, can_decide, category_of, decisions
from freqaudit_human_reference.curves import summarize_curves

SIDE = 224
_LUMA = (0.2125, 0.7154, 0.0721)
_BACKGROUND = 0.4423
_SMALLEST_SIDE = 168
_FEWEST_IN_A_CATEGORY, _FEWEST_IMAGES = 5, 20
_LEVELS = [("low-pass", sigma) for sigma in people.LOW_PASS] + [("high-pass", sigma) for sigma in people.HIGH_PASS][1:]


class HumanFilters(Probe):
    """Accuracy on grey images that are blurred, or stripped of their coarse shapes, beside people's.

    It uses those of the sample's images that belong to one of 16 everyday categories, such as dog or car.
    """

    name = "human-filters"
    cost = "15 passes for each image of the 16 categories"
    prompts = CATEGORIES

    def passes(self, run: Run) -> int:
        return 0 if _obstacle(run) else len(_LEVELS) * len(_categories(run))

    def collect(self, run: Run) -> pd.DataFrame:
        if obstacle := _obstacle(run):
            return pd.DataFrame({"obstacle": [obstacle]})
        return run.sweep(self.measure, categories=_categories(run))

    def measure(self, batch: Batch, model: Classifier, categories: dict[int, int]) -> Iterator[Columns]:
        if not (chosen := [index for index, position in enumerate(batch.positions) if position in categories]):
            return
        truth = np.array([categories[batch.positions[index]] for index in chosen])
        about = {"batch_index": chosen, "category": np.array(CATEGORIES)[truth]}
        variants = (_resized(own, model.input_shape) for own in _stimuli(batch.images[batch.on_device(chosen)], batch))
        for (kind, sigma), decision in zip(_LEVELS, decisions(model, variants), strict=True):
            yield about | {"filter": kind, "sigma": float(sigma), "right": decision == batch.on_device(truth)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return (
            Section(finding=f"Not measured: {rows['obstacle'][0]}.") if "obstacle" in rows else summarize_curves(rows)
        )

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        for (kind, sigma), right, images in zip(_LEVELS, rows["right"], _stimuli(batch.images, batch), strict=True):
            yield (f"{kind.capitalize()}, σ = {sigma:g}" if sigma else "Grey") + ": misread" * (not right), images[0]


def _obstacle(run: Run) -> str | None:
    if not can_decide(run.model):
        return LACKS_THE_CLASSES
    if not run.info.labelled:
        return "it needs labels"
    if min(run.shape) < _SMALLEST_SIDE:
        return f"people saw images of {SIDE} pixels, and these have {min(run.shape)}"
    if (count := len(_categories(run))) < _FEWEST_IMAGES:
        return (
            f"it needs {_FEWEST_IMAGES} images of everyday categories such as dog, bird or car, with "
            f"{_FEWEST_IN_A_CATEGORY} of each, and the sample has {count}"
        )
    return None


def _categories(run: Run) -> dict[int, int]:
    """By position, for the images of the categories that have enough."""
    of_label = {label: category_of(run.model.class_names[label]) for label in set(run.labels.tolist())}
    found = {place: own for place, label in enumerate(run.labels.tolist()) if (own := of_label[label]) is not None}
    counts = Counter(found.values())
    return {place: category for place, category in found.items() if counts[category] >= _FEWEST_IN_A_CATEGORY}


def _stimuli(images: Tensor, batch: Batch) -> Iterator[Tensor]:
    grey = (_resized(images, (SIDE, SIDE)).double() * batch.on_device(np.array(_LUMA))[:, None, None]).sum(dim=1)
    for kind, sigma in _LEVELS:
        changed = filtered(grey, batch.on_device(blur_matrix(sigma)), is_high_pass=kind == "high-pass")
        # The small step keeps rounding from taking a whole level off an image that was grey already.
        yield ((255 * changed.clamp(0, 1) + 1e-4).floor() / 255).float()[:, None].expand(-1, 3, -1, -1)


def filtered(grey: Tensor, blur: Tensor, *, is_high_pass: bool) -> Tensor:
    """Every pixel outside the image counts as the background."""
    blurred = blur @ (grey - _BACKGROUND) @ blur.T + _BACKGROUND
    detail = grey - blurred
    return detail - detail.mean(dim=(-2, -1), keepdim=True) + _BACKGROUND if is_high_pass else blurred


@cache
def blur_matrix(sigma: float) -> fourier.Floats:
    return gaussian_filter1d(np.eye(SIDE), sigma, axis=0, mode="constant", truncate=4) if sigma else np.eye(SIDE)


def _resized(images: Tensor, shape: fourier.Shape) -> Tensor:
    return (
        images if images.shape[2:] == shape else interpolate(images, shape, mode="bicubic", antialias=True).clamp(0, 1)
    )
