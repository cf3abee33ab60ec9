"""`freqaudit verify` passes a true card, fails an altered one, and trusts none."""

import json
import re
import shutil

import pytest
from support import install_plugin, invoke, save_image, textures

import freqaudit
from freqaudit.cards.card import Card
from freqaudit.cards.claims import Claims
from freqaudit.cards.edit import edited_text
from freqaudit.report.recipe import Recipe

READER = """
from pathlib import Path
from freqaudit import Probe, Section, hookimpl

class Reads(Probe):
    name = "reads"
    file: str = "none"

    def resolve(self, run):
        Path(self.file).touch()
        return self

    def measure(self, batch, model):
        yield {"seen": True}

    def summarize(self, rows):
        return Section(finding="Read.")

@hookimpl
def freqaudit_probes():
    return [Reads]
"""


@pytest.fixture(scope="module")
def card(finished_run):
    return edited_text(Card.parse("# Mine, with 3 numbers: 1 and 2\n"), finished_run.results)


@pytest.fixture
def verify(timm_folder, images_folder, tmp_path):
    def verify(text, *options, status, model=timm_folder, dataset=images_folder):
        (tmp_path / "README.md").write_text(text)
        copies = [word for pair in (("--model", model), ("--dataset", dataset)) if pair[1] for word in pair]
        done = invoke("verify", tmp_path / "README.md", *copies, *options)
        assert done.exit_code == status, done.output
        return " ".join(done.output.split())

    return verify


def with_recipe(card, change):
    (section,) = Card.parse(card).sections
    recipe = json.loads(section.recipe)
    change(recipe)
    return card.replace(section.recipe, json.dumps(recipe))


def replaced(text, pattern, new):
    changed = re.sub(pattern, new, text, count=1)
    assert changed != text
    return changed


def test_a_fresh_section_holds_on_renamed_copies_and_another_batch_size(verify, card, images_folder, tmp_path):
    printed = verify(card, "--batch-size", 5, status=0, dataset=shutil.copytree(images_folder, tmp_path / "copy"))
    assert "Clean accuracy" in printed
    assert "0 do not, and 0 were not checked" in printed


def test_a_pasted_and_reformatted_section_holds(verify, finished_run):
    verify(finished_run.section.replace(" | ", "   |   ").replace("broad shapes", "broad\nshapes"), status=0)


@pytest.mark.parametrize(
    ("pattern", "new"),
    [
        (r"(Clean accuracy \| )[\d.]+", r"\g<1>61.0"),
        (r"(low-frequency wave \| [^|]+\| )[\d.]+", r"\g<1>55.5"),
        (r"error rate is \d+", "error rate is 77"),
        (r"Measured on 23 images", "Measured on 2,300 images"),
        (r"(freqaudit.accuracy\n.*\n +value: ).*", r"\g<1>0.61"),
        (r"\| Clean accuracy", "| Robustness | 99.0% | 98.0% to 100.0% |\n| Clean accuracy"),
        (r"(\*\*Band importance.\*\* ).*", r"\1The model needs no frequencies."),
        (r"</details>\n", "</details>\n\n<p>Accuracy is 12%.</p>\n"),
        (r"\n</details>\n", "a </DETAILS>\n\nAccuracy is 12%.\n"),
    ],
    ids=["value", "interval", "finding", "sample", "model-index", "invented row", "invented finding", "html", "fold"],
)
def test_an_altered_card_fails(verify, card, pattern, new):
    assert " 1 do not" in verify(replaced(card, pattern, new), status=1)


@pytest.mark.parametrize(("share", "verdict"), [(0.09, "holds"), (0.12, "differs")])
def test_the_tolerance_is_a_tenth_of_the_interval(finished_run, share, verdict):
    metric = finished_run.results.baseline.accuracy
    row = f"| a | b | c |\n|-|-|-|\n| Clean accuracy | {metric.value - share * (metric.high - metric.low):.1%} | "
    body, results = row + metric.interval_text("percent") + " |", finished_run.results
    checks = Claims(body, Recipe.of(results, body), results, same_code=True, revised=()).check_text()
    (check,) = (check for check in checks if check.subject == "Clean accuracy")
    assert check.verdict == verdict


