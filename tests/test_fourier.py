import numpy as np
import pytest
import torch
from hypothesis import example, given, strategies as st
from support import brightest_channel, cosine

from freqaudit import fourier
from freqaudit.probes import BandImportance
from freqaudit.probes.band_importance import equal_share_edges
from freqaudit.probes.fourier_sensitivity.directions import random_schedule, range_of
from freqaudit.testing import audit_pixels, image_dataset

shapes = st.tuples(st.integers(8, 33), st.integers(8, 33))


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


@given(shapes, st.integers(0, 1000))
def test_any_mask_gives_the_real_part_of_the_full_transform(shape, seed):
    rng = np.random.default_rng(seed)
    images, mask = rng.random((2, 3, *shape)), rng.random(shape) < 0.5
    (ours,) = fourier.filtered(torch.tensor(images).float(), [mask])
    np.testing.assert_allclose(ours, np.fft.ifft2(np.fft.fft2(images) * mask).real, atol=1e-5)


@given(st.lists(st.floats(0, 1), min_size=5, max_size=30), st.integers(2, 5))
def test_no_band_is_empty_and_the_last_reaches_the_corner(weights, bands):
    shares = (np.array(weights) ** 8 + 1e-12) / (np.array(weights) ** 8 + 1e-12).sum()
    edges = equal_share_edges(np.arange(1, len(shares) + 1), shares, bands)
    assert len(edges) == bands
    assert edges == sorted(set(edges))
    assert edges[-1] == len(shares)


def test_edges_are_nearest_to_equal_shares():
    assert equal_share_edges(np.arange(1, 7), np.array([0.3, 0.1, 0.22, 0.1, 0.18, 0.1]), 3) == [1, 3, 6]


@given(shapes)
def test_directions_and_their_mirrors_tile_the_spectrum_once(shape):
    pairs = [{(u % shape[0], v % shape[1]), (-u % shape[0], -v % shape[1])} for u, v in fourier.directions(shape)]
    assert sum(map(len, pairs)) == len(set().union(*pairs)) == shape[0] * shape[1] - 1


def test_there_are_25089_directions_at_224_pixels():
    assert len(fourier.directions((224, 224))) == 25_089


@given(shapes, st.integers(-4, 4), st.integers(1, 4))
@example((8, 8), 4, 4)
@example((9, 8), 0, 4)
def test_a_wave_is_the_cosine_at_unit_length(shape, u, v):
    expected = cosine(u, v, shape)[:, :, 0]
    wave = fourier.waves(np.array([[u, v]]), shape)[0]
    torch.testing.assert_close(wave, torch.tensor(expected / np.linalg.norm(expected)).float())


@pytest.mark.parametrize("window", [None, 5])
def test_directions_are_balanced_across_the_sample(window):
    schedule = random_schedule((32, 32), window, 24, np.random.default_rng(0))
    tried = schedule.directions(range(101), range(24)).swapaxes(0, 1)
    assert all(len(np.unique(own, axis=0)) == 24 for own in tried)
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
