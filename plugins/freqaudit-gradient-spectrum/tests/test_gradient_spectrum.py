"""gradient-spectrum, on models whose gradient is known."""

import numpy as np
import pytest
import torch
from freqaudit_gradient_spectrum import GradientSpectrum
from torch import nn

from freqaudit.testing import audit_pixels, check_probe, image_dataset


def audit_linear(difference):
    """Of two classes, whose weights differ by this HW pattern in each channel."""
    layer = nn.Linear(3 * difference.size, 2)
    with torch.no_grad():
        layer.weight[1] = layer.weight[0] + torch.tensor(np.tile(difference.ravel(), 3))
    images = image_dataset(np.random.default_rng(0).random((5, *difference.shape, 3)))
    report = audit_pixels(nn.Sequential(nn.Flatten(), layer), images, probes=[GradientSpectrum()])
    return report.results.probes["gradient-spectrum"]


@pytest.mark.slow
def test_it_is_sound():
    assert check_probe(GradientSpectrum).results.probes["gradient-spectrum"].metrics["low"].n == 13


@pytest.mark.parametrize("scale", [1, 1000])
def test_a_linear_model_has_the_spectrum_of_the_difference_of_its_weights(scale):
    """Waves of radius 5 and 13 have a fifth and four fifths of the power, however confident the model is."""
    y, x = 2 * np.pi * np.indices((36, 36)) / 36
    result = audit_linear(scale * (7 + np.cos(3 * y + 4 * x) + 2 * np.sin(5 * y - 12 * x)))
    shares = {row["radius"]: row["share"] for row in result.tables["spectrum"] if row["share"] > 1e-6}
    assert shares == pytest.approx({5: 0.2, 13: 0.8})
    expected = {"low": 0.2, "mid": 0, "high": 0.8, "half_power_frequency": 12.5 + 0.3 / 0.8}
    assert {name: metric.value for name, metric in result.metrics.items()} == pytest.approx(expected, abs=1e-5)


def test_a_model_without_a_gradient_has_no_spectrum():
    assert audit_linear(np.zeros((8, 8))).metrics["half_power_frequency"].value is None


@pytest.mark.parametrize("affected", [2, 5])
def test_a_gradient_that_is_nan_is_not_called_flat(affected):
    class NanWhereBright(nn.Module):
        def forward(self, images):
            darkness = (0.5 - images[:, 0, 0, :1]).clamp(min=0) * (images[:, 0, 0, :1] < 0.5)
            return images[:, 1, 1, :2] + (darkness + 0 * images[:, 0, 0, :1]).sqrt()

    pixels = 0.4 * np.random.default_rng(0).random((5, 8, 8, 3))
    pixels[:affected, 0, 0] = 1
    result = audit_pixels(NanWhereBright(), image_dataset(pixels), probes=[GradientSpectrum()])
    section = result.results.probes["gradient-spectrum"]
    assert f"NaN or infinite on {affected} of 5 images" in section.finding
    assert "zero or flat" not in section.finding + section.method
    assert section.metrics["high"].n == 5 - affected
