"""Whether a new model may take an old one's place: `freqaudit compare --fail-if-worse`."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from freqaudit.base.errors import InputError
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.contract.section import Section
from freqaudit.report.report import Report
from freqaudit.report.summary import BASELINE, Measure, measures

_FALSE_ALARMS = 0.04  # Of 0.05. The rest is left for the probes' warnings.
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class GateResult:
    """It has regressions, or else everything that was asked for was checked."""

    regressions: list[str]
    checked: list[str]
    not_checked: list[str]
    """Sentences that say what was left out, and why."""


@dataclass(frozen=True)
class _Criterion:
    """One way in which the new model could be worse: a measure, or else a probe's warnings."""

    probe: str
    measure: Measure | None
    is_usual: bool
    """Whether it counts without being named."""
    lacking: list[str]
    """The runs that did not measure it."""

    @property
    def name(self) -> str:
        if self.measure is None:
            return f"the warnings of {self.probe}"
        return self.measure.name if self.probe == BASELINE else f"{self.probe}.{self.measure.name}"

    def is_chosen_by(self, pattern: str) -> bool:
        if self.measure is not None and fnmatchcase(self.name, pattern):
            return True
        return self.is_usual and _names_the_probe(pattern, self.probe)


def run_gate(comparison: SideBySide, patterns: Sequence[str], margin: float) -> GateResult:
    """Return what is clearly worse in the second run, and what was checked.

    Raises `InputError` if nothing is worse, but something that was asked for could not be checked.
    """
    _refuse_what_cannot_be_judged(comparison, margin)
    available = [criterion for probe in [BASELINE, *comparison.probes] for criterion in _criteria(comparison, probe)]
    if patterns:
        asked = [criterion for criterion in available if any(map(criterion.is_chosen_by, patterns))]
        gaps = _gaps_in_the_patterns(comparison, patterns, available)
        required = asked
    else:
        asked = [criterion for criterion in available if criterion.is_usual]
        gaps = list(comparison.left_out.values())
        # Many samples are too small to test for shortcuts. That stops a build only if they are named.
        required = [criterion for criterion in asked if len(criterion.lacking) < 2]
    gaps += [_not_measured(criterion) for criterion in required if criterion.lacking]

    checked = [criterion for criterion in asked if not criterion.lacking]
    # A warning counts even if the search for others was incomplete.
    judged = [criterion for criterion in asked if criterion.measure is None or not criterion.lacking]
    regressions = _regressions(comparison, judged, margin)
    if gaps and not regressions:
        raise InputError(
            f"Not everything could be checked, so the new model may be worse. {' '.join(gaps)} Audit both models "
            "with the same probes in one command, or choose other measures with --measure."
        )
    remarks = [_not_measured(criterion) for criterion in asked if criterion not in required]
    for probe in comparison.probes:
        is_asked = not patterns or any(_names_the_probe(pattern, probe) for pattern in patterns)
        if is_asked and not any(criterion.probe == probe for criterion in asked):
            remarks.append(_nothing_to_judge(probe))
    return GateResult(regressions, [criterion.name for criterion in checked], list(dict.fromkeys(gaps + remarks)))


def _refuse_what_cannot_be_judged(comparison: SideBySide, margin: float) -> None:
    if len(comparison.reports) != 2:
        raise InputError(f"--fail-if-worse takes two runs, the old and then the new, not {len(comparison.reports)}.")
    if not comparison.is_in_named_order:
        first, second = (report.folder for report in comparison.reports.values())
        raise InputError(
            "A folder of runs does not say which is the old one. Name the old and then the new: either "
            f"`freqaudit compare {first} {second} --fail-if-worse` or `freqaudit compare {second} {first} "
            "--fail-if-worse`."
        )
    if not (math.isfinite(margin) and 0 <= margin < 100):
        raise InputError(f"--margin takes percentage points, from 0 to below 100, not {margin:g}.")
    if not comparison.first.results.dataset.labelled:
        raise InputError(
            "--fail-if-worse needs labels. Without them each model is only set against its own answers on unchanged "
            "images, and an untrained one can score best. Audit both on a labelled dataset."
        )
    old, new = comparison.reports.values()
    is_restricted_alike = old.results.run.options.restrict_classes == new.results.run.options.restrict_classes
    if not is_restricted_alike or not _tell_the_same_classes_apart(old, new, comparison.probes):
        raise InputError(
            "The two models had different classes to tell apart, and the easier task would pass for the better model. "
            "Audit both with label maps that join the same classes, and both with or without --restrict-classes."
        )


