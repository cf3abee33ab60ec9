"""critical-band's metrics, table, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, Section, stats
from freqaudit.stats import Floats
from freqaudit_critical_band import thresholds
from freqaudit_critical_band.thresholds import REFERENCE, STRONGEST, fit_gaussian, sensitivity

_FULL_WIDTH = 2.355
_FITTED = ("bandwidth", "centre", "peak_sensitivity")
_METHOD = (
    "Grey images at a fifth of their contrast get Gaussian noise within one octave, unclipped. A threshold is the "
    "deviation, sought between 0.002 and 0.32, that takes the result halfway to chance. A Gaussian is fitted to "
    "log2(0.32 / threshold) over the octaves (Subramanian et al., 2023)."
)
_GUIDE = (
    "Noise masks the frequencies that a model reads, so the hump on the left is the band it relies on. One "
    "step up means that half the noise is enough. The width is measured at half of the hump's height above "
    "zero, so a model that any noise harms gets a wide band. Compare widths only on the same task."
)
_HEADLINES = [
    Headline(metric="centre", label="Centre of the critical band (cycles)"),
    Headline(metric="bandwidth", label="Width of the critical band (octaves)"),
]


def summarize_search(rows: pd.DataFrame) -> Section:
    by_image = RowsByImage(rows.sort_values(["centre", "deviation"]), "centre", "deviation")
    info, correct, (centre, level) = (
        by_image.info,
        by_image["correct"],
        by_image.levels[["centre", "deviation"]].to_numpy().T,
    )
    centres, chance = np.unique(centre)[1:], 1 / info.classes
    metrics = {"noise_free_accuracy": stats.rate(correct[:, 0]).metric()}
    if not metrics["noise_free_accuracy"].above(chance):
        cause = f"{info.score} on faint grey images does not differ from chance"
        metrics |= dict.fromkeys(_FITTED, Metric.undefined(cause, len(correct)))
        return Section(finding=f"No threshold can be found, since {cause}.", method=_METHOD, metrics=metrics)

    def statistics(means: Floats) -> Floats:
        target = (means[:, 0] + chance) / 2
        heights = np.column_stack([sensitivity(level[centre == c], means[:, centre == c], target) for c in centres])
        peak, middle, sigma = fit_gaussian(np.log2(centres), heights)
        fitted = [_FULL_WIDTH * sigma, 2**middle, REFERENCE / STRONGEST * 2 ** np.minimum(peak, 50)]
        return np.column_stack([heights, means[:, level == REFERENCE] / means[:, :1], *fitted])

    # An image that any noise makes wrong, and one that none does.
    extremes = [centre == 0, np.ones(len(centre))]
    found, count = info.bootstrap(correct, statistics, extremes=extremes, bounds=(0, np.inf)), len(centres)
    heights, fit = found[:count], found[2 * count :]
    where = np.select(
        [heights.value < 1e-9, heights.value > thresholds.MOST_SENSITIVE - 1e-9], ["above", "below"], "within"
    )
    reason = _unidentified(where, fit, centres)
    metrics |= {name: Metric.undefined(reason, found.n) if reason else fit.metric(i) for i, name in enumerate(_FITTED)}
    table = {"centre": centres, "octave": np.log2(centres), "label": [f"{c:.3g}" for c in centres], "range": where}
    table |= {"threshold": np.where(where == "within", STRONGEST / 2**heights.value, np.nan)}
    table |= heights.columns("sensitivity") | found[count : 2 * count].columns("relative_accuracy")
    outside = {side: ", ".join(f"{c:.3g}" for c in centres[where == side]) for side in ("above", "below")}
    remarks = (f" The threshold lies {side} that range at {at} cycles." for side, at in outside.items() if at)
    chart = Chart(
        table="octaves", x="octave", ticks="label", series="sensitivity", title="Sensitivity to noise",
        x_label="Centre of the noise (cycles per image)", y_label="log2(0.32 / threshold)",
    )  # fmt: skip
    panels = [chart, chart.showing("relative_accuracy", "At a deviation of 0.02", f"Relative {info.score}")]
    caption = (
        f"Left: how faint a noise in each octave takes {info.score} halfway to chance; 0 means that even the strongest "
        "did not. Right: what is left at one faint strength. With 95% intervals."
    )
    return Section(
        finding=_finding(metrics, reason),
        method=_METHOD + "".join(remarks),
        metrics=metrics,
        headlines=_HEADLINES,
        tables={"octaves": pd.DataFrame(table)},
        figures=[Figure(name="octaves", caption=caption, panels=panels, guide=_GUIDE)],
    )


def _unidentified(where: Floats, fit: stats.Estimate, centres: Floats) -> str | None:
    width, centre = fit.metric(0), fit.metric(1)
    if (where == "below").any():
        return "even the faintest noise is past an octave's threshold"
    if (where == "within").sum() < 3:
        return "fewer than three octaves have a threshold"
    if not (centre.above(centres[0]) and centre.below(centres[-1])):
        return "the peak may lie outside the octaves"
    if not (
        width.above(1.01 * _FULL_WIDTH * thresholds.NARROWEST) and width.below(0.99 * _FULL_WIDTH * thresholds.WIDEST)
    ):
        return "the thresholds do not settle the width"
    return None


def _finding(metrics: dict[str, Metric], reason: str | None) -> str:
    if reason:
        return f"This sample does not identify a critical band, since {reason}."
    centre, width = metrics["centre"], metrics["bandwidth"]
    return (
        f"Noise does most harm around {centre.value_text()} cycles per image, in a band that is {width.value_text()} "
        f"octaves wide ({width.interval_text()})."
    )
