"""band-importance's metrics, tables, figure and finding."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit import Chart, Figure, Headline, Metric, Section, Series, stats
from freqaudit.probes.bands import NO_DROP, RADIUS_LABEL, BandRows
from freqaudit.stats import Floats

_WITH_MIDDLE = {"lower": "low_and_middle_share", "higher": "middle_and_high_share"}
_GUIDE = (
    "Each position is one band of frequencies, taken out of every image while the rest stay. A frequency of 10 cycles "
    "per image is a pattern that repeats 10 times across it. By default the bands hold equal energy, so the fine ones "
    "are wide. An interval that includes zero means that this sample shows no cost. Confidence is the log-odds of "
    "the right class: it also falls for images that stay right, so it shows smaller effects."
)


def summarize_bands(rows: BandRows, method: str, *, keep: bool) -> Section:
    score = rows.info.score
    table = rows.bands.assign(
        **stats.rate(rows.correct).columns("accuracy"),
        **stats.drop(rows.clean, rows.correct).columns("drop"),
        **stats.bootstrap(rows.margin_drop, seed=rows.info.seed).columns("margin_drop"),
    )
    tables = {"bands": table, "classes": _class_table(rows)}
    if keep:
        return _kept_section(rows, method, tables)

    joint_margins = stats.bootstrap(rows.margin_drop, seed=rows.info.seed, level=rows.joint_level)
    n, count = rows.correct.shape
    ranks = np.linspace(0, 1, count)
    # One more image lost in the lowest or the highest band alone would move these summaries most.
    extremes = [np.eye(count)[0], np.eye(count)[-1]]
    metrics = {
        "max_drop": rows.joint_drops.maximum(),
        "centroid": Metric.undefined(NO_DROP, n),
        "high_share": Metric.undefined(NO_DROP, n),
        "margin_centroid": Metric.undefined("no band's fall in log-odds differs from zero", n),
    }
    if rows.any_drop:
        metrics["centroid"] = _weighted_by_drop(ranks, rows.lost, rows.info.seed, extremes)
        metrics["high_share"] = _weighted_by_drop(rows.upper_half, rows.lost, rows.info.seed, extremes)
    if count % 2:  # A finding can't name half of a band, so it gives one of these.
        for half, name in _WITH_MIDDLE.items():
            members = _members(rows, half).astype(float)
            share = _weighted_by_drop(members, rows.lost, rows.info.seed, extremes) if rows.any_drop else None
            metrics[name] = share or Metric.undefined(NO_DROP, n)
    if (joint_margins.low > 0).any():
        metrics["margin_centroid"] = _weighted_by_drop(ranks, rows.margin_drop, rows.info.seed, [])

    centre = "centroid" if rows.any_drop else "margin_centroid"
    lost = score if rows.any_drop else "confidence"
    headlines = [
        Headline(metric="max_drop", label=f"Largest {score} drop from removing one band (points)", unit="points"),
        Headline(metric=centre, label=f"Centre of the {lost} lost (0 = lowest band, 1 = highest)"),
    ]
    panels = [
        _chart("drop", f"{score.capitalize()} lost", "Drop (percentage points)").model_copy(
            update={"y_unit": "points"}
        ),
        _chart("margin_drop", "Confidence lost", "Fall in log-odds"),
    ]
    caption = (
        "What removing each band of frequencies costs, from coarse (left) to fine (right). "
        "Taller bars mark bands that the model depends on more. Black lines are 95% intervals."
    )
    return Section(
        finding=_finding(rows, metrics),
        method=method,
        metrics=metrics,
        headlines=headlines,
        figures=[Figure(name="drops", caption=caption, panels=[*panels], guide=_GUIDE)],
        tables=tables,
    )


def _weighted_by_drop(positions: Floats, drops: Floats, seed: int, extremes: list[Floats]) -> Metric:
    """The mean of the bands' `positions`, weighted by their mean drops floored at zero."""

    # Flooring turns noise into weight, in the estimate and again in each draw. The unfloored draws have no
    # such bias, so the interval spans both.
    def both(means: Floats) -> Floats:
        weights = np.stack([np.maximum(means, 0), means - np.minimum(drops.mean(axis=0), 0)], axis=1)
        return np.asarray(weights @ positions / np.maximum(weights.sum(axis=2), 1e-12))

    estimate = stats.bootstrap(drops, both, seed=seed, extremes=extremes, bounds=(0, 1))
    return estimate.spanning(estimate.value[0])


