"""Repeats the audit behind a card's section, and judges what the section says by it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from freqaudit.audits import migration, single
from freqaudit.audits.recipe_request import (
    StatedProbe,
    audit_request,
    describe_changes,
    reference_request,
    stated_probes,
)
from freqaudit.audits.request import Request
from freqaudit.base.errors import AuditError, InputError, OtherWeightsError, listing
from freqaudit.cards.card import README, Card, CardSection
from freqaudit.cards.claims import Check, Claims
from freqaudit.cards.figures import FindFile, check_figures
from freqaudit.cards.hub import read_hub_card
from freqaudit.cards.model_index import stated_values
from freqaudit.comparison.reference import with_reference
from freqaudit.contract.results import Results
from freqaudit.models.loaders.load import holds_a_model
from freqaudit.registry.selection import probe_classes
from freqaudit.report.public import public_results
from freqaudit.report.recipe import Recipe
from freqaudit.report.report import Report
from freqaudit.report.statements import checksum, statements

_ABOUT_OTHER_PIXELS = (
    "The image files are those that were audited, but they decode to slightly different pixels here, as with another "
    "build of libjpeg. So a number that differs is not shown to be false."
)
_ABOUT_ANOTHER_HASH = (
    "The weights have another hash than the card's. It was made with another version of transformers, which can cause "
    "that, so only its numbers can show that this is the same model."
)
_ABOUT_A_MISREAD_MODEL = (
    "That release may have run this model at another size, or taken its probabilities for logits. The audit should be "
    "run again."
)


@dataclass(frozen=True)
class Verification:
    """The verdicts on one section."""

    checks: list[Check]
    remarks: list[str]
    """Sentences on how the repeat differed from the card's audit."""


@dataclass(frozen=True)
class OpenCard:
    """A card to verify, with what lies beside it on disk or on the Hub."""

    card: Card
    model: str | None
    """The model that the card stands for, if a repository or a model's folder was named."""
    find_file: FindFile


@dataclass(frozen=True)
class _Repeat:
    """The outcome of repeating a card's audit, and whether it had what the first one had."""

    results: Results
    """The results as they would be published, under the card's names and beside its reference model."""
    is_known_model: bool
    """Whether the hash of its weights, or else its commit on the Hub, shows the model to be the card's."""
    probes: list[StatedProbe]
    has_same_release: bool
    has_same_pixels: bool

    @property
    def expects_same_words(self) -> bool:
        """Whether it had the card's probes, release and pixels, so that it should write the card's very words."""
        has_same_probes = all(probe.is_unchanged for probe in self.probes)
        return has_same_probes and self.has_same_release and self.has_same_pixels


def open_card(source: str, plugins: Sequence[Path] = ()) -> OpenCard:
    """Return the card that a Hub id, a folder or a file names."""
    path = Path(source).expanduser()
    is_local = path.exists() or source.startswith((".", "/", "~")) or path.suffix.lower() == ".md"
    if not is_local:
        hub_card = read_hub_card(source)
        return OpenCard(card=hub_card.card, model=hub_card.pinned_model, find_file=hub_card.download)
    card_file = path / README if path.is_dir() else path
    model = os.path.abspath(path) if holds_a_model(path, plugins) else None
    return OpenCard(card=Card.read(card_file), model=model, find_file=partial(_file_in, card_file.parent))


def read_recipe(section: CardSection) -> Recipe:
    """Return the section's recipe. Raise `InputError` if it is not valid."""
    try:
        return Recipe.model_validate_json(section.recipe)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise InputError("Its recipe is in a format that this freqaudit does not know. Upgrade it.") from error
        field = ".".join(map(str, problem["loc"]))
        place = listing([field]) if problem["loc"] else "its text"
        reason = problem["msg"].removeprefix("Value error, ")
        raise InputError(f"Its recipe is not valid, at {place}: {reason}.") from error


def verify_section(
    opened: OpenCard, section: CardSection, recipe: Recipe, *, given: Request, reference_copy: str | None = None
) -> Verification:
    """Repeat a section's audit, and return the verdicts on what it says. Raise `InputError` if it can't be repeated.

    `given` holds the options of the person who verifies, and `reference_copy` is their copy of the reference model.
    """
    if recipe.experiment:
        raise InputError("It is from an experiment that trains networks. Repeat it with the command that it shows.")
    migration.refuse_audits_before_0_3(recipe)
    probes = stated_probes(recipe, given)
    request = audit_request(recipe, probes, given, opened.model)
    reference = reference_request(recipe.beside, given, reference_copy) if recipe.beside else None

    try:
        report, is_known_model = _audit_the_cards_model(request, recipe, section)
    except OtherWeightsError as error:
        if given.model:  # The verifier named the wrong copy, which says nothing of the card.
            raise
        wrong_weights = Check("Weights", recipe.model.weights_hash[:23], str(error), "differs")
        return Verification([wrong_weights], describe_changes(probes))

    repeat = _Repeat(
        results=_results_as_in_the_card(report, recipe, reference),
        is_known_model=is_known_model,
        probes=probes,
        has_same_release=_is_from_this_release(recipe),
        has_same_pixels=_has_the_cards_pixels(report.results, recipe),
    )
    return _judge(opened, section, recipe, repeat)


