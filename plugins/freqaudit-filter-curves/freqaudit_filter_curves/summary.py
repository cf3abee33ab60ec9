"""filter-curves' metrics, table, figure and finding."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, Section, stats

CUTOFF_TENTHS = range(1, 10)
"""How much of the frequency range each filter keeps, in tenths."""

_CUTOFFS_IN_A_BIAS = 5  # A bias is the mean over the first five cutoffs, 0.1 to 0.5.
_METHOD = (
    "A low-pass filter keeps a central square of the spectrum, and a high-pass filter removes one. A score is "
    "{score} over its clean value, each less the chance level, and a bias is the mean score over the "
    "cutoffs 0.1 to 0.5 (Gavrikov and Keuper, 2024)."
)
_GUIDE = (
    "1 is the model's clean result, and 0 is chance. A low-pass curve that rises early means that coarse "
    "shapes are enough. A high-pass filter also removes the mean colour, which leaves a nearly black image."
)
_HEADLINES = [
    Headline(metric="low_frequency_bias", label="Score with only low frequencies (1 = no loss)"),
    Headline(metric="high_frequency_bias", label="Score with only high frequencies (1 = no loss)"),
]


@dataclass(frozen=True)
class _Scores:
    """The scores at each cutoff of both filters, and the biases that sum them up."""

    low_pass: stats.Estimate
    high_pass: stats.Estimate
    low_bias: Metric
    high_bias: Metric
    low_minus_high: Metric


def summarize_curves(rows: pd.DataFrame) -> Section:
    """Return the section for rows that hold every low-pass cutoff, and then every high-pass one."""
    by_image = RowsByImage(rows, "filter", "cutoff")
    score = by_image.info.score
    chance = 1 / by_image.info.classes
    clean_accuracy = stats.rate(by_image.clean[:, 0]).metric()
    if not clean_accuracy.above(chance):
        undefined = Metric.undefined("the clean accuracy does not differ from chance", clean_accuracy.n)
        return Section(
            finding="The clean accuracy does not differ from chance, so there is nothing to set the filters against.",
            method=_METHOD.format(score=score),
            metrics={"low_frequency_bias": undefined, "high_frequency_bias": undefined},
        )

    scores = _estimate_scores(by_image, chance)
    level_names = [f"{kind}_{cutoff}" for kind, cutoff in by_image.levels[["filter", "cutoff"]].to_numpy()]
    curves = {
        "cutoff": np.array(CUTOFF_TENTHS) / 10,
        **scores.low_pass.columns("low_pass"),
        **scores.high_pass.columns("high_pass"),
    }
    return Section(
        finding=_finding(scores, score),
        method=_METHOD.format(score=score),
        metrics={"low_frequency_bias": scores.low_bias, "high_frequency_bias": scores.high_bias},
        level_metrics=by_image.level_metrics(level_names),
        headlines=_HEADLINES,
        tables={"curves": pd.DataFrame(curves)},
        figures=[_figure(score)],
    )


def _estimate_scores(by_image: RowsByImage, chance: float) -> _Scores:
    """Return each filter's score, (accuracy − chance) / (clean accuracy − chance), and the biases.

    A bias is the mean score over the cutoffs 0.1 to 0.5 (Gavrikov and Keuper, 2024, who leave chance in).
    """
    cutoffs = len(CUTOFF_TENTHS)

    def scores_and_biases(accuracies: stats.Floats) -> stats.Floats:
        """Return a row for each draw: the scores, the low and the high bias, and the difference between those two.

        `accuracies` has a row for each draw: the clean accuracy, then each low-pass one, and then each high-pass one.
        """
        clean, filtered = np.hsplit(accuracies, [1])
        scores = (filtered - chance) / np.maximum(clean - chance, 1e-9)
        by_filter = scores.reshape(-1, 2, cutoffs)  # The axes are draw, kind of filter and cutoff.
        low_bias, high_bias = by_filter[:, :, :_CUTOFFS_IN_A_BIAS].mean(axis=2).T
        return np.column_stack([scores, low_bias, high_bias, low_bias - high_bias])

    # The intervals allow for images that the sample may lack: right when clean, and then right under neither kind
    # of filter, under just one, or under both.
    extremes = [[1, *np.repeat(right_by_filter, cutoffs)] for right_by_filter in product((0, 1), repeat=2)]
    correct = np.hstack([by_image.clean, by_image["correct"]])
    estimates = by_image.info.bootstrap(correct, scores_and_biases, extremes=extremes)
    biases = estimates[2 * cutoffs :]
    return _Scores(
        low_pass=estimates[:cutoffs],
        high_pass=estimates[cutoffs : 2 * cutoffs],
        low_bias=biases.metric(0, better="higher"),
        high_bias=biases.metric(1, better="higher"),
        low_minus_high=biases.metric(2),
    )


def _finding(scores: _Scores, score: str) -> str:
    biases = f"{scores.low_bias.value_text()} against {scores.high_bias.value_text()}, where 1 is no loss of {score}"
    if scores.low_minus_high.above(0):
        return f"Low frequencies alone serve the model better than high ones ({biases})."
    if scores.low_minus_high.below(0):
        return f"Low frequencies alone serve the model worse than high ones ({biases})."
    return f"This sample does not tell whether low frequencies alone serve the model better than high ones ({biases})."


def _figure(score: str) -> Figure:
    chart = Chart(
        table="curves",
        x="cutoff",
        series={"low_pass": "Low-pass", "high_pass": "High-pass"},
        title="What is left after filtering",
        x_label="Share of the frequency range kept",
        y_label=f"Relative {score}",
    )
    caption = f"The {score} that is left as a filter lets more of the spectrum through, with 95% intervals."
    return Figure(name="curves", caption=caption, panels=[chart], guide=_GUIDE)
