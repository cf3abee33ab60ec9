"""The sampled map, on simulated rows whose true map is known."""

import numpy as np
import pandas as pd
import pytest
from interval_coverage import as_rows
from scipy.special import ndtr
from support import brightest_channel, textures

from freqaudit.probes import FourierSensitivity
from freqaudit.probes.fourier_sensitivity.directions import random_schedule
from freqaudit.testing import audit_pixels, image_dataset

SHAPE = (64, 64)


def simulated(effect, seed, images=200, with_leads=True):
    """Rows in which a wave takes `effect(u, v)` from the lead, the estimated map, and the true one."""
    rng = np.random.default_rng(seed)
    u, v = random_schedule(SHAPE, None, 15, rng).directions(range(images), range(15)).transpose(2, 1, 0).reshape(2, -1)
    image, colour = np.repeat(np.arange(images), 15), rng.integers(4, size=len(u))
    lead = rng.normal(1.5, 2, images)[image] + rng.normal(0, 1, (images, 4))[image, colour] + rng.normal(size=len(u))
    lead -= effect(u, v)
    columns = {"id": image, "u": u, "v": v, "correct": lead > 0} | (
        {"lead": lead, "colour": colour} if with_leads else {}
    )
    rows = as_rows(columns, seed)
    rows.attrs["shape"] = SHAPE
    section = FourierSensitivity().summarize(rows)
    cells = pd.DataFrame(section.tables["map"])
    return section, cells, ndtr((effect(cells["u"], cells["v"]) - 1.5) / 6**0.5)


def ring(u, v):
    return 2 * np.exp(-((np.hypot(u, 1.3 * v) - 14) ** 2) / 120)


def distance(*arguments, **options):
    maps = (simulated(*arguments, seed, **options)[1:] for seed in range(6))
    return np.mean([np.std(cells["error"] - truth) for cells, truth in maps])


@pytest.mark.slow
def test_leads_give_a_nearer_map_than_right_or_wrong_and_leave_the_rates_alone():
    assert distance(ring) < 0.85 * distance(ring, with_leads=False)
    assert simulated(ring, 0)[0].metrics == simulated(ring, 0, with_leads=False)[0].metrics


def test_a_model_that_is_not_alike_under_a_flip_keeps_its_lopsided_map():
    cells = simulated(lambda u, v: 3 * np.exp(-((abs(u) - 10) ** 2 + (np.sign(u) * v - 10) ** 2) / 40), 0)[1]
    error = cells.set_index(["u", "v"])["error"]
    assert error[10, 10] > 0.58  # Truly 0.73, and 0.27 at its mirror image.
    assert error[10, -10] < 0.38


@pytest.mark.slow
def test_noise_does_not_look_like_structure():
    for seed in range(6):
        section, cells, _ = simulated(lambda u, v: 0 * u, seed)
        assert np.ptp(cells["shown"]) < 0.15 * section.figures[0].panels[0].top


@pytest.mark.slow
def test_a_very_large_image_gets_every_few_directions():
    images = image_dataset(textures(3, (420, 450)))
    report = audit_pixels(brightest_channel(), images, probes=["fourier-sensitivity"])
    cells = pd.DataFrame(report.results.probes["fourier-sensitivity"].tables["map"])
    assert (len(cells), set(cells["u"] % 2)) == (pytest.approx(420 * 450 / 8, rel=0.01), {0})
    assert "<img" in report._repr_html_()


@pytest.mark.slow
def test_the_maps_intervals_cover_a_smooth_truth():
    maps = (simulated(ring, seed)[1:] for seed in range(12))
    assert np.mean([truth.between(cells["error_low"], cells["error_high"]).mean() for cells, truth in maps]) > 0.93
