"""Each probe, end to end, on a model whose answer is known."""

import numpy as np
import pandas as pd
import pytest
import torch
from support import brightest_channel, cosine, textures

from freqaudit.probes import BandImportance, FourierSensitivity, InterpolationSpectrum
from freqaudit.probes.interpolation_spectrum import between_class_pairs, path_spectrum, within_class_pairs
from freqaudit.probes.interpolation_spectrum.summary import high_fractions
from freqaudit.testing import Oscillator, WaveDetector, audit_pixels, image_dataset

EDGES = (3, 6, 10, 15)


def marked_images(u, v, shape=(32, 32), count=31):
    return image_dataset(0.5 + 0.3 * (textures(count, shape) - 0.5) + 0.05 * cosine(u, v, shape), [1] * count)


def table(report, probe, name):
    return pd.DataFrame(report.results.probes[probe].tables[name])


@pytest.mark.parametrize(
    ("u", "v", "shape", "band"),
    [(1, 2, (32, 32), 1), (5, -3, (32, 32), 3), (9, 9, (31, 31), 5), (4, 16, (24, 48), 4)],
)
def test_a_model_that_reads_one_band_drops_there(u, v, shape, band):
    settings = {"band-importance": {"edges": EDGES}}
    probes = ["band-importance", "robust-ratio"]
    report = audit_pixels(WaveDetector(u, v, 0.025), marked_images(u, v, shape), probes=probes, settings=settings)

    assert table(report, "band-importance", "bands")["drop"].tolist() == [float(b == band) for b in range(1, 6)]
    metrics = report.results.probes["band-importance"].metrics
    assert metrics["centroid"].value == (band - 1) / 4
    assert metrics["high_share"].value == [0, 0, 0.5, 1, 1][band - 1]
    assert metrics["margin_centroid"].value == pytest.approx((band - 1) / 4, abs=1e-3)
    ratio = report.results.probes["robust-ratio"].metrics
    assert ratio["peak_band"].value == band
    assert ratio["peak_ratio"].value == pytest.approx(1 / table(report, "robust-ratio", "bands")["mse"][band - 1])
    assert report.results.run.forward_passes == 31 * (1 + 5)  # robust-ratio costs none.
    radii = table(report, "band-importance", "bands")["radii"][band - 1]
    assert (
        f"({radii} cycles per image) cost most: accuracy fell to 0%" in report.results.probes["band-importance"].finding
    )


def test_the_finding_gives_the_costliest_band_in_pixels_and_the_middle_band_counts_half():
    lost = np.arange(200)[:, None] < [20, 10, 40, 80, 50]  # Of 200 images, by band.
    image, band = np.indices(lost.shape).reshape(2, -1)
    about = {"id": image, "label": 0, "class_name": "", "clean_correct": True, "band": band + 1, "energy_share": 0.2}
    rows = pd.DataFrame(about | {"r_min": 3 * band + 1, "r_max": 3 * band + 3, "correct": ~lost.ravel()})
    rows = rows.assign(margin_drop=1.0, mse=1.0)
    rows.attrs = {"labelled": True, "shape": (32, 32), "seed": 0, "classes": 2}
    section = BandImportance().summarize(rows)
    assert "detail of 2.7–3.2 pixels (10–12 cycles per image) cost most: accuracy fell to 60%" in section.finding
    assert section.metrics["high_share"].value == pytest.approx(0.75)


def test_keeping_one_band_keeps_the_accuracy_there_while_the_ratio_still_removes():
    settings = {"band-importance": {"edges": EDGES, "keep": True}}
    probes = ["band-importance", "robust-ratio"]
    report = audit_pixels(WaveDetector(5, 3, 0.025), marked_images(5, 3), probes=probes, settings=settings)
    assert table(report, "band-importance", "bands")["accuracy"].tolist() == [0, 0, 1, 0, 0]
    assert report.results.probes["band-importance"].metrics["centroid"].value is None
    assert report.results.probes["robust-ratio"].metrics["peak_band"].value == 3


def test_when_accuracy_does_not_move_the_summaries_are_null_and_confidence_speaks():
    class Confident(WaveDetector):
        def forward(self, images):
            return super().forward(images) + torch.tensor([0, 5])

    report = audit_pixels(Confident(9, 9, 0.025), marked_images(9, 9), probes=["band-importance", "robust-ratio"])
    importance, ratio = report.results.probes.values()
    for metric in [importance.metrics["centroid"], importance.metrics["high_share"], *ratio.metrics.values()]:
        assert (metric.value, metric.reason) == (None, "no band's drop differs from zero")
    assert all(row["drop_high"] > 0.1 for row in importance.tables["bands"])
    assert "confidence fell most without detail of 1.8–1.9 pixels (17–18 cycles" in importance.finding


def test_bands_hold_equal_energy_or_equal_distortion():
    images = image_dataset(textures(7, (96, 96)))
    by_energy = audit_pixels(brightest_channel(), images, probes=["band-importance"])
    assert table(by_energy, "band-importance", "bands")["energy_share"].tolist() == pytest.approx([0.1] * 10, abs=0.025)
    by_error = audit_pixels(brightest_channel(), images, probes=[BandImportance(bands=3, equal="distortion")])
    mse = by_error.rows["band-importance"].groupby("band")["mse"].mean()
    assert (mse / mse.sum()).tolist() == pytest.approx([1 / 3] * 3, abs=0.04)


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


def test_one_image_gives_a_report_with_undefined_intervals():
    report = audit_pixels(brightest_channel(), image_dataset(textures(1)))
    assert report.results.probes["fourier-sensitivity"].metrics["error_low"].low is None
    assert report.results.probes["interpolation-spectrum"].metrics["separation"].value is None
    assert "too few images" in report.section


def test_identical_images_make_no_pair_and_flat_ones_no_nan():
    pixels = np.stack([textures(1)[0], textures(1)[0], np.full((32, 32, 3), 0.5)])
    report = audit_pixels(brightest_channel(), image_dataset(pixels, [0, 0, 1]), allow_chance=True)
    assert report.results.probes["interpolation-spectrum"].metrics["within_class"].n == 0
    assert not any(rows.isna().any().any() for rows in report.rows.values())
