"""The words and cells of a reference model's column, which `freqaudit card --beside` adds to a section."""

from typing import NamedTuple

from freqaudit.contract.results import Reference, Results
from freqaudit.report.differences import can_be_ranked, clearly_better_or_worse, difference_texts, ranks_models
from freqaudit.report.summary import BASELINE, HeadlineMetric, headline_metrics
from freqaudit.stats import Metric


class ReferenceMetrics(NamedTuple):
    """What the reference adds to one row of the summary table."""

    of_reference: Metric
    difference: Metric
    """The audited model's metric minus the reference's."""


def metrics_of(reference: Reference, headline: HeadlineMetric) -> ReferenceMetrics | None:
    """Return the reference's metric for this headline and the difference from it, or None if either is missing."""
    difference = reference.differences.get(headline.probe, {}).get(headline.name)
    if difference is None or difference.value is None:
        return None
    if headline.probe == BASELINE:
        return ReferenceMetrics(reference.results.baseline.accuracy, difference)
    metric = reference.results.probes[headline.probe].metrics.get(headline.name)
    if metric is None:
        return None
    return ReferenceMetrics(metric, difference)


def cells(reference: Reference, headline: HeadlineMetric) -> tuple[str, str]:
    """Return the texts for the columns "Reference" and "Difference" in this headline's row."""
    metrics = metrics_of(reference, headline)
    if metrics is None:
        return "n/a", "n/a"
    reference_value = metrics.of_reference.value_text(headline.unit)
    difference, interval = difference_texts(metrics.difference, headline.unit)
    word: str | None
    if can_be_ranked(reference.results) and ranks_models(headline):
        word = clearly_better_or_worse(metrics.difference, headline.metric.better)
    else:
        word = metrics.difference.side(0, "lower", "higher")
    if word is None:
        return reference_value, f"{difference} ({interval})"
    return reference_value, f"{word}: {difference} ({interval})"


def introduction(results: Results, reference: Reference) -> str:
    """Return two sentences, which say what the reference is and how the audited model stands against it."""
    return f"The reference is {_name(results, reference)}, on the same images. {_verdict(results, reference)}"


def _name(results: Results, reference: Reference) -> str:
    """Return the reference's id. If the audited model has the same id, the start of its commit or hash is added."""
    model = reference.results.model
    if model.id != results.model.id:
        return model.id
    version = model.revision or model.weights_hash.partition(":")[2]  # The hash's kind stands before the colon.
    return f"{model.id}@{version[:7]}"


def _verdict(results: Results, reference: Reference) -> str:
    """Return a sentence that counts the headlines on which the audited model is clearly better or worse."""
    if not can_be_ranked(results):
        return "Without labels, neither can be called better."
    standings = []
    for headline in headline_metrics(results):
        metrics = metrics_of(reference, headline)
        if metrics is not None and ranks_models(headline):
            standings.append(clearly_better_or_worse(metrics.difference, headline.metric.better))
    wins, losses = standings.count("better"), standings.count("worse")
    if wins and losses:
        return f"This model is clearly better on {wins} and worse on {losses} of {len(standings)} measures."
    if wins:
        return f"This model is clearly better on {wins} of {len(standings)} measures."
    if losses:
        return f"This model is clearly worse on {losses} of {len(standings)} measures."
    return "Neither is clearly better on any measure."
