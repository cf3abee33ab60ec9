"""The built-in probes, on a sample of one image, or of identical or flat ones."""

import numpy as np
import pandas as pd
from support import brightest_channel, textures

from freqaudit.probes import RobustRatio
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


def test_flat_images_whose_embeddings_shift_by_rounding_have_no_ratio():
    image, band = np.indices((20, 2)).reshape(2, -1)
    rows = pd.DataFrame({"id": image, "band": band + 1, "r_min": 16 * band + 1, "r_max": 16 * band + 16})
    rows = rows.assign(energy_share=0.0, apart=1.0, shift=1e-14, mse=1e-16)
    rows.attrs = {"labelled": False, "shape": (32, 32), "seed": 0, "classes": 0}
    section = RobustRatio().summarize_embeddings(rows)
    assert {metric.reason for metric in section.metrics.values()} == {"no band holds anything to remove"}
    assert "measurably changes the pixels" in section.finding
