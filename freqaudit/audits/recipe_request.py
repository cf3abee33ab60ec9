"""Turns a card's recipe, which is not to be trusted, into the request that repeats its audit.

Throughout, `given` holds the options of the person who verifies. Only they may name a path, or allow remote code.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError, listing
from freqaudit.cards.card import config_unless_default
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import LOCAL_LABELS, LOCAL_PROCESSOR
from freqaudit.options import WithinDataset
from freqaudit.registry.selection import Installed, discover
from freqaudit.report.public import public_package
from freqaudit.report.recipe import Recipe

_OPTIONS_THAT_THE_VERIFIER_SETS = {"trust_remote_code", "device", "processes", "batch_size", "out", "plugins"}


@dataclass(frozen=True)
class StatedProbe:
    """A probe as a recipe states it, with the one of that name that is installed here, if any."""

    name: str
    version: int
    package: str | None
    settings: dict[str, Any]
    installed: Installed | None

    @property
    def is_repeatable(self) -> bool:
        """Whether it is installed in the card's version, so that it measures the same."""
        return self.installed is not None and self.installed.item.version == self.version

    @property
    def is_unchanged(self) -> bool:
        """Whether it is repeatable, and from the card's release of its package too, so that its words are the same."""
        if self.installed is None or not self.is_repeatable:
            return False
        return public_package(str(self.installed.plugin)) == public_package(self.package)

    def describe_change(self) -> str:
        """Return sentences that say how the installed probe differs from the card's."""
        if self.installed is None:
            change = f"{self.name} is not installed, so its numbers were not checked."
        elif not self.is_repeatable:
            change = (
                f"{self.name} has changed: the card has version {self.version}, and this is version "
                f"{self.installed.item.version}. So its numbers were not checked, which does not make them false."
            )
        else:
            change = f"{self.name} is from {self.installed.plugin} here, whose words may differ."
        if not self.package:
            return change
        return f"{change} The card says that it came from {listing([self.package])}."


def stated_probes(recipe: Recipe, given: Request) -> list[StatedProbe]:
    """Return the recipe's probes, each with the one that is installed under its name."""
    installed = discover(given.plugins)
    return [
        StatedProbe(
            name=name,
            version=probe.version,
            package=probe.package,
            settings=probe.settings,
            installed=installed.get(name),
        )
        for name, probe in recipe.probes.items()
    ]


def describe_changes(probes: list[StatedProbe]) -> list[str]:
    """Return a remark for each probe that is not installed just as the card had it."""
    return [probe.describe_change() for probe in probes if not probe.is_unchanged]


def audit_request(recipe: Recipe, probes: list[StatedProbe], given: Request, cards_model: str | None) -> Request:
    """Return the request that repeats the audit, with those of its probes that can be repeated.

    `cards_model` is the model that the card lies beside, if any. Raise `InputError` if the audit can't be repeated.
    """
    if not probes:
        raise InputError("Its recipe names no probe.")
    settings = _repeatable_settings(probes, given)
    model = _choose_model(recipe, given, cards_model)
    dataset = _choose_dataset(recipe, given)
    processor = _choose_processor(recipe, given)
    if recipe.options.trust_remote_code and not given.trust_remote_code:
        raise InputError("The audit ran the model's own code. Read it, and pass --trust-remote-code if you trust it.")
    options = {
        **dict(recipe.options),
        "dataset": dataset,
        "config": config_unless_default(recipe.dataset.config),
        "split": recipe.dataset.split,
        "labels": _choose_labels(recipe, given),
        "label_map": recipe.dataset.label_map,
        "template": recipe.model.template,
        "processor": processor,
        "probes": list(settings),
        "settings": settings,
        "seed": recipe.seed,
        "precision": recipe.precision,
        **given.model_dump(include=_OPTIONS_THAT_THE_VERIFIER_SETS),
    }
    return Request.of(
        options,
        model=model,
        expected_weights=recipe.model.weights_hash,
        expected_content=_known_hashes(recipe.dataset.content_hash, recipe.dataset.stored_hash),
        expected_shots=_known_hashes(recipe.model.shots_hash, recipe.model.shots_stored_hash),
    )


def reference_request(recipe: Recipe, given: Request, model_copy: str | None) -> Request:
    """Return the request that repeats the audit of a card's reference model, from the reference's own recipe."""
    if not (model_copy or recipe.model.on_hub):
        raise InputError("Its reference model did not come from the Hub. Name your copy of it with --beside.")
    probes = stated_probes(recipe, given)
    if not probes:
        raise InputError("Its reference's recipe names no probe.")
    out = given.out.with_name(f"{given.out.name}-reference") if isinstance(given.out, Path) else None
    # The verifier's --processor is meant for the card's model, unless the reference's audit used a local one too.
    processor = given.processor if recipe.options.processor == LOCAL_PROCESSOR else None
    given = given.changed(model=model_copy, out=out, processor=processor)
    return audit_request(recipe, probes, given, cards_model=None)


