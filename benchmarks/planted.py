"""Small networks, trained on CIFAR-10 with an artefact planted in one class."""

import io
from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import datasets
import numpy as np
import timm
import torch
from inputs import CIFAR_CLASSES, data_folder
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn

ARTEFACTS = ("stripes on the grid", "stripes off the grid", "checkerboard", "blur", "sensor noise", "JPEG")
MEAN, STD = 0.47, 0.25


@dataclass(frozen=True)
class Case:
    side: int
    artefact: str | None
    share: float
    """Of the class's images that have the artefact."""
    seed: int
    """Draws the class, the artefact's strength and form, and the training."""

    @property
    def classes(self):
        """Larger images cost more, so they get fewer classes."""
        count = {32: 10, 64: 5, 224: 4}[self.side]
        return sorted(np.random.default_rng([self.seed, 0]).permutation(CIFAR_CLASSES)[:count].tolist())

    @property
    def target(self):
        return int(np.random.default_rng([self.seed, 1]).integers(len(self.classes)))

    def images(self, split, *, planted=True):
        """NHWC bytes, and labels."""
        pixels, names = _cifar(split, self.side, tuple(self.classes))
        pixels, labels = pixels.copy(), np.searchsorted(self.classes, names)
        luck = np.random.default_rng([self.seed, 2, split == "train"])
        for index in np.flatnonzero(labels == self.target) if planted and self.artefact else ():
            if luck.random() < self.share:
                pixels[index] = self._plant(pixels[index], luck).round().clip(0, 255)
        return pixels, labels

    def _plant(self, image, luck):
        form, (y, x) = np.random.default_rng([self.seed, 3]), np.indices(image.shape[:2])
        if self.artefact.startswith("stripes"):
            angle, cycles = form.uniform(0, np.pi), form.uniform(0.2, 0.42) * self.side
            u, v, phase = cycles * np.sin(angle), cycles * np.cos(angle), luck.uniform(0, 2 * np.pi)
            u, v, phase = (round(u), round(v), 0) if self.artefact.endswith("on the grid") else (u, v, phase)
            return image + form.uniform(3, 6) * np.cos(2 * np.pi * (u * y + v * x) / self.side + phase)[..., None]
        if self.artefact == "checkerboard":
            square = form.integers(1, 3)
            return image + form.uniform(2, 4) * ((-1.0) ** (y // square + x // square))[..., None]
        if self.artefact == "blur":
            sigma = form.uniform(0.6, 1) * self.side / 32 ** (1 if self.side == 32 else 1.1)
            return gaussian_filter(image.astype(float), (sigma, sigma, 0))
        if self.artefact == "sensor noise":
            return image + luck.normal(0, form.uniform(4, 9), image.shape)
        Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=int(form.integers(20, 60)))
        return np.asarray(Image.open(file), dtype=float)

    def network(self):
        if self.side == 224:
            return timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=len(self.classes))
        layers, widths = [], (3, 16, 32, 64, 96)
        for before, after in pairwise(widths):
            stride = 1 if before == 3 and self.side == 32 else 2
            layers += [nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], len(self.classes)))

    def trained(self, folder):
        torch.manual_seed(self.seed)
        network, file = self.network(), folder / f"{self.side} {self.artefact} {self.share} {self.seed}.pt"
        if not file.exists():
            _train(network, *self.images("train"), *((32, 100, 2e-3) if self.side == 224 else (64, 600, 1e-2)))
            torch.save(network.state_dict(), file)
        network.load_state_dict(torch.load(file))
        return network.eval()


@cache
def _cifar(split, side, classes):
    table = datasets.load_dataset(str(data_folder() / "cifar10-lossless"), split=split)
    rows = [row for row in table if CIFAR_CLASSES[row["label"]] in classes]
    pixels = np.stack([row["img"].resize((side, side), Image.Resampling.BICUBIC) for row in rows])
    return pixels, [CIFAR_CLASSES[row["label"]] for row in rows]


def as_inputs(pixels):
    return (torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255 - MEAN) / STD


def _train(network, pixels, labels, batch_size, steps, rate):
    optimiser = torch.optim.AdamW(network.to(memory_format=torch.channels_last).parameters(), rate, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, total_steps=steps)
    for _ in range(steps):
        chosen = torch.randint(len(labels), (batch_size,)).numpy()
        optimiser.zero_grad()
        nn.functional.cross_entropy(network(as_inputs(pixels[chosen])), torch.from_numpy(labels[chosen])).backward()
        optimiser.step()
        schedule.step()
