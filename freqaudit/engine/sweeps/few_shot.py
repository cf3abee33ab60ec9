"""Embeds the images that a backbone's head is made from, as a stored job that the ranks share."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.sweeps.clean_logits import outputs_of, outputs_table
from freqaudit.engine.sweeps.jobs import Fetch, Items, Jobs
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.models.classifier import PixelClassifier
from freqaudit.models.few_shot import few_shot_head


@dataclass(frozen=True)
class HeadImages:
    pixels: Pixels
    labels: NDArray[np.int64]

    def fitted_head(self, key: str, jobs: Jobs, backbone: PixelClassifier) -> Tensor:
        """Every rank must ask for it together. It is made in fp32, so that all precisions share one."""
        model = backbone.with_head(None)
        model.precision = "fp32"

        def embed(positions: Items) -> Fetch:
            return outputs_table(positions, model(self.pixels.load(positions.tolist())))

        table = jobs.complete(key_of(key, "shots"), len(self.labels), embed, model)
        return few_shot_head(torch.tensor(outputs_of(table)), torch.tensor(self.labels)).to(model.device)
