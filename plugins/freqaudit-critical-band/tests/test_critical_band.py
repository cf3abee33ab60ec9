"""critical-band, on models whose threshold in each octave is known."""

import numpy as np
import pytest
import torch
from freqaudit_critical_band import CriticalBand
from freqaudit_critical_band.thresholds import fit_gaussian
from scipy.optimize import curve_fit
from torch import nn

from freqaudit import fourier
from freqaudit.testing import audit_pixels, check_probe, image_dataset

SHAPE, CENTRES = (64, 64), np.array([2, 4, 8, 16, 32])


class Masked(nn.Module):
    """Says class 0 until the noise in some octave has passed that octave's threshold."""

    def __init__(self, thresholds):
        super().__init__()
        radius = fourier.radius(*fourier.frequencies(SHAPE), SHAPE)
        octaves = [(radius >= centre / 2**0.5) & (radius < centre * 2**0.5) for centre in CENTRES]
        self.register_buffer("weights", torch.tensor(np.tensordot(1 / np.square(thresholds), octaves, 1)).float())

    def forward(self, images):
        load = (torch.fft.fft2(images[:, 0], norm="forward").abs().square() * self.weights).sum(dim=(1, 2))
        return torch.stack([torch.ones_like(load), load], dim=1)


def gaussian(octave, peak, middle, sigma):
    return peak * np.exp(-0.5 * ((octave - middle) / sigma) ** 2)


def audit_masked(thresholds):
    images = image_dataset(np.full((11, *SHAPE, 3), 0.5))
    return audit_pixels(Masked(thresholds), images, probes=[CriticalBand(steps=9)]).results.probes["critical-band"]


@pytest.mark.slow
def test_it_is_sound():
    assert check_probe(CriticalBand).rows["critical-band"]["deviation"].nunique() > 4


@pytest.mark.slow
def test_a_model_with_a_gaussian_channel_gives_its_thresholds_and_width():
    thresholds = 0.32 / 2 ** gaussian(np.log2(CENTRES), 6, np.log2(10), 1.5)
    result = audit_masked(thresholds)
    assert [row["threshold"] for row in result.tables["octaves"]] == pytest.approx(thresholds, rel=0.01)
    fitted = [result.metrics[name].value for name in ("bandwidth", "centre", "peak_sensitivity")]
    assert fitted == pytest.approx([2.355 * 1.5, 10, 0.02 / 0.005], rel=0.01)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("thresholds", "ranges", "reason"),
    [
        ([9, 9, 0.01, 9, 9], "aawaa", "fewer than three"),
        ([0.1, 0.01, 0.001, 0.01, 0.1], "wwbww", "faintest noise"),
        ([0.1, 0.07, 0.04, 0.015, 0.004], "wwwww", "outside the octaves"),
    ],
)
def test_thresholds_that_do_not_identify_a_band_give_none(thresholds, ranges, reason):
    result = audit_masked(np.array(thresholds))
    assert "".join(row["range"][0] for row in result.tables["octaves"]) == ranges
    assert result.metrics["bandwidth"].value is None
    assert reason in result.finding


def test_the_fit_is_that_of_least_squares():
    octaves = np.arange(7.0)
    heights = gaussian(octaves, 5, 4.2, 2) + np.random.default_rng(0).normal(0, 0.3, (20, 7))
    expected = [curve_fit(gaussian, octaves, row, (5, 4, 2))[0] for row in heights]
    assert np.column_stack(fit_gaussian(octaves, heights)) == pytest.approx(np.array(expected), rel=0.005)
