"""`--time` and `--within` choose an ordinary sample and settings; a probe spends no pass on what it can't conclude."""

import re
from collections import Counter

import numpy as np
import pytest
from support import brightest_channel, invoke, textures

import freqaudit
from freqaudit import InputError, PerturbationProbe, Report
from freqaudit.audits import plan
from freqaudit.models.loaders.load import load_model
from freqaudit.options import Options
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("5m", 300), ("5 Min", 300), ("1.5h", 5400), ("1h30m", 5400)]
)
def test_durations(text, seconds):
    assert Options.of({"time": text}).time == seconds


@pytest.mark.parametrize(
    "options", [{"time": "5"}, {"time": "0m"}, {"within": 0}, {"within": 2, "limit": 9}, {"within": 2, "time": "1m"}]
)
def test_what_is_unclear_is_refused(options):
    with pytest.raises(InputError, match=r"--time|--within"):
        Options.of(options)


@pytest.mark.slow
@pytest.mark.parametrize(("seconds", "is_whole"), [(150, False), (1500, True)])
def test_time_goes_to_images_first_and_then_to_more_on_each(seconds_a_pass, seconds, is_whole):
    images = image_dataset(textures(150, (16, 16)), [0, 1] * 75)
    results = audit_pixels(WaveDetector(2, 3, 0.01), images, time=seconds, allow_chance=True).results
    assert 0.8 * seconds < 0.1 * results.run.forward_passes < 1.1 * seconds
    assert (
        (results.dataset.images == 150)
        == is_whole
        == (results.probes["fourier-sensitivity"].settings["directions"] > 6)
    )


def test_too_little_time_is_refused_with_what_it_takes(seconds_a_pass, timm_folder, images_folder):
    with pytest.raises(InputError, match=r"the smallest audit takes 0:0"):
        freqaudit.audit(timm_folder, images_folder, time="2s")


@pytest.mark.slow
def test_the_choice_is_recorded_resumed_and_verified(seconds_a_pass, timm_folder, images_folder, tmp_path):
    command = [
        "run",
        timm_folder,
        "--dataset",
        images_folder,
        "--probe",
        "fourier-sensitivity",
        "--time",
        "5m",
        "--out",
        tmp_path / "run",
    ]
    assert invoke(*command).exit_code == 0
    first = Report.load(tmp_path / "run").results
    directions = first.probes["fourier-sensitivity"].settings["directions"]
    assert (
        f"--limit 23 --seed 0 --probe fourier-sensitivity --set fourier-sensitivity.directions={directions}"
        in " ".join(first.run.command)
    )
    seconds_a_pass[plan.CLEAN] = 0.3
    assert invoke(*command).exit_code == 0
    assert Report.load(tmp_path / "run").results.run.forward_passes == 0
    assert (
        invoke("verify", tmp_path / "run" / "section.md", "--model", timm_folder, "--dataset", images_folder).exit_code
        == 0
    )


@pytest.mark.slow
def test_several_models_share_the_time_and_the_sample(seconds_a_pass, timm_folder, cropping_folder, images_folder):
    comparison = freqaudit.audit(
        [timm_folder, cropping_folder], images_folder, probes=["fourier-sensitivity"], time=200
    )
    assert 1600 < sum(report.results.run.forward_passes for report in comparison.reports.values()) < 2200


@pytest.mark.slow
@pytest.mark.parametrize("size", [{"time": 60}, {"within": 25}, {}])
def test_each_of_several_models_is_loaded_once_to_try_it_and_once_to_audit_it(
    size, seconds_a_pass, timm_folder, cropping_folder, images_folder, monkeypatch
):
    loads = Counter()

    def counting(request, plugins):
        loads[request.model] += 1
        return load_model(request, plugins)

    monkeypatch.setattr("freqaudit.audits.opened_model.load_model", counting)
    freqaudit.audit([timm_folder, cropping_folder], images_folder, probes=["image-quality"], **size)
    assert loads == {timm_folder: 2, cropping_folder: 2}


@pytest.mark.slow
def test_within_reaches_its_width_where_rates_are_least_certain():
    model, images = WaveDetector(2, 3, 0.008), image_dataset(textures(400, (16, 16)), [0, 1] * 200)
    options = {"probes": ["image-quality", "band-importance", "fourier-sensitivity"], "allow_chance": True}
    results = audit_pixels(model, images, within=8, **options).results
    rates = [
        probe.metrics[own.metric]
        for probe in results.probes.values()
        for own in probe.headlines
        if own.unit != "number"
    ]
    assert 0.065 < max(max(own.high - own.value, own.value - own.low) for own in rates) <= 0.08
    assert max(audit_pixels(model, images, within=8, dry_run=True, **options).within.values()) == pytest.approx(
        0.08, abs=1e-3
    )
    with pytest.raises(InputError, match=r"too few images for --within 2: .* it has 400.* within 6.9 points"):
        audit_pixels(model, images, within=2, **options)


def test_within_warns_of_a_drop_that_came_out_wider(caplog):
    class Swaps(PerturbationProbe):
        name = "swaps"

        def perturb(self, batch):
            yield "red and green", batch.images[:, [1, 0, 2]]

    # The swap puts right every image that was wrong, and the reverse.
    tints = np.arange(200) % 2
    labels = np.where(np.arange(200) % 5 < 2, 1 - tints, tints)
    images = image_dataset(0.5 * textures(200, (8, 8)) + 0.3 * np.eye(3)[tints][:, None, None], labels)
    results = audit_pixels(brightest_channel(), images, probes=[Swaps()], within=10, allow_chance=True).results
    drop = results.probes["swaps"].metrics["max_drop"]
    assert drop.high - drop.low > 0.3
    assert re.search(r"is only within 1\d\.\d points. For 10, pass about --limit \d{3}\.", caplog.text)


def test_no_path_is_walked_without_pairs_within_a_class():
    images = image_dataset(0.5 * textures(3) + 0.3 * np.eye(3)[:, None, None], [0, 1, 2])
    results = audit_pixels(brightest_channel(), images, probes=["interpolation-spectrum"]).results
    assert results.run.forward_passes == 3
    assert "it needs two pairs" in results.probes["interpolation-spectrum"].finding


@pytest.mark.slow
@pytest.mark.parametrize("side", [32, 72])
def test_a_default_audit_of_a_thousand_images_takes_under_50_000_passes(seconds_a_pass, side):
    pixels = np.random.default_rng(0).random((1000, side, side, 3))
    passes = audit_pixels(brightest_channel(), image_dataset(pixels, np.arange(1000) % 3), dry_run=True).passes
    assert passes["shortcuts"] > 3000
    assert sum(passes.values()) <= 50_000
