"""interpolation-spectrum's metrics, tables, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, stats

KINDS = {"within_class": "Within a class", "between_class": "Between classes"}
_BINS = 20
_COLUMNS = ["id", "label", "class_name", "kind", "points", "mirrored", "frequency", "share"]
_COLUMN_TYPES = {"points": int, "mirrored": bool, "frequency": float, "share": float}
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
    """Return the section on the share of each kind of path's spectrum that lies above `threshold`."""
    info = SampleInfo.of(rows)
    if rows.empty:
        rows = pd.DataFrame(columns=_COLUMNS).astype(_COLUMN_TYPES)
    fractions = {kind: high_fractions(rows[rows["kind"] == kind], threshold) for kind in KINDS}
    metrics: dict[str, Metric] = {}
    for suffix in fractions["within_class"].columns:
        metrics |= _metrics_of_variant(fractions, suffix, info)

    spectrum = _spectrum_table(rows, info)
    figures = []
    if not rows.empty:
        panels = [
            _spectrum_chart(spectrum, suffix="_mirrored", title="Mirrored paths", threshold=threshold),
            _spectrum_chart(spectrum, suffix="", title="Periodic paths, as published", threshold=threshold),
        ]
        figures.append(Figure(name="spectra", caption=_CAPTION, guide=_GUIDE, panels=panels))
    headlines = [
        Headline(
            metric=f"{kind}_mirrored", label=f"Abrupt share of the prediction, fading {label.lower()}", unit="percent"
        )
        for kind, label in KINDS.items()
    ]
    return Section(
        finding=_finding(metrics, "classes" if info.labelled else "predicted classes", threshold),
        method=f"The softmax is sampled along straight paths between {metrics['within_class'].n} pairs within a "
        f"{'class' if info.labelled else 'predicted class'} and {metrics['between_class'].n} between classes. "
        f"Abrupt is the share of its spectrum above {threshold:g} cycles a sample (Fridovich-Keil et al., 2022). "
        "Each path is followed by its mirror image, so that the jump from its end back to its start does not count.",
        metrics=metrics,
        headlines=headlines,
        figures=figures,
        tables={"spectrum": spectrum, "classes": _class_table(rows, fractions["within_class"], info)},
    )


def high_fractions(rows: pd.DataFrame, threshold: float) -> pd.DataFrame:
    """Return the share of each path's spectrum that lies above `threshold`, from the rows of one kind of path.

    The result has a row for each path, by its id, and a column for each variant, by its metrics' suffix.
    """
    mirrored, periodic = rows[rows["mirrored"]], rows[~rows["mirrored"]]
    return pd.DataFrame(
        {
            "_mirrored": _two_sided_fractions(mirrored, threshold),
            "": _two_sided_fractions(periodic, threshold),
            "_one_sided": _one_sided_fractions(periodic, threshold),
        }
    )


def _two_sided_fractions(rows: pd.DataFrame, threshold: float) -> pd.Series:
    """Return each path's total share at frequencies above `threshold`."""
    high_shares = rows["share"].where(rows["frequency"] > threshold, 0)
    return high_shares.groupby(rows["id"]).sum()


def _one_sided_fractions(rows: pd.DataFrame, threshold: float) -> pd.Series:
    """Return each path's high fraction as the code of Fridovich-Keil et al. (2022) computes it.

    That counts each line of the DFT once. Of the B = ⌊points / 2⌋ + 1 lines, numbered from 0, the high ones run from
    ⌈2 × threshold × B⌉ to the last but one.
    """
    points = rows["points"]
    line = (rows["frequency"] * points).round()
    line_count = points // 2 + 1
    has_no_negative_twin = (line == 0) | (2 * line == points)
    shares = rows["share"].where(has_no_negative_twin, rows["share"] / 2)
    first_high_line = np.ceil((2 * threshold * line_count).round(9))
    high_shares = shares.where((line >= first_high_line) & (line < line_count - 1), 0)
    return high_shares.groupby(rows["id"]).sum() / shares.groupby(rows["id"]).sum()


