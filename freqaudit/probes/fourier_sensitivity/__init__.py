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
        return len(run) * self._budget(run)

    def rival_levels(self, run: Run) -> int:
        return 1

    def settings_for(self, images: int, effort: float) -> dict[str, Any]:
        """For the same passes, two directions of each range on many images tell more than many on a few."""
        return {"directions": min(3 * round(2 * effort), _MOST_DIRECTIONS)}

    def collect(self, run: Run) -> pd.DataFrame:
        schedule = random_schedule(run.shape, self.window, self._budget(run), run.generator("directions"))
        trials = range(sum(schedule.quotas))
        parts = (trials[start : start + _TRIALS_A_SWEEP] for start in trials[::_TRIALS_A_SWEEP])
        return pd.concat([run.sweep(self.measure, schedule=schedule, trials=part) for part in parts], ignore_index=True)

    def measure(self, batch: Batch, model: Classifier, schedule: Schedule, trials: range) -> Iterator[Columns]:
        """Adds each wave, with a random sign for each channel, and clips."""
        directions = schedule.directions(batch.positions, trials)
        bits = [rng.integers(0, 2, (len(trials), 3)) for rng in batch.generators(f"survey signs from {trials.start}")]
        signs = 2 * np.stack(bits, axis=1) - 1
        amplitudes = batch.on_device((self._norm(batch.shape) * signs).astype(np.float32))
        down, along = fourier.wave_factors(directions, batch.shape, model.device)
        # Rows of interleaved channels are the model's own layout, which saves rearranging every variant.
        rows = batch.images.permute(0, 2, 3, 1).flatten(2).contiguous()
        along = (along[..., None] * amplitudes[:, :, None, None]).flatten(3)
        outputs = model.each((_with_wave, rows, *factors) for factors in zip(down, along, strict=True))
        trial_by_trial = [batch.outcome(logits) | _lead(logits, batch) for logits in outputs]
        outcome = {name: torch.cat([own[name] for own in trial_by_trial]) for name in trial_by_trial[0]}
        u, v = directions.reshape(-1, 2).T.astype(np.int16)
        colour = ((signs[..., 1:] != signs[..., :1]) @ [2, 1]).ravel().astype(np.int8)  # Opposite signs look alike.
        yield {"batch_index": np.tile(np.arange(len(batch)), len(trials)), "u": u, "v": v, "colour": colour} | outcome

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.window, self._norm(SampleInfo.of(rows).shape))

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return self.summarize(rows)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, torch.Tensor]]:
        """Waves that this image was tried with, from coarse to fine, in a few of the random colours."""
        image, shape, norm = batch.images[0].cpu(), batch.shape, self._norm(batch.shape)
        tried = np.unique(rows[["u", "v"]].to_numpy(dtype=np.int64), axis=0)
        tried = tried[fourier.radius(tried[:, 0], tried[:, 1], shape).argsort()]
        shown = tried[np.unique(np.linspace(0, len(tried) - 1, _WAVES_SHOWN).round().astype(int))]
        for (u, v), wave, signs in zip(shown, fourier.waves(shown, shape), cycle(_SIGNS_SHOWN), strict=False):
            yield f"Wave of {u} down, {v} across", image + norm * torch.tensor(signs)[:, None, None] * wave

    def _budget(self, run: Run) -> int:
        available = len(directions_within(run.shape, self.window))
        return available if self.directions == "all" else min(self.directions, available)

    def _norm(self, shape: fourier.Shape) -> float:
        return self.norm or round((4.0 / 32 if min(shape) <= 64 else 15.7 / 224) * math.sqrt(math.prod(shape)), 9)


def _lead(logits: Tensor, batch: Batch) -> dict[str, Tensor]:
    """The label's logit less the best other. It is negative where the model is wrong."""
    if not batch.has_classes:
        return {}
    label = batch.labels[:, None]
    return {"lead": logits.gather(1, label)[:, 0] - logits.scatter(1, label, -torch.inf).amax(dim=1)}


def _with_wave(rows: Tensor, down: Tensor, along: Tensor) -> Tensor:
    return torch.baddbmm(rows, down, along).clamp_(0, 1).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
