"""What runs must have in common to be compared at all, and to be compared on a probe."""

import json
from collections.abc import Mapping
from typing import Any

from freqaudit.base.errors import InputError, listing
from freqaudit.base.limits import MOST_CHECKPOINTS, MOST_MODELS
from freqaudit.contract.results import ProbeRecord, Results
from freqaudit.report.subject import subject_of


def check_count(models: int, *, are_checkpoints: bool) -> None:
    """Raise `InputError` if these are too few or too many for one comparison."""
    most = MOST_CHECKPOINTS if are_checkpoints else MOST_MODELS
    if not 2 <= models <= most:
        raise InputError(
            f"A comparison takes 2 to {MOST_MODELS} models or {MOST_CHECKPOINTS} checkpoints, not {models}."
        )


def refuse_other_samples(runs: Mapping[str, Results]) -> None:
    """Raise `InputError` unless the runs are of one kind, and measured the same thing on the same images."""
    kinds = {run: subject_of(results).kind for run, results in runs.items()}
    if differ(kinds):
        raise InputError(f"These runs can't be compared: they are of different kinds ({each_value_text(kinds)}).")
    terms = {run: _sample_terms(results) for run, results in runs.items()}
    for term, values in _by_term(terms).items():
        if differ(values):
            advice = subject_of(next(iter(runs.values()))).how_to_make_comparable
            raise InputError(
                f"These runs can't be compared: they differ in {term} ({each_value_text(values)}). {advice}"
            )


def _sample_terms(results: Results) -> dict[str, Any]:
    """Return what a run must share with any that it is compared with, under the names that a refusal uses."""
    dataset = results.dataset
    height, width = dataset.shape
    return {
        "resolution": f"{height}×{width}",
        "seed": results.run.seed,
        "use of labels": "labels" if dataset.labelled else "no labels",
        "what was measured": "predictions" if results.model.has_classes else "the embedding's shift",
        "sample": f"{dataset.images:,} images, content {dataset.content_hash[:23]}",
    }


def comparable_probes(runs: Mapping[str, Results]) -> tuple[list[str], dict[str, str]]:
    """Return the probes that gave every model the same test, and a sentence on why each other one is left out.

    Raises `InputError` if all are left out.
    """
    comparable = []
    left_out = {}
    for probe in dict.fromkeys(name for results in runs.values() for name in results.probes):
        reason = _why_left_out(probe, runs)
        if reason is None:
            comparable.append(probe)
        else:
            left_out[probe] = reason
    if not comparable:
        raise InputError(f"These runs can't be compared on any probe. {' '.join(left_out.values())}")
    return comparable, left_out


def _why_left_out(probe: str, runs: Mapping[str, Results]) -> str | None:
    """Return a sentence that says why the runs can't be compared on this probe, or None if they can."""
    lacking = [run for run, results in runs.items() if probe not in results.probes]
    if lacking:
        return f"{probe} is left out: it has no result for {listing(lacking)}."
    records = {run: results.probes[probe] for run, results in runs.items()}
    failed = [run for run, record in records.items() if record.error]
    if failed:
        return f"{probe} is left out: it failed for {listing(failed)}."
    if any(record.needs_classes for record in records.values()):
        return f"{probe} is left out: it needs classes."
    terms = {run: _probe_terms(record) for run, record in records.items()}
    for term, values in _by_term(terms).items():
        texts = {run: json.dumps(value, sort_keys=True) for run, value in values.items()}
        if differ(texts):
            return f"{probe} is left out: the runs differ in its {term} ({each_value_text(texts)})."
    return None


def _probe_terms(record: ProbeRecord) -> dict[str, Any]:
    """Return what must be equal for a probe to have given two models the same test."""
    settings = {f"setting {name}": value for name, value in _flattened(record.shared_settings).items()}
    return {"version": record.version, "precision": record.precision} | settings


def _flattened(settings: dict[str, Any]) -> dict[str, Any]:
    """Return nested settings on one level, so that {"a": {"b": 1}} becomes {"a.b": 1}."""
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner_name}": inner_value for inner_name, inner_value in _flattened(value).items()}
        else:
            flat[name] = value
    return flat


def _by_term(terms_by_run: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the same values by term and then by run, with None where a run lacks a term that another has."""
    every_term = dict.fromkeys(term for terms in terms_by_run.values() for term in terms)
    return {term: {run: terms.get(term) for run, terms in terms_by_run.items()} for term in every_term}


def differ(values_by_run: Mapping[str, Any]) -> bool:
    """Return whether the runs' values are not all equal."""
    return len(set(values_by_run.values())) > 1


def each_value_text(values_by_run: Mapping[str, Any]) -> str:
    """Return each run's name with its value, as in "old: 0; new: 1"."""
    return "; ".join(f"{run}: {value}" for run, value in values_by_run.items())
