"""Names that the figures' font lacks are drawn as numbers, and the caption says what each stands for."""

import html
from dataclasses import replace

import pytest
from support import textures

import freqaudit
from freqaudit import Chart, Figure, Grid, Probe, Section
from freqaudit.report.figures import render_png
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset

pytestmark = pytest.mark.filterwarnings("error:Glyph .* missing")

NAMES = ["飞机", "café", "बिल्ली", "red 🦌", "חתול"]
AS_DRAWN = ["[1]", "café", "[2]", "red [3]", "[4]"]
CAPTION = "By name. Key: [1] 飞机; [2] बिल्ली; [3] 🦌; [4] חתול."


def section_about(names):
    table = [{"place": place, "name": name, "band": "fine", "value": place / 10} for place, name in enumerate(names)]
    chart = Chart(table="names", x="place", ticks="name", series=[{"y": "value"}], x_label="", y_label="Value")
    grid = Grid(table="names", row="name", column="band", value="value", title="Value", x_label="")
    figure = Figure(name="names", caption="By name.", panels=[chart, grid])
    return Section(finding="Recorded.", figures=[figure], tables={"names": table})


class ByName(Probe):
    name = "by-name"

    def measure(self, batch, model):
        yield {"logit": batch.clean_logits[:, 0]}

    def summarize(self, rows):
        return section_about(NAMES)


def audit(probe):
    return audit_pixels(
        WaveDetector(2, 3, 0.008), image_dataset(textures(6), [0, 1] * 3), probes=[probe], allow_chance=True
    )


def renamed(run, name):
    model = run.results.model.model_copy(update={"id": name})
    return replace(run, results=run.results.model_copy(update={"model": model}))


def text_of(file):
    return html.unescape(file.read_text(encoding="utf-8"))


def test_the_picture_has_numbers_and_the_section_and_page_have_their_key(tmp_path):
    run = audit(ByName()).save(tmp_path / "run")
    numbered = section_about(AS_DRAWN)
    assert (run.folder / "figures/by-name_names.png").read_bytes() == render_png(numbered.figures[0], numbered.tables)
    assert f"*{CAPTION}*" in html.unescape(run.section)
    assert f"<figcaption>{CAPTION}</figcaption>" in text_of(run.folder / "report.html")
    assert [row["name"] for row in run.results.probes["by-name"].tables["names"]] == NAMES


def test_a_comparison_has_a_key_to_its_models_names(tmp_path):
    run = audit("image-quality")
    freqaudit.compare([renamed(run, "旧"), renamed(run, "新")], out=tmp_path / "compared")
    for file in ("comparison.md", "report.html"):
        assert "Key: [1] 旧; [2] 新." in text_of(tmp_path / "compared" / file)
