"""human-filters' section: the model's two curves, and the strength of each filter that it can bear, beside people's."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, SampleInfo, Section, stats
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
_CAPTION = "The model's band is its 95% interval. People's is the range of six observers, over all 16 categories."


@dataclass(frozen=True)
class _Filter:
    """One kind of filter: its words, and what people did at each of its strengths."""

    name: str
    """Its name among the tables and metrics."""
    kind: str
    """Its name in the rows' column `filter`."""
    title: str
    headline: str
    """The label of its threshold."""
    better: stats.Better
    """Which way a model should want its threshold."""
    observed: dict[float, people.Observed]

    @property
    def sigmas(self) -> Floats:
        """Return its strengths, from that which leaves the image unfiltered (0 or infinity) to the harshest."""
        return np.array(list(self.observed))

    @property
    def threshold_metric(self) -> str:
        return f"{self.name}_threshold"

    def threshold(self, curves: Floats) -> Floats:
        """Return the σ at which each curve first falls halfway to chance, or the harshest σ if it never does.

        `curves` holds accuracies, as (draws, sigmas). A crossing that lies a share s of the way from σ₁ to σ₂ is at
        σ₁ (σ₂ / σ₁)^s, which is straight in log σ. The unfiltered image has no log σ, so the first step is straight in
        σ for the low-pass filter, and in 1 / σ for the high-pass one.
        """
        sigmas = self.sigmas
        target = (curves[:, 0] + CHANCE) / 2
        has_fallen = curves[:, 1:] <= target[:, None]
        ever_falls = has_fallen.any(axis=1)
        last_step = len(sigmas) - 2
        step = np.where(ever_falls, has_fallen.argmax(axis=1), last_step)  # Step k goes from σ number k to k + 1.

        draws = np.arange(len(curves))
        accuracy_before = curves[draws, step]
        accuracy_after = curves[draws, step + 1]
        crossing = (accuracy_before - target) / np.maximum(accuracy_before - accuracy_after, 1e-12)
        # A share of 0 in the first step would give a σ of 0 or infinity, so it is at least 0.01.
        share_of_step = np.where(ever_falls, crossing.clip(0.01, 1), 1)

        # Both formulas are worked out for every draw. The maximum keeps the unfiltered σ out of that for later steps.
        milder = sigmas[np.maximum(step, 1)]
        harsher = sigmas[step + 1]
        in_later_step = milder * (harsher / milder) ** share_of_step
        is_low_pass = sigmas[0] == 0
        first_step_power = 1 if is_low_pass else -1
        in_first_step = harsher * share_of_step**first_step_power
        return np.where(step == 0, in_first_step, in_later_step)


FILTERS = (
    _Filter(
        name="low_pass",
        kind="low-pass",
        title="Blurred",
        headline="Blur that halves its score, σ in pixels",
        better="higher",
        observed=people.LOW_PASS,
    ),
    _Filter(
        name="high_pass",
        kind="high-pass",
        title="Fine edges alone",
        headline="Edge filter that halves its score, σ in pixels",
        better="lower",
        observed=people.HIGH_PASS,
    ),
)


@dataclass(frozen=True)
class _Curve:
    """The model beside people, under one filter."""

    filter: _Filter
    accuracy: stats.Estimate
    """The model's, at each of the filter's strengths."""
    threshold: Metric
    peoples_accuracy: Floats
    """Theirs at each strength, over the categories that the sample has."""

    @property
    def peoples_threshold(self) -> float:
        return self.filter.threshold(self.peoples_accuracy[None])[0]


def summarize_curves(rows: pd.DataFrame) -> Section:
    """Return the section for rows that say whether the model was right on each image, under each filter and σ."""
    by_image = RowsByImage(rows, "filter", "sigma")
    categories = sorted(set(by_image.images["category"]))
    method = _METHOD.format(categories=", ".join(categories))
    curves = [_estimate_curve(image_filter, by_image, categories) for image_filter in FILTERS]
    low_pass, high_pass = curves
    if not all(curve.accuracy.metric(0).above(CHANCE) for curve in curves):
        reason = "even on unfiltered grey images, the model does no better than chance"
        undefined = Metric.undefined(reason, len(by_image.images))
        return Section(
            finding=f"There are no thresholds to give: {reason}.",
            method=method,
            metrics={image_filter.threshold_metric: undefined for image_filter in FILTERS},
        )

    metrics = {curve.filter.threshold_metric: curve.threshold for curve in curves}
    metrics["grey_accuracy"] = high_pass.accuracy.metric(0, better="higher")
    panels = [_chart(image_filter) for image_filter in FILTERS]
    return Section(
        finding=_finding(low_pass, high_pass),
        method=method,
        metrics=metrics,
        headlines=[_headline(curve) for curve in curves],
        figures=[Figure(name="curves", caption=_CAPTION, panels=panels, guide=_GUIDE, lead=True)],
        tables={curve.filter.name: _table(curve) for curve in curves},
    )


