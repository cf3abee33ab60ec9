"""`band-importance` and `robust-ratio`, on models whose answers are known."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from support import brightest_channel, cosine, textures

from freqaudit.probes import BandImportance
from freqaudit.probes.band_importance import equal_share_edges
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset

EDGES = (3, 6, 10, 15)


shapes = st.tuples(st.integers(8, 33), st.integers(8, 33))


def marked_images(u, v, shape=(32, 32), count=31):
    return image_dataset(0.5 + 0.3 * (textures(count, shape) - 0.5) + 0.05 * cosine(u, v, shape), [1] * count)


def table(report, probe, name):
    return pd.DataFrame(report.results.probes[probe].tables[name])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("u", "v", "shape", "band"),
    [(1, 2, (32, 32), 1), (5, -3, (32, 32), 3), (9, 9, (31, 31), 5), (4, 16, (24, 48), 4)],
)
def test_a_model_that_reads_one_band_drops_there(u, v, shape, band):
    settings = {"band-importance": {"edges": EDGES}}
    probes = ["band-importance", "robust-ratio"]
    report = audit_pixels(WaveDetector(u, v, 0.025), marked_images(u, v, shape), probes=probes, settings=settings)

    assert table(report, "band-importance", "bands")["drop"].tolist() == [
        float(number == band) for number in range(1, 6)
    ]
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


@pytest.mark.slow
@given(shapes, st.sampled_from(["l1", "l2"]), st.integers(2, 5), st.integers(0, 1000))
def test_each_bands_mse_is_its_spectral_power(shape, radius, bands, seed):
    """Parseval's identity, against the pixels that the model got, and a spectrum and radii computed here."""
    pixels = np.random.default_rng(seed).integers(0, 256, (2, *shape, 3)) / 255
    probe = BandImportance(bands=bands, radius=radius)
    module, seen = brightest_channel(), []
    module.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].permute(0, 2, 3, 1).numpy().copy()))
    rows = audit_pixels(module, image_dataset(pixels), probes=[probe]).rows["band-importance"]

    filtered = np.reshape(seen[-2 * bands :], (2, bands, *shape, 3))
    in_pixels = np.square(filtered - pixels[:, None]).mean(axis=(2, 3, 4))
    assert rows["mse"].to_numpy() == pytest.approx(in_pixels.ravel(), rel=1e-3)
    power = (np.abs(np.fft.fft2(pixels, axes=(1, 2))) ** 2).mean(axis=3) / np.prod(shape) ** 2
    u, v = np.meshgrid(*(np.abs(np.fft.fftfreq(side)) * min(shape) for side in shape), indexing="ij")
    exact = u + v if radius == "l1" else np.hypot(u, v)
    rings = np.where(exact > 0, np.maximum(1, np.floor(exact + 0.5 + 1e-9)), 0)
    for row in rows.itertuples():
        assert row.mse == pytest.approx(power[row.id][(rings >= row.r_min) & (rings <= row.r_max)].sum(), rel=1e-4)
    variances = pixels.var(axis=(1, 2)).mean(axis=1)
    assert rows.groupby("id")["mse"].sum().to_numpy() == pytest.approx(variances, rel=1e-4)


@given(st.lists(st.floats(0, 1), min_size=5, max_size=30), st.integers(2, 5))
def test_no_band_is_empty_and_the_last_reaches_the_corner(weights, bands):
    shares = (np.array(weights) ** 8 + 1e-12) / (np.array(weights) ** 8 + 1e-12).sum()
    edges = equal_share_edges(np.arange(1, len(shares) + 1), shares, bands)
    assert len(edges) == bands
    assert edges == sorted(set(edges))
    assert edges[-1] == len(shares)


def test_edges_are_nearest_to_equal_shares():
    assert equal_share_edges(np.arange(1, 7), np.array([0.3, 0.1, 0.22, 0.1, 0.18, 0.1]), 3) == [1, 3, 6]
