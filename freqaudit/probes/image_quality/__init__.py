"""image-quality: what frequency bias costs on the images that people really have."""

import io
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field, ValidationInfo, field_validator, model_validator
from scipy.ndimage import gaussian_filter1d
from torch import Tensor

from freqaudit import Batch, PerturbationProbe, RowsByImage, Run, Section, verdicts
from freqaudit.probes.image_quality.summary import KINDS, level_in_words, summarize_levels


class ImageQuality(PerturbationProbe):
    """The accuracy that is left under JPEG compression, shrinking, blur and noise."""

    name = "image-quality"
    cost = "one pass for each image and level: 12 by default"
    callback_settings = {"jpeg": (30,), "shrink": (2,), "blur": (1,), "noise": (10,)}

    jpeg: tuple[Annotated[int, Field(ge=1, le=100)], ...] = (75, 30, 10)
    """JPEG qualities. Of each kind, the middle level goes into the section's table."""
    shrink: tuple[Annotated[float, Field(gt=1)], ...] = (1.5, 2, 4)
    """Factors by which the image is shrunk, and then enlarged again."""
    blur: tuple[Annotated[float, Field(gt=0, le=100)], ...] = (0.5, 1, 2)
    """Standard deviations of a Gaussian blur, in pixels."""
    noise: tuple[Annotated[float, Field(gt=0)], ...] = (5, 10, 20)
    """Standard deviations of Gaussian noise, in grey levels of 255."""

    @field_validator(*KINDS, mode="before")
    @classmethod
    def _split_text(cls, levels: Any) -> Any:
        if levels is None:
            return ()
        return levels.split(",") if isinstance(levels, str) else levels

    @field_validator(*KINDS)
    @classmethod
    def _mildest_first(cls, levels: tuple[float, ...], info: ValidationInfo) -> tuple[float, ...]:
        higher_is_milder = info.field_name == "jpeg"
        return tuple(sorted(set(levels), reverse=higher_is_milder))

    @model_validator(mode="after")
    def _check_for_a_level(self) -> Self:
        if not any(getattr(self, kind) for kind in KINDS):
            raise ValueError("it needs at least one level")
        return self

    def passes(self, run: Run) -> int:
        return len(run) * sum(len(getattr(self, kind)) for kind in KINDS)

    def rival_levels(self, run: Run) -> int:
        return 1  # Each headline is the rate at one level, and not the worst of several.

    def perturb(self, batch: Batch) -> Iterator[tuple[dict[str, Any], Tensor]]:
        """Yield the images at each level of each kind of change, in the order of `KINDS`."""
        pictures = [Image.fromarray(pixels) for pixels in batch.pixels]
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for kind, change in (("jpeg", _compressed), ("shrink", _shrunk)):
                for level in getattr(self, kind):
                    pixels = np.stack(list(pool.map(partial(change, level), pictures)))
                    yield {"kind": kind, "level": float(level)}, batch.on_device(pixels).permute(0, 3, 1, 2) / 255
        for sigma in self.blur:
            down, along = (batch.on_device(_blur_matrix(side, sigma)) for side in batch.shape)
            yield {"kind": "blur", "level": float(sigma)}, down @ batch.images @ along.T
        # Each image's noise is drawn once and scaled for each level, so that the levels differ only in strength.
        draws = [rng.standard_normal((3, *batch.shape), np.float32) for rng in batch.generators("image noise")]
        noise = batch.on_device(np.stack(draws))
        for sigma in self.noise:
            yield {"kind": "noise", "level": float(sigma)}, batch.images.add(noise, alpha=sigma / 255).clamp_(0, 1)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, Tensor]]:
        for (level, images), verdict in zip(self.perturb(batch), verdicts(rows), strict=True):
            yield f"With {level_in_words(level['kind'], level['level'])}{verdict}", images[0]

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_levels(RowsByImage(rows, "kind", "level"))

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return summarize_levels(RowsByImage(rows, "kind", "level"))


def _compressed(quality: int, picture: Image.Image) -> NDArray[np.uint8]:
    """Return the picture's pixels after JPEG compression."""
    file = io.BytesIO()
    picture.copy().save(file, "JPEG", quality=quality, subsampling="4:2:0")
    return np.asarray(Image.open(file))


def _shrunk(factor: float, picture: Image.Image) -> NDArray[np.uint8]:
    """Return the picture's pixels after shrinking it by `factor` and enlarging it again."""
    smaller = [max(1, round(side / factor)) for side in picture.size]
    return np.asarray(picture.resize(smaller, Image.Resampling.BICUBIC).resize(picture.size, Image.Resampling.BICUBIC))


@lru_cache(maxsize=16)
def _blur_matrix(side: int, sigma: float) -> NDArray[np.float32]:
    """Return the matrix that blurs a column of `side` pixels when it multiplies it from the left."""
    return gaussian_filter1d(np.eye(side, dtype=np.float32), sigma, axis=0, mode="reflect", truncate=4)
