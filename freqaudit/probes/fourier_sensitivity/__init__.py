"""fourier-sensitivity: Tsuzuku and Sato (2019); Yin, Gontijo Lopes, Shlens, Cubuk and Gilmer (2019)."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, SampleInfo, Section, fourier
from freqaudit.probes.fourier_sensitivity.directions import Schedule, directions_within, random_schedule
from freqaudit.probes.fourier_sensitivity.summary import summarize_waves

_MOST_DIRECTIONS = 100_000
_WAVES_SHOWN = 7
_SIGNS_SHOWN = ((1, 1, 1), (1, -1, 1), (1, 1, -1), (1, -1, -1))
_TRIALS_A_SWEEP = 48  # An image's rows are stored when a sweep is done with it, so many trials take several sweeps.


class FourierSensitivity(Probe):
    """How often one added wave makes the model wrong, for each frequency and orientation.

    Each image is tried with its own few directions, and the heat map is estimated from all of them.
    """

    name = "fourier-sensitivity"
    cost = "one pass for each image and direction; directions=all is 25,089 an image at 224 pixels"
    demo_settings = {"directions": 9}
    callback_settings = {"directions": 6}

    directions: Annotated[int, Field(ge=3, le=_MOST_DIRECTIONS)] | Literal["all"] = 15
    """How many directions to try on each image, or all for the published protocol."""
    window: int | None = Field(None, ge=1)
    """Use only directions with |u| and |v| up to this. The published ImageNet map has 31."""
    norm: float | None = Field(None, gt=0)
    """The wave's L2 length in each channel. By default 4 at 32 pixels and 15.7 at 224, scaled to the size."""

    def resolve(self, run: Run) -> Self:
        return self.model_copy(update={"norm": self._norm(run.shape)})

    def passes(self, run: Run) -> int:
        return len(run) * self._directions_an_image(run)

    def rival_levels(self, run: Run) -> int:
        return 1  # Each headline is a plain rate, and not the worst of several.

    def settings_for(self, images: int, effort: float) -> dict[str, Any]:
        """Return settings that try each image with two directions from each of the three ranges, times the effort.

        A few directions on many images tell more than many directions on a few images.
        """
        return {"directions": min(3 * round(2 * effort), _MOST_DIRECTIONS)}

    def collect(self, run: Run) -> pd.DataFrame:
        count = self._directions_an_image(run)
        schedule = random_schedule(run.shape, self.window, count, run.generator("directions"))
        trials = range(sum(schedule.quotas))
        parts = [
            run.sweep(self.measure, schedule=schedule, trials=trials[start : start + _TRIALS_A_SWEEP])
            for start in trials[::_TRIALS_A_SWEEP]
        ]
        return pd.concat(parts, ignore_index=True)

    def measure(self, batch: Batch, model: Classifier, schedule: Schedule, trials: range) -> Iterator[Columns]:
        """Add each trial's wave, with a random sign for each channel, and yield a row for each trial and image."""
        # Each array here starts with the axes trial × image. After those, `directions` has (u, v), `signs` and
        # `amplitudes` have the channel, `down` is H × 2 and `along` is 2 × W. A wave is `down @ along`.
        directions = schedule.directions(batch.positions, trials)
        signs = _random_signs(batch, trials)
        amplitudes = batch.on_device((self._norm(batch.shape) * signs).astype(np.float32))
        down, along = fourier.wave_factors(directions, batch.shape, model.device)
        # Rows of interleaved channels are the model's own layout, which saves rearranging every variant.
        pixel_rows = batch.images.permute(0, 2, 3, 1).flatten(2).contiguous()
        along_in_colour = (along[..., None] * amplitudes[:, :, None, None]).flatten(3)  # Trial × image × 2 × 3W.
        variants = ((_with_wave, pixel_rows, *factors) for factors in zip(down, along_in_colour, strict=True))
        by_trial = [batch.outcome(outputs) | _lead(outputs, batch) for outputs in model.each(variants)]

        u, v = directions.reshape(-1, 2).T.astype(np.int16)
        batch_index = np.tile(np.arange(len(batch)), len(trials))
        results = {column: torch.cat([trial[column] for trial in by_trial]) for column in by_trial[0]}
        yield {"batch_index": batch_index, "u": u, "v": v, "colour": _colours(signs)} | results

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.window, self._norm(SampleInfo.of(rows).shape))

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return self.summarize(rows)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, torch.Tensor]]:
        """Yield waves that this image was tried with, from coarse to fine, in a few of the random colours."""
        image = batch.images[0].cpu()
        shape = batch.shape
        norm = self._norm(shape)
        tried = np.unique(rows[["u", "v"]].to_numpy(dtype=np.int64), axis=0)
        tried = tried[fourier.radius(tried[:, 0], tried[:, 1], shape).argsort()]
        evenly_spaced = np.unique(np.linspace(0, len(tried) - 1, _WAVES_SHOWN).round().astype(int))
        shown = tried[evenly_spaced]
        for (u, v), wave, signs in zip(shown, fourier.waves(shown, shape), cycle(_SIGNS_SHOWN), strict=False):
            yield f"Wave of {u} down, {v} across", image + norm * torch.tensor(signs)[:, None, None] * wave

    def _directions_an_image(self, run: Run) -> int:
        available = len(directions_within(run.shape, self.window))
        return available if self.directions == "all" else min(self.directions, available)

    def _norm(self, shape: fourier.Shape) -> float:
        """Return the wave's L2 length in each channel.

        The published lengths are 4 at 32 pixels and 15.7 at 224. The default scales the first to images of up to 64
        pixels and the second to larger ones, so that the wave keeps its amplitude.
        """
        if self.norm is not None:
            return self.norm
        norm_over_side = 4.0 / 32 if min(shape) <= 64 else 15.7 / 224
        return round(norm_over_side * math.sqrt(math.prod(shape)), 9)


def _random_signs(batch: Batch, trials: range) -> fourier.Ints:
    """Return 1 or -1, by trial, image and channel."""
    bits = [rng.integers(0, 2, (len(trials), 3)) for rng in batch.generators(f"survey signs from {trials.start}")]
    return 2 * np.stack(bits, axis=1) - 1


def _colours(signs: fourier.Ints) -> fourier.Ints:
    """Return the colour, from 0 to 3, of the stripes that each set of three signs makes, as a flat array.

    Its two bits say whether green's sign and blue's differ from red's. Negating all three only moves the stripes.
    """
    differs_from_red = signs[..., 1:] != signs[..., :1]
    return (differs_from_red @ [2, 1]).ravel().astype(np.int8)


def _lead(outputs: Tensor, batch: Batch) -> dict[str, Tensor]:
    """Return the column `lead`: the label's logit less the best other, which is negative where the model is wrong."""
    if not batch.has_classes:
        return {}
    label = batch.labels[:, None]
    return {"lead": outputs.gather(1, label)[:, 0] - outputs.scatter(1, label, -torch.inf).amax(dim=1)}


def _with_wave(pixel_rows: Tensor, down: Tensor, along: Tensor) -> Tensor:
    """Return `pixel_rows + down @ along`, clipped, as NCHW images. `pixel_rows` is N × H × 3W."""
    return torch.baddbmm(pixel_rows, down, along).clamp_(0, 1).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
