"""filter-curves: Gavrikov and Keuper (2024)."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from freqaudit import (
    Batch,
    Chart,
    Figure,
    Headline,
    Metric,
    PerturbationProbe,
    Probe,
    SampleInfo,
    Section,
    Series,
    fourier,
    hookimpl,
    stats,
)

_KINDS = {"low-pass": "low", "high-pass": "high"}
_TENTHS = range(1, 10)
_IN_A_BIAS = 5  # The cutoffs up to a half.


class FilterCurves(PerturbationProbe):
    """How much accuracy is left when only the low frequencies are kept, or only the high ones."""

    name = "filter-curves"
    cost = "18 passes for each image"

    def perturb(self, batch: Batch) -> Iterator[tuple[dict[str, Any], Tensor]]:
        levels = list(product(_KINDS, _TENTHS))
        masks = (_square(batch.shape, t) if kind == "low-pass" else ~_square(batch.shape, 10 - t) for kind, t in levels)
        for (kind, tenths), images in zip(levels, fourier.filtered(batch.images, masks), strict=True):
            yield {"filter": kind, "cutoff": tenths / 10}, images.clamp(0, 1)

    def summarize(self, rows: pd.DataFrame) -> Section:
        info = SampleInfo.of(rows)
        clean = rows.groupby("id")["clean_correct"].first().to_numpy()
        method = (
            "A low-pass filter keeps a central square of the spectrum, and a high-pass filter removes one. A score is "
            f"{info.score} over its clean value, each less the chance level, and a bias is the mean score over the "
            "cutoffs 0.1 to 0.5 (Gavrikov and Keuper, 2024)."
        )
        if not stats.rate(clean).metric().above(1 / info.classes):
            undefined = Metric.undefined("the clean accuracy does not differ from chance", len(clean))
            finding = "The clean accuracy does not differ from chance, so there is nothing to set the filters against."
            return Section(
                finding=finding, method=method, metrics={f"{b}_frequency_bias": undefined for b in _KINDS.values()}
            )

        correct = rows.pivot(index="id", columns=["filter", "cutoff"], values="correct")[list(_KINDS)].to_numpy()
        low, high = (
            np.repeat(np.eye(2), len(_TENTHS), axis=1) * np.tile(np.array(_TENTHS) <= _IN_A_BIAS, 2) / _IN_A_BIAS
        )

        def scores_and_biases(means: stats.Floats) -> stats.Floats:
            scores = (means[:, 1:] - 1 / info.classes) / np.maximum(means[:, :1] - 1 / info.classes, 1e-9)
            return np.column_stack([scores, scores @ low, scores @ high, scores @ (low - high)])

        # An image that is right when clean, and then right under neither, either or both kinds of filter.
        extremes = [np.r_[1, np.repeat(kept, len(_TENTHS))] for kept in product((0, 1), repeat=2)]
        found = stats.bootstrap(np.column_stack([clean, correct]), scores_and_biases, seed=info.seed, extremes=extremes)
        metrics = {"low_frequency_bias": found.metric(-3), "high_frequency_bias": found.metric(-2)}
        curves = found[:9].columns("low_pass") | found[9:18].columns("high_pass")
        return Section(
            finding=_finding(found.metric(-3), found.metric(-2), found.metric(-1), info.score),
            method=method,
            metrics=metrics,
            headlines=[
                Headline(metric=f"{band}_frequency_bias", label=f"Score with only {band} frequencies (1 = no loss)")
                for band in _KINDS.values()
            ],
            tables={"curves": pd.DataFrame({"cutoff": np.array(_TENTHS) / 10, **curves})},
            figures=[_figure(info.score)],
        )


def _square(shape: fourier.Shape, tenths: int) -> Any:
    """The frequencies with -r <= u, v < r, where 2r is this many tenths of the side."""
    (u, v), (down, along) = fourier.frequencies(shape), (tenths * side // 20 for side in shape)
    return (-down <= u) & (u < down) & (-along <= v) & (v < along)


def _finding(low: Metric, high: Metric, gap: Metric, score: str) -> str:
    scores = f"{low.value_text()} against {high.value_text()}, where 1 is no loss of {score}"
    if gap.above(0) or gap.below(0):
        return (
            f"Low frequencies alone serve the model {'better' if gap.above(0) else 'worse'} than high ones ({scores})."
        )
    return f"This sample does not tell whether low frequencies alone serve the model better than high ones ({scores})."


def _figure(score: str) -> Figure:
    chart = Chart(
        table="curves",
        x="cutoff",
        series=[Series.of("low_pass", "Low-pass"), Series.of("high_pass", "High-pass")],
        title="What is left after filtering",
        x_label="Share of the frequency range kept",
        y_label=f"Relative {score}",
    )
    return Figure(
        name="curves",
        caption=f"The {score} that is left as a filter lets more of the spectrum through, with 95% intervals.",
        panels=[chart],
        guide=(
            "1 is the model's clean result, and 0 is chance. A low-pass curve that rises early means that coarse "
            "shapes are enough. A high-pass filter also removes the mean colour, which leaves a nearly black image."
        ),
    )


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [FilterCurves]
