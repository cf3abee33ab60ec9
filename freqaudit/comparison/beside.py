"""Gives an audit's results a reference model's column, for `freqaudit card --beside`."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from freqaudit import stats
from freqaudit.base.errors import InputError
from freqaudit.comparison.comparable import caveats
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import Reference, Results
from freqaudit.report.report import Report
from freqaudit.report.summary import BASELINE, measures
from freqaudit.stats import Metric

_OURS, _THEIRS = "this model", "the reference"


def with_reference(report: Report, other: Report, installed: Mapping[str, type[Probe]]) -> tuple[Results, list[str]]:
    """And why each probe that has no column lacks it."""
    results = report.results
    if results.experiment or other.results.experiment:
        raise InputError("--beside is for audits of models. Set experiments side by side with `freqaudit compare`.")
    cautions = other.results.essential_notes
    runs = [_called(_OURS, report, []), _called(_THEIRS, other, [own for own in cautions if own not in results.notes])]
    both = SideBySide.of(runs, installed)
    rows = [row for row in measures(results) if row.probe in (BASELINE, *both.probes)]
    differences: dict[str, dict[str, Metric]] = defaultdict(dict)
    for row in rows:
        gap = both.difference(_OURS, _THEIRS, row.probe, row.name, stats.simultaneous(len(rows)))
        differences[row.probe][row.name] = gap.metric
    lacking = [name for name, probe in results.probes.items() if probe.headlines and name not in both.probes]
    notes = [f"The reference has no comparable result for {', '.join(lacking)}."] if lacking else []
    notes += [note[0].upper() + note[1:] for note in caveats({run.results.model.id: run.results for run in runs})]
    reference = Reference(results=_for_publication(other.results, both.probes), differences=differences, notes=notes)
    reasons = [both.left_out[name] for name in lacking]
    return results.model_copy(update={"beside": reference}), reasons


def _called(name: str, report: Report, notes: list[str]) -> Report:
    """So that the words are the same wherever the runs lie."""
    model = report.results.model.model_copy(update={"id": name, "checkpoint": None})
    return replace(report, results=report.results.model_copy(update={"model": model, "notes": notes}))


def _for_publication(results: Results, probes: list[str]) -> Results:
    kept = {name: results.probes[name].model_copy(update={"tables": {}, "figures": []}) for name in probes}
    dataset = results.dataset.model_copy(update={"unreadable": {}})
    return results.model_copy(update={"probes": kept, "dataset": dataset})