def _finding(rows: BandRows, metrics: dict[str, Metric]) -> str:
    score = rows.info.score
    if rows.any_drop:
        share, largest = metrics["high_share"], metrics["max_drop"]
        worst = f"the largest drop, {largest.value_text('points')} points, came from removing "
        worst += f"{rows.radii(int(rows.joint_drops.value.argmax()))} cycles per image"
        if half := _half(share):
            part = share.value if half == "higher" else 1 - (share.value or 0)
            members = np.flatnonzero(_members(rows, half))
            radii = f"({rows.radii(members[0], members[-1])} cycles per image)"
            named = f"that half of the bands {radii} accounts for {part:.0%}"
            if whole := metrics.get(_WITH_MIDDLE[half]):
                named = f"{len(members)} of the {len(rows.bands)} bands {radii} account for {whole.value:.0%}"
            return f"The model depends mostly on {half} frequencies: {named} of the {score} lost, and {worst}."
        return (
            f"Removing a band lowers {score}, but this sample does not tell whether the lower or the higher "
            f"bands matter more; {worst}."
        )
    steady = f"No single band's removal measurably lowers {score}"
    if metrics["margin_centroid"].value is None:
        return f"{steady} or confidence on this sample."
    if half := _half(metrics["margin_centroid"]):
        return f"{steady}, but confidence falls, with the loss centred on the {half} frequencies."
    return f"{steady}; confidence falls, but not clearly more for the lower or the higher frequencies."


def _members(rows: BandRows, half: str) -> NDArray[np.bool_]:
    """Of an odd number of bands, each half has the middle one."""
    return rows.upper_half > 0 if half == "higher" else rows.upper_half < 1


def _half(position: Metric) -> str | None:
    return "higher" if position.above(0.5) else "lower" if position.below(0.5) else None


def _kept_section(rows: BandRows, method: str, tables: dict[str, pd.DataFrame]) -> Section:
    score, joint = rows.info.score, stats.rate(rows.correct, rows.joint_level)
    best = joint.maximum()
    undefined = Metric.undefined("defined for removed bands, not kept ones", joint.n)
    chart = _chart("accuracy", f"{score.capitalize()} with one band alone", score.capitalize())
    chart = chart.model_copy(update={"x_label": "Band kept (cycles per image)", "y_unit": "percent"})
    caption = "What the model gets right from one band of frequencies alone. Black lines are 95% intervals."
    return Section(
        finding=(
            f"With only one band kept, the best {score} on this sample is {best.value_text('percent')} "
            f"({best.interval_text('percent')}), at {rows.radii(int(joint.value.argmax()))} cycles per image."
        ),
        method=method,
        metrics={"max_accuracy": best} | dict.fromkeys(("centroid", "high_share", "margin_centroid"), undefined),
        headlines=[Headline(metric="max_accuracy", label=f"Best {score} from one band alone", unit="percent")],
        figures=[Figure(name="kept", caption=caption, panels=[chart])],
        tables=tables,
    )


def _chart(column: str, title: str, y_label: str) -> Chart:
    series = [Series.of(column)]
    return Chart(
        table="bands", x="band", ticks="radii", style="bars", series=series, title=title,
        x_label=RADIUS_LABEL, y_label=y_label,
    )  # fmt: skip


def _class_table(rows: BandRows) -> pd.DataFrame:
    parts = []
    for (label, name), members in rows.images.groupby(["label", "class_name"]).indices.items():
        drops = stats.drop(rows.clean[members], rows.correct[members]).columns("drop")
        about = {"label": label, "class": name, "images": len(members), "band": rows.bands["band"]}
        parts.append(pd.DataFrame(about | drops))
    return pd.concat(parts)
