"""band-importance's section for a model with classes: its metrics, tables, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Figure, Headline, Metric, SampleInfo, Section, stats
from freqaudit.probes.band_importance.bands import BARS, Bands
from freqaudit.probes.band_importance.by_class import class_figure, class_grid, class_table
from freqaudit.stats import Floats

_CENTROID_LABEL = "Where the {} is lost, from 0 (all in the coarsest band) to 1 (all in the finest)"
_GUIDE = (
    "Each bar is one band of frequencies, taken out of every image while the rest stay. The sizes are the distance "
    "between that band's stripes; diagonal ones are up to 1.4 times as far apart. By default the bands hold equal "
    "energy. An interval that includes zero means that this sample shows no cost. Confidence is the log-odds of "
    "the right class: it also falls for images that stay right, so it shows smaller effects."
)


def summarize_removed_bands(bands: Bands, method: str) -> Section:
    """Return the section on what removing each band costs."""
    score = bands.outcome.name
    margin_drops = bands.info.bootstrap(bands["margin_drop"])
    if bands.is_harmful.any():
        finding = _finding_on_drops(bands)
        centroid = Headline(metric="centroid", label=_CENTROID_LABEL.format(score))
    else:
        finding = _finding_on_confidence(bands, margin_drops)
        centroid = Headline(metric="margin_centroid", label=_CENTROID_LABEL.format("confidence"))
    largest_drop = f"Largest {score} drop from removing one band (points)"
    headlines = [
        Headline(metric="min_accuracy", label=f"Lowest {score} with one band removed", unit="percent"),
        Headline(metric="max_drop", label=largest_drop, unit="points", judged=False),
        centroid,
    ]

    panels = [
        BARS.showing("drop", f"{score.capitalize()} lost", "Drop (percentage points)", y_unit="points"),
        BARS.showing("margin_drop", "Confidence lost", "Fall in log-odds"),
    ]
    caption = "What removing detail of each size costs, with 95% intervals."
    figures = [Figure(name="drops", caption=caption, panels=panels, guide=_GUIDE, lead=True)]
    tables = _tables(bands, margin_drops)
    grid = class_grid(bands, tables["classes"])
    if not grid.empty:
        tables["class_grid"] = grid
        figures.append(class_figure(bands.info))
    return Section(
        finding=finding,
        method=method,
        metrics=_removal_metrics(bands, margin_drops),
        level_metrics=bands.metrics_by_band(),
        headlines=headlines,
        figures=figures,
        tables=tables,
    )


def summarize_kept_bands(bands: Bands, method: str) -> Section:
    """Return the section on what the model gets right from each band alone."""
    score = bands.outcome.name
    best = bands.outcome.best(bands)["max_accuracy"]
    best_band = int(bands.accuracy.value.argmax())
    undefined = Metric.undefined("defined for removed bands, not kept ones", best.n)
    chart = BARS.showing(
        "accuracy",
        title=f"{score.capitalize()} with one band alone",
        x_label="Size of the detail kept (pixels)",
        y_label=score.capitalize(),
        y_unit="percent",
    )
    caption = "What the model gets right from one band of frequencies alone. Black lines are 95% intervals."
    return Section(
        finding=f"With only one band kept, the best {score} on this sample is {best.value_text('percent')} "
        f"({best.interval_text('percent')}), from {bands.detail(best_band, best_band)}.",
        method=method,
        metrics={"max_accuracy": best, "centroid": undefined, "high_share": undefined, "margin_centroid": undefined},
        level_metrics=bands.metrics_by_band(),
        headlines=[Headline(metric="max_accuracy", label=f"Best {score} from one band alone", unit="percent")],
        figures=[Figure(name="kept", caption=caption, panels=[chart])],
        tables=_tables(bands, margin_drops=bands.info.bootstrap(bands["margin_drop"])),
    )


def _tables(bands: Bands, margin_drops: stats.Estimate) -> dict[str, pd.DataFrame]:
    by_band = bands.table.assign(**bands.outcome.columns(bands), **margin_drops.columns("margin_drop"))
    return {"bands": by_band, "classes": class_table(bands)}


def _removal_metrics(bands: Bands, margin_drops: stats.Estimate) -> dict[str, Metric]:
    """Return the worst band's metrics, and those that say where among the bands the loss lies."""
    metrics = {"max_drop": bands.drops.maximum(better="lower")} | bands.outcome.worst(bands)
    if bands.is_harmful.any():
        # One more image lost in the lowest or the highest band alone would move these summaries most.
        extremes = list(np.eye(bands.count)[[0, -1]])
        metrics["centroid"] = _mean_weighted_by_drop(bands.ranks, bands.lost, bands.info, extremes)
        metrics["high_share"] = _mean_weighted_by_drop(bands.upper_half, bands.lost, bands.info, extremes)
    else:
        metrics["centroid"] = metrics["high_share"] = bands.undefined_without_harm()
    if _any_is_clear(margin_drops):
        metrics["margin_centroid"] = _mean_weighted_by_drop(bands.ranks, bands["margin_drop"], bands.info, extremes=[])
    else:
        metrics["margin_centroid"] = Metric.undefined("no band's fall in log-odds differs from zero", margin_drops.n)
    return metrics


