"""band-importance's section for a backbone without labels."""

import numpy as np

from freqaudit import Figure, Headline, Metric, Section
from freqaudit.probes.band_importance.summary import BARS, Bands

NO_SHIFT = "no band's shift differs from zero"
_CENTRE = "Where the shift arises, from 0 (all in the coarsest band) to 1 (all in the finest)"
_GUIDE = (
    "Each bar is one band of frequencies. The sizes are the distance between that band's stripes; diagonal ones are up "
    "to 1.4 times as far apart. By default the bands hold equal energy. A shift says that the embedding reacts to the "
    "change, which may or may not matter to a head that is put on it."
)


def summarize_shifts(bands: Bands, method: str, *, keep: bool) -> Section:
    shift, done = bands.shift, "kept" if keep else "removed"
    if keep:
        best = int(shift.value.argmin())
        metrics = {"min_shift": shift.joint().minimum(better="lower")}
        headlines = [Headline(metric="min_shift", label="Smallest shift with one band alone", unit="percent")]
        finding = f"Of the bands alone, {bands.detail(best, best)} shifts the embedding least: {shift.value[best]:.0%}."
    else:
        metrics = {"max_shift": shift.joint().maximum(better="lower"), "shift_centroid": _centroid(bands)}
        headlines = [
            Headline(metric="max_shift", label="Largest shift from removing one band", unit="percent", judged=False),
            Headline(metric="shift_centroid", label=_CENTRE),
        ]
        finding = _finding(bands)
    chart = BARS.showing(
        "shift", "How far the embedding moves", "Shift", y_unit="percent", x_label=f"Size of the detail {done} (pixels)"
    )
    caption = f"The shift with detail of each size {done}, with 95% intervals."
    return Section(
        finding=finding, method=method, metrics=metrics, headlines=headlines,
        level_metrics=bands.level_metrics([f"band_{band}" for band in bands.table["band"]]),
        figures=[Figure(name="shifts", caption=caption, panels=[chart], guide=_GUIDE, lead=True)],
        tables={"bands": bands.table.assign(**shift.columns("shift"))},
    )  # fmt: skip


def _centroid(bands: Bands) -> Metric:
    if not bands.any_drop:
        return Metric.undefined(NO_SHIFT, bands.shift.n)
    ranks = np.linspace(0, 1, bands.count)
    return bands.info.bootstrap(bands["shift"], lambda means: means @ ranks / means.sum(axis=1), bounds=(0, 1)).metric()


def _finding(bands: Bands) -> str:
    shift, last = bands.shift.value, bands.count - 1
    if not bands.any_drop:
        return "No band's removal clearly shifts the embedding."
    worst = int(shift.argmax())
    finest = f", against {shift[last]:.1%} for {bands.pixels(last, last)} pixels" * (worst != last)
    return f"Removing {bands.detail(worst, worst)} shifts the embedding most: {shift[worst]:.0%}{finest}."
