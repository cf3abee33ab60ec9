"""Sets all that a card's section says against what a repeated audit says, in both directions.

A claim is a statement in the card. A repeated statement is one in the section that the repeated audit would write.
"""

import difflib
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from freqaudit.base.redaction import redact
from freqaudit.cards import statement_kinds as kinds
from freqaudit.cards.model_index import StatedValue, metric_type
from freqaudit.cards.tolerance import TOLERANCE, differ_only_in_numbers, entry_holds, numbers_hold
from freqaudit.contract.results import Results
from freqaudit.report.markdown import render_body
from freqaudit.report.recipe import Recipe
from freqaudit.report.reference import metrics_of
from freqaudit.report.statements import CELLS, checksum, statements
from freqaudit.report.summary import BASELINE, headline_metrics
from freqaudit.stats import Metric

Verdict = Literal["holds", "differs", "not checked"]

_NOTHING = "(nothing)"
_UNTITLED = "Text"
_PROBE_OPTIONS = ("--probe", "--plugin", "--set")
_LEAST_SIMILARITY = 0.5  # Two statements are alike from this ratio of difflib's, which runs from 0 to 1.


@dataclass(frozen=True)
class Check:
    """The verdict on one thing that a card says, or lacks."""

    subject: str
    """What it is about, such as a row's label."""
    stated: str
    """What the card says."""
    repeated: str
    """What the repeated audit says."""
    verdict: Verdict
    is_measure: bool = False
    """Whether it is a row of the card's table, and not the table's header."""


