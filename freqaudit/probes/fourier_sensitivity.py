"""fourier-sensitivity: Tsuzuku and Sato (2019); Yin, Gontijo Lopes, Shlens, Cubuk and Gilmer (2019)."""

import math
from collections.abc import Iterator
from itertools import cycle
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier
from freqaudit.probes.directions import Deal, deal, directions_within
from freqaudit.probes.peaks import harmonics, weigh
from freqaudit.probes.wave_summary import summarize_waves

_MOST_DIRECTIONS = 100_000
_RESERVE_ONE_IN = 8
_WAVES_SHOWN = 7
_SIGNS_SHOWN = ((1, 1, 1), (1, -1, 1), (1, 1, -1), (1, -1, -1))
_TRIALS_FOR_A_SUSPECT = {"screening": 12, "confirming": 60}
_TURNS_A_SWEEP = 48  # An image's rows are stored when its sweep is done with it, so a long hand is played in parts.


class FourierSensitivity(Probe):
    """How often one added wave makes the model wrong, for each frequency and orientation.

    Each image is tried with its own few directions, and the heat map is estimated from all of them. An eighth
    of the tries go to suspected peaks and to the harmonics of the model's patches and strides.
    """

    name = "fourier-sensitivity"
    cost = "one pass for each image and direction; directions=all is 25,089 an image at 224 pixels"
    demo_settings = {"directions": 9}  # noqa: RUF012

    directions: Annotated[int, Field(ge=3, le=_MOST_DIRECTIONS)] | Literal["all"] = 24
    """How many directions to try on each image, or all for the published protocol."""
    window: int | None = Field(None, ge=1)
    """Use only directions with |u| and |v| up to this. The published ImageNet map has 31."""
    norm: float | None = Field(None, gt=0)
    """The wave's L2 length in each channel. By default 4 at 32 pixels and 15.7 at 224, scaled to the size."""

    def resolve(self, run: Run) -> Self:
        amplitude = 4.0 / 32 if min(run.shape) <= 64 else 15.7 / 224
        return self.model_copy(update={"norm": self.norm or round(amplitude * math.sqrt(math.prod(run.shape)), 9)})

    def passes(self, run: Run) -> int:
        return len(run) * self._budget(run)

    def collect(self, run: Run) -> pd.DataFrame:
        """A survey with random directions, then two rounds that go to the directions most likely to be isolated."""
        budget, every = self._budget(run), directions_within(run.shape, self.window)
        reserve = budget // _RESERVE_ONE_IN if 2 * _RESERVE_ONE_IN <= budget < len(every) else 0
        survey = deal(run.shape, self.window, budget - reserve, run.generator("directions"))
        rows = self._play(run, survey, "survey").assign(targeted=False)
        extent = (run.shape[0] * run.model.zoom[0], run.shape[1] * run.model.zoom[1])
        harmonic = harmonics(every, extent, run.model.patch_size)
        is_harmonic = np.zeros(run.shape, dtype=bool)
        is_harmonic[tuple(harmonic.T)] = True
        for name, quota in (("screening", reserve - reserve // 2), ("confirming", reserve // 2)) if reserve else ():
            count = max(quota, len(run) * quota // _TRIALS_FOR_A_SUSPECT[name])
            suspects = weigh(rows, run.shape, self.window, harmonic).suspects(
                count, harmonic if name == "screening" else None
            )
            shuffled = run.generator(name).permutation(suspects)
            rows = pd.concat(
                [rows, self._play(run, Deal([shuffled], [quota]), name).assign(targeted=True)], ignore_index=True
            )
        return rows.assign(harmonic=is_harmonic[rows["u"], rows["v"]])

    def measure(self, batch: Batch, model: Classifier, dealt: Deal, turns: range, stage: str) -> Iterator[Columns]:
        assert self.norm is not None
        hands = dealt.hands(batch.positions, turns)
        draws = [rng.integers(0, 2, (len(turns), 3)) for rng in batch.generators(f"{stage} signs from {turns.start}")]
        amplitudes = batch.on_device((self.norm * (2 * np.stack(draws, axis=1) - 1)).astype(np.float32))
        down, along = fourier.wave_factors(hands, batch.shape, batch.images.device)
        # Rows of interleaved channels are the model's own layout, which saves rearranging every variant.
        rows = batch.images.permute(0, 2, 3, 1).flatten(2).contiguous()
        along = (along[..., None] * amplitudes[:, :, None, None]).flatten(3)
        size = max(1, model.batch_size // 8)  # Small enough to still be in the cache when it is normalised.
        variants = (
            torch.baddbmm(*factors).clamp_(0, 1).unflatten(2, (-1, 3)).permute(0, 3, 1, 2)
            for first, second in zip(down, along, strict=True)
            for factors in zip(rows.split(size), first.split(size), second.split(size), strict=True)
        )
        logits = torch.cat(list(model.each(variants))).unflatten(0, (len(turns), len(batch)))
        u, v = hands.reshape(-1, 2).T.astype(np.int16)
        correct = batch.correct(logits).flatten()
        yield {"batch_index": np.tile(np.arange(len(batch)), len(turns)), "u": u, "v": v, "correct": correct}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.window)

    def illustrate(self, batch: Batch, rows: pd.DataFrame) -> Iterator[tuple[str, torch.Tensor]]:
        """Waves that this image was tried with, from coarse to fine, in a few of the random colours."""
        assert self.norm is not None
        image, shape = batch.images[0].cpu(), batch.shape
        tried = np.unique(rows[["u", "v"]].to_numpy(dtype=np.int64), axis=0)
        tried = tried[fourier.radius(tried[:, 0], tried[:, 1], shape).argsort()]
        shown = tried[np.unique(np.linspace(0, len(tried) - 1, _WAVES_SHOWN).round().astype(int))]
        for (u, v), wave, signs in zip(shown, fourier.waves(shown, shape), cycle(_SIGNS_SHOWN), strict=False):
            yield f"Wave of {u} down, {v} across", image + self.norm * torch.tensor(signs)[:, None, None] * wave

    def _budget(self, run: Run) -> int:
        available = len(directions_within(run.shape, self.window))
        return available if self.directions == "all" else min(self.directions, available)

    def _play(self, run: Run, dealt: Deal, stage: str) -> pd.DataFrame:
        turns = range(sum(dealt.quotas))
        parts = [turns[start : start + _TURNS_A_SWEEP] for start in turns[::_TURNS_A_SWEEP]]
        return pd.concat(
            [run.sweep(self.measure, dealt=dealt, turns=part, stage=stage) for part in parts], ignore_index=True
        )
