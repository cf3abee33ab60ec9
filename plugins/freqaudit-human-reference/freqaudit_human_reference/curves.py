"""human-filters' section: the model's two curves, and the strength of each filter that it can bear, beside people's."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, Section, stats
from freqaudit.stats import Floats
from freqaudit_human_reference import people
from freqaudit_human_reference.categories import CATEGORIES, CHANCE

_METHOD = (
    "Images are made grey at 224 pixels. A low-pass filter is a Gaussian blur of σ pixels, and a high-pass one takes "
    "such a blur away. The model chooses among 16 categories, which weigh equally, and people are averaged over the "
    "same ones: {categories}. A threshold is the σ at which accuracy is halfway to chance. The filters and the "
    "people's answers are from Geirhos et al. (2018) and their observers, CC BY 4.0."
)
_GUIDE = (
    "Each filter gets harsher to the right. Blur leaves only coarse shapes, and its opposite leaves only fine edges. "
    "People saw other photographs, for 200 ms each, so their curve is a reference and not a test on the same images."
)


@dataclass(frozen=True)
class _Filter:
    name: str
    title: str
    headline: str
    better: stats.Better
    observed: dict[float, people.Observed]

    @property
    def sigmas(self) -> Floats:
        """From the unfiltered image to the harshest."""
        return np.array([*self.observed])

    def threshold(self, curves: Floats) -> Floats:
        """Where each curve first falls halfway to chance, interpolated in log σ; at most, the harshest filter."""
        target, draws = (curves[:, 0] + CHANCE) / 2, np.arange(len(curves))
        is_down = curves[:, 1:] <= target[:, None]
        step = np.where(is_down.any(axis=1), is_down.argmax(axis=1), len(self.sigmas) - 2)
        above, below = curves[draws, step], curves[draws, step + 1]
        share = np.where(is_down.any(axis=1), ((above - target) / np.maximum(above - below, 1e-12)).clip(0.01, 1), 1)
        milder, harsher = self.sigmas[np.maximum(step, 1)], self.sigmas[step + 1]
        # No filter has no logarithm, so the first step goes by σ, or by 1 / σ.
        first = harsher * share ** (1 if self.sigmas[0] == 0 else -1)
        return np.where(step == 0, first, milder * (harsher / milder) ** share)


FILTERS = (
    _Filter("low_pass", "Blurred", "Blur that halves its score, σ in pixels", "higher", people.LOW_PASS),
    _Filter(
        "high_pass", "Fine edges alone", "Edge filter that halves its score, σ in pixels", "lower", people.HIGH_PASS
    ),
)


def summarize_curves(rows: pd.DataFrame) -> Section:
    by_image = RowsByImage(rows, "filter", "sigma")
    category, right = by_image.images["category"], by_image["right"]
    weights = 1 / category.map(category.value_counts()).to_numpy(float)
    values = np.column_stack([weights, weights[:, None] * right])
    present = sorted(set(category))
    method = _METHOD.format(categories=", ".join(present))
    metrics, tables, panels, headlines, clauses = {}, {}, [], [], []
    for own in FILTERS:
        columns = [
            0,
            *np.flatnonzero((by_image.levels["filter"] == own.name.replace("_", "-")) & (by_image.levels["sigma"] > 0)),
        ]
        accuracy, threshold = _estimates(own, values[:, [0, *np.add(columns, 1)]], by_image)
        if not accuracy.metric(0).above(CHANCE):
            reason = "even on unfiltered grey images, the model does no better than chance"
            undefined = {f"{each.name}_threshold": Metric.undefined(reason, accuracy.n) for each in FILTERS}
            return Section(finding=f"There are no thresholds to give: {reason}.", method=method, metrics=undefined)
        tables[own.name] = _table(own, accuracy, present)
        theirs = own.threshold(tables[own.name]["people"].to_numpy()[None])[0]
        metrics[f"{own.name}_threshold"] = threshold
        headlines.append(Headline(metric=f"{own.name}_threshold", label=f"{own.headline} (people: {theirs:.2g})"))
        strength = "none of the strengths tried" if threshold.value is None else f"σ = {threshold.value:.2g}"
        clauses.append(f"{strength} (people: {theirs:.2g})")
        panels.append(
            Chart(
                table=own.name, x="place", ticks="label", series={"accuracy": "Model", "people": "People"},
                title=own.title, x_label="σ in pixels", y_label="Accuracy", y_unit="percent",
                y_marks={"Chance": CHANCE},
            )
        )  # fmt: skip
    caption = "The model's band is its 95% interval. People's is the range of six observers, over all 16 categories."
    return Section(
        finding=f"Accuracy falls halfway to chance with blur at {clauses[0]}, and with fine edges alone at "
        f"{clauses[1]}; {_range_of_observers()}.",
        method=method,
        metrics=metrics | {"grey_accuracy": accuracy.metric(0, better="higher")},
        headlines=headlines,
        figures=[Figure(name="curves", caption=caption, panels=panels, guide=_GUIDE, lead=True)],
        tables=tables,
    )


def _estimates(own: _Filter, values: Floats, by_image: RowsByImage) -> tuple[stats.Estimate, Metric]:
    """`values` holds each image's weight, and then that weight wherever it was read rightly."""

    def curves(means: Floats) -> Floats:
        return means[:, 1:] / means[:, :1]

    def bootstrap(
        statistic: Callable[[Floats], Floats], patterns: list[list[int]], bounds: tuple[float, float]
    ) -> stats.Estimate:
        extremes = [
            values[:, 0].mean() * np.array([1, first, *[rest] * (values.shape[1] - 2)]) for first, rest in patterns
        ]
        return by_image.info.bootstrap(values, statistic, extremes=extremes, bounds=bounds)

    accuracy = bootstrap(curves, [[0, 0], [1, 1]], (0, 1))
    if (accuracy.value > (accuracy.value[0] + CHANCE) / 2).all():
        return accuracy, Metric.undefined("even the harshest filter leaves more than half", accuracy.n)
    threshold = bootstrap(lambda means: own.threshold(curves(means)), [[1, 0], [1, 1]], (0, np.inf))
    return accuracy, threshold.metric(better=own.better)


def _table(own: _Filter, accuracy: stats.Estimate, categories: list[str]) -> pd.DataFrame:
    worst, best, by_category = map(np.array, zip(*own.observed.values(), strict=True))
    theirs = by_category[:, list(map(CATEGORIES.index, categories))].mean(axis=1) / people.TRIALS_A_CATEGORY
    table = pd.DataFrame({"place": range(len(theirs)), "sigma": own.sigmas})
    table = table.assign(label=["none", *(f"{sigma:g}" for sigma in own.sigmas[1:])], **accuracy.columns("accuracy"))
    return table.assign(
        people=theirs, people_low=worst / people.TRIALS_AN_OBSERVER, people_high=best / people.TRIALS_AN_OBSERVER
    )


def _range_of_observers() -> str:
    worst, best, _ = people.LOW_PASS[0]
    low, high = (count / people.TRIALS_AN_OBSERVER for count in (worst, best))
    return f"people saw other photos, briefly, and got {low:.0%} to {high:.0%} right unfiltered"
