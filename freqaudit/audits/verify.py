"""Repeats the audit behind a card's section, from a recipe that is not to be trusted."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from freqaudit.audits import migration, single
from freqaudit.audits.request import Request
from freqaudit.base.errors import AuditError, InputError, OtherWeightsError, listing
from freqaudit.cards.card import README, Card, Placed
from freqaudit.cards.claims import Check, Claims
from freqaudit.cards.figures import FindFile, check_figures
from freqaudit.cards.hub import read_hub_card
from freqaudit.cards.model_index import stated_values
from freqaudit.comparison.beside import with_reference
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import LOCAL_LABELS, LOCAL_PROCESSOR, Results
from freqaudit.models.loaders.load import holds_a_model
from freqaudit.options import WithinDataset
from freqaudit.registry.selection import discover, probe_classes
from freqaudit.report.public import public_package, public_results
from freqaudit.report.recipe import Recipe
from freqaudit.report.report import Report
from freqaudit.report.statements import checksum, statements


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    remarks: list[str]


@dataclass(frozen=True)
class OpenCard:
    card: Card
    owner: str | None
    """The model that it stands for: the repository or the folder that was named."""
    find: FindFile


def open_card(source: str, plugins: Sequence[Path] = ()) -> OpenCard:
    path = Path(source).expanduser()
    if path.exists() or source.startswith((".", "/", "~")) or path.suffix.lower() == ".md":
        file = path / README if path.is_dir() else path
        owner = os.path.abspath(path) if holds_a_model(path, plugins) else None
        return OpenCard(Card.read(file), owner, lambda name: own if (own := file.parent / name).is_file() else None)
    held = read_hub_card(source)
    return OpenCard(held.card, f"{held.repo}@{held.commit}", held.file)


def read_recipe(placed: Placed) -> Recipe:
    try:
        return Recipe.model_validate_json(placed.recipe)
    except ValidationError as error:
        problem = error.errors()[0]
        if problem["loc"] == ("format",):
            raise InputError("Its recipe is in a format that this freqaudit does not know. Upgrade it.") from error
        where = listing([".".join(map(str, problem["loc"]))]) if problem["loc"] else "its text"
        raise InputError(
            f"Its recipe is not valid, at {where}: {problem['msg'].removeprefix('Value error, ')}."
        ) from error


def verify_section(
    opened: OpenCard, placed: Placed, recipe: Recipe, reader: Request, reference_copy: str | None = None
) -> Verification:
    """`reader` is what the person who verifies supplies. Only they may name a path, or allow remote code.

    Raises `InputError` if the audit can't be repeated.
    """
    if recipe.experiment:
        raise InputError("It is from an experiment that trains networks. Repeat it with the command that it shows.")
    settings, remarks = _usable_probes(recipe, placed.body, reader)
    if not settings:
        raise InputError(" ".join(remarks) or "Its recipe names no probe.")
    request, is_known_model = _request(recipe, settings, opened.owner, reader), True
    reference = _reference_request(recipe.beside, placed.body, reader, reference_copy) if recipe.beside else None
    try:
        report = _repeat(request, recipe)
    except OtherWeightsError as error:
        if not _is_from_another_transformers(placed.body):
            if reader.model:
                raise
            return Verification([Check("Weights", recipe.model.weights_hash[:23], str(error), "differs")], remarks)
        report = _repeat(request.changed(expected_weights=None), recipe)
        is_known_model = request.model == recipe.model.on_hub
    if recipe.freqaudit != version("freqaudit"):
        remarks.append(_about_the_release(recipe))
    has_other_pixels = _has_other_pixels(report.results, recipe)
    if has_other_pixels:
        remarks.append(
            "The image files are those that were audited, but they decode to slightly different pixels here, as with "
            "another build of libjpeg. So a number that differs is not shown to be false."
        )
    results = _under_the_cards_names(report.results, recipe)
    if recipe.beside and reference:
        other = _repeat(reference, recipe.beside)
        other = replace(other, results=_under_the_cards_names(other.results, recipe.beside))
        results, _ = with_reference(replace(report, results=results), other, probe_classes(reader.plugins))
    fresh = migration.with_former_table(recipe, public_results(results))
    revised = migration.probes_with_wider_intervals(recipe, fresh)
    former_table = migration.knows_former_table(recipe, fresh)
    claims = Claims(placed.body, recipe, fresh, same_code=not remarks, revised=revised, former_table=former_table)
    text_checks = list(claims.check_text())
    checks = [
        *text_checks,
        *claims.check_entries(stated_values(opened.card, placed.dataset) if placed.dataset else ()),
        *check_figures(placed.body, fresh, opened.find, is_exact_repeat=claims.is_exact_repeat),
    ]
    if not is_known_model:
        remarks.append(
            "The weights have another hash than the card's. It was made with another version of transformers, which "
            "can cause that, so only its numbers can show that this is the same model."
        )
        checks = _none_called_false(checks)
    is_unedited = [checksum(statement) for statement in statements(placed.body)] == recipe.checksums
    has_other_numbers = any(check.verdict == "differs" for check in text_checks)
    if is_unedited and has_other_numbers and migration.may_have_read_the_model_otherwise(recipe, placed.body, fresh):
        remarks.append(
            "That release may have run this model at another size, or taken its probabilities for logits. The audit "
            "should be run again."
        )
        checks = _none_called_false(checks)
    if is_unedited and has_other_pixels:
        checks = _none_called_false(checks)
    return Verification(checks, remarks)


def _has_other_pixels(results: Results, recipe: Recipe) -> bool:
    return (results.dataset.content_hash, results.model.shots_hash) != (
        recipe.dataset.content_hash,
        recipe.model.shots_hash,
    )


def _none_called_false(checks: list[Check]) -> list[Check]:
    return [check if check.verdict == "holds" else replace(check, verdict="not checked") for check in checks]


def _about_the_release(recipe: Recipe) -> str:
    release = recipe.freqaudit[:40]
    return (
        f"The card is from freqaudit {release}, and this is {version('freqaudit')}, which words some things and reads "
        f"some inputs differently: see its changelog. What it can't check, freqaudit {release} can."
    )


def _reference_request(recipe: Recipe, body: str, reader: Request, copy: str | None) -> Request:
    if not (copy or recipe.model.on_hub):
        raise InputError("Its reference model did not come from the Hub. Name your copy of it with --beside.")
    settings, remarks = _usable_probes(recipe, body, reader)
    if not settings:
        raise InputError(" ".join(remarks) or "Its reference's recipe names no probe.")
    out = reader.out.with_name(f"{reader.out.name}-reference") if isinstance(reader.out, Path) else None
    processor = reader.processor if recipe.options.processor == LOCAL_PROCESSOR else None
    return _request(recipe, settings, None, reader.changed(model=copy, out=out, processor=processor))


def _repeat(request: Request, recipe: Recipe) -> Report:
    try:
        report = single.audit(request)
    except InputError as error:
        if isinstance(error, OtherWeightsError) or recipe.freqaudit == version("freqaudit"):
            raise
        raise InputError(f"{error} {_about_the_release(recipe)}") from error
    if report.failures:
        raise AuditError(f"{listing(report.failures)} failed when the audit was repeated.")
    migration.refuse_if_misread(recipe, report.results)
    return report


def _is_from_another_transformers(body: str) -> bool:
    """That library renames and rearranges a model's weights from one release to the next."""
    stated = re.search(r"\(transformers\).*, transformers ([\w.+]+),", body, re.DOTALL)
    return stated is not None and stated[1] != version("transformers")


