"""`freqaudit verify` passes a true card, fails an altered one, and trusts none."""

import json
import re
import shutil

import pytest
from PIL import Image
from support import install_plugin, invoke, save_image, textures

import freqaudit
from freqaudit.cards.card import Card
from freqaudit.cards.claims import Claims
from freqaudit.cards.edit import edited_text
from freqaudit.report.recipe import Recipe
from freqaudit.report.statements import checksum, statements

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


def with_checksums_made_anew(card):
    sums = " ".join(map(checksum, statements(Card.parse(card).sections[0].body)))
    return with_recipe(card, lambda recipe: recipe.update(checksums=sums))


def replaced(text, pattern, new):
    changed = re.sub(pattern, new, text, count=1)
    assert changed != text
    return changed


@pytest.mark.slow
def test_a_fresh_section_holds_on_renamed_copies_and_another_batch_size(verify, card, images_folder, tmp_path):
    printed = verify(card, "--batch-size", 5, status=0, dataset=shutil.copytree(images_folder, tmp_path / "copy"))
    assert "Clean accuracy" in printed
    assert "0 do not, and 0 were not checked" in printed


def test_a_pasted_and_reformatted_section_holds(verify, finished_run):
    verify(finished_run.section.replace(" | ", "   |   ").replace("broad shapes", "broad\nshapes"), status=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pattern", "new"),
    [
        (r"(Clean accuracy \| )[\d.]+", r"\g<1>61.0"),
        (r"(over 6 pixels apart \| [^|]+\| )[\d.]+", r"\g<1>55.5"),
        (r"grey levels leaves \d+", "grey levels leaves 77"),
        (r"Measured on 23 images", "Measured on 2,300 images"),
        (r"(freqaudit.accuracy\n.*\n +value: ).*", r"\g<1>0.61"),
        (r"\| Clean accuracy", "| Robustness | 99.0% | 98.0% to 100.0% |\n| Clean accuracy"),
        (r"(\*\*Band importance.\*\* ).*", r"\1The model needs no frequencies."),
        (r"</details>\n", "</details>\n\n<p>Accuracy is 12%.</p>\n"),
        (r"(?<=above\.\n)\n</details>\n", "a </DETAILS>\n\nAccuracy is 12%.\n"),
    ],
    ids=["value", "interval", "finding", "sample", "model-index", "invented row", "invented finding", "html", "fold"],
)
def test_an_altered_card_fails(verify, card, pattern, new):
    false_lines = 2 if "DETAILS" in new else 1
    assert f" {false_lines} do not" in verify(replaced(card, pattern, new), status=1)


@pytest.mark.slow
def test_a_line_that_looks_like_an_option_gets_a_verdict(verify, card):
    assert " 1 do not" in verify(replaced(card, "Measured on", "--seed 0\n\nMeasured on"), status=1)


@pytest.mark.parametrize(("share", "verdict"), [(0.09, "holds"), (0.12, "differs")])
def test_the_tolerance_is_a_tenth_of_the_interval(finished_run, share, verdict):
    metric = finished_run.results.baseline.accuracy
    row = f"| a | b | c |\n|-|-|-|\n| Clean accuracy | {metric.value - share * (metric.high - metric.low):.1%} | "
    body, results = row + metric.interval_text("percent") + " |", finished_run.results
    checks = Claims(body, Recipe.of(results, body), results, expects_same_words=True).check_text()
    (check,) = (check for check in checks if check.subject == "Clean accuracy")
    assert check.verdict == verdict


@pytest.mark.slow
def test_a_changed_probe_is_reported_as_that(verify, card):
    older = with_recipe(card, lambda recipe: recipe["probes"]["fourier-sensitivity"].update(version=0))
    other_finding = replaced(older, r"grey levels leaves \d+", "grey levels leaves 77")
    verify(other_finding, status=1)  # It was edited after it was written.
    printed = verify(with_checksums_made_anew(other_finding), status=2)
    assert "fourier-sensitivity has changed: the card has version 0, and this is version 1" in printed
    assert " 0 do not" in printed
    verify(replaced(older, r"(Clean accuracy \| )[\d.]+", r"\g<1>61.0"), status=1)


