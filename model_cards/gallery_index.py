"""The gallery's README and its figures. Every number and claim in them is computed from the audits."""

import io
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from freqaudit_human_reference import people as observers
from freqaudit_human_reference.curves import FILTERS
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from freqaudit import stats
from freqaudit.probes.band_importance.bands import Bands

R18, R34, R50, TV, VGG, DENSE, MOBILE, EFFICIENT, CONVNEXT, DEIT, VIT, SIGLIP = CLASSIFIERS = (
    "timm/resnet18.a1_in1k",
    "timm/resnet34.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/resnet50.tv_in1k",
    "timm/vgg16.tv_in1k",
    "timm/densenet121.ra_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "timm/efficientnet_b0.ra_in1k",
    "timm/convnext_tiny.fb_in1k",
    "timm/deit_tiny_patch16_224.fb_in1k",
    "google/vit-base-patch16-224",
    "google/siglip-base-patch16-224",
)
BACKBONE = "facebook/dinov2-small"


class Column(NamedTuple):
    title: str
    probe: str
    metric: str
    unit: str = "percent"


COLUMNS = [
    Column("Clean accuracy", "", "accuracy"),
    Column("With JPEG 30", "image-quality", "accuracy_jpeg_30"),
    Column("With blur", "image-quality", "accuracy_blur_1"),
    Column("With noise", "image-quality", "accuracy_noise_10"),
    Column("Error with stripes", "fourier-sensitivity", "error_mid"),
    Column("Where it loses", "band-importance", "centroid", "number"),
    Column("Shape bias", "shape-bias", "shape_bias"),
    Column("Blur it bears", "human-filters", "low_pass_threshold", "number"),
]
QUESTIONS = {
    "Depth": (
        [(R34, R18), (R50, R34)],
        "These share a training recipe. ResNet-50 is also wider, with another kind of block.",
    ),
    "Recipe": ([(R50, TV)], "These share an architecture, but differ in how they were trained and in how they resize."),
    "Architecture": (
        [(VGG, TV), (DENSE, TV), (CONVNEXT, R50), (DEIT, R18), (VIT, R50)],
        "These also differ in size, recipe and resizing, and the ViT was first trained on ImageNet-21k. So a "
        "difference is between two checkpoints, and need not hold for their families.",
    ),
}
THIRDS = np.eye(3)[[0, 0, 0, 1, 1, 1, 1, 2, 2, 2]]
TEMPLATE = Path(__file__).with_name("README.template")
BLUE, ORANGE = "#0072B2", "#D55E00"


def short(model):
    return model.rpartition("/")[2]


def joined(words):
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


class Gallery:
    def __init__(self, audits, people):
        self.audits, self.people, self.names = audits, people, list(audits.reports)

    def metric(self, name, column):
        return self._comparison(column).metrics(name, column.probe)[column.metric]

    def gap(self, name, other, column, level):
        return self._comparison(column).difference(name, other, column.probe, column.metric, level)

    def median(self, column):
        return float(np.median([self.metric(name, column).value for name in self.names]))

    def filters(self, name):
        return self.people.reports[name].results.probes["human-filters"]

    def of_people(self, column):
        theirs = np.array([[row["people"] for row in self.filters(self.names[0]).tables["low_pass"]]])
        return {"shape-bias": observers.SHAPE_BIAS, "human-filters": FILTERS[0].threshold(theirs)[0]}.get(column.probe)

    def _comparison(self, column):
        return self.people if column.probe in self.people.probes else self.audits


def text(value, column):
    if value is None:
        return ""
    return f"{value:.0%}" if column.unit == "percent" else f"{value:.2f}" if value < 1 else f"{value:.1f}"


def table(gallery):
    def cell(name, column):
        shown = text(gallery.metric(name, column).value, column)
        return f"[{shown}]({name}/people/section.md)" if column.probe in gallery.people.probes else shown

    rows = [["Model", *(column.title for column in COLUMNS)], [":--", *["--:"] * len(COLUMNS)]]
    rows += [[f"[{name}]({name}/section.md)", *(cell(name, column) for column in COLUMNS)] for name in gallery.names]
    rows += [["**Median**", *(f"**{text(gallery.median(column), column)}**" for column in COLUMNS)]]
    rows += [["People", *(text(gallery.of_people(column), column) for column in COLUMNS)]]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def outliers(gallery, column):
    ranked = sorted(gallery.names, key=lambda name: gallery.metric(name, column).value)
    middle, level = ranked[len(ranked) // 2], stats.simultaneous(len(ranked) - 1)
    gaps = {name: gallery.gap(name, middle, column, level).metric for name in ranked if name != middle}
    above, below = (
        [name for name, gap in gaps.items() if gap.side(0, "below", "above") == own] for own in ("above", "below")
    )
    sides = [f"{word}: {', '.join(names)}." for word, names in (("Higher", above[::-1]), ("Lower", below)) if names]
    return f"- **{column.title}.** {' '.join(sides) or 'None.'}"


def beside_people(gallery):
    shape, blur = COLUMNS[-2:]
    lowest = observers.SHAPE_BIAS_RANGE[0]
    fewer = sum(gallery.metric(name, shape).below(lowest) for name in gallery.names)
    weaker = sum(gallery.metric(name, blur).below(gallery.of_people(blur)) for name in gallery.names)
    return (
        f"Of the 12 classifiers, {fewer} clearly choose the shape less often than any observer did, and {weaker} "
        "clearly bear less blur than people, who saw other photos."
    )


def answer(gallery, model, other):
    clear = []
    for column in COLUMNS:
        gap = gallery.gap(short(model), short(other), column, stats.simultaneous(len(COLUMNS)))
        unit = "points" if column.unit == "percent" else column.unit
        shown = f"{'+' * (gap.metric.value > 0)}{gap.metric.value_text(unit)} ({gap.metric.interval_text(unit)})"
        clear += [f"{column.title[0].lower()}{column.title[1:]} {shown}"] * gap.is_clear
    return f"- {short(model)} minus {short(other)}: {'; '.join(clear) or 'nothing can be told apart'}."


def rise_and_fall(report):
    """Each group's ratio is its total drop over its total mean squared error."""
    bands = Bands(report.rows["robust-ratio"])
    values = np.stack([bands.lost @ THIRDS, bands["mse"] @ THIRDS], axis=1)
    extremes = [np.stack([sign * flip, values[:, 1].mean(axis=0)]) for flip in np.eye(3) for sign in (1, -1)]

    def from_the_middle(means):
        ratios = means[:, 0] / means[:, 1]
        return ratios[:, [1]] - ratios[:, [0, 2]]

    return stats.bootstrap(values, from_the_middle, seed=0, extremes=extremes).low > 0


def sheet(rows, columns, height, **sharing):
    figure = Figure(figsize=(10, height), dpi=150, layout="constrained")
    panels = figure.subplots(rows, columns, **sharing).ravel()
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=8)
    return figure, panels


