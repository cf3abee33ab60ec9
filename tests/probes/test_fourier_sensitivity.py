"""`fourier-sensitivity`, on models whose answers are known, and how it deals out its directions."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import brightest_channel, textures

from freqaudit.probes import FourierSensitivity
from freqaudit.probes.fourier_sensitivity.directions import random_schedule, range_of
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset


def table(report, probe, name):
    return pd.DataFrame(report.results.probes[probe].tables[name])


@pytest.mark.parametrize(("u", "v", "shape"), [(3, -5, (16, 16)), (2, 7, (13, 19))])
def test_a_model_that_reads_one_direction_lights_that_cell(u, v, shape):
    images = image_dataset(0.5 + 0.1 * (textures(3, shape) - 0.5), [0] * 3)
    report = audit_pixels(WaveDetector(u, v, 0.03), images, probes=[FourierSensitivity(directions="all")])
    lit = table(report, "fourier-sensitivity", "map").query("error > 0")
    assert lit[["u", "v", "error"]].to_numpy().tolist() == [[u, v, 1]]


def test_the_sampled_map_finds_that_cell_too():
    images = image_dataset(0.5 + 0.1 * (textures(61, (16, 16)) - 0.5), [0] * 61)
    report = audit_pixels(WaveDetector(3, -2, 0.03), images, probes=["fourier-sensitivity"])
    cells = table(report, "fourier-sensitivity", "map").sort_values("error", ascending=False)
    assert cells.iloc[0][["u", "v", "error"]].tolist() == pytest.approx([3, -2, 1], abs=0.1)
    assert cells.iloc[1]["error"] < 0.05
    metrics = report.results.probes["fourier-sensitivity"].metrics
    assert metrics["error_low"].value == metrics["error_high"].value == 0
    assert metrics["error_mid"].value == pytest.approx(1 / 34, abs=0.003)  # One of that range's 34 directions.


@pytest.mark.parametrize(("side", "norm"), [(32, 4.0), (64, 8.0), (112, 7.85)])
def test_waves_have_the_published_length_in_each_channel_with_their_own_signs(side, norm):
    seen = []
    module = brightest_channel()
    module.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].clone()))
    audit_pixels(module, image_dataset(np.full((1, side, side, 3), 128 / 255)), probes=["fourier-sensitivity"])
    added = torch.cat(seen)[-15:] - 128 / 255
    assert added.norm(dim=(2, 3)).flatten().tolist() == pytest.approx([norm] * 45, rel=1e-4)
    assert len(added[:, :, 0, 0].sign().unique(dim=0)) > 4


def test_a_window_leaves_the_ranges_beyond_it_undefined():
    report = audit_pixels(brightest_channel(), image_dataset(textures(5)), probes=[FourierSensitivity(window=4)])
    probe = report.results.probes["fourier-sensitivity"]
    assert len(probe.tables["map"]) == 40
    assert probe.metrics["error_high"].value is None


@pytest.mark.parametrize("window", [None, 5])
def test_directions_are_balanced_across_the_sample(window):
    schedule = random_schedule((32, 32), window, 24, np.random.default_rng(0))
    tried = schedule.directions(range(101), range(24)).swapaxes(0, 1)
    assert all(len(np.unique(of_image, axis=0)) == 24 for of_image in tried)
    drawn, counts = np.unique(np.concatenate(tried), axis=0, return_counts=True)
    ranges = range_of(drawn[:, 0], drawn[:, 1], (32, 32))
    if window:
        assert len(drawn) == (11 * 11 - 1) // 2
        assert np.ptp(counts) <= 1
    else:
        assert np.bincount(ranges, counts).tolist() == [808, 808, 808]
        assert all(np.ptp(counts[ranges == index]) <= 1 for index in range(3))


def test_a_range_with_few_directions_passes_its_quota_on():
    assert random_schedule((8, 8), None, 24, np.random.default_rng(0)).quotas == [2, 8, 14]
