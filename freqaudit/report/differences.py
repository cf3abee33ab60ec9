"""When one model is clearly better than another, and how a difference between them is written.

A comparison's verdict, `--fail-if-worse` and a card's reference column all decide it here.
"""

from typing import Literal

from freqaudit.contract.results import Results
from freqaudit.report.summary import HeadlineMetric
from freqaudit.stats import Better, Metric, Unit


def can_be_ranked(results: Results) -> bool:
    """Return whether the run had labels. Without them, an untrained model can agree with itself best."""
    return results.dataset.labelled


def ranks_models(headline: HeadlineMetric) -> bool:
    """Return whether a headline counts towards calling one model better than another."""
    return headline.judged and headline.metric.better is not None


def clearly_better_or_worse(difference: Metric, better: Better, margin: float = 0) -> Literal["better", "worse"] | None:
    """Return how one model stands against another, or None if the sample can't tell.

    `difference` is that model's metric minus the other's, and `better` is the way that a model should want the metric.
    The whole interval of the difference must lie further than `margin` from zero.
    """
    if better is None:
        return None
    if difference.above(margin):
        return "better" if better == "higher" else "worse"
    if difference.below(-margin):
        return "better" if better == "lower" else "worse"
    return None


def difference_texts(difference: Metric, metric_unit: Unit) -> tuple[str, str]:
    """Return the difference's value, with its sign, and its interval. Percentages differ by points."""
    unit: Unit = "points" if metric_unit == "percent" else metric_unit
    is_positive = difference.value is not None and difference.value > 0
    sign = "+" if is_positive else ""
    return sign + difference.value_text(unit), difference.interval_text(unit)
