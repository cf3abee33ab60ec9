"""`interpolation-spectrum`, on paths whose spectra are known."""

import numpy as np
import pandas as pd
import pytest
import torch

from freqaudit.probes import InterpolationSpectrum
from freqaudit.probes.interpolation_spectrum import between_class_pairs, path_spectrum, within_class_pairs
from freqaudit.probes.interpolation_spectrum.summary import high_fractions
from freqaudit.testing import Oscillator, audit_pixels, image_dataset


@pytest.mark.parametrize(("rate", "is_high"), [(0.02, False), (0.16, True)])
def test_a_softmax_that_oscillates_gives_its_rate(rate, is_high):
    # Black and white are 2 deviations apart in each of 3072 values. This step makes 100 points.
    steps = 99.5
    images = image_dataset(np.stack([np.zeros((32, 32, 3)), np.ones((32, 32, 3))]), [0, 1])
    probe = InterpolationSpectrum(step=2 * np.sqrt(3072) / steps, always=True)
    report = audit_pixels(Oscillator(cycles=rate * steps, depth=0.4), images, probes=[probe])

    lines = report.rows[probe.name].query("not mirrored and share > 1e-4")
    assert lines["frequency"].tolist() == [0, rate]
    assert lines["share"].tolist() == pytest.approx([0.5 / 0.9, 0.4 / 0.9], abs=1e-3)
    result = report.results.probes[probe.name]
    assert result.metrics["between_class"].value == pytest.approx(is_high * 0.4 / 0.9, abs=1e-3)
    assert result.metrics["between_class_one_sided"].value == pytest.approx(is_high * 0.2 / 0.7, abs=1e-3)
    assert result.metrics["within_class"].value is result.metrics["separation_one_sided"].value is None
    peak = max(result.tables["spectrum"][1:], key=lambda row: row["between_class_mirrored"])
    assert peak["frequency"] == pytest.approx(rate, abs=0.0125)


def test_the_default_step_is_a_32nd_of_the_side_in_standardised_pixels():
    images = image_dataset(np.stack([np.full((64, 64, 3), 0.2), np.full((64, 64, 3), 0.4)]), [0, 1])
    rows = audit_pixels(Oscillator(1), images, probes=[InterpolationSpectrum(always=True)]).rows[
        "interpolation-spectrum"
    ]
    assert set(rows["points"]) == {int(2 * np.sqrt(3 * 64 * 64) / 2) + 1}


@pytest.mark.parametrize(
    ("path", "periodic", "mirrored"),
    [(torch.arange(100) / 100, 0.388, 0.017), ((torch.arange(100) >= 50).float(), 0.337, 0.330)],
)
def test_mirroring_tells_a_ramp_from_a_step(path, periodic, mirrored):
    for points, expected in ((path, periodic), (torch.cat([path, path.flip(0)]), mirrored)):
        frequency, share = path_spectrum(torch.stack([points, 1 - points], dim=1))
        assert share[frequency > 0.05].sum().item() == pytest.approx(expected, abs=0.001)


def one_sided_of(softmax, threshold=0.05):
    frequency, share = path_spectrum(softmax)
    rows = pd.DataFrame({"id": 0, "points": len(softmax), "mirrored": False, "frequency": frequency, "share": share})
    return high_fractions(rows, threshold)["_one_sided"].item()


@pytest.mark.parametrize(
    ("path", "expected"), [(torch.arange(100) / 99, 0.309), (1.0 * (torch.arange(100) >= 50), 0.275)]
)
def test_the_one_sided_fraction_has_its_reference_values(path, expected):
    assert one_sided_of(torch.stack([path, 1 - path], dim=1)) == pytest.approx(expected, abs=0.001)


@pytest.mark.parametrize(("threshold", "tenths"), [(0.05, 1), (0.15, 3)])
def test_the_one_sided_fraction_follows_its_definition_at_any_length(threshold, tenths):
    for points in (2, 3, 4, 17, 18, 19, 58, 59, 60, 61, 138):
        softmax = np.random.default_rng(points).dirichlet(np.ones(4), points)
        lines = np.abs(np.fft.rfft(softmax, axis=0)).mean(axis=1)
        expected = lines[-(-tenths * len(lines) // 10) : -1].sum() / lines.sum()
        assert one_sided_of(torch.tensor(softmax), threshold) == pytest.approx(expected)


def test_pairs_use_no_image_twice():
    labels = np.array([0] * 11 + [1] * 5 + [2])
    within, between = (
        draw(labels, 100, np.random.default_rng(0)) for draw in (within_class_pairs, between_class_pairs)
    )
    assert len(within) == 7
    assert len(between) >= 5
    for pairs, same in ((within, True), (between, False)):
        assert len(np.unique(pairs)) == 2 * len(pairs)
        assert all((labels[a] == labels[b]) == same for a, b in pairs)