def _under_the_cards_names(results: Results, recipe: Recipe) -> Results:
    """A local copy has a name of its own, and its hash has shown that it is the same."""
    model = recipe.model.model_dump(include={"id", "origin", "revision", "weights_hash"})
    dataset = recipe.dataset.model_dump(include={"id", "origin", "revision", "config", "split", "content_hash"})
    command = [*results.run.command[:2], recipe.model.on_hub or "MODEL_FOLDER", *results.run.command[3:]]
    inputs = {"--dataset": recipe.dataset.on_hub or "DATASET_FOLDER", "--processor": recipe.options.processor}
    inputs["--labels"] = recipe.options.labels
    for option, name in inputs.items():
        if option in command:
            place = command.index(option)
            command[place : place + 2] = [option, name] if name else []
    return results.model_copy(
        update={
            "model": results.model.model_copy(update=model),
            "dataset": results.dataset.model_copy(update=dataset),
            "run": results.run.model_copy(update={"command": command}),
        }
    )


def _usable_probes(recipe: Recipe, body: str, reader: Request) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The settings of the probes that can be repeated here, and why each of the others can't."""
    installed, settings, remarks = discover(reader.plugins), {}, []
    for name, stated in recipe.probes.items():
        source = f" The card says that it came from {listing([stated.package])}." if stated.package else ""
        if name not in installed:
            remarks.append(f"{name} is not installed, so its numbers were not checked.{source}")
        elif (current := installed[name].item.version) != stated.version:
            remarks.append(
                f"{name} has changed: the card has version {stated.version}, and this is version {current}. So its "
                f"numbers were not checked, which does not make them false.{source}"
            )
        else:
            ours = str(installed[name].plugin)
            if public_package(stated.package) != public_package(ours):
                remarks.append(f"{name} is from {ours} here, whose words may differ.{source}")
            own = reader.settings.get(name, {})
            _refuse_free_text(installed[name].item, {k: v for k, v in stated.settings.items() if k not in own})
            settings[name] = migration.todays_settings(recipe, name, body) | dict(own)
    return settings, remarks


