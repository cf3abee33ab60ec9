"""filter-curves, against the published filters and a model that reads one wave."""

import numpy as np
import pytest
from freqaudit_filter_curves import FilterCurves

from freqaudit.testing import WaveDetector, audit_pixels, check_probe, image_dataset


def striped(shape, cycles, count=7):
    stripes = 0.5 + 0.3 * np.cos(2 * np.pi * cycles * np.arange(shape[1]) / shape[1])
    return image_dataset(np.broadcast_to(stripes[:, None], (count, *shape, 3)))


@pytest.mark.slow
def test_it_is_sound():
    assert check_probe(FilterCurves).results.probes["filter-curves"].package == "freqaudit-filter-curves 0.1.1"


@pytest.mark.parametrize("shape", [(40, 40), (21, 40)])
def test_a_model_that_reads_one_wave_is_right_where_the_filter_passes_it(shape):
    """Low-pass keeps |v| < 2t at t tenths, and high-pass |v| > 20 - 2t. With two classes, always wrong scores -1."""
    report = audit_pixels(WaveDetector(0, 7, amplitude=0.1), striped(shape, 7), probes=[FilterCurves()])
    result = report.results.probes["filter-curves"]
    assert [row["low_pass"] for row in result.tables["curves"]] == pytest.approx([-1] * 3 + [1] * 6)
    assert [row["high_pass"] for row in result.tables["curves"]] == pytest.approx([-1] * 6 + [1] * 3)
    assert [metric.value for metric in result.metrics.values()] == pytest.approx([-0.2, -1])
    assert "better than high ones" in result.finding


def test_the_images_are_the_real_part_of_the_published_squares():
    seen = []

    class Watch(FilterCurves):
        def measure(self, batch, model):
            seen.extend((level, images[0].numpy()) for level, images in self.perturb(batch))
            return super().measure(batch, model)

    pixels = np.random.default_rng(0).integers(0, 256, (1, 30, 30, 3)) / 255
    audit_pixels(WaveDetector(0, 1, 1), image_dataset(pixels), probes=[Watch()])
    spectrum = np.fft.fftshift(np.fft.fft2(pixels[0].transpose(2, 0, 1)), axes=(1, 2))
    assert len(seen) == 18
    for level, image in seen:
        is_low = level["filter"] == "low-pass"
        r = int((level["cutoff"] if is_low else 1 - level["cutoff"]) * 15 + 1e-9)
        mask = np.full((30, 30), not is_low)
        mask[15 - r : 15 + r, 15 - r : 15 + r] = is_low
        expected = np.fft.ifft2(np.fft.ifftshift(spectrum * mask, axes=(1, 2))).real.clip(0, 1)
        assert image == pytest.approx(expected, abs=1e-5)


def test_a_model_at_chance_has_no_scores():
    images = striped((16, 16), 3, count=6).add_column("label", [0, 1] * 3)
    report = audit_pixels(WaveDetector(0, 3, 0.1), images, probes=[FilterCurves()], allow_chance=True)
    assert report.results.probes["filter-curves"].metrics["low_frequency_bias"].value is None
