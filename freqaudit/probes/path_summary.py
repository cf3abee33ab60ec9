"""interpolation-spectrum's metrics, tables, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, SampleInfo, Section, Series, stats

_KINDS = {"within_class": "Within a class", "between_class": "Between classes"}
_VARIANTS = {"_mirrored": True, "": False}
_BINS = 20
_COLUMNS = ["id", "label", "class_name", "kind", "mirrored", "frequency", "share"]


def summarize_paths(rows: pd.DataFrame, threshold: float) -> Section:
    info = SampleInfo.of(rows)
    if rows.empty:
        rows = pd.DataFrame(columns=_COLUMNS).astype({"frequency": float, "share": float})
    rows = rows.assign(high=rows["share"].where(rows["frequency"] > threshold, 0))

    metrics: dict[str, Metric] = {}
    spectrum = pd.DataFrame({"frequency": np.maximum(np.arange(_BINS + 1) - 0.5, 0) / (2 * _BINS)})
    for suffix, mirrored in _VARIANTS.items():
        fractions = []
        for kind in _KINDS:
            paths = rows[(rows["kind"] == kind) & (rows["mirrored"] == mirrored)]
            if paths.empty:
                metrics[kind + suffix] = Metric.undefined(f"no {kind.replace('_', '-')} pair of different images", 0)
                continue
            fractions.append(stats.bootstrap(paths.groupby("id")["high"].sum(), seed=info.seed, bounds=(0, 1)))
            metrics[kind + suffix] = fractions[-1].metric()
            lines = paths[["frequency", "share"]].to_numpy()
            mean = stats.bootstrap(
                [_binned(lines[path]) for path in paths.groupby("id").indices.values()], seed=info.seed, bounds=(0, 1)
            )
            spectrum = spectrum.assign(**mean.columns(kind + suffix))
        metrics[f"separation{suffix}"] = (
            stats.difference(fractions[1], fractions[0]).metric()
            if len(fractions) == 2
            else Metric.undefined("needs pairs of both kinds", 0)
        )

    counts = [metrics[kind].n for kind in _KINDS]
    return Section(
        finding=_finding(metrics, info),
        method=(
            f"The softmax is sampled along straight paths between {counts[0]} pairs within a "
            f"{'class' if info.labelled else 'predicted class'} and {counts[1]} between classes. Roughness is the "
            f"share of its spectrum above {threshold:g} cycles a sample (Fridovich-Keil et al., 2022). Each path is "
            "followed by its mirror image, so that the jump from its end back to its start does not count."
        ),
        metrics=metrics,
        headlines=[
            Headline(metric=f"{kind}_mirrored", label=f"Roughness of paths {label.lower()}", unit="percent")
            for kind, label in _KINDS.items()
        ],
        figures=[] if rows.empty else [_figure(spectrum, threshold)],
        tables={"spectrum": spectrum, "classes": _class_table(rows)},
    )


def _binned(lines: stats.Floats) -> stats.Floats:
    """A path's share at the zero frequency, and in each of the equal bins above it.

    Paths differ in length, so each DFT line is spread over the frequencies nearest to it; counting whole
    lines would leave a short path's bins alternately full and empty.
    """
    frequency, share = lines[lines[:, 0].argsort()].T
    limits = np.r_[0, (frequency[1:-1] + frequency[2:]) / 2, 0.5]
    cumulative = np.interp(np.linspace(0, 0.5, _BINS + 1), limits, np.cumsum(share))
    return np.diff(cumulative, prepend=0)


def _finding(metrics: dict[str, Metric], info: SampleInfo) -> str:
    within, between, separation = (metrics[f"{name}_mirrored"] for name in (*_KINDS, "separation"))
    classes = "classes" if info.labelled else "predicted classes"
    if separation.value is None:
        missing = within if within.value is None else between
        return f"Paths within and between {classes} can't be compared, since the sample has {missing.reason}."
    opening = "As one image is blended into another"
    figures = f"roughness {between.value_text('percent')} against {within.value_text('percent')}"
    if separation.above(0) or separation.below(0):
        more = "more" if separation.above(0) else "less"
        return f"{opening}, the prediction changes {more} abruptly between {classes} than within one ({figures})."
    return (
        f"{opening}, this sample does not tell whether the prediction changes more abruptly between {classes} "
        f"than within one ({figures})."
    )


def _class_table(rows: pd.DataFrame) -> list[dict[str, object]]:
    table = []
    for (label, name), paths in rows[rows["kind"] == "within_class"].groupby(["label", "class_name"]):
        fractions = paths.groupby(["id", "mirrored"])["high"].sum().unstack()
        row = {"label": int(label), "class": name, "pairs": len(fractions)}
        for suffix, mirrored in _VARIANTS.items():
            mean = stats.bootstrap(fractions.xs(mirrored, axis=1), seed=SampleInfo.of(rows).seed, bounds=(0, 1))
            row |= {column: float(value) for column, value in mean.columns(f"within_class{suffix}").items()}
        table.append(row)
    return table


def _figure(spectrum: pd.DataFrame, threshold: float) -> Figure:
    def chart(suffix: str, title: str) -> Chart:
        columns = {kind + suffix: label for kind, label in _KINDS.items() if kind + suffix in spectrum}
        return Chart(
            table="spectrum",
            x="frequency",
            series=[Series.of(y, label) for y, label in columns.items()],
            title=title,
            x_label="Frequency along the path (cycles a sample)",
            y_label="Share of the spectrum",
            y_unit="percent",
            log_y=True,
            x_marks={"Threshold": threshold},
        )

    return Figure(
        name="spectra",
        caption=(
            "How fast the prediction changes as one image is blended into another. Roughness is the share to the "
            "right of the threshold, on mirrored paths. Shading shows 95% intervals."
        ),
        guide=(
            "These are frequencies of the prediction along a path, not of the images. A prediction that drifts "
            "smoothly puts its spectrum on the left, and one that jumps or wavers lifts the right. The vertical axis "
            "is logarithmic. Periodic paths count the jump from the last image back to the first as roughness, so "
            "go by the mirrored ones, and use the periodic to compare with the paper."
        ),
        panels=[chart("_mirrored", "Mirrored paths"), chart("", "Periodic paths, as published")],
    )
