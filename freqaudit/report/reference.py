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
    sign = "+" if (gap.value or 0) > 0 else ""
    text = f"{sign}{gap.value_text(unit)} ({gap.interval_text(unit)})"
    word = _word(reference, row, gap)
    return theirs.value_text(row.unit), f"{word}: {text}" if word else text


def _ranks_models(reference: Reference, row: Measure) -> bool:
    """Without labels no measure does, since an untrained model can agree with itself best."""
    return reference.results.dataset.labelled and row.judged and row.metric.better is not None


def _word(reference: Reference, row: Measure, gap: Metric) -> str | None:
    """Return a word for the difference, if its interval leaves out zero."""
    if not _ranks_models(reference, row):
        return gap.side(0, "lower", "higher")
    return gap.side(0, "worse", "better") if row.metric.better == "higher" else gap.side(0, "better", "worse")


def sentence(results: Results) -> str:
    assert results.beside is not None
    return f"The reference is {name_of(results)}, on the same images. {_verdict(results, results.beside)}"


def _verdict(results: Results, reference: Reference) -> str:
    if not results.dataset.labelled:
        return "Without labels, neither can be called better."
    words = []
    for row in measures(results):
        found = metrics_of(reference, row)
        if found and _ranks_models(reference, row):
            words.append(_word(reference, row, gap=found[1]))
    counts = [f"{word} on {words.count(word)}" for word in ("better", "worse") if word in words]
    if not counts:
        return "Neither is clearly better on any measure."
    return f"This model is clearly {' and '.join(counts)} of {len(words)} measures."