def _judge(opened: OpenCard, section: CardSection, recipe: Recipe, repeat: _Repeat) -> Verification:
    """Return the verdicts on a section's text, entries and figures.

    If the repeat may differ from the card's audit through no fault of the card, "differs" becomes "not checked".
    """
    claims = Claims(section.body, recipe, repeat.results, expects_same_words=repeat.expects_same_words)
    text_checks = list(claims.check_text())
    checks = list(text_checks)
    if section.dataset:
        checks += claims.check_entries(stated_values(opened.card, section.dataset))
    checks += check_figures(section.body, repeat.results, opened.find_file, is_exact_repeat=claims.is_exact_repeat)

    is_unedited = [checksum(statement) for statement in statements(section.body)] == recipe.checksums
    may_be_misread = (
        is_unedited
        and any(check.verdict == "differs" for check in text_checks)
        and migration.may_have_read_the_model_otherwise(recipe, section.body, repeat.results)
    )
    may_be_decoded_otherwise = is_unedited and not repeat.has_same_pixels
    if may_be_misread or may_be_decoded_otherwise or not repeat.is_known_model:
        checks = [_not_called_false(check) for check in checks]

    remarks = describe_changes(repeat.probes)
    if not repeat.has_same_release:
        remarks.append(_about_the_release(recipe))
    if not repeat.has_same_pixels:
        remarks.append(_ABOUT_OTHER_PIXELS)
    if not repeat.is_known_model:
        remarks.append(_ABOUT_ANOTHER_HASH)
    if may_be_misread:
        remarks.append(_ABOUT_A_MISREAD_MODEL)
    return Verification(checks, remarks)


def _not_called_false(check: Check) -> Check:
    return replace(check, verdict="not checked") if check.verdict == "differs" else check


def _audit_the_cards_model(request: Request, recipe: Recipe, section: CardSection) -> tuple[Report, bool]:
    """Return the repeated audit, and whether its model is known to be the card's.

    Raise `OtherWeightsError` if the weights have another hash, unless another version of transformers may be the cause.
    """
    try:
        return _run_audit(request, recipe), True
    except OtherWeightsError:
        if not migration.was_loaded_by_another_transformers(section.body):
            raise
    is_the_cards_commit = request.model == recipe.model.on_hub
    return _run_audit(request.changed(expected_weights=None), recipe), is_the_cards_commit


def _run_audit(request: Request, recipe: Recipe) -> Report:
    """Return the report of an audit in which no probe failed. A refusal names the card's release, if it is another."""
    try:
        report = single.audit(request)
    except InputError as error:
        if isinstance(error, OtherWeightsError) or _is_from_this_release(recipe):
            raise
        raise InputError(f"{error} {_about_the_release(recipe)}") from error
    if report.failures:
        raise AuditError(f"{listing(report.failures)} failed when the audit was repeated.")
    return report


def _results_as_in_the_card(report: Report, recipe: Recipe, reference: Request | None) -> Results:
    """Return the repeat's results as the card would show them. If it has a reference model, audit that too."""
    report = _under_the_cards_names(report, recipe)
    if reference is None or recipe.beside is None:
        return public_results(report.results)
    reference_report = _under_the_cards_names(_run_audit(reference, recipe.beside), recipe.beside)
    results, _ = with_reference(report, reference_report, probe_classes(reference.plugins))
    return public_results(results)


def _under_the_cards_names(report: Report, recipe: Recipe) -> Report:
    """Return the report with the card's names for its model and dataset.

    A local copy has a name of its own, and its hash has shown that it is the same.
    """
    results = report.results
    model_names = recipe.model.model_dump(include={"id", "origin", "revision", "weights_hash"})
    dataset_names = recipe.dataset.model_dump(include={"id", "origin", "revision", "config", "split", "content_hash"})
    command = _command_with_the_cards_inputs(results.run.command, recipe)
    renamed = {
        "model": results.model.model_copy(update=model_names),
        "dataset": results.dataset.model_copy(update=dataset_names),
        "run": results.run.model_copy(update={"command": command}),
    }
    return replace(report, results=results.model_copy(update=renamed))


def _command_with_the_cards_inputs(command: list[str], recipe: Recipe) -> list[str]:
    """Return a `freqaudit run` command with the card's inputs in place of the verifier's copies."""
    program, subcommand, _, *options = command
    cards_inputs = {
        "--dataset": recipe.dataset.on_hub or "DATASET_FOLDER",
        "--processor": recipe.options.processor,
        "--labels": recipe.options.labels,
    }
    for option, name in cards_inputs.items():
        if option not in options:
            continue
        position = options.index(option)
        if name:
            options[position + 1] = name
        else:
            del options[position : position + 2]
    return [program, subcommand, recipe.model.on_hub or "MODEL_FOLDER", *options]


def _has_the_cards_pixels(results: Results, recipe: Recipe) -> bool:
    """Return whether the sample, and the images that a backbone's head was fitted on, decoded as they did then."""
    has_same_sample = results.dataset.content_hash == recipe.dataset.content_hash
    return has_same_sample and results.model.shots_hash == recipe.model.shots_hash


def _is_from_this_release(recipe: Recipe) -> bool:
    return recipe.freqaudit == version("freqaudit")


def _about_the_release(recipe: Recipe) -> str:
    release = recipe.freqaudit[:40]
    return (
        f"The card is from freqaudit {release}, and this is {version('freqaudit')}, which words some things and reads "
        f"some inputs differently: see its changelog. What it can't check, freqaudit {release} can."
    )


def _file_in(folder: Path, path: str) -> Path | None:
    file = folder / path
    return file if file.is_file() else None
