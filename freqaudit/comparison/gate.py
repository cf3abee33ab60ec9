"""Whether a new model may take an old one's place: `freqaudit compare --fail-if-worse`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from freqaudit.base.errors import InputError
from freqaudit.comparison.criteria import (
    Criterion,
    MetricCriterion,
    WarningCriterion,
    available_criteria,
    may_match_a_metric_of,
    names_the_probe,
)
from freqaudit.comparison.interface import ComparisonLike
from freqaudit.comparison.pairing import probe_that_made
from freqaudit.contract.probe import Probe
from freqaudit.report.differences import can_be_ranked, clearly_better_or_worse
from freqaudit.report.report import Report

# The gate may fail a model that is no worse 5% of the time. This much of that chance goes to the metrics, and the rest
# is left for the probes' warnings.
_FALSE_ALARMS = 0.04


@dataclass(frozen=True)
class GateResult:
    """What the gate found. The new model passes if there are no regressions."""

    regressions: list[str]
    """A sentence for each way in which the new model is clearly worse."""
    checked: list[str]
    """The names of the criteria that were measured in both runs."""
    not_checked: list[str]
    """Sentences that say what was left out, and why."""


def run_gate(comparison: ComparisonLike, patterns: Sequence[str], margin: float) -> GateResult:
    """Return what is clearly worse in the second run, and what was checked.

    `patterns` are those of `--measure`, and `margin` is in percentage points. Raises `InputError` if nothing is worse,
    but something that was asked for could not be checked.
    """
    _refuse_what_cannot_be_judged(comparison, margin)
    available = available_criteria(comparison)
    if patterns:
        asked = [criterion for criterion in available if any(map(criterion.is_chosen_by, patterns))]
        gaps = _gaps_in_the_patterns(comparison, patterns, available)
    else:
        asked = [criterion for criterion in available if criterion.is_default]
        gaps = list(comparison.left_out.values())

    # Gaps and remarks are both sentences on what was not checked. A gap keeps the new model from passing, and a remark
    # is only reported.
    checked = []
    remarks = []
    for criterion in asked:
        if not criterion.unmeasured_runs:
            checked.append(criterion.name)
        elif len(criterion.unmeasured_runs) == len(comparison.reports) and not patterns:
            # Neither run measured it, as is common where a sample is too small to test for shortcuts. That is a gap
            # only if --measure asks for it.
            remarks.append(criterion.why_unmeasured)
        else:
            gaps.append(criterion.why_unmeasured)
    remarks += _about_probes_without_criteria(comparison, patterns, asked)

    regressions = [*_new_warnings(comparison, asked), *_worse_metrics(comparison, asked, margin)]
    if gaps and not regressions:
        raise InputError(
            f"Not everything could be checked, so the new model may be worse. {' '.join(gaps)} Audit both models "
            "with the same probes in one command, or choose other measures with --measure."
        )
    return GateResult(regressions=regressions, checked=checked, not_checked=list(dict.fromkeys(gaps + remarks)))


def _refuse_what_cannot_be_judged(comparison: ComparisonLike, margin: float) -> None:
    """Raise `InputError` unless there are an old run and a new one, with labels and equal tasks, and a sound margin."""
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
    if not can_be_ranked(comparison.first.results):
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
        if all({"id", "label"} <= set(report.rows[probe].columns) for report in (old, new)):
            old_labels = old.rows[probe][["id", "label"]].drop_duplicates()
            new_labels = new.rows[probe][["id", "label"]].drop_duplicates()
            both_labels = old_labels.merge(new_labels, on="id", suffixes=("_old", "_new"))
            pairs = both_labels[["label_old", "label_new"]].drop_duplicates()
            labels_match_one_to_one = pairs["label_old"].is_unique and pairs["label_new"].is_unique
            if not labels_match_one_to_one:
                return False
    return True


def _gaps_in_the_patterns(comparison: ComparisonLike, patterns: Sequence[str], available: list[Criterion]) -> list[str]:
    """Return a sentence for each left-out probe that a pattern may ask for, and for each pattern that picks nothing.

    Raises `InputError` for a pattern that does not even name a probe.
    """
    gaps = []
    for pattern in patterns:
        left_out = [reason for probe, reason in comparison.left_out.items() if may_match_a_metric_of(pattern, probe)]
        gaps += left_out
        if left_out or any(criterion.is_chosen_by(pattern) for criterion in available):
            continue
        named_probes = [probe for probe in comparison.probes if names_the_probe(pattern, probe)]
        if not named_probes:
            raise _matches_nothing(pattern, available)
        gaps += map(_nothing_to_judge, named_probes)
    return list(dict.fromkeys(gaps))


def _matches_nothing(pattern: str, available: list[Criterion]) -> InputError:
    """Return the refusal of a pattern, with the metrics that count by default as examples."""
    names = [
        criterion.name for criterion in available if isinstance(criterion, MetricCriterion) and criterion.is_default
    ]
    return InputError(
        f"--measure {pattern} matches nothing that was measured and says which way is better. These runs have "
        f"{', '.join(names)}, and comparison.csv may list more."
    )


def _about_probes_without_criteria(
    comparison: ComparisonLike, patterns: Sequence[str], asked: list[Criterion]
) -> Iterator[str]:
    """Yield a sentence for each probe that was asked for, by name or by default, but has nothing to be judged by."""
    probes_with_criteria = {criterion.probe for criterion in asked}
    for probe in comparison.probes:
        is_asked = not patterns or any(names_the_probe(pattern, probe) for pattern in patterns)
        if is_asked and probe not in probes_with_criteria:
            yield _nothing_to_judge(probe)


def _nothing_to_judge(probe: str) -> str:
    return f"{probe} has no headline that says which way is better."


def _new_warnings(comparison: ComparisonLike, asked: list[Criterion]) -> Iterator[str]:
    """Yield the new run's warnings that the old one does not share, as their probe sees it.

    A warning counts even if the search for others was incomplete.
    """
    old, new = comparison.reports.values()
    for name in [criterion.probe for criterion in asked if isinstance(criterion, WarningCriterion)]:
        earlier, later = old.results.probes[name], new.results.probes[name]
        # If that probe is not installed, the base class's rule applies: a warning is new if its subject is.
        probe = probe_that_made(name, later, comparison.installed_probes) or Probe()
        for subject in probe.new_warnings(earlier, later):
            yield f"{name}: {later.warnings[subject]}"


def _worse_metrics(comparison: ComparisonLike, asked: list[Criterion], margin: float) -> Iterator[str]:
    """Yield a sentence for each metric that both runs have, and on which the new one is clearly worse."""
    old, new = comparison.reports
    criteria = [
        criterion for criterion in asked if isinstance(criterion, MetricCriterion) and not criterion.unmeasured_runs
    ]
    # Each criterion gets an equal part of `_FALSE_ALARMS` (Bonferroni). An interval misses with a chance of
    # (1 - level) / 2 on each side, and only a miss on the worse side is a false alarm, which gives the factor of 2.
    level = 1 - 2 * _FALSE_ALARMS / max(1, len(criteria))
    for criterion in criteria:
        change = comparison.difference(new, old, criterion.probe, criterion.metric, level).metric
        # The margin is in percentage points, so it applies only to rates, which are stored as fractions of 1. A metric
        # with no headline has no label and states no unit, and is taken for a rate.
        takes_the_margin = criterion.unit in ("percent", "points") or not criterion.label
        allowed_loss = margin / 100 if takes_the_margin else 0
        if clearly_better_or_worse(change, criterion.better, allowed_loss) == "worse":
            before = comparison.metrics(old, criterion.probe)[criterion.metric].value_text(criterion.unit)
            after = comparison.metrics(new, criterion.probe)[criterion.metric].value_text(criterion.unit)
            yield f"{criterion.name}: {criterion.label or 'It'} went from {before} to {after}."
