"""interpolation-spectrum's metrics, tables, figure and finding."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, stats

KINDS = {"within_class": "Within a class", "between_class": "Between classes"}
_PANELS = {"_mirrored": "Mirrored paths", "": "Periodic paths, as published"}
_BINS = 20
_COLUMNS = ["id", "label", "class_name", "kind", "points", "mirrored", "frequency", "share"]
_CAPTION = (
    "How fast the prediction changes as one image fades into another. What lies to the right of the threshold counts "
    "as abrupt. Shading shows 95% intervals."
)
_GUIDE = (
    "These are frequencies of the prediction along a path, not of the images. A prediction that drifts "
    "smoothly puts its spectrum on the left, and one that jumps or wavers lifts the right. The vertical axis "
    "is logarithmic. Periodic paths count the jump from the last image back to the first as abrupt, so "
    "go by the mirrored ones. To compare with published values, use the metrics that end in one_sided."
)


def summarize_paths(rows: pd.DataFrame, threshold: float) -> Section:
    info = SampleInfo.of(rows)
    if rows.empty:
        rows = pd.DataFrame(columns=_COLUMNS).astype(
            {"points": int, "mirrored": bool, "frequency": float, "share": float}
        )
    metrics, fractions = {}, {kind: high_fractions(rows[rows["kind"] == kind], threshold) for kind in KINDS}
    for suffix in fractions["within_class"]:
        means = {kind: info.bootstrap(own[suffix], bounds=(0, 1)) for kind, own in fractions.items() if len(own)}
        for kind in KINDS:
            metrics[kind + suffix] = (
                means[kind].metric() if kind in means else Metric.undefined("too few pairs of images", 0)
            )
        metrics[f"separation{suffix}"] = (
            stats.difference(means["between_class"], means["within_class"]).metric()
            if len(means) == len(KINDS)
            else Metric.undefined("needs pairs of both kinds", 0)
        )
    spectrum, panels = _spectra(rows, threshold, info)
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
        tables={"spectrum": spectrum, "classes": list(_by_class(rows, fractions["within_class"], info))},
    )


def high_fractions(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Of paths of one kind: a row for each, by its id, and a column for each variant, by its metrics' suffix."""
    high = rows["share"].where(rows["frequency"] > threshold, 0)
    is_mirrored, points = rows["mirrored"], rows["points"]
    # The authors' code counts each line once, starts at a share of the lines, and leaves the last out of the high ones.
    line, lines = (rows["frequency"] * points).round(), points // 2 + 1
    once = rows["share"].where((line == 0) | (2 * line == points), rows["share"] / 2)
    once_high = once.where((line >= np.ceil((2 * threshold * lines).round(9))) & (line < lines - 1), 0)

    def by_path(shares: pd.Series, chosen: pd.Series) -> pd.Series:
        return shares[chosen].groupby(rows["id"][chosen]).sum()

    one_sided = by_path(once_high, ~is_mirrored) / by_path(once, ~is_mirrored)
    return pd.DataFrame(
        {"_mirrored": by_path(high, is_mirrored), "": by_path(high, ~is_mirrored), "_one_sided": one_sided}
    )


def _spectra(rows: pd.DataFrame, threshold: float, info: SampleInfo) -> tuple[pd.DataFrame, list[Chart]]:
    spectrum = pd.DataFrame({"frequency": np.maximum(np.arange(_BINS + 1) - 0.5, 0) / (2 * _BINS)})
    panels = []
    for suffix, title in _PANELS.items():
        series = {}
        for kind, label in KINDS.items():
            paths = rows[(rows["kind"] == kind) & (rows["mirrored"] == (suffix == "_mirrored"))]
            if len(paths):
                series[kind + suffix], lines = label, paths[["frequency", "share"]].to_numpy()
                binned = [_binned(lines[path]) for path in paths.groupby("id").indices.values()]
                spectrum = spectrum.assign(**info.bootstrap(binned, bounds=(0, 1)).columns(kind + suffix))
        panels.append(Chart(
            table="spectrum", x="frequency", series=series, title=title, x_marks={"Threshold": threshold}, log_y=True,
            x_label="Frequency along the path (cycles a sample)", y_label="Share of the spectrum", y_unit="percent",
        ))  # fmt: skip
    return spectrum, panels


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


def _by_class(rows: pd.DataFrame, fractions: pd.DataFrame, info: SampleInfo) -> Iterator[dict[str, object]]:
    for (label, name), paths in rows[rows["kind"] == "within_class"].groupby(["label", "class_name"]):
        own = fractions[fractions.index.isin(paths["id"])]
        row = {"label": int(label), "class": name, "pairs": len(own)}
        for suffix, values in own.items():
            mean = info.bootstrap(values, bounds=(0, 1))
            row |= {column: float(value) for column, value in mean.columns(f"within_class{suffix}").items()}
        yield row
