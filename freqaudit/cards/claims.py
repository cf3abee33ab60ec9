"""Sets all that a card's section says against what a repeated audit says, in both directions."""

import difflib
import shlex
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Literal

from freqaudit.base.redaction import redact
from freqaudit.cards.model_index import metric_type
from freqaudit.cards.tolerance import TOLERANCE, entry_holds, numbers_hold, without_numbers
from freqaudit.contract.results import Results
from freqaudit.report.markdown import render_body
from freqaudit.report.recipe import Recipe
from freqaudit.report.reference import metrics_of
from freqaudit.report.statements import CELLS, checksum, statements
from freqaudit.report.summary import BASELINE, measures, probe_title
from freqaudit.stats import Metric

Verdict = Literal["holds", "differs", "not checked"]

NOTHING = "(nothing)"
_COMMAND = "freqaudit run "
# These tell of the machine and the copies that the first run had, which no repeat shares.
_OF_THE_FIRST_RUN = ("Model: ", "Preprocessing: ", "Run: ", "To repeat it", "This audit ran from Python", _COMMAND)
_NAMES_PROBES = ("--probe", "--plugin", "--set")


@dataclass(frozen=True)
class Check:
    subject: str
    stated: str
    found: str
    verdict: Verdict


class Claims:
    """A statement differs only if no honest card could hold it. Where one could, it is not checked."""

    def __init__(
        self,
        body: str,
        recipe: Recipe,
        fresh: Results,
        *,
        same_code: bool,
        revised: Collection[str],
        former_table: bool,
    ) -> None:
        """Without `same_code`, the words may have changed. The intervals of the `revised` probes have.

        With `former_table`, `fresh` has the whole table that the card's release wrote.
        """
        self._has_former_table = former_table
        self._stated, self._written = list(statements(body)), list(statements(redact(render_body(fresh))))
        self._recipe, self._fresh, self._same_code, self._revised = recipe, fresh, same_code, revised
        self._share = TOLERANCE[fresh.run.precision]
        self._table_is_the_same = all(claim in self._written for claim in self._stated if CELLS in claim)

    @property
    def is_exact_repeat(self) -> bool:
        """If not, other hardware may have tipped a finding that was on the edge of its interval."""
        return self._same_code and self._table_is_the_same

    def check_text(self) -> Iterator[Check]:
        unused, matches, last = dict(enumerate(self._written)), {}, -1
        for number, claim in enumerate(self._stated):
            if (place := next((place for place, own in unused.items() if self._holds(claim, own)), None)) is not None:
                matches[number] = place
                del unused[place]
        for number, claim in enumerate(self._stated):
            if number not in matches:
                own = self._nearest(claim, unused)
                yield self._check(claim, own, self._doubt(claim, own))
            elif matches[number] < last:  # Such as a note that was moved into the folded block.
                yield self._check(claim, "The same, in another place.", self._verdict_on_order())
            else:
                yield self._check(claim, self._written[matches[number]], "holds")
            last = matches.get(number, last)
        was_cut = len(self._stated) < len(self._recipe.checksums)
        reworded = 0
        for own in unused.values():
            was_in_the_card = self._same_code or checksum(own) in self._recipe.checksums
            if (was_cut and was_in_the_card) or self._is_fixed_row(own):
                yield replace(self._check(own, own, "differs"), stated=NOTHING)
            elif self._same_code or own.startswith("Note: ") or (CELLS in own and not own.startswith("Measure | ")):
                yield replace(self._check(own, own, "not checked"), stated=NOTHING)
            else:
                reworded += 1
        if reworded:
            yield Check("Text", NOTHING, f"Other sentences and captions: {reworded}.", "not checked")

    def check_entries(self, stated: Iterable[tuple[str, str, str]]) -> Iterator[Check]:
        """Our entries in `model-index`."""
        metrics = {metric_type(BASELINE, "accuracy"): (BASELINE, self._fresh.baseline.accuracy)}
        for name, probe in self._fresh.probes.items():
            metrics |= {metric_type(name, key): (name, metric) for key, metric in probe.metrics.items()}
        for kind, part, text in stated:
            subject = f"model-index: {kind} ({part})"
            if kind not in metrics or (value := getattr(metrics[kind][1], part)) is None:
                yield Check(subject, text, NOTHING, "differs" if self.is_exact_repeat else "not checked")
            elif entry_holds(text, value, metrics[kind][1], self._share):
                yield Check(subject, text, f"{value:.4g}", "holds")
            else:
                is_revised = metrics[kind][0] in self._revised and part != "value"
                yield Check(subject, text, f"{value:.4g}", "not checked" if is_revised else "differs")

    def _verdict_on_order(self) -> Verdict:
        """A finding in other words may take another's room, outside the folded blocks."""
        if self._has_former_table:
            return "holds"
        is_edited = list(map(checksum, self._stated)) != self._recipe.checksums
        has_our_findings = all(claim in self._written for claim in self._stated if self._probe_of(claim) is not None)
        return "differs" if self._same_code and (is_edited or has_our_findings) else "not checked"

    def _is_fixed_row(self, row: str) -> bool:
        """Whether it is certain that a card from before 0.3 has this row, or lacks it. One label may vary."""
        return self._has_former_table and CELLS in row and not row.startswith(("Centre of the ", "Measure | "))

    def _holds(self, claim: str, own: str) -> bool:
        if own.startswith(_COMMAND) and claim != own and not self._repeats_the_audit(claim):
            return False
        if _first_run_kind(claim) and _first_run_kind(claim) == _first_run_kind(own):
            return checksum(claim) in self._recipe.checksums if self._recipe.checksums else self._fits(claim, own)
        if own == self._written[0] and own.startswith(f"{claim} of "):  # A heading without the model's name.
            return True
        is_alike = without_numbers(claim) == without_numbers(own)
        return is_alike and numbers_hold(claim, own, self._metrics_behind(own), self._share)

    def _fits(self, claim: str, own: str) -> bool:
        """For a recipe without checksums, as up to 0.2."""
        if claim.startswith("Run: "):
            return claim.split()[:3] == own.split()[:3] and f" freqaudit {self._recipe.freqaudit}," in claim
        return claim == own or not claim.startswith(("Model: ", "Preprocessing: "))

    def _repeats_the_audit(self, command: str) -> bool:
        """It may name the probes otherwise than our repeat does, which is given every setting."""
        with suppress(ValueError):
            words = shlex.split(command)
            return shlex.join(words) == command and _without_probes(words) == _without_probes(self._fresh.run.command)
        return False

    def _nearest(self, claim: str, unused: dict[int, str]) -> str:
        """It is taken out of `unused`."""
        subject = self._subject(claim)
        same = [own for own in unused.values() if self._subject(own) == subject != "Text"]
        near = difflib.get_close_matches(claim, same or list(unused.values()), 1, 0 if same else 0.5)
        return unused.pop(next(place for place, own in unused.items() if own == near[0])) if near else NOTHING

    def _doubt(self, claim: str, own: str) -> Verdict:
        is_alike, probe = without_numbers(claim) == without_numbers(own), self._probe_of(claim)
        if probe in self._revised and (CELLS not in claim or _differ_only_in_the_last_cell(claim, own)):
            return "not checked"
        # Checksums show an edit whichever release wrote the card. Those before 0.3 have none.
        can_show_edits = self._same_code or bool(self._recipe.checksums)
        if can_show_edits and checksum(claim) not in self._recipe.checksums:
            return "differs"
        if self._fresh.beside and not self._same_code and _differ_only_in_the_last_cell(claim, own):
            return "not checked"  # A difference's interval depends on the release, and on how many rows there are.
        is_wrong_finding = probe is not None and self._table_is_the_same and (self._same_code or is_alike)
        is_wrong_row = CELLS in claim and (is_alike or (probe is None and self._is_fixed_row(claim)))
        return "differs" if is_wrong_finding or is_wrong_row else "not checked"

    def _check(self, claim: str, own: str, verdict: Verdict) -> Check:
        subject = self._subject(claim)
        stated, found = (text.removeprefix(subject).removeprefix(CELLS).lstrip(". ") for text in (claim, own))
        return Check(subject, stated, found, verdict)

    def _subject(self, claim: str) -> str:
        if CELLS in claim:
            return claim.rsplit(CELLS, 4 if self._fresh.beside else 2)[0]
        return "Text" if self._probe_of(claim) is None else claim.partition(". ")[0]

    def _probe_of(self, claim: str) -> str | None:
        """Whose finding or row of the table it is."""
        rows = (row.probe for row in measures(self._fresh) if claim.startswith(_row_start(row.label)))
        findings = (name for name in self._fresh.probes if claim.startswith(f"{probe_title(name)}. "))
        return next(rows, next(findings, None))

    def _metrics_behind(self, own: str) -> list[Metric]:
        results = self._fresh
        if rows := [row for row in measures(results) if own.startswith(_row_start(row.label))]:
            theirs = [metrics_of(results.beside, row) or () for row in rows if results.beside]
            return [*(row.metric for row in rows), *chain(*theirs)]
        if probe := self._probe_of(own):
            own_metrics = results.probes[probe].level_metrics | results.probes[probe].metrics
            return [*own_metrics.values(), results.baseline.accuracy]
        agreement = results.baseline.pipeline_agreement
        return [results.baseline.accuracy, *filter(None, [agreement])] if own.startswith("Note: ") else []


def _row_start(label: str) -> str:
    return " ".join(label.split()) + CELLS


def _differ_only_in_the_last_cell(claim: str, repeated: str) -> bool:
    return CELLS in claim and claim.split(CELLS)[:-1] == repeated.split(CELLS)[:-1]


def _first_run_kind(statement: str) -> str | None:
    return next((start for start in _OF_THE_FIRST_RUN if statement.startswith(start)), None)


def _without_probes(words: list[str]) -> list[list[str]]:
    """Each option with its values. Their order is not the same in every release."""
    starts = [0, *(index for index, word in enumerate(words) if word.startswith("--")), len(words)]
    options = (words[start:end] for start, end in pairwise(starts))
    return sorted(
        own[2:] if own[0] in _NAMES_PROBES else own for own in options if own[2:] or own[0] not in _NAMES_PROBES
    )
