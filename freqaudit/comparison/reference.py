"""Gives an audit's results a reference model's column, for `freqaudit card --beside`."""

from collections.abc import Mapping
from dataclasses import replace

from freqaudit import stats
from freqaudit.base.errors import InputError
from freqaudit.comparison.caveats import caveats
from freqaudit.comparison.comparison import Comparison
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import Reference, Results
from freqaudit.report.report import Report
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import BASELINE, headline_metrics
from freqaudit.stats import Metric

# The two runs go by these names, so that the words are the same wherever the runs lie.
_OURS = "this model"
_THEIRS = "the reference"


def with_reference(report: Report, other: Report, installed: Mapping[str, type[Probe]]) -> tuple[Results, list[str]]:
    """Return the report's results with `other` as their reference, and why each probe that has no column lacks it."""
    ours, theirs = report.results, other.results
    if not (subject_of(ours).has_weights and subject_of(theirs).has_weights):
        raise InputError("--beside is for audits of models. Set experiments side by side with `freqaudit compare`.")
    comparison = Comparison.of([_renamed(report, _OURS), _renamed(other, _THEIRS)], installed)
    without_column = [name for name, probe in ours.probes.items() if probe.headlines and name not in comparison.probes]
    reference = Reference(
        results=_trimmed(theirs, comparison.probes),
        differences=_differences(comparison, ours),
        notes=_notes(ours, theirs, without_column),
    )
    reasons = [comparison.left_out[name] for name in without_column]
    return ours.model_copy(update={"beside": reference}), reasons


def _renamed(report: Report, name: str) -> Report:
    """Return the report with this name as its model's id, and without the model's place in any training."""
    model = report.results.model.model_copy(update={"id": name, "checkpoint": None})
    return replace(report, results=report.results.model_copy(update={"model": model}))


def _trimmed(results: Results, probes: list[str]) -> Results:
    """Return the results with only these probes, and without tables, figures or the names of unreadable files."""
    records = {name: results.probes[name].model_copy(update={"tables": {}, "figures": []}) for name in probes}
    dataset = results.dataset.model_copy(update={"unreadable": {}})
    return results.model_copy(update={"probes": records, "dataset": dataset})


def _differences(comparison: Comparison, ours: Results) -> dict[str, dict[str, Metric]]:
    """Return each comparable headline minus the reference's, by probe and then by metric.

    The intervals are widened, so that all of them hold together with 95% confidence.
    """
    headlines = [headline for headline in headline_metrics(ours) if headline.probe in (BASELINE, *comparison.probes)]
    differences: dict[str, dict[str, Metric]] = {}
    for headline in headlines:
        level = stats.simultaneous(len(headlines))
        difference = comparison.difference(_OURS, _THEIRS, headline.probe, headline.name, level)
        differences.setdefault(headline.probe, {})[headline.name] = difference.metric
    return differences


def _notes(ours: Results, theirs: Results, probes_without_column: list[str]) -> list[str]:
    """Return what a reader of the column should know, with those of the reference's cautions that our card lacks."""
    notes = []
    if probes_without_column:
        notes.append(f"The reference has no comparable result for {', '.join(probes_without_column)}.")
    their_cautions = [f"The reference: {note}" for note in theirs.essential_notes if note not in ours.notes]
    notes += caveats({_OURS: ours, _THEIRS: theirs}, their_cautions)
    return notes