class Claims:
    """All that a section says, to be checked against a repeat of its audit.

    A claim that the repeat does not confirm gets the verdict "differs" only if no honest card could have made it. If
    another release or other hardware could explain it, its verdict is "not checked".
    """

    def __init__(self, body: str, recipe: Recipe, results: Results, *, expects_same_words: bool) -> None:
        """Take a section's Markdown and recipe, and the results of the repeat.

        `expects_same_words` says that the repeat had the card's release, probes and pixels, so that the same numbers
        should give the same sentences.
        """
        self._claims = list(statements(body))
        self._checksums = recipe.checksums
        self._results = results
        self._repeated = list(statements(redact(render_body(results))))
        self._expects_same_words = expects_same_words
        self._tolerated_share = TOLERANCE[results.run.precision]
        self._has_same_table = all(claim in self._repeated for claim in self._claims if kinds.is_row(claim))

    @property
    def is_exact_repeat(self) -> bool:
        """Whether the same words are expected, and the repeat gave every row of the card's table to the digit.

        If a row differs, other hardware may have tipped a close finding.
        """
        return self._expects_same_words and self._has_same_table

    def check_text(self) -> Iterator[Check]:
        """Yield a check for each claim in its order, and then for the repeated statements that the card lacks."""
        confirmed_by, unmatched = self._match_claims()
        previous_position = -1
        for claim, position in zip(self._claims, confirmed_by, strict=True):
            if position is None:
                nearest = self._pop_nearest(claim, unmatched)
                yield self._check(claim, nearest, self._verdict_on_mismatch(claim, nearest))
                continue
            # A claim can be true but out of order, as when someone moves a note into the folded block.
            if position < previous_position:
                yield self._check(claim, "The same, in another place.", self._verdict_on_order())
            else:
                yield self._check(claim, self._repeated[position], "holds")
            previous_position = position
        yield from self._check_missing(unmatched)

    def check_entries(self, entries: Iterable[StatedValue]) -> Iterator[Check]:
        """Yield a check for each number of our entries in `model-index`."""
        metrics = {metric_type(BASELINE, "accuracy"): self._results.baseline.accuracy}
        for probe_name, probe in self._results.probes.items():
            for metric_name, probe_metric in probe.metrics.items():
                metrics[metric_type(probe_name, metric_name)] = probe_metric
        for entry in entries:
            subject = f"model-index: {entry.metric_type} ({entry.part})"
            metric = metrics.get(entry.metric_type)
            value = getattr(metric, entry.part, None)
            if metric is None or value is None:
                yield Check(subject, entry.text, _NOTHING, "differs" if self.is_exact_repeat else "not checked")
            else:
                holds = entry_holds(entry.text, value, metric, self._tolerated_share)
                yield Check(subject, entry.text, f"{value:.4g}", "holds" if holds else "differs")

    def _match_claims(self) -> tuple[list[int | None], list[str]]:
        """Pair each claim with the first repeated statement that confirms it, and that no other claim has taken.

        Return two lists. The first has, for each claim, that statement's index in `_repeated`, or None if there is no
        such statement. The second has the repeated statements that are left over.
        """
        unmatched = dict(enumerate(self._repeated))
        confirmed_by = []
        for claim in self._claims:
            confirming = (position for position, repeated in unmatched.items() if self._holds(claim, repeated))
            position = next(confirming, None)
            confirmed_by.append(position)
            if position is not None:
                del unmatched[position]
        return confirmed_by, list(unmatched.values())

    def _holds(self, claim: str, repeated: str) -> bool:
        """Return whether the repeated statement confirms the claim."""
        if kinds.is_command(repeated) and claim != repeated and not self._is_command_of_this_audit(claim):
            return False
        if kinds.are_same_line_about_the_first_run(claim, repeated):
            # A repeat can't confirm such a line, so it holds if it was not edited.
            return checksum(claim) in self._checksums
        heading = self._repeated[0]
        if repeated == heading and kinds.is_heading_without_the_model(claim, heading):
            return True
        if not differ_only_in_numbers(claim, repeated):
            return False
        return numbers_hold(claim, repeated, self._metrics_shown_in(repeated), self._tolerated_share)

    def _is_command_of_this_audit(self, command: str) -> bool:
        """Return whether this is the repeat's command, with nothing else for a shell to run.

        The options that choose probes and their settings are not compared, since the repeat is given every setting,
        and the first run need not have been.
        """
        try:
            words = shlex.split(command)
        except ValueError:
            return False
        if shlex.join(words) != command:  # Quoting it again changes anything that a shell would act on, such as `;`.
            return False
        return _options_apart_from_probes(words) == _options_apart_from_probes(self._results.run.command)

    def _pop_nearest(self, claim: str, unmatched: list[str]) -> str:
        """Remove from `unmatched` the statement that is most like the claim, and return it, or else `_NOTHING`.

        A statement with the claim's title is taken however much the rest differs.
        """
        title = self._title(claim)
        with_same_title = [repeated for repeated in unmatched if title is not None and self._title(repeated) == title]
        if with_same_title:
            nearest = difflib.get_close_matches(claim, with_same_title, n=1, cutoff=0)
        else:
            nearest = difflib.get_close_matches(claim, unmatched, n=1, cutoff=_LEAST_SIMILARITY)
        if not nearest:
            return _NOTHING
        unmatched.remove(nearest[0])
        return nearest[0]

    def _verdict_on_mismatch(self, claim: str, nearest: str) -> Verdict:
        """Return the verdict on a claim that no repeated statement confirms. `nearest` is the one most like it."""
        if self._checksums and checksum(claim) not in self._checksums:
            return "differs"  # It was edited, whichever release wrote the card.
        if self._results.beside and not self._expects_same_words and _differ_only_in_the_last_cell(claim, nearest):
            # The last cell is the difference from the reference. Its interval depends on the release, and on how many
            # rows the table has.
            return "not checked"
        has_same_words = differ_only_in_numbers(claim, nearest)
        if kinds.is_row(claim) and has_same_words:
            return "differs"  # It is the same measure, with numbers beyond the tolerance.
        is_about_a_probe = self._probe_of(claim) is not None
        if is_about_a_probe and self._has_same_table and (self._expects_same_words or has_same_words):
            return "differs"  # With the same table, other hardware can't have tipped a finding.
        return "not checked"

    def _verdict_on_order(self) -> Verdict:
        """Return the verdict on a claim that is true, but stands in another place than in the repeat."""
        if not self._expects_same_words:
            return "not checked"
        is_edited = [checksum(claim) for claim in self._claims] != self._checksums
        # The front has a limit on its words, so a finding of another length can push other statements into the folded
        # blocks. An unedited card must therefore have the repeat's order only if it has the repeat's findings.
        has_same_findings = all(claim in self._repeated for claim in self._claims if self._probe_of(claim) is not None)
        return "differs" if is_edited or has_same_findings else "not checked"

    def _check_missing(self, missing: list[str]) -> Iterator[Check]:
        """Yield checks for the repeated statements that the card lacks. Those that may be mere rewording share one."""
        was_cut = len(self._claims) < len(self._checksums)  # The section has fewer statements than it was written with.
        reworded_count = 0
        for repeated in missing:
            was_in_the_card = self._expects_same_words or checksum(repeated) in self._checksums
            is_measure = kinds.is_row(repeated) and not kinds.is_table_header(repeated)
            if was_cut and was_in_the_card:
                yield replace(self._check(repeated, repeated, "differs"), stated=_NOTHING)
            elif self._expects_same_words or kinds.is_note(repeated) or is_measure:
                yield replace(self._check(repeated, repeated, "not checked"), stated=_NOTHING)
            else:
                reworded_count += 1
        if reworded_count:
            yield Check(_UNTITLED, _NOTHING, f"Other sentences and captions: {reworded_count}.", "not checked")

    def _check(self, claim: str, repeated: str, verdict: Verdict) -> Check:
        """Return a check that has the claim's title as its subject, and the two statements without that title."""
        title = self._title(claim)
        subject = _UNTITLED if title is None else title
        stated = _without_title(claim, subject)
        return Check(
            subject=subject,
            stated=stated,
            repeated=_without_title(repeated, subject),
            verdict=verdict,
            is_measure=kinds.is_row(stated) and not kinds.is_table_header(claim),
        )

    def _title(self, statement: str) -> str | None:
        """Return a row's label, or the probe's title that a finding opens with. Other statements have none."""
        if kinds.is_row(statement):
            # After the label come the value and its interval, and then any reference's value and the difference.
            cells_after_the_label = 4 if self._results.beside else 2
            return statement.rsplit(CELLS, cells_after_the_label)[0]
        if self._probe_of(statement) is None:
            return None
        return statement.partition(". ")[0]

    def _probe_of(self, statement: str) -> str | None:
        """Return the name of the probe whose row or finding it is, `BASELINE` for clean accuracy, or else None."""
        for headline in headline_metrics(self._results):
            if kinds.is_row_of(statement, headline.label):
                return headline.probe
        for name in self._results.probes:
            if kinds.is_finding_of(statement, name):
                return name
        return None

    def _metrics_shown_in(self, repeated: str) -> list[Metric]:
        """Return the metrics whose numbers a repeated statement may show."""
        results = self._results
        if kinds.is_row(repeated):
            row_metrics = self._metrics_of_row(repeated)
            if row_metrics:
                return row_metrics
        probe_name = self._probe_of(repeated)
        if probe_name is not None:
            probe = results.probes[probe_name]
            return [*(probe.level_metrics | probe.metrics).values(), results.baseline.accuracy]
        if kinds.is_note(repeated):
            baseline_metrics = (results.baseline.accuracy, results.baseline.pipeline_agreement)
            return [metric for metric in baseline_metrics if metric is not None]
        return []

    def _metrics_of_row(self, row: str) -> list[Metric]:
        """Return the metric in a row of the table, with the reference model's and the difference if there is one."""
        reference = self._results.beside
        metrics = []
        for headline in headline_metrics(self._results):
            if kinds.is_row_of(row, headline.label):
                metrics.append(headline.metric)
                if reference:
                    metrics.extend(metrics_of(reference, headline) or ())
        return metrics


def _without_title(statement: str, title: str) -> str:
    return statement.removeprefix(title).removeprefix(CELLS).lstrip(". ")


def _differ_only_in_the_last_cell(claim: str, repeated: str) -> bool:
    return kinds.is_row(claim) and claim.split(CELLS)[:-1] == repeated.split(CELLS)[:-1]


def _options_apart_from_probes(command: list[str]) -> list[list[str]]:
    """Return each option of a command with its values, leaving out those that choose probes and their settings.

    They are sorted, since their order is not the same in every release.
    """
    option_starts = [index for index, word in enumerate(command) if word.startswith("--")]
    options = []
    for start, end in pairwise([0, *option_starts, len(command)]):
        words = command[start:end]
        if words and words[0] in _PROBE_OPTIONS:
            words = words[2:]  # These options take one value. Any word after it must still be compared.
        if words:
            options.append(words)
    return sorted(options)