def _refuse_free_text(probe: type[Probe], settings: dict[str, Any]) -> None:
    """Nothing tells what a probe does with text: it may be a path, or code. The probe's own words are safe."""
    known = set(_own_words(probe.model_json_schema()))
    for name, value in settings.items():
        if foreign := [text for text in _texts(value) if text not in known]:
            raise InputError(
                f"Its recipe gives the text {listing(foreign, 1)} to {probe.name}, which might be a local path or "
                f"code. If you trust it, repeat it yourself: --set {probe.name}.{listing([name])[1:-1]}=…"
            )


def _own_words(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
        yield from _texts([schema.get(key) for key in ("enum", "const", "default")])
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _own_words(part)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    for part in [*value, *value.values()] if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _texts(part)


def _request(recipe: Recipe, settings: dict[str, dict[str, Any]], owner: str | None, reader: Request) -> Request:
    options, data = recipe.options, recipe.dataset
    model = reader.model or owner or _from_hub(recipe.model.on_hub, "model")
    dataset = None if data.origin == "built-in" else reader.dataset or _from_hub(data.on_hub, "dataset")
    stated_processor = None if options.processor == LOCAL_PROCESSOR else options.processor
    processor = reader.processor or (stated_processor and _from_hub(stated_processor, "processor"))
    if options.trust_remote_code and not reader.trust_remote_code:
        raise InputError("The audit ran the model's own code. Read it, and pass --trust-remote-code if you trust it.")
    if options.labels == LOCAL_LABELS and not reader.labels:
        raise InputError("The audit's labels came from a table outside the dataset. Name your copy with --labels.")
    found = {"labels": options.labels and (reader.labels or WithinDataset(options.labels))}
    found |= {"dataset": dataset, "config": None if data.config == "default" else data.config, "split": data.split}
    found |= {"label_map": data.label_map, "template": recipe.model.template, "processor": processor}
    found |= {"probes": list(settings), "settings": settings, "seed": recipe.seed, "precision": recipe.precision}
    own = reader.model_dump(include={"trust_remote_code", "device", "processes", "batch_size", "out", "plugins"})
    return Request.of(
        dict(options) | found | own,
        model=model,
        expected_weights=recipe.model.weights_hash,
        expected_content=tuple(filter(None, [data.content_hash, data.stored_hash])),
        expected_shots=tuple(filter(None, [recipe.model.shots_hash, recipe.model.shots_stored_hash])),
    )


def _from_hub(pinned: str | None, kind: str) -> str:
    if pinned is None:
        raise InputError(f"The audit's {kind} did not come from the Hub. Name your copy of it with --{kind}.")
    if os.path.lexists(pinned):
        raise InputError(f"The card's {kind}, {pinned}, is also a path here. Verify from another folder.")
    return pinned
