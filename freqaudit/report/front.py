"""Chooses what a section shows outside its folded blocks: what a stranger can read in twenty seconds."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from freqaudit.contract.results import ProbeRecord, Results
from freqaudit.contract.section import Figure
from freqaudit.report import summary
from freqaudit.report.summary import BASELINE, Measure

MOST_WORDS = 200
_MOST_WARNINGS, _MOST_ROWS = 2, 7


@dataclass(frozen=True)
class Parts:
    """Some of what a section has to say."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """The probes' names."""
    measures: list[Measure] = field(default_factory=list)
    figures: list[tuple[str, Figure]] = field(default_factory=list)
    """Each with its probe's name."""

    @classmethod
    def of(cls, results: Results) -> "Parts":
        figures = [(name, figure) for name, probe in results.probes.items() for figure in probe.figures]
        return cls(summary.warnings(results), results.notes, [*results.probes], [*summary.measures(results)], figures)

    def without(self, other: "Parts") -> "Parts":
        kinds = vars(self).items()
        return Parts(**{kind: [item for item in items if item not in vars(other)[kind]] for kind, items in kinds})


def front(results: Results, words_in: Callable[[Parts], int]) -> Parts:
    """Each part in order of need, if it still fits."""
    whole, chosen = Parts.of(results), Parts()

    def take(kind: str, items: Iterable[Any], most: int = MOST_WORDS) -> None:
        nonlocal chosen
        for item in items:
            if len(so_far := vars(chosen)[kind]) < most and item not in so_far:
                longer = replace(chosen, **{kind: [*so_far, item]})
                chosen = longer if words_in(longer) <= MOST_WORDS else chosen

    def need(name: str) -> tuple[bool, bool, bool]:
        """Whoever added a probe of their own wants to see it."""
        probe = results.probes[name]
        return probe.needs_classes and _is_built_in(probe), not probe.warnings, _is_built_in(probe)

    probes, rows = sorted(results.probes, key=need), _rows(results, whole.measures)
    take("warnings", whole.warnings, _MOST_WARNINGS)
    take("notes", results.essential_notes)
    take("findings", [name for name in probes if results.probes[name].error])
    take("figures", sorted(whole.figures, key=lambda own: (*need(own[0]), not own[1].lead)), 1)
    take("measures", sorted(rows, key=lambda row: row.probe != BASELINE and 1 + probes.index(row.probe)), _MOST_ROWS)
    # A warning says more than its probe's finding would.
    shown = {
        name for name in probes if (own := results.probes[name].warnings) and {*own.values()} <= {*chosen.warnings}
    }
    take("findings", [name for name in probes if name not in shown])
    return whole.without(whole.without(chosen))  # In the section's own order.


def _rows(results: Results, measures: list[Measure]) -> list[Measure]:
    """Those that their probes put forward, and each plugin's first. If there are none, every probe's first."""
    leads = {(name, own.metric) for name, probe in results.probes.items() for own in probe.headlines if own.lead}
    firsts = {
        (name, probe.headlines[0].metric)
        for name, probe in results.probes.items()
        if probe.headlines and not any(own.lead for own in probe.headlines) and not (leads and _is_built_in(probe))
    }
    return [row for row in measures if row.probe == BASELINE or (row.probe, row.name) in leads | firsts]


def _is_built_in(probe: ProbeRecord) -> bool:
    return (probe.package or "").startswith("freqaudit ")
