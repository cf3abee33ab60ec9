"""The sampled map, on models and simulated rows whose true map is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from interval_coverage import as_rows
from support import textures
from torch import nn

from freqaudit import fourier
from freqaudit.probes import FourierSensitivity
from freqaudit.probes.fourier_sensitivity.directions import directions_within, random_schedule
from freqaudit.probes.fourier_sensitivity.peaks import harmonics
from freqaudit.testing import audit_pixels, image_dataset

SHAPE = (64, 64)


class PeakOnNoise(nn.Module):
    """Always wrong with one wave, and with any other on about three images in ten."""

    def __init__(self, u, v):
        super().__init__()
        self.u, self.v = u, v

    def forward(self, images):
        spectrum = 2 * torch.fft.fft2(images[:, 0] - 0.5, norm="forward").abs()
        has_a_wave = spectrum.flatten(1).amax(dim=1) > 0.06
        luck = (images[:, 0, :4, :4].double().sum(dim=(1, 2)) * 37.3).frac() < 0.3
        is_wrong = (spectrum[:, self.u, self.v] > 0.06) | (has_a_wave & luck)
        return torch.stack([~is_wrong, is_wrong], dim=1).float()


def audited(peak, images, **settings):
    dataset = image_dataset(0.5 + 0.3 * (textures(images, SHAPE) - 0.5), [0] * images)
    report = audit_pixels(PeakOnNoise(*peak), dataset, probes=[FourierSensitivity(**settings)])
    return report.results.probes["fourier-sensitivity"], report.rows["fourier-sensitivity"]


@pytest.mark.parametrize(
    ("peak", "images", "settings"),
    [((8, -16), 199, {}), ((5, -9), 199, {"window": 15})],
    ids=["a stride harmonic that the survey tries once or twice", "any direction that it tries nine times"],
)
def test_an_isolated_peak_survives_the_smoothing(peak, images, settings):
    result, rows = audited(peak, images, **settings)
    assert len(rows) == 24 * images
    assert rows["targeted"].sum() == 3 * images
    assert [(row["u"], row["v"], row["error"]) for row in result.tables["peaks"]] == [(*peak, 1)]
    assert result.tables["peaks"][0]["error_low"] > 0.9
    cells = pd.DataFrame(result.tables["map"]).set_index(["u", "v"])["error"].drop(peak)
    assert np.sqrt(np.mean((cells - 0.3) ** 2)) < 0.04
    assert "Rings mark" in result.figures[0].caption


def test_the_targeted_trials_do_not_enter_the_error_rates():
    result, rows = audited((8, -16), 61)
    altered = rows.assign(correct=rows["correct"] & ~rows["targeted"])
    again = FourierSensitivity().summarize(altered)
    assert (again.metrics, again.tables["radial"]) == (result.metrics, result.tables["radial"])


def test_harmonics_follow_the_patch_and_the_enlargement():
    within = directions_within((224, 224), 31)
    of_vit, of_convolutions = ({*map(tuple, harmonics(within, (224, 224), patch).tolist())} for patch in (16, None))
    assert {(0, 14), (14, -14), (28, 14)} <= of_vit
    assert {(0, 7), (28, 28)} <= of_convolutions
    assert (14, -14) not in of_convolutions
    assert all(u % 7 == v % 7 == 0 for u, v in of_vit)
    assert [16, 16] in harmonics(fourier.directions((32, 32)), (256, 256), 16).tolist()


def test_the_maps_intervals_cover_a_smooth_truth_and_invent_no_peak():
    rng, covered, peaks = np.random.default_rng(0), [], 0

    def truth(u, v):
        return 0.1 + 0.3 * np.exp(-((np.hypot(u, 1.3 * v) - 14) ** 2) / 120)

    for seed in range(12):
        u, v = random_schedule(SHAPE, None, 24, rng).directions(range(200), range(24)).transpose(2, 1, 0).reshape(2, -1)
        image = np.repeat(np.arange(200), 24)
        wrong = rng.random(len(u)) < rng.uniform(0, 2, 200)[image] * truth(u, v)
        rows = as_rows({"id": image, "u": u, "v": v, "correct": ~wrong, "targeted": False, "harmonic": False}, seed)
        rows.attrs["shape"] = SHAPE
        tables = FourierSensitivity().summarize(rows).tables
        cells = pd.DataFrame(tables["map"])
        covered.append(truth(cells["u"], cells["v"]).between(cells["error_low"], cells["error_high"]).mean())
        peaks += len(tables["peaks"])
    assert 0.93 < np.mean(covered) < 0.99
    assert peaks == 0
