"""Repeats the audit behind a card's section, from a recipe that is not to be trusted."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from freqaudit.cards.card import README, Card, Placed, audited_dataset
from freqaudit.cards.claims import Check, Verdict, check_entries, check_text
from freqaudit.cards.hub import read_hub_card
from freqaudit.cards.model_index import stated_values
from freqaudit.engine.start import perform
from freqaudit.errors import AuditError, InputError, OtherWeightsError, listing
from freqaudit.models.load import holds_a_model
from freqaudit.probe import Probe
from freqaudit.registry import discover
from freqaudit.report.recipe import Recipe
from freqaudit.request import DataRequest, ModelRequest, Request
from freqaudit.results import LOCAL_PROCESSOR


@dataclass(frozen=True)
class Reader:
    """What the person who verifies supplies. Only they may name a path, or allow remote code."""

    model: str | None = None
    dataset: str | None = None
    processor: str | None = None
    trust_remote_code: bool = False
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    device: str | None = None
    processes: int | None = None
    batch_size: int | None = None
    out: Path | None = None
    plugins: Sequence[Path] = ()


@dataclass(frozen=True)
class Verification:
    checks: list[Check]
    remarks: list[str]


def open_card(source: str) -> tuple[Card, str | None]:
    """The card, and the model that it stands for: the repository or the folder that was named."""
    path = Path(source).expanduser()
    if path.is_dir():
        return Card.read(path / README), os.path.abspath(path) if holds_a_model(path) else None
    if path.exists() or source.startswith((".", "/", "~")) or path.suffix.lower() == ".md":
        return Card.read(path), None
    held = read_hub_card(source)
    return held.card, f"{held.repo}@{held.commit}"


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


def verify_section(card: Card, placed: Placed, recipe: Recipe, owner: str | None, reader: Reader) -> Verification:
    """`owner` is the model whose card this is. Raises `InputError` if the audit can't be repeated."""
    if recipe.experiment:
        raise InputError("It is from an experiment that trains networks. Repeat it with the command that it shows.")
    settings, remarks = _usable_probes(recipe, reader)
    if not settings:
        raise InputError(" ".join(remarks) or "Its recipe names no probe.")
    try:
        report = perform(_request(recipe, settings, owner, reader))
    except OtherWeightsError as error:
        if reader.model:
            raise
        return Verification([Check("Weights", recipe.model.weights_hash[:23], str(error), "differs")], remarks)
    if report.failures:
        raise AuditError(f"{listing(report.failures)} failed when the audit was repeated.")
    # A local copy has a name of its own, and the hash has shown that it is the same.
    names = recipe.dataset.model_dump(include={"id", "origin", "config", "split"})
    fresh = report.results.model_copy(update={"dataset": report.results.dataset.model_copy(update=names)})
    if recipe.freqaudit != (ours := fresh.run.versions["freqaudit"]):
        remarks.append(
            f"The card is from freqaudit {recipe.freqaudit[:40]}, and this is {ours}, whose words may differ."
        )
    unknown: Verdict = "not checked" if remarks else "differs"
    entries = stated_values(card, audited_dataset(fresh))
    checks = [*check_text(placed.body, fresh, unknown=unknown), *check_entries(entries, fresh, unknown=unknown)]
    if not checks:
        raise InputError("It shows no number to check.")
    return Verification(checks, remarks)


def _usable_probes(recipe: Recipe, reader: Reader) -> tuple[dict[str, dict[str, Any]], list[str]]:
    """The settings of the probes that can be repeated here, and why each of the others can't."""
    installed, settings, remarks = discover(reader.plugins), {}, []
    for name, stated in recipe.probes.items():
        source = f" The card says that it came from {listing([stated.package])}." if stated.package else ""
        if name not in installed:
            remarks.append(f"{name} is not installed, so its numbers were not checked.{source}")
        elif (version := installed[name].item.version) != stated.version:
            remarks.append(
                f"{name} has changed: the card has version {stated.version}, and this is version {version}. So its "
                f"numbers were not checked, which does not make them false.{source}"
            )
        else:
            if stated.package != (ours := str(installed[name].plugin)):
                remarks.append(f"{name} is from {ours} here, whose words may differ.{source}")
            own = reader.settings.get(name, {})
            _refuse_free_text(installed[name].item, {k: v for k, v in stated.settings.items() if k not in own})
            settings[name] = stated.settings | dict(own)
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


def _request(recipe: Recipe, settings: dict[str, dict[str, Any]], owner: str | None, reader: Reader) -> Request:
    options, data = recipe.options, recipe.dataset
    model = reader.model or owner or _from_hub(recipe.model.on_hub, "model")
    dataset = None if data.origin == "built-in" else reader.dataset or _from_hub(data.on_hub, "dataset")
    stated_processor = None if options.processor == LOCAL_PROCESSOR else options.processor
    processor = reader.processor or (stated_processor and _from_hub(stated_processor, "processor"))
    if options.trust_remote_code and not reader.trust_remote_code:
        raise InputError("The audit ran the model's own code. Read it, and pass --trust-remote-code if you trust it.")
    return Request(
        ModelRequest(model, processor, None, options.class_names, recipe.model.template, reader.trust_remote_code),
        DataRequest(
            dataset,
            None if data.config == "default" else data.config,
            data.split,
            label_map=data.label_map,
            **options.model_dump(include={"image_column", "label_column", "no_labels", "limit", "streaming"}),
        ),
        probes=list(settings),
        settings=settings,
        seed=recipe.seed,
        precision=recipe.precision,
        **options.model_dump(include={"resolution", "restrict_classes", "allow_chance"}),
        device=reader.device,
        processes=reader.processes,
        batch_size=reader.batch_size,
        out=reader.out,
        overwrite=False,
        progress=True,
        plugins=reader.plugins,
        expected_weights=recipe.model.weights_hash,
        expected_content=data.content_hash,
    )


def _from_hub(pinned: str | None, kind: str) -> str:
    if pinned is None:
        raise InputError(f"The audit's {kind} did not come from the Hub. Name your copy of it with --{kind}.")
    if os.path.lexists(pinned):
        raise InputError(f"The card's {kind}, {pinned}, is also a path here. Verify from another folder.")
    return pinned
