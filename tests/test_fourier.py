"""The filters, directions and waves of `freqaudit.fourier`, against their definitions."""

import numpy as np
import pytest
import torch
from hypothesis import example, given, strategies as st
from support import cosine

from freqaudit import fourier

shapes = st.tuples(st.integers(8, 33), st.integers(8, 33))


@pytest.mark.slow
@given(shapes, st.integers(0, 1000))
def test_any_mask_gives_the_real_part_of_the_full_transform(shape, seed):
    rng = np.random.default_rng(seed)
    images, mask = rng.random((2, 3, *shape)), rng.random(shape) < 0.5
    (ours,) = fourier.filtered(torch.tensor(images).float(), [mask])
    np.testing.assert_allclose(ours, np.fft.ifft2(np.fft.fft2(images) * mask).real, atol=1e-5)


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
