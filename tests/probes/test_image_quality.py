"""`image-quality` gives the model what Pillow and SciPy would."""

import io

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import gaussian_filter
from support import brightest_channel, cosine, textures

from freqaudit import InputError
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset


def test_each_change_is_as_defined():
    dataset = image_dataset(textures(1, (33, 50)))
    report = audit_pixels(brightest_channel(), dataset, probes=["image-quality"])
    seen = {item.caption: np.asarray(Image.open(io.BytesIO(item.webp)), float) for item in report.examples}
    picture = dataset[0]["image"]
    picture.save(file := io.BytesIO(), "JPEG", quality=30, subsampling=2)
    assert (seen["With JPEG quality 30"] == np.asarray(Image.open(file))).all()
    smaller = picture.resize((33, 22), Image.Resampling.BICUBIC)
    assert (seen["With 1.5× shrinking"] == np.asarray(smaller.resize((50, 33), Image.Resampling.BICUBIC))).all()
    assert seen["With 2-pixel blur"] == pytest.approx(gaussian_filter(np.asarray(picture, float), (2, 2, 0)), abs=0.501)
    noise = (seen["With noise of 10/255"] - np.asarray(picture)).reshape(-1, 3)
    assert np.cov(noise.T) == pytest.approx(100 * np.eye(3), abs=10)


def test_the_finding_names_the_mildest_changes_that_cost_something():
    """A blur of 0.5 pixels keeps 70% of this wave, and one of 1 pixel 15%. The model needs half."""
    images = image_dataset(0.5 + 0.1 * (textures(31) - 0.5) + 0.2 * cosine(0, 10, (32, 32)), [1] * 31)
    settings = {"image-quality": {"jpeg": None, "shrink": "4,2"}}
    report = audit_pixels(WaveDetector(0, 10, 0.1), images, probes=["image-quality"], settings=settings)
    result = report.results.probes["image-quality"]
    assert [row["accuracy"] for row in result.tables["levels"]] == [0, 0, 1, 0, 0, 1, 1, 1]
    assert ": 2× shrinking and 1-pixel blur." in result.finding
    assert [headline.metric for headline in result.headlines] == [
        "accuracy_shrink_2",
        "accuracy_blur_1",
        "accuracy_noise_10",
    ]


@pytest.mark.parametrize(
    "settings", [{"jpeg": "0"}, {"shrink": [1]}, dict.fromkeys(("jpeg", "shrink", "blur", "noise"))]
)
def test_levels_that_mean_nothing_are_refused(settings):
    with pytest.raises(InputError, match="image-quality"):
        audit_pixels(brightest_channel(), image_dataset(textures(3)), settings={"image-quality": settings})
