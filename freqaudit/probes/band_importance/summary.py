"""band-importance's metrics, tables, figure and finding."""

from collections import defaultdict
from itertools import starmap

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Grid, Headline, Metric, RowsByImage, SampleInfo, Section, fourier, stats
from freqaudit.stats import Floats

NO_DROP = "no band's drop differs from zero"
_FEWEST_IN_A_CLASS, _MOST_CLASSES = 5, 20
_CENTRE = "Where the {} is lost, from 0 (all in the coarsest band) to 1 (all in the finest)"
_GUIDE = (
    "Each bar is one band of frequencies, taken out of every image while the rest stay. The sizes are the distance "
    "between that band's stripes; diagonal ones are up to 1.4 times as far apart. By default the bands hold equal "
    "energy. An interval that includes zero means that this sample shows no cost. Confidence is the log-odds of "
    "the right class: it also falls for images that stay right, so it shows smaller effects."
)
BARS = Chart(
    table="bands", x="band", ticks="pixels", style="bars", series=[],
    x_label="Size of the detail removed (pixels)", y_label="",
)  # fmt: skip


class Bands(RowsByImage):
    def __init__(self, rows: pd.DataFrame) -> None:
        super().__init__(rows, "band")
        self.count = len(self.levels)
        self.table = self.levels[["band", "r_min", "r_max", "energy_share"]]
        each = [(band, band) for band in range(self.count)]
        self.table = self.table.assign(radii=[*starmap(self.radii, each)], pixels=[*starmap(self.pixels, each)])
        self.lost = self.clean.astype(float) - self["correct"] if self.info.has_classes else self.shifts
        """1 where the filter cost a correct prediction, and -1 where it gave one. Without classes, the shift."""
        self.upper_half = np.clip(np.arange(self.count) + 1 - self.count / 2, 0, 1)
        """How much of each band lies in the upper half. Of an odd number, the middle band is shared."""
        self.any_drop = bool(((self.drops if self.info.has_classes else self.shift).joint().low > 0).any())

    def radii(self, first: int, last: int) -> str:
        return span(self.levels["r_min"][first], self.levels["r_max"][last])

    def pixels(self, first: int, last: int) -> str:
        return pixels_apart(self.levels["r_min"][first], self.levels["r_max"][last], self.info.shape)

    def detail(self, first: int, last: int) -> str:
        words = f"detail of {self.pixels(first, last)} pixels ({self.radii(first, last)} cycles per image)"
        return words.replace("of under", "under")


def pixels_apart(low: int, high: int, shape: fourier.Shape) -> str:
    finest, coarsest = (fourier.spacing_text(min(shape) / radius) for radius in (high, low))
    if high > 0.7 * min(shape):  # The corner holds only diagonal stripes, for which N / radius is too small.
        return f"under {fourier.spacing_text(min(shape) / max(low - 1, 1))}"
    return finest if finest == coarsest else f"{finest}–{coarsest}"


def span(low: int, high: int) -> str:
    return str(low) if low == high else f"{low}–{high}"


def summarize_bands(bands: Bands, method: str, *, keep: bool) -> Section:
    score, accuracy, margins = (
        bands.info.score,
        bands.accuracy,
        bands.info.bootstrap(bands["margin_drop"]),
    )
    columns = accuracy.columns("accuracy") | bands.drops.columns("drop") | margins.columns("margin_drop")
    tables = {"bands": bands.table.assign(**columns), "classes": _class_table(bands)}
    if keep:
        return _kept_section(bands, accuracy, method, tables)

    ranks = np.linspace(0, 1, bands.count)
    positions = {"centroid": ranks, "high_share": bands.upper_half}
    # One more image lost in the lowest or the highest band alone would move these summaries most.
    extremes, no_drop = list(np.eye(bands.count)[[0, -1]]), Metric.undefined(NO_DROP, accuracy.n)
    metrics = {"max_drop": bands.drops.joint().maximum(better="lower")}
    metrics["min_accuracy"] = accuracy.joint().minimum(better="higher")
    for name, own in positions.items():
        metrics[name] = _weighted_by_drop(own, bands.lost, bands.info, extremes) if bands.any_drop else no_drop
    metrics["margin_centroid"] = Metric.undefined("no band's fall in log-odds differs from zero", accuracy.n)
    if (margins.joint().low > 0).any():
        metrics["margin_centroid"] = _weighted_by_drop(ranks, bands["margin_drop"], bands.info, [])

    centre, lost = ("centroid", score) if bands.any_drop else ("margin_centroid", "confidence")
    largest = f"Largest {score} drop from removing one band (points)"
    headlines = [
        Headline(metric="min_accuracy", label=f"Lowest {score} with one band removed", unit="percent"),
        Headline(metric="max_drop", label=largest, unit="points", judged=False),
        Headline(metric=centre, label=_CENTRE.format(lost)),
    ]
    panels = [
        BARS.showing("drop", f"{score.capitalize()} lost", "Drop (percentage points)", y_unit="points"),
        BARS.showing("margin_drop", "Confidence lost", "Fall in log-odds"),
    ]
    caption = "What removing detail of each size costs, with 95% intervals."
    figures = [Figure(name="drops", caption=caption, panels=panels, guide=_GUIDE, lead=True)]
    if len(cells := _class_grid(bands, tables["classes"])):
        tables["class_grid"] = cells
        figures.append(_class_figure(bands.info))
    return Section(
        finding=_where_it_drops(bands) if bands.any_drop else _steady(bands, margins), method=method, metrics=metrics,
        level_metrics=bands.level_metrics([f"band_{band}" for band in bands.table["band"]]),
        headlines=headlines, figures=figures, tables=tables,
    )  # fmt: skip


