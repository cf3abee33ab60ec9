"""fourier-sensitivity: Tsuzuku and Sato (2019); Yin, Gontijo Lopes, Shlens, Cubuk and Gilmer (2019)."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from freqaudit import Batch, Classifier, Columns, Probe, Run, SampleInfo, Section, fourier
from freqaudit.probes.fourier_sensitivity.directions import Schedule, directions_within, random_schedule
from freqaudit.probes.fourier_sensitivity.peaks import harmonics, marked, weigh
from freqaudit.probes.fourier_sensitivity.summary import summarize_waves

_MOST_DIRECTIONS = 100_000
_RESERVE_ONE_IN = 8
_WAVES_SHOWN = 7
_SIGNS_SHOWN = ((1, 1, 1), (1, -1, 1), (1, 1, -1), (1, -1, -1))
_TRIALS_FOR_A_SUSPECT = {"screening": 12, "confirming": 60}
_TRIALS_A_SWEEP = 48  # An image's rows are stored when a sweep is done with it, so many trials take several sweeps.


class FourierSensitivity(Probe):
    """How often one added wave makes the model wrong, for each frequency and orientation.

    Each image is tried with its own few directions, and the heat map is estimated from all of them. An eighth
    of the tries go to suspected peaks and to the harmonics of the model's patches and strides.
    """

    name = "fourier-sensitivity"
    cost = "one pass for each image and direction; directions=all is 25,089 an image at 224 pixels"
    demo_settings = {"directions": 9}
    callback_settings = {"directions": 6}

    directions: Annotated[int, Field(ge=3, le=_MOST_DIRECTIONS)] | Literal["all"] = 24
    """How many directions to try on each image, or all for the published protocol."""
    window: int | None = Field(None, ge=1)
    """Use only directions with |u| and |v| up to this. The published ImageNet map has 31."""
    norm: float | None = Field(None, gt=0)
    """The wave's L2 length in each channel. By default 4 at 32 pixels and 15.7 at 224, scaled to the size."""

    def resolve(self, run: Run) -> Self:
        return self.model_copy(update={"norm": self._norm(run.shape)})

    def passes(self, run: Run) -> int:
        return len(run) * self._budget(run)

    def collect(self, run: Run) -> pd.DataFrame:
        """A survey with random directions, then two rounds that go to the directions most likely to be isolated."""
        budget, every = self._budget(run), directions_within(run.shape, self.window)
        reserve = budget // _RESERVE_ONE_IN if 2 * _RESERVE_ONE_IN <= budget < len(every) else 0
        survey = random_schedule(run.shape, self.window, budget - reserve, run.generator("directions"))
        rows = self._try(run, survey, "survey")
        extent = (run.shape[0] * run.model.zoom[0], run.shape[1] * run.model.zoom[1])
        harmonic = harmonics(every, extent, run.model.patch_size)
        for stage, quota in (("screening", reserve - reserve // 2), ("confirming", reserve // 2)) if reserve else ():
            count = max(quota, len(run) * quota // _TRIALS_FOR_A_SUSPECT[stage])
            evidence = weigh(rows, run.shape, self.window, harmonic)
            suspects = run.generator(stage).permutation(
                evidence.suspects(count, harmonic if stage == "screening" else None)
            )
            rows = pd.concat([rows, self._try(run, Schedule([suspects], [quota]), stage)], ignore_index=True)
        return rows.assign(harmonic=marked(harmonic, run.shape)[rows["u"], rows["v"]])

    def measure(
        self, batch: Batch, model: Classifier, schedule: Schedule, trials: range, stage: str
    ) -> Iterator[Columns]:
        """Adds each wave, with a random sign for each channel, and clips."""
        directions = schedule.directions(batch.positions, trials)
        bits = [rng.integers(0, 2, (len(trials), 3)) for rng in batch.generators(f"{stage} signs from {trials.start}")]
        amplitudes = batch.on_device((self._norm(batch.shape) * (2 * np.stack(bits, axis=1) - 1)).astype(np.float32))
        down, along = fourier.wave_factors(directions, batch.shape, model.device)
        # Rows of interleaved channels are the model's own layout, which saves rearranging every variant.
        rows = batch.images.permute(0, 2, 3, 1).flatten(2).contiguous()
        along = (along[..., None] * amplitudes[:, :, None, None]).flatten(3)
        outputs = model.each((_with_wave, rows, *factors) for factors in zip(down, along, strict=True))
        outcome = {name: own.flatten() for name, own in batch.outcome(torch.stack(list(outputs))).items()}
        u, v = directions.reshape(-1, 2).T.astype(np.int16)
        yield {"batch_index": np.tile(np.arange(len(batch)), len(trials)), "u": u, "v": v} | outcome

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.window, self._norm(SampleInfo.of(rows).shape))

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

    def _try(self, run: Run, schedule: Schedule, stage: str) -> pd.DataFrame:
        trials = range(sum(schedule.quotas))
        parts = (trials[start : start + _TRIALS_A_SWEEP] for start in trials[::_TRIALS_A_SWEEP])
        sweeps = [run.sweep(self.measure, schedule=schedule, trials=part, stage=stage) for part in parts]
        return pd.concat(sweeps, ignore_index=True).assign(targeted=stage != "survey")


def _with_wave(rows: Tensor, down: Tensor, along: Tensor) -> Tensor:
    return torch.baddbmm(rows, down, along).clamp_(0, 1).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
