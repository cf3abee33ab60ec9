"""Whether a new model is clearly worse than an old one: `freqaudit compare --fail-if-worse`."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase

from freqaudit.base.errors import InputError, listing
from freqaudit.comparison.side_by_side import SideBySide
from freqaudit.comparison.verdict import judged_measures
from freqaudit.report.summary import BASELINE, Measure

_FALSE_ALARMS = 0.04  # Of 0.05. The rest is left for the probes' warnings.


def regressions(comparison: SideBySide, patterns: Sequence[str], margin: float) -> list[str]:
    if len(comparison.reports) != 2:
        raise InputError(f"--fail-if-worse takes two runs, the old and then the new, not {len(comparison.reports)}.")
    if not (math.isfinite(margin) and 0 <= margin < 100):
        raise InputError(f"--margin takes percentage points, from 0 to below 100, not {margin:g}.")
    old, new = comparison.reports
    before, after = (comparison.reports[name].results.probes for name in (old, new))
    whole_probes = [name for name in before | after if not patterns or _matches(patterns, name, f"{name}.*")]
    measures = _chosen(comparison, patterns, whole_probes)
    found = [f"{probe}: {text}" for probe in whole_probes for text in comparison.new_warnings(old, new, probe)]
    # Only one side of each interval can fail, and their chances add up to no more than the allowance (Bonferroni).
    level = 1 - 2 * _FALSE_ALARMS / max(1, len(measures))
    for row in measures:
        gap = comparison.difference(new, old, row.probe, row.name, level).metric
        allowed = margin / 100 if row.unit in ("percent", "points") or not row.label else 0
        if gap.below(-allowed) if row.metric.better == "higher" else gap.above(allowed):
            was, now = (comparison.metrics(name, row.probe)[row.name].value_text(row.unit) for name in (old, new))
            found.append(f"{_name(row)}: {row.label or 'It'} went from {was} to {now}.")
    named = {pattern.partition(".")[0] for pattern in patterns}
    unchecked = [name for name in before if name in {*whole_probes, *named} - {*comparison.probes}]
    if not found and (
        unchecked := [name for name in unchecked if not (before[name].error or before[name].needs_classes)]
    ):
        raise InputError(
            f"The runs can't be compared on {listing(unchecked)}, so the new one may be worse there. Audit both models "
            "in one command, or choose other measures with --measure."
        )
    if not (found or measures or (patterns and whole_probes)):
        raise InputError("These runs share no measure that says which way is better, so nothing could be checked.")
    return found


def _chosen(comparison: SideBySide, patterns: Sequence[str], whole_probes: list[str]) -> list[Measure]:
    """A probe's name stands for its usual measures. A pattern may pick any that says which way is better."""
    models = list(comparison.reports)
    usual = {_name(row): row for row in judged_measures(comparison, models)}
    if not patterns:
        return list(usual.values())
    headlines = {_name(row): row for row in comparison.headlines()}
    others = (
        Measure(probe, name, "", "number", metric)
        for probe in comparison.probes
        for name, metric in comparison.metrics(models[0], probe).items()
        if metric.better
        and metric.low is not None
        and getattr(comparison.metrics(models[1], probe).get(name), "low", None) is not None
    )
    every = {_name(row): headlines.get(_name(row), row) for row in others} | usual
    probes = {probe for report in comparison.reports.values() for probe in report.results.probes}
    for pattern in patterns:
        is_left_out = pattern.partition(".")[0] in probes - {*comparison.probes}
        if not (is_left_out or any(fnmatchcase(name, pattern) for name in (*every, *probes))):
            raise InputError(
                f"--measure {pattern} matches nothing that says which way is better. These runs have "
                f"{', '.join(usual) or 'no usual measure'}, and comparison.csv may list more."
            )
    return [
        row for name, row in every.items() if _matches(patterns, name) or (name in usual and row.probe in whole_probes)
    ]


def _matches(patterns: Sequence[str], *names: str) -> bool:
    return any(fnmatchcase(name, pattern) for name in names for pattern in patterns)


def _name(row: Measure) -> str:
    return row.name if row.probe == BASELINE else f"{row.probe}.{row.name}"
