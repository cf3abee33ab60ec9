"""The built-in probes, on a sample of one image, or of identical or flat ones."""

import numpy as np
from support import brightest_channel, textures

from freqaudit.testing import audit_pixels, image_dataset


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
