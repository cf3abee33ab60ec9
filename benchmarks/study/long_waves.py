"""Noise fitting that also says how closely each network came to fit its training images."""

from dataclasses import dataclass

import torch
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.training import WaveTraining
from torch.nn.functional import kl_div, one_hot

LEARNT = "training_share_learnt"


@dataclass(frozen=True)
class CheckedTraining(WaveTraining):
    def teach(self, learner):
        rows, images, classes = super().teach(learner), learner.data.training, len(learner.data.class_names)
        smoothing = self.wave.smoothing(learner.data, learner.standardise)[0][:, None]
        targets = (1 - smoothing) * one_hot(images.labels, classes) + smoothing / classes
        logits = learner.logits(images, learner.network)
        # Accuracy would not do: some targets are uniform.
        left, at_first = (
            kl_div(own.log_softmax(1), targets, reduction="sum") for own in (logits, torch.zeros_like(logits))
        )
        return rows.assign(**{LEARNT: 1 - (left / at_first).item()})


class LongWaves(NoiseFitting):
    def trainings(self, seed):
        return [CheckedTraining(own.schedule, own.wave) for own in super().trainings(seed)]

    def collect(self, parts, data):
        pairs = zip(self.trainings(0), parts, strict=True)
        learnt = {(own.wave.name, own.schedule.repeat): part[LEARNT].iloc[0] for own, part in pairs}
        rows = super().collect(parts, data)
        return rows.assign(**{LEARNT: [learnt[key] for key in zip(rows["wave"], rows["repeat"], strict=True)]})
