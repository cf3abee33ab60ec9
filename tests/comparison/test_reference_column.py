"""`freqaudit card --beside`: a reference model's column, and its check by `verify`."""

import json
import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file
from support import invoke, textures, write_folder

import freqaudit
from freqaudit import Report, stats
from freqaudit.cards.published import published_results
from freqaudit.comparison.reference import with_reference
from freqaudit.report.statements import statements

PROBES = {"probes": ["image-quality", "band-importance"]}


@pytest.fixture(scope="module")
def broken_folder(timm_folder, tmp_path_factory):
    """The same network and name, but it takes everything for its first class."""
    folder = Path(shutil.copytree(timm_folder, tmp_path_factory.mktemp("earlier") / timm_folder.name))
    weights = {name: tensor.clone() for name, tensor in load_file(folder / "model.safetensors").items()}
    weights["fc.bias"][0] += 1000
    save_file(weights, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def runs(timm_folder, broken_folder, images_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    freqaudit.audit(timm_folder, images_folder, out=out / "new", **PROBES)
    freqaudit.audit(broken_folder, images_folder, out=out / "old", allow_chance=True, **PROBES)
    return out


@pytest.fixture(scope="module")
def section(runs):
    return invoke("card", runs / "new", "--beside", runs / "old").stdout


def row(section, label):
    return next(line.split(" | ") for line in statements(section) if line.startswith(f"{label} | "))


@pytest.mark.slow
def test_the_column_holds_the_other_run_and_the_paired_difference(runs, section):
    comparison = freqaudit.compare([runs / "new", runs / "old"])
    level = stats.simultaneous(len(comparison.headlines()))
    gap = comparison.difference("new", "old", "", "accuracy", level)
    assert gap.paired
    assert row(section, "Clean accuracy")[3:] == ["34.8%", f"better: +65.2 ({gap.metric.interval_text('points')})"]
    front = section.partition("-->")[2].partition("<details>")[0]
    assert re.search(
        r"The reference is tiny-resnet@\w{7}, on the same images. This model is clearly better on \d of 6", front
    )
    assert sum(any(map(str.isalnum, word)) for word in front.split()) <= 200
    assert "The reference: Clean accuracy is 34.8%" in section


def test_the_words_follow_the_intervals(runs):
    assert row(invoke("card", runs / "old", "--beside", runs / "new").stdout, "Clean accuracy")[4].startswith(
        "worse: −"
    )
    same = invoke("card", runs / "new", "--beside", runs / "new").stdout
    assert "Neither is clearly better on any measure." in same
    assert row(same, "Clean accuracy")[4].startswith("0.0 (−")


@pytest.mark.parametrize(
    ("pattern", "new", "status"),
    [("^", "", 0), (r"\| 34\.8% \|", "| 14.8% |", 1), ("better: ", "worse: ", 1), (r"better on \d", "better on 9", 1)],
)
@pytest.mark.slow
def test_verify_checks_it(pattern, new, status, section, timm_folder, broken_folder, images_folder, tmp_path):
    (card := tmp_path / "README.md").write_text(re.sub(pattern, new, section, count=1))
    done = invoke("verify", card, "--model", timm_folder, "--dataset", images_folder, "--beside", broken_folder)
    assert done.exit_code == status, done.output


@pytest.mark.slow
def test_verify_needs_the_very_reference(section, timm_folder, images_folder, tmp_path):
    (card := tmp_path / "README.md").write_text(section)
    for copy, cause in (([], "with --beside"), (["--beside", timm_folder], "other weights")):
        done = invoke("verify", card, "--model", timm_folder, "--dataset", images_folder, *copy)
        assert (done.exit_code, cause in " ".join(done.output.split())) == (2, True)


@pytest.mark.slow
def test_a_probe_that_gave_another_test_has_no_column(runs, timm_folder, cropping_folder, images_folder, tmp_path):
    settings = {"band-importance": {"bands": 3}}
    freqaudit.audit(cropping_folder, images_folder, out=tmp_path / "other", settings=settings, **PROBES)
    done = invoke("card", runs / "new", "--beside", tmp_path / "other", "--into", tmp_path)
    assert "band-importance is left out: the runs differ in its setting edges" in done.stderr
    card = (tmp_path / "README.md").read_text()
    assert row(card, "Lowest accuracy with one band removed")[3:] == ["n/a", "n/a"]
    assert "The models resize images differently" in card
    copies = ("--model", timm_folder, "--dataset", images_folder, "--beside", cropping_folder)
    assert invoke("verify", tmp_path / "README.md", *copies).exit_code == 0
    assert "It drops the column of 'cropping-resnet'" in invoke("card", runs / "new", "--into", tmp_path).stderr


@pytest.mark.slow
def test_another_sample_is_refused(runs, timm_folder, images_folder, tmp_path):
    freqaudit.audit(timm_folder, images_folder, limit=9, out=tmp_path, **PROBES)
    done = invoke("card", runs / "new", "--beside", tmp_path)
    assert (done.exit_code, "differ in sample" in " ".join(done.output.split())) == (2, True)


def test_nothing_that_is_published_names_the_references_files(timm_folder, tmp_path):
    folder = write_folder(tmp_path / "data", textures(30), [""] * 30)
    (folder / "private-name.png").write_bytes(b"")
    report = freqaudit.audit(timm_folder, folder, probes=["image-quality"])
    results, _ = with_reference(report, report, {})
    published = published_results(results)
    assert b"private-name" not in published + Report(results, {}).section.encode()
    assert json.loads(published)["beside"]["differences"]["image-quality"]["accuracy_blur_1"]["value"] == 0