def _mean_weighted_by_drop(positions: Floats, drops: Floats, info: SampleInfo, extremes: list[Floats]) -> Metric:
    """Return Σ dₖ × positionₖ / Σ dₖ, where dₖ is the mean of band k's `drops`, or 0 if that is negative.

    `drops` is images × bands. Raising negative drops to 0 turns noise into weight, in the estimate and again in each
    bootstrap draw. So each draw is also weighed a second way, without that second bias: it is not floored, but moved up
    by as much as flooring raised the sample's own means. The interval spans the intervals of both ways.
    """
    negative_part = np.minimum(drops.mean(axis=0), 0)

    def floored_and_moved(mean_drops: Floats) -> Floats:
        # `mean_drops` is draws × bands, and `weights` is draws × the two ways × bands.
        weights = np.stack([np.maximum(mean_drops, 0), mean_drops - negative_part], axis=1)
        return weights @ positions / np.maximum(weights.sum(axis=2), 1e-12)

    estimate = info.bootstrap(drops, floored_and_moved, extremes=extremes, bounds=(0, 1))
    value_with_floored_drops = estimate.value[0]
    return estimate.spanning(value_with_floored_drops)


def _any_is_clear(falls: stats.Estimate) -> bool:
    return bool((falls.joint().low > 0).any())


def _finding_on_drops(bands: Bands) -> str:
    """Return the finding when some band clearly matters: the costliest, and how far up the harm reaches."""
    worst = int(bands.drops.value.argmax())
    last_harmful = int(np.flatnonzero(bands.is_harmful)[-1])
    finest = bands.count - 1
    costliest = (
        f"Removing {bands.detail(worst, worst)} cost most: "
        f"{bands.outcome.name} fell to {bands.accuracy.value.min():.0%}"
    )
    if last_harmful < finest:
        finer_than_any_harm = bands.pixels(last_harmful + 1, finest)  # This is a text such as "under 3".
        return f"{costliest}; no band {finer_than_any_harm} pixels clearly mattered."
    if worst < finest:
        return f"{costliest}; even the finest band matters."
    return f"{costliest}."


def _finding_on_confidence(bands: Bands, margin_drops: stats.Estimate) -> str:
    """Return the finding when no band clearly lowers accuracy. The log-odds show smaller effects."""
    score, lowest = bands.outcome.name, bands.accuracy.value.min()
    if not _any_is_clear(margin_drops):
        return f"No band's removal clearly lowered {score} (the lowest was {lowest:.0%}), or the model's confidence."
    worst = int(margin_drops.value.argmax())
    return (
        f"No band's removal clearly lowered {score} (the lowest was {lowest:.0%}); "
        f"confidence fell most without {bands.detail(worst, worst)}."
    )