def _estimate_curve(image_filter: _Filter, by_image: RowsByImage, categories: list[str]) -> _Curve:
    """Return the model's accuracies and threshold under the filter, with people's accuracies on these categories."""
    weighted = _weighted_answers(image_filter, by_image)
    always_wrong = _possible_row(weighted, is_right_unfiltered=False, is_right_filtered=False)
    always_right = _possible_row(weighted, is_right_unfiltered=True, is_right_filtered=True)
    accuracy = by_image.info.bootstrap(weighted, _accuracies, extremes=[always_wrong, always_right], bounds=(0, 1))
    return _Curve(
        filter=image_filter,
        accuracy=accuracy,
        threshold=_estimate_threshold(image_filter, weighted, accuracy, by_image.info),
        peoples_accuracy=_peoples_accuracy(image_filter, categories),
    )


def _estimate_threshold(image_filter: _Filter, weighted: Floats, accuracy: stats.Estimate, info: SampleInfo) -> Metric:
    """Return the σ that takes the model's accuracy halfway to chance. It is undefined if no σ that was tried does."""
    halfway_to_chance = (accuracy.value[0] + CHANCE) / 2
    if (accuracy.value > halfway_to_chance).all():
        return Metric.undefined("even the harshest filter leaves more than half", accuracy.n)
    lost_to_any_filter = _possible_row(weighted, is_right_unfiltered=True, is_right_filtered=False)
    lost_to_none = _possible_row(weighted, is_right_unfiltered=True, is_right_filtered=True)
    threshold = info.bootstrap(
        weighted,
        lambda means: image_filter.threshold(_accuracies(means)),
        extremes=[lost_to_any_filter, lost_to_none],
        bounds=(0, np.inf),
    )
    return threshold.metric(better=image_filter.better)


def _weighted_answers(image_filter: _Filter, by_image: RowsByImage) -> Floats:
    """Return a row for each image: its weight and then, for each σ, that weight if it was read rightly, or else 0.

    The weight is 1 over the number of images in its category, so that the categories weigh equally.
    """
    category = by_image.images["category"]
    weights = 1 / category.map(category.value_counts()).to_numpy(float)
    levels = by_image.levels
    # Both curves start from the unfiltered image, whose level has a σ of 0.
    is_on_this_curve = (levels["filter"] == image_filter.kind) | (levels["sigma"] == 0)
    is_right = by_image["right"][:, is_on_this_curve]
    # The array is stored column by column, since NumPy then sums each column pairwise, which rounds less.
    return np.asfortranarray(np.column_stack([weights, weights[:, None] * is_right]))


def _accuracies(means: Floats) -> Floats:
    """Return Σ weight × right / Σ weight, as (draws, sigmas).

    `means` holds each draw's mean of the rows of `_weighted_answers`, so its first column is the mean weight.
    """
    return means[:, 1:] / means[:, :1]


def _possible_row(weighted: Floats, *, is_right_unfiltered: bool, is_right_filtered: bool) -> Floats:
    """Return the row that an image of the mean weight would have among `_weighted_answers`, for a bootstrap's extremes.

    Its entries are the weight, then the answer for the unfiltered image, and then one for each other σ.
    """
    row = np.ones(weighted.shape[1])
    row[1] = is_right_unfiltered
    row[2:] = is_right_filtered
    return weighted[:, 0].mean() * row


def _peoples_accuracy(image_filter: _Filter, categories: list[str]) -> Floats:
    right_answers = np.array([observed.by_category for observed in image_filter.observed.values()])
    columns = [CATEGORIES.index(category) for category in categories]
    return right_answers[:, columns].mean(axis=1) / people.TRIALS_A_CATEGORY


def _table(curve: _Curve) -> pd.DataFrame:
    sigmas = curve.filter.sigmas
    observations = curve.filter.observed.values()
    return pd.DataFrame(
        {
            "place": range(len(sigmas)),
            "sigma": sigmas,
            "label": ["none", *(f"{sigma:g}" for sigma in sigmas[1:])],
            **curve.accuracy.columns("accuracy"),
            "people": curve.peoples_accuracy,
            "people_low": [observed.worst_observer / people.TRIALS_AN_OBSERVER for observed in observations],
            "people_high": [observed.best_observer / people.TRIALS_AN_OBSERVER for observed in observations],
        }
    )


def _finding(low_pass: _Curve, high_pass: _Curve) -> str:
    unfiltered = people.LOW_PASS[0]
    worst = unfiltered.worst_observer / people.TRIALS_AN_OBSERVER
    best = unfiltered.best_observer / people.TRIALS_AN_OBSERVER
    return (
        f"Accuracy falls halfway to chance with blur at {_threshold_text(low_pass)}, "
        f"and with fine edges alone at {_threshold_text(high_pass)}; "
        f"people saw other photos, briefly, and got {worst:.0%} to {best:.0%} right unfiltered."
    )


def _threshold_text(curve: _Curve) -> str:
    if curve.threshold.value is None:
        return f"none of the strengths tried (people: {curve.peoples_threshold:.2g})"
    return f"σ = {curve.threshold.value:.2g} (people: {curve.peoples_threshold:.2g})"


def _headline(curve: _Curve) -> Headline:
    label = f"{curve.filter.headline} (people: {curve.peoples_threshold:.2g})"
    return Headline(metric=curve.filter.threshold_metric, label=label)


def _chart(image_filter: _Filter) -> Chart:
    return Chart(
        table=image_filter.name,
        x="place",
        ticks="label",
        series={"accuracy": "Model", "people": "People"},
        title=image_filter.title,
        x_label="σ in pixels",
        y_label="Accuracy",
        y_unit="percent",
        y_marks={"Chance": CHANCE},
    )
