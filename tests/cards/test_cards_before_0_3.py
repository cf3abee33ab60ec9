"""A card of release 0.1 or 0.2 opens and is replaced rightly. `verify` names the release that can check it."""

import json
import shutil

import pytest
from huggingface_hub import ModelCard
from support import FORMATS, invoke

import freqaudit
from freqaudit.audits.verify import read_recipe
from freqaudit.cards.card import Card
from freqaudit.cards.edit import edited_text
from freqaudit.contract.results import Reference
from freqaudit.report.statements import figure_links


def verify(*arguments):
    done = invoke("verify", *arguments)
    return done.exit_code, " ".join(done.output.split())


def with_release(results, release):
    run = results.run.model_copy(update={"versions": results.run.versions | {"freqaudit": release}})
    return results.model_copy(update={"run": run})


@pytest.mark.slow
def test_a_card_of_0_1_opens_whole_and_is_replaced(tmp_path):
    folder = shutil.copytree(FORMATS / "1", tmp_path / "1")
    (section,) = Card.read(folder / "README.md").sections
    assert read_recipe(section).model_dump(mode="json", exclude_unset=True) == json.loads(section.recipe)
    assert invoke("card", folder, "--into", folder).exit_code == 0
    card = Card.read(folder / "README.md")
    assert len(card.sections) == card.text.count("type: freqaudit.accuracy\n") == 1


@pytest.mark.slow
def test_a_card_of_0_2_is_replaced_by_a_new_audit_which_then_holds(images_folder, tmp_path):
    model = shutil.copytree(FORMATS / "1-verifiable", tmp_path / "model")
    run = freqaudit.audit(model, images_folder, probes=["band-importance"], out=tmp_path / "run")
    done = invoke("card", run.folder, "--into", model)
    assert done.exit_code == 0
    assert "an audit of '1-verifiable' on 'colours'" in done.output  # And not "with other weights".

    (section,) = Card.read(model / "README.md").sections
    entries = [entry.metric_type for entry in ModelCard.load(model / "README.md").data.eval_results]
    assert entries.count("freqaudit.accuracy") == 1
    assert {kind.split(".")[1] for kind in entries} == {"accuracy", "band-importance"}
    assert {file.relative_to(model).as_posix() for file in model.rglob("*.png")} == set(figure_links(section.body))
    assert verify(model, "--dataset", images_folder)[0] == 0


@pytest.mark.parametrize(("folder", "release"), [("1", "0.1.0"), ("1-verifiable", "0.2.0"), ("1-checkpoint", "0.2.0")])
def test_verify_names_the_release_to_install_before_it_asks_for_any_copy(folder, release):
    status, printed = verify(FORMATS / folder / "README.md")
    assert status == 2
    assert f"That does not make it false. Install freqaudit {release} to repeat it" in printed


def test_so_it_does_for_the_audit_of_a_reference_model(finished_run, tmp_path):
    results = finished_run.results
    reference = Reference(results=with_release(results, "0.2.0"), differences={}, notes=[])
    (tmp_path / "README.md").write_text(edited_text(Card.parse(""), results.model_copy(update={"beside": reference})))
    status, printed = verify(tmp_path / "README.md")
    assert status == 2
    assert "Its reference's audit is from freqaudit 0.2.0" in printed


def test_the_advice_has_only_the_number_of_the_release(finished_run, tmp_path):
    results = with_release(finished_run.results, "0.2.0 from elsewhere")
    (tmp_path / "README.md").write_text(edited_text(Card.parse(""), results))
    assert "Install freqaudit 0.2.0 to repeat it" in verify(tmp_path / "README.md")[1]
