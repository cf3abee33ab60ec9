"""Decides what two audits can be compared on, and what a reader should know of their differences."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from freqaudit.base.errors import InputError, listing
from freqaudit.contract.results import ProbeRecord, Results
from freqaudit.report.summary import setting_text, settings_text

_RESIZING = re.compile("size|crop|interpolation|resample")
_PERCENTAGE = re.compile(r"\d+\.\d%")
_MUST_MATCH: dict[str, Callable[[Results], Any]] = {
    "resolution": lambda results: "×".join(map(str, results.dataset.shape)),
    "seed": lambda results: results.run.seed,
    "use of labels": lambda results: "labels" if results.dataset.labelled else "no labels",
    "what was measured": lambda results: "predictions" if results.model.has_classes else "the embedding's shift",
    "sample": lambda results: f"{results.dataset.images:,} images, content {results.dataset.content_hash[:23]}",
}
_WORTH_A_NOTE: dict[str, Callable[[Results], Any]] = {
    "choose among different numbers of classes": lambda results: results.model.classes,
    "ran in different precisions": lambda results: results.run.precision,
}
_TOGETHER = "Audit the models in one command: freqaudit run A B."
_ABOUT_SHIFTS = (
    "These are backbones, without labels. “Shift” is how far a change moves an embedding: 100% is as far as different "
    "images are apart."
)


def refuse_other_samples(runs: Mapping[str, Results]) -> None:
    if len({_kind(results) for results in runs.values()}) > 1:
        raise InputError(f"These runs can't be compared: they are of different kinds ({_each(runs, _kind)}).")
    advice = "Give them the same data options and seed." if next(iter(runs.values())).experiment else _TOGETHER
    for what, read in _MUST_MATCH.items():
        if len({read(results) for results in runs.values()}) > 1:
            raise InputError(f"These runs can't be compared: they differ in {what} ({_each(runs, read)}). {advice}")


def _kind(results: Results) -> str:
    return results.experiment.name if results.experiment else "an audit"


def comparable_probes(runs: Mapping[str, Results]) -> tuple[list[str], dict[str, str]]:
    """Return the probes that gave every model the same test, and a sentence on why each other one is left out."""
    names = dict.fromkeys(name for results in runs.values() for name in results.probes)
    obstacles = {name: _obstacle(name, runs) for name in names}
    left_out = {name: f"{name} is left out: {obstacle}." for name, obstacle in obstacles.items() if obstacle}
    if len(left_out) == len(names):
        raise InputError(f"These runs can't be compared on any probe. {' '.join(left_out.values())}")
    return [name for name in names if name not in left_out], left_out


def _obstacle(name: str, runs: Mapping[str, Results]) -> str | None:
    lacking = [model for model, results in runs.items() if name not in results.probes]
    if lacking:
        return f"it has no result for {listing(lacking)}"
    failed = [model for model, results in runs.items() if results.probes[name].error]
    if failed:
        return f"it failed for {listing(failed)}"
    if any(results.probes[name].needs_classes for results in runs.values()):
        return "it needs classes"
    terms = {model: _terms(results.probes[name]) for model, results in runs.items()}
    for term in dict.fromkeys(term for own in terms.values() for term in own):
        values = {model: json.dumps(own.get(term), sort_keys=True) for model, own in terms.items()}
        if len(set(values.values())) > 1:
            return f"the runs differ in its {term} ({_each(values, str)})"
    return None


def _terms(probe: ProbeRecord) -> dict[str, Any]:
    def flat(settings: dict[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
        for name, value in settings.items():
            yield from flat(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]

    return {"version": probe.version, "precision": probe.precision} | dict(flat(probe.shared_settings, "setting "))


def caveats(runs: Mapping[str, Results]) -> Iterator[str]:
    groups: dict[str, list[str]] = {}
    for model, results in runs.items():
        groups.setdefault(results.model.resizing_hash, []).append(model)
    if len(groups) > 1:
        ways = "; ".join(f"{', '.join(group)}: {_resizing(runs[group[0]])}" for group in groups.values())
        yield (
            "The models resize images differently, so they see other pixels, and a frequency is not quite the same "
            f"detail to each. That may cause part of a difference. {ways}."
        )
    for what, read in _WORTH_A_NOTE.items():
        if len({read(results) for results in runs.values()}) > 1:
            yield f"The models {what} ({_each(runs, read)})."
    if len({json.dumps(results.dataset.label_map) for results in runs.values()}) > 1:
        yield "The runs used different label maps."
    if next(iter(runs.values())).experiment:
        yield from _how_trained(runs)
    if not next(iter(runs.values())).model.has_classes:
        yield _ABOUT_SHIFTS
    yield from _notes(runs)
    if next(iter(runs.values())).dataset.origin == "built-in":
        yield "This is a demonstration on a few unlabelled photographs, with lighter settings."


def _notes(runs: Mapping[str, Results]) -> Iterator[str]:
    """Those that differ only in a percentage become one, with its range."""
    alike: dict[str, dict[str, str]] = {}
    for model, results in runs.items():
        for note in results.notes:
            alike.setdefault(_PERCENTAGE.sub("%", note, count=1), {})[model] = note
    for owners in alike.values():
        shares = sorted({found[0] for own in owners.values() if (found := _PERCENTAGE.search(own))}, key=_share)
        note = _PERCENTAGE.sub(" to ".join(shares[:1] + shares[1:][-1:]), next(iter(owners.values())), count=1)
        yield note if len(owners) == len(runs) else f"{', '.join(owners)}: {note}"


def _share(text: str) -> float:
    return float(text.removesuffix("%"))


def _how_trained(runs: Mapping[str, Results]) -> Iterator[str]:
    terms = {}
    for run, results in runs.items():
        assert results.experiment is not None
        images = results.experiment.training
        own = {"training images": f"{images.images:,}, content {images.content_hash[:15]}"}
        terms[run] = results.probes[results.experiment.name].settings | own
    for term in next(iter(terms.values())):
        values = {run: own.get(term) for run, own in terms.items()}
        if len(set(map(str, values.values()))) > 1:
            yield f"The runs differ in {term.replace('_', ' ')} ({_each(values, setting_text)})."


def _resizing(results: Results) -> str:
    settings = results.model.preprocessing.get("data_config") or results.model.preprocessing
    return settings_text({name: value for name, value in settings.items() if _RESIZING.search(name)})


def _each(runs: Mapping[str, Any], read: Callable[[Any], Any]) -> str:
    return "; ".join(f"{model}: {read(run)}" for model, run in runs.items())
