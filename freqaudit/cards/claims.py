"""Sets what a reader sees in a card's section against the results of a repeated audit."""

import difflib
import html
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Literal

from markdown_it import MarkdownIt

from freqaudit.cards.model_index import metric_type
from freqaudit.report.markdown import render_section
from freqaudit.report.summary import BASELINE, measures, probe_title
from freqaudit.results import Results
from freqaudit.section import Metric

# Shares of an interval's width. Other hardware flips a few close predictions, and more in half precision.
TOLERANCE = {"fp32": 0.1, "bf16": 0.25, "fp16": 0.25}
_FLOAT_NOISE = 1e-4
_NUMBER = re.compile(r"[−-]?\d+(?:,\d{3})*(?:\.\d+)?(?:e[−+-]?\d{1,3})?")
_CLOSES_THE_FOLD = re.compile("</details", re.IGNORECASE)
_CELLS = " | "
_LONGEST_CLAIM = 5000

Verdict = Literal["holds", "differs", "not checked"]


@dataclass(frozen=True)
class Check:
    subject: str
    stated: str
    found: str
    verdict: Verdict


def visible_claims(markdown: str) -> Iterator[str]:
    """The text of each paragraph, list item and table row outside the folded block."""
    is_folded = False
    row: list[str] | None = None
    for token in MarkdownIt().enable("table").parse(markdown):
        text, was_folded = token.content, is_folded
        if token.type in ("inline", "html_block") and _CLOSES_THE_FOLD.search(text):
            is_folded = was_folded = False
        elif token.type == "html_block" and text.lstrip().startswith("<details>"):
            is_folded = True  # From the next block on: this one holds the summary, which shows.
        if token.type == "inline":
            words = (part for part in token.children or [] if part.type not in ("image", "html_inline"))
            text = "".join(part.content or " " * part.type.endswith("break") for part in words)
        elif token.type == "html_block":
            text = html.unescape(re.sub(r"<[^<>]*>", " ", text))
        text = " ".join(text.split())[:_LONGEST_CLAIM]
        if token.type == "tr_open":
            row = []
        elif token.type == "tr_close" and row is not None:
            text, row = _CELLS.join(row), None
        if row is not None and token.type == "inline":
            row.append(text)
        elif text and not was_folded:
            yield text


def check_text(body: str, fresh: Results, *, unknown: Verdict) -> Iterator[Check]:
    """`unknown` is the verdict on a line that the repeated audit does not write."""
    written = {claim: _metrics_behind(claim, fresh) for claim in visible_claims(render_section(fresh))}
    share = TOLERANCE[fresh.run.precision]
    titles = tuple(f"{probe_title(name)}. " for name in fresh.probes)
    for claim in visible_claims(body):
        if not (_NUMBER.search(claim) or claim.startswith(titles)) or claim == "Measure | Value | 95% interval":
            continue
        alike = [own for own in written if _NUMBER.sub("#", own) == _NUMBER.sub("#", claim)]
        holding = [own for own in alike if _numbers_hold(claim, own, written[own], share)]
        subject = _subject(claim, titles)
        same_subject = [own for own in written if _subject(own, titles) == subject != "Text"]
        (found,) = difflib.get_close_matches(claim, holding or alike or same_subject or ["(nothing)"], 1, 0)
        stated, found = (text.removeprefix(subject).removeprefix(_CELLS).lstrip(". ") for text in (claim, found))
        yield Check(subject, stated, found, "holds" if holding else "differs" if alike else unknown)


def check_entries(stated: Iterable[tuple[str, str, str]], fresh: Results, *, unknown: Verdict) -> Iterator[Check]:
    """Our entries in `model-index`."""
    metrics = {metric_type(BASELINE, "accuracy"): fresh.baseline.accuracy}
    for name, probe in fresh.probes.items():
        metrics |= {metric_type(name, key): metric for key, metric in probe.metrics.items()}
    for kind, part, text in stated:
        metric, subject = metrics.get(kind), f"model-index: {kind} ({part})"
        if metric is None or (value := getattr(metric, part)) is None:
            yield Check(subject, text, "(nothing)", unknown if metric is None else "differs")
            continue
        allowed = _tolerance(metric, TOLERANCE[fresh.run.precision]) + 5e-4 * abs(value)  # It has four digits.
        holds = _NUMBER.fullmatch(text) and abs(_read(text)[0] - value) <= allowed
        yield Check(subject, text, f"{value:.4g}", "holds" if holds else "differs")


def _subject(claim: str, titles: tuple[str, ...]) -> str:
    if _CELLS in claim:
        return claim.rsplit(_CELLS, 2)[0]
    return claim.partition(". ")[0] if claim.startswith(titles) else "Text"


def _metrics_behind(claim: str, results: Results) -> list[Metric]:
    rows = [row.metric for row in measures(results) if claim.startswith(" ".join(row.label.split()) + _CELLS)]
    for name, probe in results.probes.items():
        if claim.startswith(f"{probe_title(name)}. "):
            return [*probe.metrics.values(), results.baseline.accuracy]
    agreement = results.baseline.pipeline_agreement
    return [agreement] if agreement and claim.startswith("Note: ") else rows


def _numbers_hold(claim: str, own: str, metrics: list[Metric], share: float) -> bool:
    """A number that shows one of the metrics gets that metric's tolerance. Any other must be the same."""
    for stated, written in zip(_NUMBER.findall(claim), _NUMBER.findall(own), strict=True):
        value, (shown, rounding) = _read(stated)[0], _read(written)
        behind = [(exact, slack) for exact, slack in _readings(metrics, share) if abs(exact - shown) <= rounding]
        if value != shown and not any(abs(value - exact) <= rounding + slack for exact, slack in behind):
            return False
    return True


def _readings(metrics: list[Metric], share: float) -> Iterator[tuple[float, float]]:
    """Each metric's numbers as they might be shown, with the tolerance at that scale."""
    for metric in metrics:
        slack = _tolerance(metric, share)
        for number in (metric.value, metric.low, metric.high):
            if number is not None:
                yield from ((number, slack), (100 * number, 100 * slack), (100 - 100 * number, 100 * slack))


def _tolerance(metric: Metric, share: float) -> float:
    width = 0 if metric.low is None or metric.high is None else metric.high - metric.low
    return max(share * width, _FLOAT_NOISE * abs(metric.value or 0))


def _read(text: str) -> tuple[float, float]:
    """A number, and the most by which it was rounded."""
    number = Decimal(text.replace("−", "-").replace(",", ""))
    return float(number), float(Decimal("0.500001").scaleb(int(number.as_tuple().exponent)))