def _weighted_by_drop(positions: Floats, drops: Floats, info: SampleInfo, extremes: list[Floats]) -> Metric:
    """The mean of the bands' `positions`, weighted by their mean drops floored at zero."""

    # Flooring turns noise into weight, in the estimate and again in each draw. The unfloored draws have no
    # such bias, so the interval spans both.
    def both(means: Floats) -> Floats:
        weights = np.stack([np.maximum(means, 0), means - np.minimum(drops.mean(axis=0), 0)], axis=1)
        return weights @ positions / np.maximum(weights.sum(axis=2), 1e-12)

    estimate = info.bootstrap(drops, both, extremes=extremes, bounds=(0, 1))
    return estimate.spanning(estimate.value[0])


def _where_it_drops(bands: Bands) -> str:
    worst, left = int(bands.drops.value.argmax()), bands.accuracy.value.min()
    finding = f"Removing {bands.detail(worst, worst)} cost most: {bands.info.score} fell to {left:.0%}"
    last = int(np.flatnonzero(bands.drops.joint().low > 0)[-1])
    if last == bands.count - 1:
        return f"{finding}; even the finest band matters." if last > worst else f"{finding}."
    return f"{finding}; no band {bands.pixels(last + 1, bands.count - 1)} pixels clearly mattered."


def _steady(bands: Bands, margins: stats.Estimate) -> str:
    steady = f"No band's removal clearly lowered {bands.info.score} (the lowest was {bands.accuracy.value.min():.0%})"
    if not (margins.joint().low > 0).any():
        return f"{steady}, or the model's confidence."
    worst = int(margins.value.argmax())
    return f"{steady}; confidence fell most without {bands.detail(worst, worst)}."


def _kept_section(bands: Bands, accuracy: stats.Estimate, method: str, tables: dict[str, pd.DataFrame]) -> Section:
    score, best, label = bands.info.score, accuracy.joint().maximum(better="higher"), "Size of the detail kept (pixels)"
    band = int(accuracy.value.argmax())
    undefined = Metric.undefined("defined for removed bands, not kept ones", best.n)
    chart = BARS.showing(
        "accuracy", f"{score.title()} with one band alone", score.title(), x_label=label, y_unit="percent"
    )
    caption = "What the model gets right from one band of frequencies alone. Black lines are 95% intervals."
    return Section(
        finding=f"With only one band kept, the best {score} on this sample is {best.value_text('percent')} "
        f"({best.interval_text('percent')}), from {bands.detail(band, band)}.",
        method=method,
        metrics={"max_accuracy": best} | dict.fromkeys(("centroid", "high_share", "margin_centroid"), undefined),
        level_metrics=bands.level_metrics([f"band_{number}" for number in bands.table["band"]]),
        headlines=[Headline(metric="max_accuracy", label=f"Best {score} from one band alone", unit="percent")],
        figures=[Figure(name="kept", caption=caption, panels=[chart])],
        tables=tables,
    )


def _class_table(bands: Bands) -> pd.DataFrame:
    clean, correct, by_size, parts = bands.clean, bands["correct"], defaultdict(list), []
    for members in bands.images.groupby(["label", "class_name"]).indices.values():
        by_size[len(members)].append(members)
    for size, classes in by_size.items():  # Those of one size at once, since there may be thousands.
        members = np.array(classes).T
        about = bands.images.loc[members[0], ["label", "class_name"]].rename(columns={"class_name": "class"})
        about = about.assign(images=size, recall=clean[members].mean(axis=(0, 2))).merge(bands.table[["band"]], "cross")
        drops = stats.drop(clean[members], correct[members]).columns("drop")
        parts.append(about.assign(**{name: values.ravel() for name, values in drops.items()}))
    return pd.concat(parts).sort_values(["label", "band"])


def _class_grid(bands: Bands, classes: pd.DataFrame) -> pd.DataFrame:
    """Of the classes with enough images, those with the clearest drops. One class alone would repeat the chart."""
    classes = classes[classes["images"] >= _FEWEST_IN_A_CLASS]
    clearest = classes.groupby("label")["drop_low"].max().nlargest(_MOST_CLASSES).index
    cells = classes.set_index("label").loc[clearest if len(clearest) > 1 else []]
    recalls = [f"{recall:.0%} of " if bands.info.labelled else "" for recall in cells["recall"]]
    parts = zip(cells["class"], recalls, cells["images"], strict=True)
    names = [f"{name.partition(',')[0][:16]} ({recall}{count})" for name, recall, count in parts]
    sizes = bands.table["pixels"].to_numpy()[cells["band"] - 1]
    return pd.DataFrame({"class": names, "pixels": sizes, "drop": cells["drop"], "drop_low": cells["drop_low"]})


def _class_figure(info: SampleInfo) -> Figure:
    lost, beside = ("Recall", "its recall and ") if info.labelled else ("Agreement", "")
    grid = Grid(
        table="class_grid", row="class", column="pixels", value="drop", shade="drop_low", unit="points",
        title=f"{lost} lost (points)", x_label=BARS.x_label,
    )  # fmt: skip
    caption = (
        f"What each class loses without each band. Beside a class are {beside}its number of images. A cell is coloured "
        f"only if its loss is clear. Up to {_MOST_CLASSES} classes are shown, of {_FEWEST_IN_A_CLASS} images or more."
    )
    return Figure(name="classes", caption=caption, panels=[grid])
