"""band-importance's metrics, tables, figure and finding."""

from typing import Any

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, SampleInfo, Section, stats
from freqaudit.stats import Floats

NO_DROP = "no band's drop differs from zero"
_WITH_MIDDLE = {"lower": "low_and_middle_share", "higher": "middle_and_high_share"}
_CAPTION = (
    "What removing each band of frequencies costs, from coarse (left) to fine (right). "
    "Taller bars mark bands that the model depends on more. Black lines are 95% intervals."
)
_GUIDE = (
    "Each position is one band of frequencies, taken out of every image while the rest stay. A frequency of 10 cycles "
    "per image is a pattern that repeats 10 times across it. By default the bands hold equal energy, so the fine ones "
    "are wide. An interval that includes zero means that this sample shows no cost. Confidence is the log-odds of "
    "the right class: it also falls for images that stay right, so it shows smaller effects."
)
BARS = Chart(
    table="bands", x="band", ticks="radii", style="bars", series=[],
    x_label="Band removed (cycles per image)", y_label="",
)  # fmt: skip


class Bands(RowsByImage):
    def __init__(self, rows: pd.DataFrame) -> None:
        super().__init__(rows, "band")
        self.count = len(self.levels)
        self.table = self.levels[["band", "r_min", "r_max", "energy_share"]]
        self.table = self.table.assign(radii=[self.radii(band, band) for band in range(self.count)])
        self.lost = self.clean.astype(float) - self["correct"]
        """1 where the filter cost a correct prediction, and -1 where it gave one."""
        self.upper_half = np.clip(np.arange(self.count) + 1 - self.count / 2, 0, 1)
        """How much of each band lies in the upper half. Of an odd number, the middle band is shared."""
        self.any_drop = bool((self.drops.joint().low > 0).any())

    def radii(self, first: int, last: int) -> str:
        return span(self.levels["r_min"][first], self.levels["r_max"][last])


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}–{high}"


def summarize_bands(bands: Bands, method: str, *, keep: bool) -> Section:
    score, accuracy, margins = (
        bands.info.score,
        stats.rate(bands["correct"]),
        bands.info.bootstrap(bands["margin_drop"]),
    )
    columns = accuracy.columns("accuracy") | bands.drops.columns("drop") | margins.columns("margin_drop")
    tables = {"bands": bands.table.assign(**columns), "classes": _class_table(bands)}
    if keep:
        return _kept_section(bands, accuracy, method, tables)

    ranks = np.linspace(0, 1, bands.count)
    halves = {"lower": bands.upper_half < 1, "higher": bands.upper_half > 0}  # Each with the middle band, if any.
    positions = {"centroid": ranks, "high_share": bands.upper_half}
    if bands.count % 2:  # A finding can't name half of a band, so it gives one of these.
        positions |= {_WITH_MIDDLE[half]: members.astype(float) for half, members in halves.items()}
    # One more image lost in the lowest or the highest band alone would move these summaries most.
    extremes, no_drop = list(np.eye(bands.count)[[0, -1]]), Metric.undefined(NO_DROP, accuracy.n)
    metrics = {"max_drop": bands.drops.joint().maximum()}
    for name, own in positions.items():
        metrics[name] = _weighted_by_drop(own, bands.lost, bands.info, extremes) if bands.any_drop else no_drop
    metrics["margin_centroid"] = Metric.undefined("no band's fall in log-odds differs from zero", accuracy.n)
    if (margins.joint().low > 0).any():
        metrics["margin_centroid"] = _weighted_by_drop(ranks, bands["margin_drop"], bands.info, [])

    centre, lost = ("centroid", score) if bands.any_drop else ("margin_centroid", "confidence")
    headlines = [
        Headline(metric="max_drop", label=f"Largest {score} drop from removing one band (points)", unit="points"),
        Headline(metric=centre, label=f"Centre of the {lost} lost (0 = lowest band, 1 = highest)"),
    ]
    panels = [
        BARS.showing("drop", f"{score.capitalize()} lost", "Drop (percentage points)", y_unit="points"),
        BARS.showing("margin_drop", "Confidence lost", "Fall in log-odds"),
    ]
    finding = _where_it_drops(bands, metrics, halves) if bands.any_drop else _steady(score, metrics["margin_centroid"])
    figures = [Figure(name="drops", caption=_CAPTION, panels=panels, guide=_GUIDE)]
    return Section(finding=finding, method=method, metrics=metrics, headlines=headlines, figures=figures, tables=tables)


