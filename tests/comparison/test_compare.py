"""Several models in one run, and `freqaudit compare`."""

import csv
import io
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from support import LIGHT, LIGHT_OPTIONS, files_in, invoke

import freqaudit
from freqaudit import InputError, Probe, Report, Section, stats
from freqaudit.comparison.folder import comparison_files


@pytest.fixture(scope="module")
def together(timm_folder, cropping_folder, images_folder, tmp_path_factory):
    out = tmp_path_factory.mktemp("together")
    done = invoke("run", timm_folder, cropping_folder, "--dataset", images_folder, "--out", out, *LIGHT_OPTIONS)
    assert done.exit_code == 0, done.output
    return out


def edges(report):
    return [row["r_max"] for row in report.results.probes["band-importance"].tables["bands"]]


@pytest.mark.slow
def test_models_in_one_run_share_the_first_ones_edges(together, cropping_folder, images_folder):
    first, second = Report.load(together / "tiny-resnet"), Report.load(together / "cropping-resnet")
    alone = freqaudit.audit(cropping_folder, images_folder, settings=LIGHT)
    assert edges(first) == edges(second) != edges(alone)
    assert second.rows["robust-ratio"].equals(second.rows["band-importance"])
    assert f"band-importance.edges=[{','.join(map(str, edges(first)))}]" in second.results.run.command

    apart = freqaudit.compare([first, alone])
    assert apart.probes == ["shortcuts", "image-quality", "fourier-sensitivity", "interpolation-spectrum"]
    assert "band-importance is left out: the runs differ in its setting edges" in apart.notes[0]
    assert "band-importance" not in set(apart.to_frame()["probe"])


@pytest.mark.slow
def test_the_run_writes_what_compare_does_from_the_folders(together, tmp_path):
    done = invoke("compare", together / "tiny-resnet", together / "cropping-resnet", "--out", tmp_path)
    assert done.exit_code == 0
    assert "Differences from tiny-resnet" in done.stdout
    files = files_in(tmp_path)
    assert files.items() <= files_in(together).items()
    text = files["comparison.md"].decode()
    assert "resize images differently" in text
    assert "†" not in text
    assert set(re.findall(r"\]\((.*)\)", text)) == {name for name in files if name.endswith(".png")} != set()


def test_a_model_differs_from_itself_by_nothing(finished_run):
    frame = freqaudit.compare([finished_run, Report.load(finished_run.folder)]).to_frame()
    gaps = frame[frame["minus"].notna() & frame["value"].notna()]
    assert len(gaps) > 10
    assert (gaps["value"] == 0).all()
    assert ((gaps["low"] <= 0) & (gaps["high"] >= 0)).all()


def test_pairing_finds_a_small_steady_difference_that_separate_intervals_hide():
    first = np.arange(400) < 200
    second = np.arange(400) < 215
    ours, theirs = stats.rate(second), stats.rate(first)
    paired = stats.paired_difference(ours.metric(), theirs.metric())
    assert not stats.difference(ours, theirs).metric().above(0)
    # 15 images are gained and 385 unchanged. Half an image more is lost at the lower limit, and gained at the upper.
    gained, half, _ = np.random.default_rng(0).dirichlet([15, 0.5, 385], 100_000).T
    expected = 15 / 400, np.quantile(gained - half, 0.025), np.quantile(gained + half, 0.975)
    assert (paired.value, paired.low, paired.high) == pytest.approx(expected, abs=0.001)


def test_with_no_disagreement_a_paired_interval_keeps_its_width():
    same = stats.rate(np.arange(100) < 50).metric()
    assert stats.paired_difference(same, same).high == pytest.approx(0.025, abs=0.005)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 19}, "differ in sample"),
        ({"seed": 1}, "differ in seed"),
        ({"resolution": 16}, r"differ in resolution \(.*32×32.*16×16"),
        ({"no_labels": True}, "differ in use of labels"),
        ({"settings": {"band-importance": {"radius": "l2"}}}, "differ in its setting"),
        ({"precision": "bf16"}, "differ in its precision"),
    ],
)
def test_runs_that_differ_are_not_passed_off_as_comparable(finished_run, timm_folder, images_folder, options, message):
    other = freqaudit.audit(timm_folder, images_folder, probes=["band-importance"], **options)
    with pytest.raises(InputError, match=message):
        freqaudit.compare([finished_run, other])