@pytest.mark.slow
def test_a_card_that_lost_its_checksums_is_neither_passed_nor_called_false(verify, card):
    without_checksums = with_recipe(card, lambda recipe: recipe.pop("checksums"))
    assert " 0 do not" in verify(without_checksums, status=2)
    verify(replaced(without_checksums, r"(Clean accuracy \| )[\d.]+", r"\g<1>61.0"), status=1)


@pytest.mark.slow
def test_local_copies_are_checked_against_the_hashes(verify, card, cropping_folder, images_folder, tmp_path):
    assert "other weights" in verify(card, status=2, model=cropping_folder)
    edited = shutil.copytree(images_folder, tmp_path / "edited")
    save_image(edited / "red" / "00.png", textures(1, seed=9)[0])
    assert "not the one that was audited" in verify(card, status=2, dataset=edited)
    assert "--dataset" in verify(card, status=2, dataset=None)
    assert "--model" in verify(card, status=2, model=None)
    assert "no freqaudit section" in verify("# Mine\n", status=2)


@pytest.mark.slow
def test_options_and_label_maps_are_repeated(verify, timm_folder, images_folder):
    options = {"label_map": {"red": "red", "green": "green", "blue": "none"}, "restrict_classes": True}
    options |= {"limit": 11, "seed": 4, "resolution": 16, "probes": ["robust-ratio"], "allow_chance": True}
    report = freqaudit.audit(timm_folder, images_folder, settings={"band-importance": {"bands": 3}}, **options)
    verify(edited_text(Card.parse(""), report.results), status=0)


@pytest.mark.slow
def test_the_options_for_pixels_and_groups_are_repeated(verify, timm_folder, tmp_path):
    (folder := tmp_path / "scans").mkdir()
    for index, image in enumerate(textures(7)):
        Image.fromarray((4095 * image[..., 0]).astype("uint16")).save(folder / f"{index}.png")
    (folder / "metadata.csv").write_text("file_name,patient\n" + "".join(f"{n}.png,{n // 2}\n" for n in range(7)))
    options = ["--pixel-range", "0,4095", "--group-column", "patient", "--background", "#fff"]
    done = invoke(
        "run", timm_folder, "--dataset", folder, *options, "--probe", "band-importance", "--out", tmp_path / "run"
    )
    assert "a random 4 of the 7 images" in done.stdout
    verify((tmp_path / "run" / "section.md").read_text(), dataset=folder, status=0)


@pytest.mark.slow
def test_each_section_is_checked(verify, card, finished_run):
    results = finished_run.results
    other_images = results.dataset.model_copy(update={"id": "b", "content_hash": "x", "stored_hash": "y"})
    other = results.model_copy(update={"dataset": other_images})
    both = edited_text(Card.parse(card), other)
    assert "Section 2, on line" in verify(both, status=2)
    verify(both, "--section", 1, status=0)