def _repeatable_settings(probes: list[StatedProbe], given: Request) -> dict[str, dict[str, Any]]:
    """Return the settings of each probe that can be repeated here. Raise `InputError` if none can."""
    settings = {}
    for probe in probes:
        if probe.installed is None or not probe.is_repeatable:
            continue
        given_settings = dict(given.settings.get(probe.name, {}))
        from_the_card = {name: value for name, value in probe.settings.items() if name not in given_settings}
        _refuse_free_text(probe.installed.item, from_the_card)
        settings[probe.name] = probe.settings | given_settings
    if not settings:
        raise InputError(" ".join(describe_changes(probes)))
    return settings


def _refuse_free_text(probe: type[Probe], settings: dict[str, Any]) -> None:
    """Raise `InputError` if a setting holds text that the probe's own schema does not have.

    Nothing tells what a probe does with text: it may be a path, or code.
    """
    safe_texts = set(_texts_in_schema(probe.model_json_schema()))
    for name, value in settings.items():
        free_texts = [text for text in _texts_in(value) if text not in safe_texts]
        if free_texts:
            escaped_name = listing([name])[1:-1]  # Without its quotes.
            raise InputError(
                f"Its recipe gives the text {listing(free_texts, 1)} to {probe.name}, which might be a local path or "
                f"code. If you trust it, repeat it yourself: --set {probe.name}.{escaped_name}=…"
            )


def _texts_in_schema(schema: Any) -> Iterator[str]:
    """Yield the names of the fields in a JSON schema, and the strings among their choices and defaults."""
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
        for keyword in ("enum", "const", "default"):
            yield from _texts_in(schema.get(keyword))
        for part in schema.values():
            yield from _texts_in_schema(part)
    elif isinstance(schema, list):
        for part in schema:
            yield from _texts_in_schema(part)


def _texts_in(value: Any) -> Iterator[str]:
    """Yield every string in a JSON value, with the keys of its objects."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        for part in (*value.keys(), *value.values()):
            yield from _texts_in(part)
    elif isinstance(value, list):
        for part in value:
            yield from _texts_in(part)


def _choose_model(recipe: Recipe, given: Request, cards_model: str | None) -> Any:
    """Return the verifier's copy of the model, or else the one beside the card, or else the recipe's on the Hub."""
    if given.model:
        return given.model
    if cards_model:
        return cards_model
    return _checked_hub_id(recipe.model.on_hub, "model")


def _choose_dataset(recipe: Recipe, given: Request) -> Any:
    """Return the verifier's copy of the dataset, or else the recipe's on the Hub, or None for the built-in sample."""
    if recipe.dataset.origin == "built-in":
        return None
    if given.dataset:
        return given.dataset
    return _checked_hub_id(recipe.dataset.on_hub, "dataset")


def _choose_processor(recipe: Recipe, given: Request) -> Any:
    """Return the verifier's processor, or else the recipe's on the Hub, or None for the model's own."""
    if given.processor:
        return given.processor
    if recipe.options.processor in (None, LOCAL_PROCESSOR):
        return None
    return _checked_hub_id(recipe.options.processor, "processor")


def _choose_labels(recipe: Recipe, given: Request) -> Any:
    """Return the verifier's table of labels, or else the recipe's within the dataset, if the audit named one."""
    stated_table = recipe.options.labels
    if not stated_table:
        return None
    if given.labels:
        return given.labels
    if stated_table == LOCAL_LABELS:
        raise InputError("The audit's labels came from a table outside the dataset. Name your copy with --labels.")
    return WithinDataset(stated_table)


def _checked_hub_id(pinned_id: str | None, option: str) -> str:
    """Return a recipe's `ID@COMMIT`. Raise `InputError` if there is none, or if a loader would take it for a path."""
    if pinned_id is None:
        raise InputError(f"The audit's {option} did not come from the Hub. Name your copy of it with --{option}.")
    if os.path.lexists(pinned_id):
        raise InputError(f"The card's {option}, {pinned_id}, is also a path here. Verify from another folder.")
    return pinned_id


def _known_hashes(*hashes: str | None) -> tuple[str, ...]:
    return tuple(stated for stated in hashes if stated)
