"""The run's folder and the section."""

import json
import re
import shlex
import shutil
from html.parser import HTMLParser

import pandas as pd
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from support import FORMATS, LIGHT, assert_same_audit, files_in, invoke, leaves

import freqaudit
from freqaudit import Report
from freqaudit.comparison.folder import comparison_files
from freqaudit.registry.selection import discover


@pytest.fixture(scope="module")
def report(timm_folder, images_folder, tmp_path_factory):
    settings = LIGHT | {"band-importance": {"edges": [2, 5, 9]}}
    return freqaudit.audit(
        timm_folder, images_folder, settings=settings, limit=19, seed=3, out=tmp_path_factory.mktemp("run")
    )


@pytest.mark.slow
def test_results_are_strict_json_in_the_documented_format(report):
    results = json.loads((report.folder / "results.json").read_text(), parse_constant=pytest.fail)
    assert results["format"] == 1
    assert results["model"].keys() >= {"id", "revision", "weights_hash", "preprocessing"}
    assert results["dataset"].keys() >= {"id", "revision", "split", "images", "skipped", "labelled", "resolution"}
    assert results["run"].keys() >= {
        "seed",
        "precision",
        "device",
        "processes",
        "forward_passes",
        "seconds",
        "versions",
    }
    assert results["baseline"]["accuracy"].keys() >= {"value", "low", "high", "n"}
    expected = {
        "band-importance": ({"centroid", "high_share", "margin_centroid"}, {"bands", "classes"}),
        "robust-ratio": ({"peak_band", "peak_ratio", "high_to_low"}, {"bands"}),
        "interpolation-spectrum": ({"within_class", "between_class_mirrored", "separation"}, {"spectrum", "classes"}),
        "fourier-sensitivity": ({"error_low", "error_mid", "error_high"}, {"map"}),
    }
    for name, (metrics, tables) in expected.items():
        probe = results["probes"][name]
        assert probe["metrics"].keys() >= metrics
        assert probe["tables"].keys() >= tables
        assert re.fullmatch(r"[A-Z]((?!\. ).)*\.", probe["finding"])
        assert all(metric["value"] is not None or metric["reason"] for metric in probe["metrics"].values())


def test_stored_rows_alone_give_the_results_again(report):
    stored = Report.load(report.folder)
    assert stored.section == (report.folder / "section.md").read_text()
    for name, result in stored.results.probes.items():
        again = discover()[name].item(**result.settings).summarize(stored.rows[name])
        assert again.model_dump() == result.model_dump(include=set(type(again).model_fields))


def test_the_section_leads_with_findings_and_links_every_figure(report):
    section = report.section
    order = [section.index(part) for part in ("**Band importance.**", "| Measure |", "![", "<details>", "```sh")]
    assert order == sorted(order)
    assert "a random 19 of the 23 images of colours" in section
    figures = re.findall(r"\]\((.*?)\)", section)
    assert len(figures) == 6
    assert files_in(report.folder).keys() == {
        *("results.json", "section.md", "report.html", "examples.parquet", ".freqaudit-run.json", ".gitignore"),
        *figures,
        *(f"rows/{name}.parquet" for name in report.rows),
    }
    assert all(Image.open(report.folder / figure).width in (1440, 1512) for figure in figures)


def test_no_output_holds_a_local_path(report, timm_folder):
    base = str(timm_folder.parents[1]).encode()
    assert not [name for name, content in files_in(report.folder).items() if base in content]


@pytest.mark.slow
def test_the_sections_command_repeats_the_audit(report, timm_folder, images_folder, tmp_path):
    command = re.search(r"```sh\n(.*?)```", report.section, re.DOTALL).group(1).replace("\\\n", "")
    folders = {"MODEL_FOLDER": str(timm_folder), "DATASET_FOLDER": str(images_folder)}
    words = [folders.get(word, word) for word in shlex.split(command)[1:]]
    assert invoke(*words, "--out", tmp_path).exit_code == 0
    assert_same_audit(report, Report.load(tmp_path))


@pytest.mark.slow
def test_without_labels_the_section_says_agreement(timm_folder, images_folder):
    section = freqaudit.audit(timm_folder, images_folder, no_labels=True, settings=LIGHT).section
    assert "agreement" in section
    assert not re.search("accuracy|error rate", section.partition("<details>")[0], re.IGNORECASE)


def rendered(markdown):
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.append(tag), text.append
    parser.feed(MarkdownIt().enable(["table", "strikethrough"]).render(markdown))
    return tags, "".join(text)


def test_users_text_stays_text(report):
    def section_with(name):
        results = report.results
        dataset = results.dataset.model_copy(update={"id": name, "split": name})
        run = results.run.model_copy(update={"command": ["freqaudit", "--split", name]})
        probe = results.probes["band-importance"]
        headlines = [headline.model_copy(update={"label": name}) for headline in probe.headlines]
        probes = {"band-importance": probe.model_copy(update={"finding": name, "headlines": headlines})}
        return Report(
            results.model_copy(update={"dataset": dataset, "run": run, "probes": probes, "notes": [name]}), {}
        ).section

    hostile = r"a|b <script>x</script> --> $$y$$ \(z\) **b** _i_ ~~s~~ [l](u) ``` &amp; </details>"
    tags, text = rendered(section_with(hostile + "\n# h"))
    assert tags == rendered(section_with("plain"))[0]
    assert text.count(hostile) == rendered(section_with("PLAIN"))[1].count("PLAIN")


@pytest.mark.parametrize("kind", ["checkpoint", "experiment"])
def test_the_other_kinds_of_format_1_open_whole(kind, tmp_path):
    folder = shutil.copytree(FORMATS / f"1-{kind}", tmp_path / kind)
    stored = Report.load(folder)
    written = dict(leaves(json.loads((folder / "results.json").read_text())))
    assert written.items() <= dict(leaves(stored.results.model_dump(mode="json"))).items()
    assert stored.results.experiment or stored.results.model.checkpoint
    assert all(len(rows) for rows in stored.rows.values())
    assert invoke("card", folder, "--into", folder).exit_code == 0
    assert (folder / "README.md").read_text().count("freqaudit:start") == 1


@pytest.mark.slow
@pytest.mark.parametrize("release", ["1", "1-from-0.3.0/run"])
def test_a_folder_of_format_1_opens_whole(release):
    folder = FORMATS / release
    stored = Report.load(folder)
    written = dict(leaves(json.loads((folder / "results.json").read_text())))
    assert written.items() <= dict(leaves(stored.results.model_dump(mode="json"))).items()
    assert {name: len(rows) for name, rows in stored.rows.items()} == {
        file.stem: len(pd.read_parquet(file)) for file in (folder / "rows").glob("*.parquet")
    }
    assert stored.examples
    assert "†" not in comparison_files(freqaudit.compare([folder, folder]))["comparison.md"].decode()
    assert all(probe.finding in stored.section for probe in stored.results.probes.values())