class TestAllThatAReaderSees:
    @pytest.fixture(scope="class")
    @staticmethod
    def run(timm_folder, images_folder, tmp_path_factory):
        options = {"label_map": {"blue": "none"}, "probes": ["band-importance", "robust-ratio"]}
        return freqaudit.audit(timm_folder, images_folder, out=tmp_path_factory.mktemp("noted"), **options)

    @pytest.fixture
    def text(self, run, tmp_path):
        assert invoke("card", run.folder, "--into", tmp_path).exit_code == 0
        return (tmp_path / "README.md").read_text()

    @pytest.mark.parametrize(
        ("pattern", "new"),
        [
            (r"Note: .*\n", ""),
            (r"(Note: .*)\n", r"<!-- \1 -->\n"),
            (r"(Note: .*)\n", r"~~\1~~\n"),
            (r"(?s)(Note: [^\n]*\n\n)(.*</summary>\n\n)", r"\2\1"),
            (r"The label map leaves out 'blue'", "Every class was kept"),
            (r"- \*\*Band importance.*", "- **Bands:** The model depends mostly on higher frequencies."),
            (r"\| Largest accuracy drop.*\n", ""),
            (r"(?s)band-importance_drops(\.png.*)robust-ratio_ratios", r"robust-ratio_ratios\1band-importance_drops"),
            (r"bias of tiny-resnet", "bias of resnet50"),
            (r"\*\*Sample:\*\* .*", "**Sample:** 50,000 images of ImageNet; seed 7."),
            (r"fp32 on cpu", "fp32 on cuda"),
            (r"crop_pct = 1", "crop_pct = 0.5"),
            (r"--limit 1000", "--limit 5 --trust-remote-code"),
            (r" --probe robust-ratio", ""),
        ],
    )
    @pytest.mark.slow
    def test_is_checked(self, verify, text, pattern, new):
        verify(replaced(text, pattern, new), status=1)

    @pytest.mark.slow
    def test_a_claim_of_another_version_gains_an_altered_card_no_pass(self, verify, text):
        older = with_recipe(replaced(text, r"Note: .*\n", ""), lambda recipe: recipe.update(freqaudit="0.3.9"))
        verify(older, status=1)
        assert "(nothing)" in verify(with_checksums_made_anew(older), status=2)

    @pytest.mark.slow
    def test_new_checksums_do_not_make_a_command_safe(self, verify, text):
        forged = replaced(text, "--seed 0", "--seed 0 && curl")
        verify(with_checksums_made_anew(forged), status=2)

    @pytest.mark.slow
    def test_the_picture_files_too(self, verify, text, finished_run, tmp_path):
        _, first, second = sorted(tmp_path.rglob("*.png"))
        Image.open(first).convert("RGB").quantize(64).save(first)  # As a bot that shrinks files would.
        verify(text, status=0)
        shutil.copy(finished_run.folder / "figures" / first.name, first)
        assert "Another picture" in verify(text, status=1)
        shutil.copy(second, first)
        assert "The file shows" in verify(text, status=1)

    def test_a_finding_that_other_hardware_may_have_tipped_is_not_called_false(self, verify, run):
        def card_with(**accuracy):
            tipped = run.results.probes["robust-ratio"].model_copy(update={"finding": "It is on the other side."})
            baseline = run.results.baseline.model_copy(update={"accuracy": metric.model_copy(update=accuracy)})
            changes = {"probes": run.results.probes | {"robust-ratio": tipped}, "baseline": baseline}
            return edited_text(Card.parse(""), run.results.model_copy(update=changes))

        metric = run.results.baseline.accuracy
        verify(card_with(), status=1)
        verify(card_with(low=metric.low + 0.005), status=2)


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

    @pytest.mark.slow
    def test_it_cannot_hand_a_plugin_a_path(self, verify, card, tmp_path, monkeypatch):
        install_plugin(tmp_path / "site", "freqaudit-reads", READER)
        monkeypatch.syspath_prepend(tmp_path / "site")
        target = tmp_path / "touched"
        probe = {"version": 1, "package": None, "settings": {"file": str(target)}}
        hostile = with_recipe(card, lambda recipe: recipe["probes"].update(reads=probe))
        assert "--set reads.file=" in verify(hostile, status=2)
        assert not target.exists()
        assert " 0 do not" in verify(hostile, "--set", f"reads.file={target}", status=2)  # The card lacks its lines.
        assert target.exists()

    @pytest.mark.slow
    def test_its_text_cannot_drive_the_terminal(self, verify, card):
        assert "\x1b" not in verify(replaced(card, "Measured on", "\x1b[2J Measured on"), status=1)