def _metrics_of_variant(fractions: dict[str, pd.DataFrame], suffix: str, info: SampleInfo) -> dict[str, Metric]:
    """Return the mean high fraction of each kind of path, and their difference, for the variant with this suffix."""
    metrics = {}
    means = {}
    for kind, paths in fractions.items():
        if paths.empty:
            metrics[kind + suffix] = Metric.undefined("too few pairs of images", 0)
        else:
            means[kind] = info.bootstrap(paths[suffix], bounds=(0, 1))
            metrics[kind + suffix] = means[kind].metric()
    if len(means) == len(KINDS):
        separation = stats.difference(means["between_class"], means["within_class"]).metric()
    else:
        separation = Metric.undefined("needs pairs of both kinds", 0)
    return metrics | {f"separation{suffix}": separation}


def _spectrum_table(rows: pd.DataFrame, info: SampleInfo) -> pd.DataFrame:
    """Return the mean spectrum of each kind of path that was walked, mirrored and periodic, with a row for each bin."""
    zero_and_bin_centres = np.maximum(np.arange(_BINS + 1) - 0.5, 0) / (2 * _BINS)
    table = pd.DataFrame({"frequency": zero_and_bin_centres})
    for suffix, mirrored in (("_mirrored", True), ("", False)):
        for kind in KINDS:
            paths = rows[(rows["kind"] == kind) & (rows["mirrored"] == mirrored)]
            if not paths.empty:
                lines = paths[["frequency", "share"]].to_numpy()
                binned = [_binned(lines[path]) for path in paths.groupby("id").indices.values()]
                table = table.assign(**info.bootstrap(binned, bounds=(0, 1)).columns(kind + suffix))
    return table


def _spectrum_chart(spectrum: pd.DataFrame, *, suffix: str, title: str, threshold: float) -> Chart:
    """Return a chart of the variant with this suffix, with a curve for each kind of path that `spectrum` has."""
    return Chart(
        table="spectrum",
        x="frequency",
        series={kind + suffix: label for kind, label in KINDS.items() if kind + suffix in spectrum},
        title=title,
        x_label="Frequency along the path (cycles a sample)",
        x_marks={"Threshold": threshold},
        y_label="Share of the spectrum",
        y_unit="percent",
        log_y=True,
    )


def _binned(lines: stats.Floats) -> stats.Floats:
    """Return a path's share at the zero frequency and in each equal bin above it, from rows of (frequency, share).

    Paths differ in length, so each DFT line is spread over the frequencies nearest to it; counting whole
    lines would leave a short path's bins alternately full and empty.
    """
    frequency, share = lines[lines[:, 0].argsort()].T
    # The zero frequency's share lies at 0 itself. Each other line reaches halfway to the next, and the last to 0.5.
    line_ends = np.r_[0, (frequency[1:-1] + frequency[2:]) / 2, 0.5]
    bin_ends = np.linspace(0, 0.5, _BINS + 1)
    share_up_to_bin_ends = np.interp(bin_ends, line_ends, np.cumsum(share))
    return np.diff(share_up_to_bin_ends, prepend=0)


def _finding(metrics: dict[str, Metric], classes: str, threshold: float) -> str:
    """Return the finding, on the mirrored paths. `classes` is the word for what the pairs were drawn by."""
    shares = []
    for place, kind in (("between", "between_class"), ("within", "within_class")):
        share = metrics[f"{kind}_mirrored"]
        if share.value is not None:
            shares.append(f"{share.value_text('percent')} {place} {classes}")
    if not shares:
        return f"Not measured: it needs two pairs of different images within {classes}, and two between them."
    statement = (
        f"As one image fades into another, the share of the prediction that changes abruptly (within about "
        f"{1 / threshold:.0f} small steps) is {' and '.join(shares)}"
    )
    separation = metrics["separation_mirrored"]
    if separation.value is None or separation.above(0) or separation.below(0):
        return f"{statement}."
    return f"{statement}, which is no clear difference."


def _class_table(rows: pd.DataFrame, fractions: pd.DataFrame, info: SampleInfo) -> list[dict[str, object]]:
    """Return a row for each class, with the mean of `fractions` over the paths within it."""
    table = []
    for (label, name), paths in rows[rows["kind"] == "within_class"].groupby(["label", "class_name"]):
        fractions_of_class = fractions[fractions.index.isin(paths["id"])]
        row = {"label": int(label), "class": name, "pairs": len(fractions_of_class)}
        for suffix, values in fractions_of_class.items():
            mean = info.bootstrap(values, bounds=(0, 1))
            row |= {column: float(value) for column, value in mean.columns(f"within_class{suffix}").items()}
        table.append(row)
    return table
