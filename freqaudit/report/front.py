"""Chooses a section's front: what it shows outside its folded blocks, for a stranger to read in twenty seconds."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

from freqaudit.contract.results import ProbeRecord, Results
from freqaudit.contract.section import Figure
from freqaudit.report import summary
from freqaudit.report.summary import BASELINE, HeadlineMetric, headline_metrics, is_built_in

MOST_WORDS = 200
_MOST_WARNINGS = 2
_MOST_HEADLINES = 7
_MOST_FIGURES = 1


class ProbeFigure(NamedTuple):
    """A figure, with the name of the probe that it belongs to."""

    probe: str
    figure: Figure


@dataclass(frozen=True)
class Parts:
    """All or some of what a section has to say."""

    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    findings: list[str] = field(default_factory=list)
    """The names of the probes whose findings are meant."""
    headlines: list[HeadlineMetric] = field(default_factory=list)
    figures: list[ProbeFigure] = field(default_factory=list)

    @classmethod
    def of(cls, results: Results) -> Self:
        """Return all that the run's section has to say, in the section's order."""
        return cls(
            warnings=summary.warnings(results),
            notes=results.notes,
            findings=list(results.probes),
            headlines=list(headline_metrics(results)),
            figures=[ProbeFigure(name, figure) for name, probe in results.probes.items() for figure in probe.figures],
        )

    def plus(self, other: "Parts") -> "Parts":
        """Return these parts, followed by those of `other` that are not among them."""
        return self._combined(other.without(self), lambda ours, added: ours + added)

    def without(self, other: "Parts") -> "Parts":
        """Return those of these parts that `other` lacks."""
        return self._combined(other, lambda ours, theirs: [item for item in ours if item not in theirs])

    def in_order_of(self, whole: "Parts") -> "Parts":
        """Return these parts, in the order that they have in `whole`."""
        return self._combined(whole, lambda ours, every: [item for item in every if item in ours])

    def _combined(self, other: "Parts", combine: Callable[[list[Any], list[Any]], list[Any]]) -> "Parts":
        """Return the parts that `combine` makes of the two lists of warnings, the two lists of notes, and so on."""
        kinds = [kind.name for kind in fields(self)]
        return Parts(**{kind: combine(getattr(self, kind), getattr(other, kind)) for kind in kinds})


def choose_front(results: Results, count_words: Callable[[Parts], int]) -> Parts:
    """Return the parts to leave unfolded. They are tried with the most needed first, and taken if they still fit.

    `count_words` returns how many words a reader would see if the front held the parts that it is given.
    """
    whole = Parts.of(results)
    probes = sorted(results.probes, key=lambda name: _priority(results.probes[name]))
    failed_probes = [name for name in probes if results.probes[name].error]
    figures = sorted(whole.figures, key=lambda item: (_priority(results.probes[item.probe]), not item.figure.lead))
    table_order = [BASELINE, *probes]
    headlines = sorted(_leading_headlines(results), key=lambda headline: table_order.index(headline.probe))
    candidates = [
        *(Parts(warnings=[warning]) for warning in whole.warnings),
        *(Parts(notes=[note]) for note in results.essential_notes),
        *(Parts(findings=[name]) for name in failed_probes),
        *(Parts(figures=[figure]) for figure in figures),
        *(Parts(headlines=[headline]) for headline in headlines),
    ]
    front = _add_what_fits(Parts(), candidates, count_words)

    # Findings fill the room that is left. A probe whose warnings are all shown gets none, since those say more.
    findings = [Parts(findings=[name]) for name in probes if not _shows_the_warnings_of(front, results.probes[name])]
    return _add_what_fits(front, findings, count_words).in_order_of(whole)


def _priority(probe: ProbeRecord) -> tuple[bool, bool, bool]:
    """Return a key that sorts the probes with the best claim to the front first.

    A built-in probe that measured nothing comes last. Of the others, those with warnings come first, and then plugins,
    since whoever added a probe of their own wants to see it.
    """
    is_idle_built_in = probe.needs_classes and is_built_in(probe)
    return is_idle_built_in, not probe.warnings, is_built_in(probe)


def _leading_headlines(results: Results) -> list[HeadlineMetric]:
    """Return the clean accuracy, and the headlines that their probes mark with `lead`.

    If a plugin's probe marks none, its first headline is taken. The same goes for a built-in probe, but only if no
    probe at all marks one.
    """
    leads = {
        name: [headline.metric for headline in probe.headlines if headline.lead]
        for name, probe in results.probes.items()
    }
    is_any_marked = any(leads.values())
    for name, probe in results.probes.items():
        may_give_its_first = not is_built_in(probe) or not is_any_marked
        if probe.headlines and not leads[name] and may_give_its_first:
            leads[name] = [probe.headlines[0].metric]
    return [
        headline
        for headline in headline_metrics(results)
        if headline.probe == BASELINE or headline.name in leads[headline.probe]
    ]


def _shows_the_warnings_of(front: Parts, probe: ProbeRecord) -> bool:
    """Return whether the probe has warnings, and the front has all of them."""
    return bool(probe.warnings) and all(warning in front.warnings for warning in probe.warnings.values())


def _add_what_fits(front: Parts, candidates: list[Parts], count_words: Callable[[Parts], int]) -> Parts:
    """Return the front with each candidate in turn that keeps it within the limits."""
    for candidate in candidates:
        longer = front.plus(candidate)
        if (
            len(longer.warnings) <= _MOST_WARNINGS
            and len(longer.headlines) <= _MOST_HEADLINES
            and len(longer.figures) <= _MOST_FIGURES
            and count_words(longer) <= MOST_WORDS
        ):
            front = longer
    return front
