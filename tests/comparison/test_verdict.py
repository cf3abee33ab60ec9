"""A comparison's verdict, and `--fail-if-worse`, on simulated models whose accuracies are known."""

import re

import numpy as np
import pandas as pd
import pytest
from gate import share_failed, simulated_report
from support import FORMATS, invoke

import freqaudit
from freqaudit import InputError, Report


@pytest.fixture(scope="module")
def models(finished_run):
    """`sharp` is better on clean images, and `steady` under JPEG. They are equal otherwise."""
    accuracies = {"sharp": (0.9, 0.5), "steady": (0.8, 0.7), "poor": (0.6, 0.3)}
    rng = np.random.default_rng(0)
    ease = rng.random(600)
    return {name: simulated_report(finished_run.results, name, ease, rng, *pair) for name, pair in accuracies.items()}


@pytest.mark.slow
def test_the_verdict_says_who_is_better_at_what_and_what_is_unknown(models):
    lines = freqaudit.compare([models["sharp"], models["steady"]]).verdict.splitlines()
    assert re.fullmatch(r"sharp does better on: clean accuracy \([\d.]+%, against [\d.]+%\)\.", lines[0])
    assert re.fullmatch(
        r"steady does better on: accuracy with JPEG quality 30 \([\d.]+%, against [\d.]+%\)\.", lines[1]
    )
    assert lines[2].startswith("This sample can't tell them apart on: accuracy with 2× shrinking; ")
    assert "steady does best on: accuracy with JPEG" in freqaudit.compare(list(models.values())).verdict


@pytest.mark.slow
def test_the_files_open_with_it_and_the_csv_has_each_level(models, tmp_path):
    comparison = freqaudit.compare([models["sharp"], models["steady"]])
    assert "<strong>sharp does better on:</strong>" in comparison._repr_html_()
    assert 'src="data:image/png' in comparison._repr_html_()
    comparison.save(tmp_path)
    assert (tmp_path / "comparison.md").read_text().split("\n\n")[1].startswith("- **sharp does better on:**")
    gaps = pd.read_csv(tmp_path / "comparison.csv").dropna(subset="minus").set_index("metric")
    assert gaps.loc["accuracy_jpeg_10", ["better", "paired"]].tolist() == ["higher", True]
    assert gaps.loc["accuracy_jpeg_10", "low"] < 0.2 < gaps.loc["accuracy_jpeg_10", "high"]
    assert gaps.loc["drop_blur_2", "better"] == "lower"
    assert freqaudit.compare([tmp_path]).verdict == comparison.verdict


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ([], 1, "image-quality.accuracy_jpeg_30: Accuracy with JPEG quality 30 went from"),
        (["--margin", 10], 1, "Failed: sharp is worse than steady"),
        (["--margin", 25], 0, "Passed"),
        (["--measure", "accuracy", "--measure", "image-quality.accuracy_blur_*"], 0, "Passed"),
        (["--measure", "*.accuracy_jpeg_75"], 1, "image-quality.accuracy_jpeg_75"),
        (["--measure", "image-quality"], 1, "image-quality.accuracy_jpeg_30"),
        (["--measure", "jpg"], 2, "These runs have accuracy, image-quality.accuracy_jpeg_30"),
        (["--margin", -1], 2, "--margin takes"),
    ],
)
def test_the_gate(models, tmp_path, monkeypatch, options, status, words):
    monkeypatch.setattr("freqaudit.comparison.folder.comparison_files", lambda comparison: {})  # Drawing is slow.
    for name in ("steady", "sharp"):
        (tmp_path / name / "rows").mkdir(parents=True)
        (tmp_path / name / "results.json").write_text(models[name].results.model_dump_json())
        models[name].rows["image-quality"].to_parquet(tmp_path / name / "rows" / "image-quality.parquet")
    done = invoke("compare", tmp_path / "steady", tmp_path / "sharp", "--fail-if-worse", "--out", tmp_path, *options)
    assert (done.exit_code, words in done.output) == (status, True), done.output


def test_the_gate_does_not_pass_what_it_could_not_check(finished_run, timm_folder, images_folder):
    fewer = freqaudit.audit(timm_folder, images_folder, probes=["image-quality"])
    with pytest.raises(InputError, match="shortcuts is left out: it has no result for"):
        freqaudit.compare([finished_run, fewer]).regressions()
    assert freqaudit.compare([finished_run, fewer]).regressions(["accuracy", "image-quality"]) == []


def test_a_run_of_the_last_release_is_judged_too():
    old = Report.load(FORMATS / "1")
    comparison = freqaudit.compare([old, old])
    assert "error with added stripes over 6 pixels apart" in comparison.verdict
    assert comparison.regressions() == []


@pytest.mark.slow
def test_an_equally_good_model_rarely_fails(finished_run):
    assert share_failed(finished_run.results, images=150, repeats=120) <= 0.05