def _weighted_by_drop(positions: Floats, drops: Floats, info: SampleInfo, extremes: list[Floats]) -> Metric:
    """The mean of the bands' `positions`, weighted by their mean drops floored at zero."""

    # Flooring turns noise into weight, in the estimate and again in each draw. The unfloored draws have no
    # such bias, so the interval spans both.
    def both(means: Floats) -> Floats:
        weights = np.stack([np.maximum(means, 0), means - np.minimum(drops.mean(axis=0), 0)], axis=1)
        return weights @ positions / np.maximum(weights.sum(axis=2), 1e-12)

    estimate = info.bootstrap(drops, both, extremes=extremes, bounds=(0, 1))
    return estimate.spanning(estimate.value[0])


def _where_it_drops(bands: Bands, metrics: dict[str, Metric], halves: dict[str, Any]) -> str:
    score, share = bands.info.score, metrics["high_share"]
    worst = f"the largest drop, {metrics['max_drop'].value_text('points')} points, came from removing "
    worst += f"{bands.table['radii'][bands.drops.value.argmax()]} cycles per image"
    if not (half := share.side(0.5, "lower", "higher")):
        unclear = "this sample does not tell whether the lower or the higher bands matter more"
        return f"Removing a band lowers {score}, but {unclear}; {worst}."
    members, part = np.flatnonzero(halves[half]), share.value if half == "higher" else 1 - (share.value or 0)
    radii = f"({bands.radii(members[0], members[-1])} cycles per image)"
    named = f"that half of the bands {radii} accounts for {part:.0%}"
    if whole := metrics.get(_WITH_MIDDLE[half]):
        named = f"{len(members)} of the {bands.count} bands {radii} account for {whole.value:.0%}"
    return f"The model depends mostly on {half} frequencies: {named} of the {score} lost, and {worst}."


def _steady(score: str, centre: Metric) -> str:
    steady = f"No single band's removal measurably lowers {score}"
    if centre.value is None:
        return f"{steady} or confidence on this sample."
    if half := centre.side(0.5, "lower", "higher"):
        return f"{steady}, but confidence falls, with the loss centred on the {half} frequencies."
    return f"{steady}; confidence falls, but not clearly more for the lower or the higher frequencies."


def _kept_section(bands: Bands, accuracy: stats.Estimate, method: str, tables: dict[str, pd.DataFrame]) -> Section:
    score, best, label = bands.info.score, accuracy.joint().maximum(), "Band kept (cycles per image)"
    undefined = Metric.undefined("defined for removed bands, not kept ones", best.n)
    chart = BARS.showing(
        "accuracy", f"{score.title()} with one band alone", score.title(), x_label=label, y_unit="percent"
    )
    caption = "What the model gets right from one band of frequencies alone. Black lines are 95% intervals."
    return Section(
        finding=f"With only one band kept, the best {score} on this sample is {best.value_text('percent')} "
        f"({best.interval_text('percent')}), at {bands.table['radii'][accuracy.value.argmax()]} cycles per image.",
        method=method,
        metrics={"max_accuracy": best} | dict.fromkeys(("centroid", "high_share", "margin_centroid"), undefined),
        headlines=[Headline(metric="max_accuracy", label=f"Best {score} from one band alone", unit="percent")],
        figures=[Figure(name="kept", caption=caption, panels=[chart])],
        tables=tables,
    )


def _class_table(bands: Bands) -> pd.DataFrame:
    clean, correct, parts = bands.clean, bands["correct"], []
    for (label, name), members in bands.images.groupby(["label", "class_name"]).indices.items():
        about = {"label": label, "class": name, "images": len(members), "band": bands.table["band"]}
        parts.append(pd.DataFrame(about | stats.drop(clean[members], correct[members]).columns("drop")))
    return pd.concat(parts)
