"""Trains one network."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from freqaudit import AuditError, Images, TrainingData, Workspace
from freqaudit_noise_fitting.networks import build
from freqaudit_noise_fitting.waves import Standardiser, Wave

_WARM_UP = 0.05

Loss = Callable[[Tensor, Tensor], Tensor]
"""A batch's mean loss, from its standardised images and their places among the training images."""
Record = dict[str, Tensor]


@dataclass(frozen=True)
class Schedule:
    architecture: str
    epochs: int
    weight_decay: float
    learning_rate: float
    batch_size: int
    seed: int
    repeat: int
    """With the seed, it fixes the first weights and the order of the images, which all waves share."""


class Learner:
    """SGD with Nesterov momentum, a short warm-up and a cosine schedule."""

    def __init__(self, schedule: Schedule, data: TrainingData, workspace: Workspace) -> None:
        self.schedule, self.data, self.workspace = schedule, data, workspace
        self.standardise = Standardiser.of(data.training.pixels)
        self.standardise_on_device = self.standardise.to(workspace.device)
        self.seed_for(0)
        self.network: nn.Module = build(schedule.architecture, len(data.class_names), data.resolution)
        self.network.to(workspace.device).to(memory_format=torch.channels_last)
        self.optimiser = torch.optim.SGD(
            self.network.parameters(), momentum=0.9, nesterov=True, weight_decay=schedule.weight_decay, fused=True
        )

    def seed_for(self, epoch: int) -> None:
        """Each epoch has its own seed, so that a resumed training draws what an unbroken one does."""
        key = np.random.SeedSequence([self.schedule.seed % 2**64, self.schedule.repeat, epoch])
        torch.manual_seed(int(key.generate_state(1)[0]))

    def run(self, loss: Loss, after: Callable[[int], Record]) -> list[Record]:
        """Every epoch, going on from the last that was saved. Gives what `after` recorded after each."""
        parts: dict[str, Any] = {"network": self.network, "optimiser": self.optimiser}
        history: list[Record] = []
        if saved := self.workspace.load():
            history = saved["history"]
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        for epoch in range(len(history) + 1, self.schedule.epochs + 1):
            self.train(epoch, loss)
            history.append(after(epoch))
            self.workspace.save({name: part.state_dict() for name, part in parts.items()} | {"history": history})
        return history

    def train(self, epoch: int, loss: Loss) -> None:
        """One epoch, counted from 1."""
        self.seed_for(epoch)
        self.network.train()
        images, on_device = self.data.training, self.workspace.on_device
        # Batches of nearly one size, and never of one image, which batch norm can't take.
        count = min(math.ceil(len(images) / self.schedule.batch_size), len(images) // 2)
        for step, chosen in enumerate(torch.randperm(len(images)).tensor_split(count)):
            progress = (epoch - 1 + (step + 0.5) / count) / self.schedule.epochs
            share = min(1, progress / _WARM_UP) * (1 + math.cos(math.pi * progress)) / 2
            self.optimiser.param_groups[0]["lr"] = share * self.schedule.learning_rate
            self.optimiser.zero_grad()
            loss(self.standardise_on_device(on_device(images.pixels[chosen])), chosen).backward()
            self.optimiser.step()
            self.workspace.advance(len(chosen))

    @torch.no_grad()
    def logits(self, images: Images, network: nn.Module) -> Tensor:
        """`network` is this one's, or a module around it."""
        network.eval()
        batches = map(self.workspace.on_device, images.pixels.split(self.schedule.batch_size))
        logits = torch.cat([network(self.standardise_on_device(batch)) for batch in batches]).cpu()
        self.workspace.advance(len(images))
        if not logits.isfinite().all():
            raise AuditError(f"{self.schedule.architecture} diverged in training. Lower --learning-rate.")
        return logits

    def validate(self, images: Images) -> Record:
        logits = self.logits(images, self.network)
        clean, uniform = losses(logits, images.labels)
        chance = 1 / logits.shape[1]
        return {
            "correct": logits.argmax(dim=1) == images.labels,
            "clean_loss": clean,
            "uniform_loss": uniform,
            "confidence": (logits.softmax(dim=1).amax(dim=1) - chance) / (1 - chance),
        }


def losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's cross-entropy with its label, and with the uniform target. A smoothed target's lies between."""
    logs = logits.log_softmax(dim=1)
    return -logs.gather(1, labels[:, None])[:, 0], -logs.mean(dim=1)


@dataclass(frozen=True)
class WaveTraining:
    """Gives a row for each epoch and validation image."""

    schedule: Schedule
    wave: Wave

    def __call__(self, data: TrainingData, workspace: Workspace) -> pd.DataFrame:
        return self.teach(Learner(self.schedule, data, workspace))

    def teach(self, learner: Learner) -> pd.DataFrame:
        data, on_device = learner.data, learner.workspace.on_device
        smoothing, _ = self.wave.smoothing(data, learner.standardise)

        def loss(images: Tensor, chosen: Tensor) -> Tensor:
            clean, uniform = losses(learner.network(images), on_device(data.training.labels[chosen]))
            return torch.lerp(clean, uniform, on_device(smoothing[chosen])).mean()

        history = learner.run(loss, lambda _: learner.validate(data.validation))
        return pd.DataFrame({column: torch.cat([own[column] for own in history]).numpy() for column in history[0]})
