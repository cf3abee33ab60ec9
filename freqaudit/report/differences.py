"""When one model is clearly better than another, and how a difference between them is written.

A comparison's verdict, `--fail-if-worse` and a card's reference column all decide it here.
"""

from typing import Literal

from freqaudit.contract.results import Results
from freqaudit.report.summary import HeadlineMetric
from freqaudit.stats import Better, Metric, Unit


def can_be_ranked(results: Results) -> bool:
    """Return whether the run had labels, which it takes to call one model better than another.

    Without them a model is only set against its own answers on unchanged images, and an untrained one can score best.
    """
    return results.dataset.labelled


def ranks_models(headline: HeadlineMetric) -> bool:
    """Return whether a headline counts towards calling one model better than another."""
    return headline.judged and headline.metric.better is not None


def clearly_better_or_worse(difference: Metric, better: Better, margin: float = 0) -> Literal["better", "worse"] | None:
    """Return how one model stands against another, or None if the sample can't tell.

    `difference` is that model's metric minus the other's, and `better` says whether a higher or a lower value is the
    better one. The whole interval of the difference must lie further than `margin` from zero.
    """
    if better is None:
        return None
    if difference.above(margin):
        return "better" if better == "higher" else "worse"
    if difference.below(-margin):
        return "better" if better == "lower" else "worse"
    return None


def difference_texts(difference: Metric, metric_unit: Unit) -> tuple[str, str]:
    """Return the texts of the difference's signed value and of its interval, in points if it is of two percentages."""
    unit: Unit = "points" if metric_unit == "percent" else metric_unit
    is_positive = difference.value is not None and difference.value > 0
    sign = "+" if is_positive else ""
    return sign + difference.value_text(unit), difference.interval_text(unit)