def measures_figure(gallery):
    figure, panels = sheet(2, len(COLUMNS) // 2, 6, sharey=True)
    for axes, column in zip(panels, COLUMNS, strict=True):
        value, low, high = np.array(
            [[m.value, m.low, m.high] for m in (gallery.metric(n, column) for n in gallery.names)]
        ).T
        axes.axvline(gallery.median(column), color="#999999", linewidth=1, label="Median")
        if theirs := gallery.of_people(column):
            axes.axvline(theirs, color=ORANGE, linestyle="--", label="People")
        axes.hlines(gallery.names, low, high, color=BLUE)
        axes.plot(value, gallery.names, "o", color=BLUE, markersize=4, label="Model, with its 95% interval")
        axes.set_title(column.title, loc="left", size=10, weight="bold")
        if column.unit == "percent":
            axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    axes.invert_yaxis()
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    return figure


def people_figure(gallery):
    figure, panels = sheet(1, 2, 3.4, sharey=True)
    for axes, kind in zip(panels, FILTERS, strict=True):
        for name in gallery.names:
            curve = pd.DataFrame(gallery.filters(name).tables[kind.name])
            (model,) = axes.plot(curve["label"], curve["accuracy"], color=BLUE, alpha=0.45, linewidth=1)
        axes.fill_between(
            curve["label"], curve["people_low"], curve["people_high"], color=ORANGE, alpha=0.15, linewidth=0
        )
        (theirs,) = axes.plot(curve["label"], curve["people"], color=ORANGE, linewidth=2.5)
        axes.set_title(kind.title, loc="left", size=10, weight="bold")
        axes.set_xlabel("σ in pixels, harsher to the right")
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].set_ylabel("Accuracy, among 16 categories")
    labels = ["Each model", "People, with the range of six observers over all categories"]
    figure.legend([model, theirs], labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def ratios_figure(gallery):
    figure, panels = sheet(3, 4, 6, sharex=True, sharey=True)
    for axes, name in zip(panels, gallery.names, strict=True):
        bands = pd.DataFrame(gallery.audits.reports[name].results.probes["robust-ratio"].tables["bands"])
        axes.fill_between(bands["pixels"], bands["ratio_low"], bands["ratio_high"], color=BLUE, alpha=0.2, linewidth=0)
        axes.plot(bands["pixels"], bands["ratio"], color=BLUE, marker="o", markersize=3)
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set_title(name, loc="left", size=7.5, weight="bold")
        axes.tick_params("x", labelrotation=90)
    figure.supxlabel("Size of the detail removed (pixels), with 95% intervals", size=10)
    figure.supylabel("Accuracy lost / mean squared error", size=10)
    return figure


def index_files(audits, people, backbone):
    gallery, shifts = Gallery(audits, people), backbone.results.probes["image-quality"].metrics
    signs = {name: rise_and_fall(report) for name, report in audits.reports.items()}
    peaked, filtered = [name for name in signs if signs[name].all()], people.first.rows["human-filters"]
    changes = {"jpeg_30": "that JPEG", "blur_1": "that blur", "noise_10": "that noise"}
    page = TEMPLATE.read_text().format(
        images=audits.first.results.dataset.images,
        table=table(gallery),
        filtered=filtered["id"].nunique(),
        categories=joined([f"{name}s" for name in sorted(set(filtered["category"]))]),
        backbone=short(BACKBONE),
        shifts=joined([f"{shifts[f'shift_{name}'].value:.0%} with {words}" for name, words in changes.items()]),
        outliers="\n".join(outliers(gallery, column) for column in COLUMNS),
        beside_people=beside_people(gallery),
        answers="\n".join(
            "\n".join([f"**{question}.** {context}", "", *(answer(gallery, *pair) for pair in pairs), ""])
            for question, (pairs, context) in QUESTIONS.items()
        ),
        rises=sum(own[0] for own in signs.values()),
        peaks=f"the fall too for {joined(peaked)}" if peaked else "the fall for none",
    )
    files = {"README.md": page.encode()}
    for name, draw in (("measures", measures_figure), ("people", people_figure), ("ratios", ratios_figure)):
        draw(gallery).savefig(png := io.BytesIO(), format="png")
        files[f"figures/{name}.png"] = png.getvalue()
    return files
