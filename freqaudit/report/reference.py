"""The words and cells of a reference model's column."""

from freqaudit.contract.results import Reference, Results
from freqaudit.report.summary import BASELINE, Measure, measures
from freqaudit.stats import Metric, Unit


def name_of(results: Results) -> str:
    """Another version of the same model is told by its commit or, failing that, its weights."""
    assert results.beside is not None
    model = results.beside.results.model
    version = model.revision or model.weights_hash.partition(":")[2]
    return f"{model.id}@{version[:7]}" if model.id == results.model.id else model.id


def metrics_of(reference: Reference, row: Measure) -> tuple[Metric, Metric] | None:
    """The reference's own, and the difference from it."""
    if (gap := reference.differences.get(row.probe, {}).get(row.name)) is None or gap.value is None:
        return None
    theirs = reference.results
    if row.probe == BASELINE:
        return theirs.baseline.accuracy, gap
    return (own, gap) if (own := theirs.probes[row.probe].metrics.get(row.name)) else None


def cells(reference: Reference, row: Measure) -> tuple[str, str]:
    if (found := metrics_of(reference, row)) is None:
        return "n/a", "n/a"
    theirs, gap = found
    unit: Unit = "points" if row.unit == "percent" else row.unit
    text = f"{'+' * ((gap.value or 0) > 0)}{gap.value_text(unit)} ({gap.interval_text(unit)})"
    return theirs.value_text(row.unit), ": ".join(filter(None, [_word(row, gap), text]))


def _word(row: Measure, gap: Metric) -> str | None:
    """Only where the interval leaves out zero."""
    if not (row.judged and row.metric.better):
        return gap.side(0, "lower", "higher")
    return gap.side(0, "worse", "better") if row.metric.better == "higher" else gap.side(0, "better", "worse")


def sentence(results: Results) -> str:
    assert results.beside is not None
    judged = [row for row in measures(results) if row.judged and row.metric.better]
    words = [_word(row, found[1]) for row in judged if (found := metrics_of(results.beside, row))]
    counts = [f"{word} on {words.count(word)}" for word in ("better", "worse") if word in words]
    verdict = f"This model is clearly {' and '.join(counts)} of {len(words)} measures."
    verdict = verdict if counts else "Neither is clearly better on any measure."
    return f"The reference is {name_of(results)}, on the same images. {verdict}"
