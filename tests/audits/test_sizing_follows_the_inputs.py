"""`--within` counts only the images that are measured, and `--time` chooses again when its grounds have changed."""

import shutil

import numpy as np
import pytest
from support import brightest_channel, textures, write_folder

import freqaudit
from freqaudit import InputError, Preprocessing
from freqaudit.audits import plan
from freqaudit.engine.ranks.group import Ranks
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset


def audit_with_copies(distinct, copies, within):
    pixels = np.tile(textures(distinct, (16, 16)), (copies, 1, 1, 1))
    images = image_dataset(pixels, [0, 1] * (len(pixels) // 2))
    options = {"probes": ["image-quality"], "allow_chance": True, "check_sample": True}
    return audit_pixels(WaveDetector(2, 3, 0.008), images, within=within, **options)


def test_within_is_met_though_the_sample_has_copies():
    results = audit_with_copies(distinct=200, copies=3, within=10).results
    accuracy = results.baseline.accuracy
    assert results.dataset.copies > 0
    assert results.dataset.images >= 108  # (1.96 × 0.53 / 0.10)²
    assert max(accuracy.high - accuracy.value, accuracy.value - accuracy.low) <= 0.1


def test_within_is_refused_if_only_copies_would_make_up_the_number():
    with pytest.raises(InputError, match=r"may take 108, and it has 40 that are readable and not copies.* 16.5 points"):
        audit_with_copies(distinct=40, copies=10, within=10)


class TestTheSizeThatTimeChose:
    @pytest.fixture
    def speed(self, seconds_a_pass, monkeypatch, tmp_path):
        """Seconds a pass. At first, time is left for every image."""
        seconds_a_pass[plan.CLEAN] = 0.001
        monkeypatch.chdir(tmp_path)
        return seconds_a_pass

    @pytest.fixture
    def audit(self, speed, tmp_path):
        def audit(images):
            write_folder(tmp_path / "data", textures(images, (8, 8)), ["all"] * images)
            options = {"preprocessing": Preprocessing(8, (0, 0, 0), (1, 1, 1)), "probes": ["image-quality"]}
            options |= {"class_names": ["red", "green", "blue"], "no_labels": True}
            return freqaudit.audit(brightest_channel(), tmp_path / "data", time="1h", out=True, **options)

        return audit

    @pytest.mark.slow
    def test_is_chosen_again_when_the_data_has_grown(self, audit):
        assert audit(12).results.dataset.images == 12
        assert audit(30).results.dataset.images == 30

    @pytest.mark.slow
    def test_stays_until_the_runs_folder_is_removed(self, audit, speed):
        folder = audit(30).folder
        speed[plan.CLEAN] = 15
        assert audit(30).results.run.forward_passes == 0
        shutil.rmtree(folder)
        assert audit(30).results.dataset.images < 20

    @pytest.mark.slow
    def test_is_chosen_again_on_another_device(self, audit, speed, monkeypatch):
        assert audit(30).results.dataset.images == 30
        speed[plan.CLEAN] = 15
        monkeypatch.setattr(Ranks, "device_name", "a slower one")
        assert audit(30).results.dataset.images < 20
