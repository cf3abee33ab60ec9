"""A card that release 0.3.0 wrote is never called false when it is true, and is replaced rightly."""

import json
import re
import shutil

import pytest
import transformers
from support import FORMATS, LIGHT, invoke

import freqaudit
from freqaudit.cards.card import Card
from freqaudit.cards.model_index import stated_values
from freqaudit.probes import ImageQuality
from freqaudit.report.statements import checksum, figure_links, statements

RELEASED = FORMATS / "1-from-0.3.0" / "tiny-vit"
CLEAN_ACCURACY = r"(Clean accuracy \| )100.0"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "tiny-vit")


@pytest.fixture
def verify(model, images_folder):
    def verify(*options):
        done = invoke("verify", model, "--dataset", images_folder, *options)
        return done.exit_code, " ".join(done.output.split())

    return verify


def edit(model, pattern, new):
    text = (model / "README.md").read_text()
    changed = re.sub(pattern, new, text, count=1)
    assert changed != text
    (model / "README.md").write_text(changed)


def make_checksums_anew(model):
    """So that the card looks as if 0.3.0 had written it so."""
    (section,) = Card.read(model / "README.md").sections
    edit(model, r'"checksums":"[^"]*"', f'"checksums": "{" ".join(map(checksum, statements(section.body)))}"')


@pytest.mark.slow
def test_a_true_card_is_not_called_false(verify, model):
    status, printed = verify()
    assert status in (0, 2)  # With 2, some of today's words differ, or a probe has changed.
    assert " 0 do not" in printed
    assert re.search(r"Clean accuracy 100.0% \(85.7% to .* holds", printed)
    assert "The card is from freqaudit 0.3.0" in printed


@pytest.mark.slow
def test_nor_after_a_probe_has_changed(verify, monkeypatch):
    monkeypatch.setattr(ImageQuality, "version", 900)
    status, printed = verify()
    assert status == 2
    assert " 0 do not" in printed
    assert "What it can't check, freqaudit 0.3.0 can." in printed


@pytest.mark.slow
def test_nor_where_that_release_ran_the_model_at_another_size(verify, model):
    edit(model, "at 32×32 pixels", "at 48×48 pixels")
    edit(model, CLEAN_ACCURACY, r"\g<1>91.3")
    make_checksums_anew(model)
    status, printed = verify()
    assert status == 2
    assert "may have run this model at another size" in printed


@pytest.mark.slow
@pytest.mark.parametrize(("stated", "status"), [(transformers.__version__, 1), ("5.0.1", 2)], ids=["same", "another"])
def test_other_weights_and_numbers_are_excused_only_by_another_transformers(verify, model, stated, status):
    edit(model, r'"values:\w+"', f'"values:{"0" * 64}"')
    edit(model, r"(?s)weights values:\w+(.*, transformers )[\w.+]+,", rf"weights values:{'0' * 16}\g<1>{stated},")
    edit(model, CLEAN_ACCURACY, r"\g<1>91.3")
    make_checksums_anew(model)
    assert verify()[0] == status


@pytest.mark.parametrize(
    ("pattern", "new"),
    [
        (CLEAN_ACCURACY, r"\g<1>91.3"),
        (r"(over 6 pixels apart \| 0.0% \| 0.0% to )12.3", r"\g<1>2.3"),
        (r"is 3.2% between classes", "is 32.0% between classes"),
        (r"Measured on 23 images", "Measured on 2,300 images"),
        (r"\| Accuracy with 1-pixel blur.*\n", ""),
        (r"(freqaudit.accuracy\n.*\n +value: ).*", r"\g<1>0.61"),
    ],
    ids=["value", "interval", "finding", "sample", "removed row", "model-index"],
)
@pytest.mark.slow
def test_an_altered_number_is_caught(verify, model, pattern, new):
    edit(model, pattern, new)
    status, printed = verify()
    assert status == 1
    assert " 1 do not" in printed


@pytest.mark.slow
def test_new_checksums_do_not_hide_an_altered_number(verify, model):
    edit(model, CLEAN_ACCURACY, r"\g<1>91.3")
    make_checksums_anew(model)
    assert verify()[0] == 1


@pytest.mark.slow
def test_a_narrower_interval_for_the_difference_from_a_reference_is_not_called_false(
    verify, model, timm_folder, images_folder, tmp_path
):
    for name, folder in (("run", model), ("reference", timm_folder)):
        freqaudit.audit(folder, images_folder, probes=["image-quality"], out=tmp_path / name)
    assert invoke("card", tmp_path / "run", "--beside", tmp_path / "reference", "--into", model).exit_code == 0
    edit(model, r"(\| Clean accuracy .*\()−[\d.]+ to", r"\g<1>−1.0 to")
    edit(model, r'"freqaudit":"[^"]*"', '"freqaudit":"0.3.0"')
    assert verify("--beside", timm_folder)[0] == 1
    make_checksums_anew(model)
    assert verify("--beside", timm_folder)[0] == 2


@pytest.mark.slow
def test_a_new_audit_takes_the_sections_place(verify, model, images_folder, tmp_path):
    edit(model, r"<!-- freqaudit:end -->\n", "<!-- freqaudit:end -->\n\nMy own words.\n")
    probes = ["image-quality", "fourier-sensitivity"]
    settings = {"fourier-sensitivity": LIGHT["fourier-sensitivity"]}
    run = freqaudit.audit(model, images_folder, probes=probes, settings=settings, out=tmp_path / "run")
    done = invoke("card", run.folder, "--into", model)
    assert done.exit_code == 0
    assert "an audit of 'tiny-vit' on 'colours'" in done.output  # And not "with other weights".

    card = Card.read(model / "README.md")
    (section,) = card.sections
    assert json.loads(section.recipe)["freqaudit"] == run.results.run.versions["freqaudit"] != "0.3.0"
    assert card.text[: section.start].endswith("---\n# Tiny ViT\n\n")
    assert card.text[section.end :] == "\n\nMy own words.\n"
    assert card.text.count("type: freqaudit.accuracy\n") == 1
    assert {kind.split(".")[1] for kind, *_ in stated_values(card, section.dataset)} == {"accuracy", *probes}
    assert {file.relative_to(model).as_posix() for file in model.rglob("*.png")} == set(figure_links(section.body))
    assert verify()[0] == 0


def test_an_edited_section_is_not_replaced(model, images_folder, tmp_path):
    edit(model, "Measured on", "I checked this by hand.\n\nMeasured on")
    run = freqaudit.audit(model, images_folder, probes=["shortcuts"], out=tmp_path / "run")
    done = invoke("card", run.folder, "--into", model)
    assert (done.exit_code, "I checked this by hand" in done.output) == (2, True)


def test_a_true_card_with_a_table_of_labels_is_not_called_false(images_folder, tmp_path):
    data = tmp_path / "tabled"
    data.mkdir()
    files = sorted(images_folder.glob("*/*.png"))
    for file in files:
        shutil.copy(file, data)
    (data / "answers.csv").write_text("file,colour\n" + "".join(f"{file.name},{file.parent.name}\n" for file in files))
    card = RELEASED.with_name("card-with-label-table") / "README.md"
    done = invoke("verify", card, "--model", RELEASED, "--dataset", data)
    printed = " ".join(done.output.split())
    assert done.exit_code == 2
    assert re.search(r"Clean accuracy 100.0% .*holds", printed), printed
    assert " 0 do not" in printed
