"""interpolation-spectrum's metrics, tables, figure and finding."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, stats

KINDS = {"within_class": "Within a class", "between_class": "Between classes"}
_VARIANTS = {"_mirrored": True, "": False}
_BINS = 20
_COLUMNS = ["id", "label", "class_name", "kind", "mirrored", "frequency", "share"]
_CAPTION = (
    "How fast the prediction changes as one image fades into another. What lies to the right of the threshold counts "
    "as abrupt. Shading shows 95% intervals."
)
_GUIDE = (
    "These are frequencies of the prediction along a path, not of the images. A prediction that drifts "
    "smoothly puts its spectrum on the left, and one that jumps or wavers lifts the right. The vertical axis "
    "is logarithmic. Periodic paths count the jump from the last image back to the first as abrupt, so "
    "go by the mirrored ones, and use the periodic to compare with the paper."
)


def summarize_paths(rows: pd.DataFrame, threshold: float) -> Section:
    info = SampleInfo.of(rows)
    if rows.empty:
        rows = pd.DataFrame(columns=_COLUMNS).astype({"frequency": float, "share": float})
    rows = rows.assign(high=rows["share"].where(rows["frequency"] > threshold, 0))
    spectrum = pd.DataFrame({"frequency": np.maximum(np.arange(_BINS + 1) - 0.5, 0) / (2 * _BINS)})
    metrics, panels = {}, []
    for (suffix, mirrored), title in zip(
        _VARIANTS.items(), ("Mirrored paths", "Periodic paths, as published"), strict=True
    ):
        fractions, series = [], {}
        for kind, label in KINDS.items():
            paths, name = rows[(rows["kind"] == kind) & (rows["mirrored"] == mirrored)], kind + suffix
            metrics[name] = Metric.undefined("too few pairs of images", 0)
            if len(paths):
                fractions.append(info.bootstrap(paths.groupby("id")["high"].sum(), bounds=(0, 1)))
                metrics[name], series[name], lines = (
                    fractions[-1].metric(),
                    label,
                    paths[["frequency", "share"]].to_numpy(),
                )
                binned = [_binned(lines[path]) for path in paths.groupby("id").indices.values()]
                spectrum = spectrum.assign(**info.bootstrap(binned, bounds=(0, 1)).columns(name))
        one_kind = Metric.undefined("needs pairs of both kinds", 0)
        metrics[f"separation{suffix}"] = stats.difference(*fractions[::-1]).metric() if fractions[1:] else one_kind
        panels.append(Chart(
            table="spectrum", x="frequency", series=series, title=title, x_marks={"Threshold": threshold}, log_y=True,
            x_label="Frequency along the path (cycles a sample)", y_label="Share of the spectrum", y_unit="percent",
        ))  # fmt: skip
    labels = {
        f"{kind}_mirrored": f"Abrupt share of the prediction, fading {label.lower()}" for kind, label in KINDS.items()
    }
    return Section(
        finding=_finding(metrics, "classes" if info.labelled else "predicted classes", threshold),
        method=f"The softmax is sampled along straight paths between {metrics['within_class'].n} pairs within a "
        f"{'class' if info.labelled else 'predicted class'} and {metrics['between_class'].n} between classes. "
        f"Abrupt is the share of its spectrum above {threshold:g} cycles a sample (Fridovich-Keil et al., 2022). "
        "Each path is followed by its mirror image, so that the jump from its end back to its start does not count.",
        metrics=metrics,
        headlines=[Headline(metric=name, label=label, unit="percent") for name, label in labels.items()],
        figures=[] if rows.empty else [Figure(name="spectra", caption=_CAPTION, guide=_GUIDE, panels=panels)],
        tables={"spectrum": spectrum, "classes": list(_by_class(rows, info))},
    )


def _binned(lines: stats.Floats) -> stats.Floats:
    """A path's share at the zero frequency, and in each of the equal bins above it.

    Paths differ in length, so each DFT line is spread over the frequencies nearest to it; counting whole
    lines would leave a short path's bins alternately full and empty.
    """
    frequency, share = lines[lines[:, 0].argsort()].T
    limits = np.r_[0, (frequency[1:-1] + frequency[2:]) / 2, 0.5]
    return np.diff(np.interp(np.linspace(0, 0.5, _BINS + 1), limits, np.cumsum(share)), prepend=0)


def _finding(metrics: dict[str, Metric], classes: str, threshold: float) -> str:
    within, between, separation = (metrics[f"{name}_mirrored"] for name in (*KINDS, "separation"))
    places = {f"between {classes}": between, f"within {classes}": within}
    shares = [f"{own.value_text('percent')} {place}" for place, own in places.items() if own.value is not None]
    if not shares:
        return f"Not measured: it needs two pairs of different images within {classes}, and two between them."
    gap = "" if separation.value is None or separation.side(0, "less", "more") else ", which is no clear difference"
    return (
        f"As one image fades into another, the share of the prediction that changes abruptly (within about "
        f"{1 / threshold:.0f} small steps) is {' and '.join(shares)}{gap}."
    )


def _by_class(rows: pd.DataFrame, info: SampleInfo) -> Iterator[dict[str, object]]:
    for (label, name), paths in rows[rows["kind"] == "within_class"].groupby(["label", "class_name"]):
        fractions = paths.groupby(["id", "mirrored"])["high"].sum().unstack()
        row = {"label": int(label), "class": name, "pairs": len(fractions)}
        for suffix, mirrored in _VARIANTS.items():
            mean = info.bootstrap(fractions.xs(mirrored, axis=1), bounds=(0, 1))
            row |= {column: float(value) for column, value in mean.columns(f"within_class{suffix}").items()}
        yield row
