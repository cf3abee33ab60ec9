"""fourier-sensitivity: Tsuzuku and Sato (2019); Yin, Gontijo Lopes, Shlens, Cubuk and Gilmer (2019)."""

import math
from collections.abc import Iterator
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from freqaudit import Batch, Classifier, Columns, Probe, Run, Section, fourier
from freqaudit.probes.directions import Deal, deal
from freqaudit.probes.wave_summary import summarize_waves

_MOST_DIRECTIONS = 100_000
_TURNS_A_SWEEP = 48  # An image's rows are stored when its sweep is done with it, so a long hand is played in parts.


class FourierSensitivity(Probe):
    """How often one added wave makes the model wrong, for each frequency and orientation.

    Each image is tried with its own few directions, and the heat map is estimated from all of them.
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
        return len(run) * sum(self._deal(run).quotas)

    def collect(self, run: Run) -> pd.DataFrame:
        dealt = self._deal(run)
        turns = range(sum(dealt.quotas))
        parts = [turns[start : start + _TURNS_A_SWEEP] for start in turns[::_TURNS_A_SWEEP]]
        return pd.concat([run.sweep(self.measure, dealt=dealt, turns=part) for part in parts], ignore_index=True)

    def measure(self, batch: Batch, model: Classifier, dealt: Deal, turns: range) -> Iterator[Columns]:
        assert self.norm is not None
        images = batch.images
        hands = np.stack([dealt.hand(position)[turns.start : turns.stop] for position in batch.positions], axis=1)
        draws = [rng.choice([-1, 1], (len(hands), 3)) for rng in batch.generators(f"wave signs from {turns.start}")]
        signs = torch.as_tensor(np.stack(draws, axis=1), device=images.device)
        for uv, sign in zip(hands, signs, strict=True):
            waves = self.norm * fourier.waves(uv, (images.shape[2], images.shape[3]), images.device)
            perturbed = (images + sign[:, :, None, None] * waves[:, None]).clamp(0, 1)
            u, v = uv.T.astype(np.int32)
            yield {"u": u, "v": v, "correct": batch.correct(model(perturbed))}

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.window)

    def _deal(self, run: Run) -> Deal:
        count = None if self.directions == "all" else self.directions
        return deal(run.shape, self.window, count, run.generator("directions"))
