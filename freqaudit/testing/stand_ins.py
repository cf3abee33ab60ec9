"""The model and images that `check_probe` uses unless it is given others."""

import datasets
import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from freqaudit.testing.known_answers import image_dataset

SIDE, _IMAGES, _CLASSES = 32, 13, 3


class SmallNetwork(nn.Module):
    """Has the layers `features` and `head`. Small changes to an image move its prediction."""

    def __init__(self) -> None:
        super().__init__()
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.manual_seed(0)
            self.features = nn.Sequential(nn.Conv2d(3, 4, 4, stride=2), nn.Tanh())
            self.head = nn.Linear(4 * 15 * 15, _CLASSES)
            self.head.weight.mul_(30)
            self.head.bias.sub_(self(torch.full((1, 3, SIDE, SIDE), 0.5))[0])

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(4 * images - 2).flatten(1))


def textures(seed: int) -> datasets.Dataset:
    """Labelled as `SmallNetwork` sees them, but for the first."""
    noise = np.random.default_rng(seed).normal(size=(_IMAGES, SIDE, SIDE, 3))
    pixels = np.round(255 * np.clip(0.5 + 0.04 * noise + 0.5 * gaussian_filter(noise, (0, 2, 2, 0)), 0, 1)) / 255
    with torch.no_grad():
        labels = SmallNetwork()(torch.tensor(pixels).permute(0, 3, 1, 2).float()).argmax(dim=1).tolist()
    return image_dataset(pixels, [(labels[0] + 1) % _CLASSES, *labels[1:]])
