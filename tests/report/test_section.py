"""What a stranger sees of a section without unfolding it, in a card or a notebook."""

import re

import pytest
from markdown_it import MarkdownIt
from support import LIGHT, files_in

import freqaudit
from freqaudit import InputError, PerturbationProbe, Report
from freqaudit.registry.selection import CORE_PROBES
from freqaudit.report.markdown import render_body


class Dims(PerturbationProbe):
    """Makes the images darker."""

    name = "dims"
    level_name = "brightness"

    def perturb(self, batch):
        yield from ((level, level * batch.images) for level in (0.9, 0.1))


def unfolded(results):
    html = MarkdownIt().enable("table").render(render_body(results))
    return re.sub(r"(?s)(</summary>).*?</details>", r"\1", html)


def assert_is_short(html):
    assert len(re.sub("<[^>]*>", " ", html).split()) <= 200
    assert (html.count("<table>"), html.count("<img")) == (1, 1)
    assert html.count("<tr>") <= 8


def with_warnings(results, count):
    warnings = {str(number): f"Number {number} {'of many words ' * 15}ends." for number in range(count)}
    probes = results.probes | {"shortcuts": results.probes["shortcuts"].model_copy(update={"warnings": warnings})}
    return results.model_copy(update={"probes": probes})


@pytest.mark.parametrize("warnings", [0, 1, 5])
def test_it_is_short_and_nothing_is_lost(finished_run, warnings):
    results = with_warnings(finished_run.results, warnings)
    assert_is_short(shown := unfolded(results))
    assert shown.count("Warning.") == min(warnings, 2)
    assert ("Warnings folded below: 3." in shown) == (warnings == 5)
    body = render_body(results)
    for probe in results.probes.values():
        labels = [f"| {headline.label} |" for headline in probe.headlines]
        assert all(body.count(text) == 1 for text in [probe.finding, *probe.warnings.values(), *labels])


@pytest.mark.slow
def test_a_plugin_and_a_caution_are_not_folded_away(timm_folder, images_folder):
    options = {"probes": [*CORE_PROBES, Dims()], "settings": LIGHT, "label_map": {"blue": "none"}}
    assert_is_short(shown := unfolded(freqaudit.audit(timm_folder, images_folder, **options).results))
    assert all(part in shown for part in ("Dims.", "Lowest accuracy with dims", "dims_drops.png", "leaves out 'blue'"))


@pytest.mark.slow
def test_a_report_shows_itself_in_a_notebook_and_can_be_saved_later(timm_folder, images_folder, finished_run, tmp_path):
    report = freqaudit.audit(timm_folder, images_folder, settings=LIGHT)
    assert re.findall(r'<img src="([^,]*)', report._repr_html_()) == ["data:image/png;base64"] * 6
    assert report.save(tmp_path).folder == tmp_path
    assert files_in(tmp_path).keys() == files_in(finished_run.folder).keys()
    assert Report.load(tmp_path).examples == finished_run.examples


@pytest.mark.slow
def test_saving_costs_no_earlier_result_or_edit(timm_folder, images_folder, tmp_path):
    first, second = (freqaudit.audit(timm_folder, images_folder, probes=[Dims()], limit=limit) for limit in (9, 11))
    first.save(tmp_path)
    with pytest.raises(InputError, match="another sample"):
        second.save(tmp_path)
    with pytest.raises(InputError, match="another sample"):
        freqaudit.audit(timm_folder, images_folder, probes=[Dims()], out=tmp_path)
    (tmp_path / "section.md").write_text("Mine")
    with pytest.raises(InputError, match=r"section\.md"):
        first.save(tmp_path)
    assert Report.load(second.save(tmp_path, overwrite=True).folder).results.dataset.images == 11