def test_a_slip_in_the_last_model_is_refused_before_the_first_runs(timm_folder, images_folder, tmp_path):
    done = invoke("run", timm_folder, tmp_path / "absent", "--dataset", images_folder, "--out", tmp_path / "out")
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])


@pytest.mark.slow
def test_models_of_different_sizes_are_refused_first(timm_folder, images_folder, tmp_path):
    smaller = shutil.copytree(timm_folder, tmp_path / "smaller")
    (smaller / "config.json").write_text((smaller / "config.json").read_text().replace("32, 32", "24, 24"))
    with pytest.raises(InputError, match="--resolution below 24"):
        freqaudit.audit([timm_folder, smaller], images_folder)
    options = {"resolution": 20, "probes": ["band-importance"]}
    assert freqaudit.audit([timm_folder, smaller], images_folder, **options).probes == ["band-importance"]


@pytest.mark.slow
def test_files_that_we_did_not_write_are_not_replaced(together, tmp_path):
    runs = [together / "tiny-resnet", together / "cropping-resnet"]
    (tmp_path / "comparison.csv").write_text("mine")
    assert "comparison.csv" in invoke("compare", *runs, "--out", tmp_path).stderr
    assert files_in(tmp_path) == {"comparison.csv": b"mine"}
    assert "one model's audit" in invoke("compare", *runs, "--out", runs[0], "--overwrite").stderr
    assert invoke("compare", runs[0]).exit_code == 2


class Dim(Probe):
    name = "dim"

    def measure(self, batch, model):
        for level in (1, 2, 3):
            yield {"level": level, "correct": batch.correct(model(batch.images / 2**level))}

    def summarize(self, rows):
        rates = stats.rate(rows.pivot(index="id", columns="level", values="correct"))
        series = [freqaudit.Series(y="rate", low="rate_low", high="rate_high")]
        chart = freqaudit.Chart(table="levels", x="level", series=series, x_label="Halvings", y_label="Accuracy")
        return Section(
            finding="Dimming was tried.",
            metrics={"darkest": rates.metric(2)},
            headlines=[freqaudit.Headline(metric="darkest", label="Accuracy in the dark", unit="percent")],
            tables={"levels": pd.DataFrame({"level": [1, 2, 3], **rates.columns("rate")})},
            figures=[freqaudit.Figure(name="curve", caption="By level.", panels=[chart])],
        )


@pytest.mark.slow
def test_a_strangers_probe_is_in_every_output_and_unpaired_only_without_its_code(
    timm_folder, cropping_folder, images_folder, tmp_path
):
    both = freqaudit.audit([timm_folder, cropping_folder], images_folder, probes=[Dim()], out=tmp_path)
    files = files_in(tmp_path)
    for name in ("comparison.md", "report.html", "tiny-resnet/section.md", "tiny-resnet/report.html"):
        assert b"Dimming was tried." in files[name]
        assert b"Accuracy in the dark" in files[name]
    assert b"dim,darkest" in files["comparison.csv"]
    assert "figures/dim_curve.png" in files
    assert b"What flips most" in files["tiny-resnet/report.html"]

    asked = "cropping-resnet", "tiny-resnet", "dim", "darkest"
    stored = freqaudit.compare([report.folder for report in both.reports.values()])
    assert (both.difference(*asked).paired, stored.difference(*asked).paired) == (True, False)
    assert "Not paired" in comparison_files(stored)["comparison.md"].decode()


@pytest.mark.slow
def test_names_stay_text_in_every_output(finished_run):
    def named(name):
        model = finished_run.results.model.model_copy(update={"id": name})
        return replace(finished_run, results=finished_run.results.model_copy(update={"model": model}))

    name = r"=1+1|<script>--> $\bad$"
    files = comparison_files(freqaudit.compare([named(name), named("_b")]))
    assert b"<script>" not in files["report.html"]
    page = MarkdownIt().enable("table").render(files["comparison.md"].decode())
    assert r'">=1+1|&lt;script&gt;--&gt; $\bad$</th>' in page
    rows = list(csv.DictReader(io.StringIO(files["comparison.csv"].decode("utf-8-sig"))))
    assert {row["model"] for row in rows} == {f"'{name}", "_b"}
    assert min(float(row["low"]) for row in rows if row["low"]) < 0