def _tell_the_same_classes_apart(old: Report, new: Report, probes: list[str]) -> bool:
    """Return whether images that share a label in one run share one in the other, whatever the labels are called."""
    for probe in probes:
        if all({"id", "label"} <= set(report.rows[probe]) for report in (old, new)):
            old_labels, new_labels = (report.rows[probe][["id", "label"]].drop_duplicates() for report in (old, new))
            pairs = old_labels.merge(new_labels, on="id")[["label_x", "label_y"]].drop_duplicates()
            if not (pairs["label_x"].is_unique and pairs["label_y"].is_unique):
                return False
    return True


def _criteria(comparison: SideBySide, probe: str) -> list[_Criterion]:
    """Return one for each metric that says in either run which way is better, and one for any warnings."""
    headlines = {
        row.name: row
        for report in comparison.reports.values()
        for row in measures(report.results)
        if row.probe == probe
    }
    metrics = {run: comparison.metrics(run, probe) for run in comparison.reports}
    directed = {name: metric for by_name in metrics.values() for name, metric in by_name.items() if metric.better}
    criteria = []
    for name, metric in directed.items():
        lacking = [run for run, by_name in metrics.items() if name not in by_name or by_name[name].low is None]
        if name in headlines:
            headline = headlines[name]
            measure = Measure(probe, name, headline.label, headline.unit, metric)
            criteria.append(_Criterion(probe, measure, headline.judged, lacking))
        else:
            criteria.append(_Criterion(probe, Measure(probe, name, "", "number", metric), False, lacking))
    if probe != BASELINE and comparison.can_warn(probe):
        sections = {run: report.results.probes[probe] for run, report in comparison.reports.items()}
        lacking = [run for run, section in sections.items() if _was_not_fully_tested(section)]
        criteria.append(_Criterion(probe, None, True, lacking))
    return criteria


def _was_not_fully_tested(section: Section) -> bool:
    if section.is_incomplete:
        return True
    if section.warnings or not section.metrics:
        return False
    return all(metric.value is None for metric in section.metrics.values())


def _gaps_in_the_patterns(comparison: SideBySide, patterns: Sequence[str], available: list[_Criterion]) -> list[str]:
    """Return a sentence for each left-out probe that a pattern may ask for, and for each pattern that picks nothing."""
    gaps = []
    for pattern in patterns:
        left_out = [reason for probe, reason in comparison.left_out.items() if _may_reach(pattern, probe)]
        gaps += left_out
        if left_out or any(criterion.is_chosen_by(pattern) for criterion in available):
            continue
        named_probes = [probe for probe in comparison.probes if _names_the_probe(pattern, probe)]
        if not named_probes:
            usual = [criterion.name for criterion in available if criterion.is_usual and criterion.measure]
            raise InputError(
                f"--measure {pattern} matches nothing that was measured and says which way is better. These runs have "
                f"{', '.join(usual)}, and comparison.csv may list more."
            )
        gaps += map(_nothing_to_judge, named_probes)
    return list(dict.fromkeys(gaps))


def _names_the_probe(pattern: str, probe: str) -> bool:
    return fnmatchcase(probe, pattern) or fnmatchcase(f"{probe}.*", pattern)


def _may_reach(pattern: str, probe: str) -> bool:
    """Return whether the pattern could match a metric of a probe whose metrics are unknown, as when it failed."""
    if _names_the_probe(pattern, probe) or pattern.startswith(f"{probe}."):
        return True
    fixed_start = _WILDCARD.split(pattern)[0]
    return fixed_start != pattern and probe.startswith(fixed_start)


def _not_measured(criterion: _Criterion) -> str:
    runs = " or ".join(criterion.lacking)
    if criterion.measure is None:
        return f"{criterion.probe} was not tested in full for {runs}."
    return f"{criterion.name} has no value with an interval for {runs}."


def _nothing_to_judge(probe: str) -> str:
    return f"{probe} has no headline that says which way is better."


def _regressions(comparison: SideBySide, criteria: list[_Criterion], margin: float) -> list[str]:
    old, new = comparison.reports
    found = []
    for criterion in criteria:
        if criterion.measure is None:
            found += [f"{criterion.probe}: {text}" for text in comparison.new_warnings(old, new, criterion.probe)]
    rows = {criterion.name: criterion.measure for criterion in criteria if criterion.measure}
    # Only one side of each interval can fail, and their chances add up to no more than the allowance (Bonferroni).
    level = 1 - 2 * _FALSE_ALARMS / max(1, len(rows))
    for name, row in rows.items():
        change = comparison.difference(new, old, row.probe, row.name, level).metric
        takes_the_margin = row.unit in ("percent", "points") or not row.label
        allowed = margin / 100 if takes_the_margin else 0
        is_worse = change.below(-allowed) if row.metric.better == "higher" else change.above(allowed)
        if is_worse:
            was, now = (comparison.metrics(run, row.probe)[row.name].value_text(row.unit) for run in (old, new))
            found.append(f"{name}: {row.label or 'It'} went from {was} to {now}.")
    return found
