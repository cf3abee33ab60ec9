"""Embeds the images that a backbone's head is made from, as a stored job that the ranks share."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from freqaudit.engine.images.pixels import Pixels
from freqaudit.engine.sweeps.clean_outputs import outputs_job, outputs_of
from freqaudit.engine.sweeps.jobs import Jobs
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.models.classifier import PixelClassifier
from freqaudit.models.few_shot import few_shot_head


@dataclass(frozen=True)
class HeadImages:
    """The few labelled images of each class from which a backbone's head is made."""

    pixels: Pixels
    labels: NDArray[np.int64]

    def fitted_head(self, key: str, jobs: Jobs, backbone: PixelClassifier) -> Tensor:
        """Return the weights of the head. Every rank must call this together.

        The images are always embedded in fp32, so that probes of every precision use the same head.
        """
        model = backbone.with_head(None)
        model.precision = "fp32"
        table = jobs.complete(key_of(key, "shots"), len(self.labels), outputs_job(model, self.pixels), model)
        embeddings = torch.tensor(outputs_of(table))
        return few_shot_head(embeddings, torch.tensor(self.labels)).to(model.device)
