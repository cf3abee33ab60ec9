"""Trains one network, on labels that a wave has smoothed or with any other loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from freqaudit import AuditError, Images, TrainingData, Workspace
from freqaudit_noise_fitting.networks import build
from freqaudit_noise_fitting.waves import Standardiser, Wave

_WARM_UP = 0.05  # The learning rate is ramped up over this share of the steps.

Loss = Callable[[Tensor, Tensor], Tensor]
"""A function from a batch's standardised images, and their indices among the training images, to its mean loss."""
EpochRecord = dict[str, Tensor]
"""What was measured after one epoch, by name."""


@dataclass(frozen=True)
class Schedule:
    """What to train, and how."""

    architecture: str
    epochs: int
    weight_decay: float
    learning_rate: float
    batch_size: int
    seed: int
    repeat: int
    """With the seed, it fixes the first weights and the order of the images, which all waves share."""


class Learner:
    """Trains a network by SGD with Nesterov momentum, a short warm-up and a cosine schedule."""

    def __init__(self, schedule: Schedule, data: TrainingData, workspace: Workspace) -> None:
        self.schedule = schedule
        self.data = data
        self.workspace = workspace
        self.standardise = Standardiser.of(data.training.pixels)
        self.standardise_on_device = self.standardise.to(workspace.device)
        self.seed_for(epoch=0)
        self.network: nn.Module = build(schedule.architecture, len(data.class_names), data.resolution)
        self.network.to(workspace.device).to(memory_format=torch.channels_last)
        self.optimiser = torch.optim.SGD(
            self.network.parameters(), momentum=0.9, nesterov=True, weight_decay=schedule.weight_decay, fused=True
        )

    def seed_for(self, epoch: int) -> None:
        """Seed torch afresh for an epoch, so that a resumed training draws what an unbroken one does."""
        key = np.random.SeedSequence([self.schedule.seed % 2**64, self.schedule.repeat, epoch])
        torch.manual_seed(int(key.generate_state(1)[0]))

    def run(self, loss: Loss, after: Callable[[int], EpochRecord]) -> list[EpochRecord]:
        """Train every epoch, going on from the last that was saved, and return what `after(epoch)` gave after each."""
        history: list[EpochRecord] = []
        saved = self.workspace.load()
        if saved:
            history = saved["history"]
            self.network.load_state_dict(saved["network"])
            self.optimiser.load_state_dict(saved["optimiser"])
        for epoch in range(len(history) + 1, self.schedule.epochs + 1):
            self.train(epoch, loss)
            history.append(after(epoch))
            self.workspace.save(
                {"network": self.network.state_dict(), "optimiser": self.optimiser.state_dict(), "history": history}
            )
        return history

    def train(self, epoch: int, loss: Loss) -> None:
        """Train for one epoch, counted from 1."""
        self.seed_for(epoch)
        self.network.train()
        images = self.data.training
        # The images are split into batches of nearly equal size. Each has at least two, as batch norm needs.
        steps = min(math.ceil(len(images) / self.schedule.batch_size), len(images) // 2)
        for step, indices in enumerate(torch.randperm(len(images)).tensor_split(steps)):
            # This is the share of the whole training that is done at the middle of this step.
            progress = (epoch - 1 + (step + 0.5) / steps) / self.schedule.epochs
            self.optimiser.param_groups[0]["lr"] = _share_of_peak_rate(progress) * self.schedule.learning_rate
            self.optimiser.zero_grad()
            loss(self.inputs(images.pixels[indices]), indices).backward()
            self.optimiser.step()
            self.workspace.advance(len(indices))

    def inputs(self, pixels: Tensor) -> Tensor:
        """Return the pixels as the network takes them: on its device, and standardised."""
        return self.standardise_on_device(self.workspace.on_device(pixels))

    @torch.no_grad()
    def logits(self, images: Images, network: nn.Module) -> Tensor:
        """Return the images' logits, on the CPU. `network` is this learner's, or a module around it."""
        network.eval()
        batches = images.pixels.split(self.schedule.batch_size)
        logits = torch.cat([network(self.inputs(pixels)) for pixels in batches]).cpu()
        self.workspace.advance(len(images))
        if not logits.isfinite().all():
            raise AuditError(f"{self.schedule.architecture} diverged in training. Lower --learning-rate.")
        return logits

    def validate(self, images: Images) -> EpochRecord:
        """Return each image's results. Its confidence is its top probability, scaled from 0 at chance to 1."""
        logits = self.logits(images, self.network)
        clean, uniform = losses(logits, images.labels)
        chance = 1 / logits.shape[1]
        return {
            "correct": logits.argmax(dim=1) == images.labels,
            "clean_loss": clean,
            "uniform_loss": uniform,
            "confidence": (logits.softmax(dim=1).amax(dim=1) - chance) / (1 - chance),
        }


def _share_of_peak_rate(progress: float) -> float:
    """Return min(1, p / 0.05) (1 + cos πp) / 2, for the share p of the training that is done."""
    warm_up = min(1, progress / _WARM_UP)
    return warm_up * (1 + math.cos(math.pi * progress)) / 2


def losses(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """Return each image's cross-entropy with its label, and with the uniform target.

    The cross-entropy with a target of smoothing S is 1 − S times the first, plus S times the second.
    """
    log_probabilities = logits.log_softmax(dim=1)
    clean = -log_probabilities.gather(1, labels[:, None])[:, 0]
    uniform = -log_probabilities.mean(dim=1)
    return clean, uniform


@dataclass(frozen=True)
class WaveTraining:
    """The training of one network, on labels that one wave has smoothed."""

    schedule: Schedule
    wave: Wave

    def __call__(self, data: TrainingData, workspace: Workspace) -> pd.DataFrame:
        return self.teach(Learner(self.schedule, data, workspace))

    def teach(self, learner: Learner) -> pd.DataFrame:
        """Train the learner, and return a row for each epoch and validation image."""
        data = learner.data
        on_device = learner.workspace.on_device
        smoothing = self.wave.smoothing(data, learner.standardise).training

        def loss(images: Tensor, indices: Tensor) -> Tensor:
            clean, uniform = losses(learner.network(images), on_device(data.training.labels[indices]))
            return torch.lerp(clean, uniform, on_device(smoothing[indices])).mean()

        history = learner.run(loss, after=lambda epoch: learner.validate(data.validation))
        columns = {name: torch.cat([record[name] for record in history]).numpy() for name in history[0]}
        return pd.DataFrame(columns)