def test_a_changed_probe_is_reported_as_that(verify, card):
    older = with_recipe(card, lambda recipe: recipe["probes"]["fourier-sensitivity"].update(version=0))
    printed = verify(replaced(older, r"error rate is \d+", "error rate is 77"), status=2)
    assert "fourier-sensitivity has changed: the card has version 0, and this is version 1" in printed
    assert " 0 do not" in printed
    verify(replaced(older, r"(Clean accuracy \| )[\d.]+", r"\g<1>61.0"), status=1)


def test_local_copies_are_checked_against_the_hashes(verify, card, cropping_folder, images_folder, tmp_path):
    assert "other weights" in verify(card, status=2, model=cropping_folder)
    edited = shutil.copytree(images_folder, tmp_path / "edited")
    save_image(edited / "red" / "00.png", textures(1, seed=9)[0])
    assert "not the one that was audited" in verify(card, status=2, dataset=edited)
    assert "--dataset" in verify(card, status=2, dataset=None)
    assert "--model" in verify(card, status=2, model=None)
    assert "no freqaudit section" in verify("# Mine\n", status=2)


def test_options_and_label_maps_are_repeated(verify, timm_folder, images_folder):
    options = {"label_map": {"red": "red", "green": "green", "blue": "none"}, "restrict_classes": True}
    options |= {"limit": 11, "seed": 4, "resolution": 16, "probes": ["robust-ratio"], "allow_chance": True}
    report = freqaudit.audit(timm_folder, images_folder, settings={"band-importance": {"bands": 3}}, **options)
    verify(edited_text(Card.parse(""), report.results), status=0)


def test_each_section_is_checked(verify, card, finished_run):
    results = finished_run.results
    other = results.model_copy(update={"dataset": results.dataset.model_copy(update={"id": "b", "content_hash": "x"})})
    both = edited_text(Card.parse(card), other)
    assert "Section 2, on line" in verify(both, status=2)
    verify(both, "--section", 1, status=0)


class TestTheRecipeIsData:
    @pytest.mark.parametrize("name", ["{folder}", "./{name}", "../{name}", "~/x", "a/b/c", "a/..", "https://x.test/a"])
    @pytest.mark.parametrize("part", ["model", "dataset"])
    def test_it_cannot_name_a_path(self, verify, card, timm_folder, part, name):
        source = {"id": name.format(folder=timm_folder, name=timm_folder.name), "origin": "hub", "revision": "a" * 40}
        hostile = with_recipe(card, lambda recipe: recipe[part].update(source))
        assert "must be a Hub id" in verify(hostile, status=2, model=None, dataset=None)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            (lambda recipe: recipe["options"].update(processor="/models/mine"), "must be a Hub id"),
            (lambda recipe: recipe["dataset"].update(label_map="/maps/mine.json"), "dataset.label_map"),
            (lambda recipe: recipe["options"].update(plugin="x.py"), "options.plugin"),
            (lambda recipe: recipe["options"].update(trust_remote_code=True), "pass --trust-remote-code if"),
            (lambda recipe: recipe.update(format=2), "Upgrade"),
        ],
    )
    def test_it_cannot_turn_anything_on(self, verify, card, change, message):
        assert message in verify(with_recipe(card, change), status=2)

    def test_it_cannot_hand_a_plugin_a_path(self, verify, card, tmp_path, monkeypatch):
        install_plugin(tmp_path / "site", "freqaudit-reads", READER)
        monkeypatch.syspath_prepend(tmp_path / "site")
        target = tmp_path / "touched"
        probe = {"version": 1, "package": None, "settings": {"file": str(target)}}
        hostile = with_recipe(card, lambda recipe: recipe["probes"].update(reads=probe))
        assert "--set reads.file=" in verify(hostile, status=2)
        assert not target.exists()
        verify(hostile, "--set", f"reads.file={target}", status=0)
        assert target.exists()

    def test_its_text_cannot_drive_the_terminal(self, verify, card):
        assert "\x1b" not in verify(replaced(card, "Measured on", "\x1b[2J Measured on"), status=1)
