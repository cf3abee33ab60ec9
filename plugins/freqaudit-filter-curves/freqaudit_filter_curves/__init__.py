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
    RowsByImage,
    Section,
    fourier,
    hookimpl,
    stats,
)

_TENTHS = range(1, 10)
_IN_A_BIAS = 5  # The cutoffs up to a half.
_BIASES = {f"{band}_frequency_bias": f"Score with only {band} frequencies (1 = no loss)" for band in ("low", "high")}
_GUIDE = (
    "1 is the model's clean result, and 0 is chance. A low-pass curve that rises early means that coarse "
    "shapes are enough. A high-pass filter also removes the mean colour, which leaves a nearly black image."
)


class FilterCurves(PerturbationProbe):
    """How much accuracy is left when only the low frequencies are kept, or only the high ones."""

    name = "filter-curves"
    cost = "18 passes for each image"

    def perturb(self, batch: Batch) -> Iterator[tuple[dict[str, Any], Tensor]]:
        levels = list(product(("low-pass", "high-pass"), _TENTHS))
        masks = (_square(batch.shape, t) if kind == "low-pass" else ~_square(batch.shape, 10 - t) for kind, t in levels)
        for (kind, tenths), images in zip(levels, fourier.filtered(batch.images, masks), strict=True):
            yield {"filter": kind, "cutoff": tenths / 10}, images.clamp(0, 1)

    def summarize(self, rows: pd.DataFrame) -> Section:
        by_image = RowsByImage(rows, "filter", "cutoff")
        score, clean, chance = by_image.info.score, by_image.clean, 1 / by_image.info.classes
        method = (
            "A low-pass filter keeps a central square of the spectrum, and a high-pass filter removes one. A score is "
            f"{score} over its clean value, each less the chance level, and a bias is the mean score over the "
            "cutoffs 0.1 to 0.5 (Gavrikov and Keuper, 2024)."
        )
        if not stats.rate(clean[:, 0]).metric().above(chance):
            undefined = Metric.undefined("the clean accuracy does not differ from chance", len(clean))
            finding = "The clean accuracy does not differ from chance, so there is nothing to set the filters against."
            return Section(finding=finding, method=method, metrics=dict.fromkeys(_BIASES, undefined))

        def scores_and_biases(means: stats.Floats) -> stats.Floats:
            scores = (means[:, 1:] - chance) / np.maximum(means[:, :1] - chance, 1e-9)
            low, high = scores.reshape(-1, 2, len(_TENTHS))[:, :, :_IN_A_BIAS].mean(axis=2).T
            return np.column_stack([scores, low, high, low - high])

        # An image that is right when clean, and then right under neither, either or both kinds of filter.
        extremes = [np.r_[1, np.repeat(kept, len(_TENTHS))] for kept in product((0, 1), repeat=2)]
        found = by_image.info.bootstrap(np.hstack([clean, by_image["correct"]]), scores_and_biases, extremes=extremes)
        curves = {"cutoff": np.array(_TENTHS) / 10} | found[:9].columns("low_pass") | found[9:18].columns("high_pass")
        chart = Chart(
            table="curves", x="cutoff", series={"low_pass": "Low-pass", "high_pass": "High-pass"},
            title="What is left after filtering", x_label="Share of the frequency range kept",
            y_label=f"Relative {score}",
        )  # fmt: skip
        caption = f"The {score} that is left as a filter lets more of the spectrum through, with 95% intervals."
        return Section(
            finding=_finding(found.metric(-3), found.metric(-2), found.metric(-1), score),
            method=method,
            metrics=found[18:].metrics(_BIASES, better="higher"),
            level_metrics=by_image.level_metrics(
                [f"{k}_{c}" for k, c in by_image.levels[["filter", "cutoff"]].to_numpy()]
            ),
            headlines=[Headline(metric=name, label=label) for name, label in _BIASES.items()],
            tables={"curves": pd.DataFrame(curves)},
            figures=[Figure(name="curves", caption=caption, panels=[chart], guide=_GUIDE)],
        )


def _square(shape: fourier.Shape, tenths: int) -> Any:
    """The frequencies with -r <= u, v < r, where 2r is this many tenths of the side."""
    (u, v), (down, along) = fourier.frequencies(shape), (tenths * side // 20 for side in shape)
    return (-down <= u) & (u < down) & (-along <= v) & (v < along)


def _finding(low: Metric, high: Metric, gap: Metric, score: str) -> str:
    scores = f"{low.value_text()} against {high.value_text()}, where 1 is no loss of {score}"
    if better := gap.side(0, "worse", "better"):
        return f"Low frequencies alone serve the model {better} than high ones ({scores})."
    return f"This sample does not tell whether low frequencies alone serve the model better than high ones ({scores})."


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [FilterCurves]
