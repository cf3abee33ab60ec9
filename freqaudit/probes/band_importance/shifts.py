"""band-importance's section for a backbone without labels, which has neither classes nor log-odds to report on."""

from freqaudit import Figure, Headline, Metric, Section
from freqaudit.probes.band_importance.bands import BARS, Bands
from freqaudit.stats import Floats

_CENTROID_LABEL = "Where the shift arises, from 0 (all in the coarsest band) to 1 (all in the finest)"
_GUIDE = (
    "Each bar is one band of frequencies. The sizes are the distance between that band's stripes; diagonal ones are up "
    "to 1.4 times as far apart. By default the bands hold equal energy. A shift says that the embedding reacts to the "
    "change, which may or may not matter to a head that is put on it."
)


def summarize_shifts(bands: Bands, method: str, *, keep: bool) -> Section:
    """Return the section on how far the embedding moves with each band removed or, if `keep`, with it alone."""
    if keep:
        treatment = "kept"
        finding = _finding_on_kept_bands(bands)
        metrics = bands.outcome.best(bands)
        headlines = [Headline(metric="min_shift", label="Smallest shift with one band alone", unit="percent")]
    else:
        treatment = "removed"
        finding = _finding_on_removed_bands(bands)
        metrics = bands.outcome.worst(bands) | {"shift_centroid": _centroid(bands)}
        headlines = [
            Headline(metric="max_shift", label="Largest shift from removing one band", unit="percent", judged=False),
            Headline(metric="shift_centroid", label=_CENTROID_LABEL),
        ]
    chart = BARS.showing(
        "shift",
        title=bands.outcome.chart_title,
        x_label=f"Size of the detail {treatment} (pixels)",
        y_label="Shift",
        y_unit="percent",
    )
    caption = f"The shift with detail of each size {treatment}, with 95% intervals."
    return Section(
        finding=finding,
        method=method,
        metrics=metrics,
        level_metrics=bands.metrics_by_band(),
        headlines=headlines,
        figures=[Figure(name="shifts", caption=caption, panels=[chart], guide=_GUIDE, lead=True)],
        tables={"bands": bands.table.assign(**bands.outcome.columns(bands))},
    )


def _centroid(bands: Bands) -> Metric:
    """Return Σ sₖ × rankₖ / Σ sₖ, where sₖ is band k's mean shift."""
    if not bands.is_harmful.any():
        return bands.undefined_without_harm()

    def centroid(mean_shifts: Floats) -> Floats:
        return mean_shifts @ bands.ranks / mean_shifts.sum(axis=1)

    return bands.info.bootstrap(bands["shift"], centroid, bounds=(0, 1)).metric()


def _finding_on_kept_bands(bands: Bands) -> str:
    shifts = bands.shift.value
    best = int(shifts.argmin())
    return f"Of the bands alone, {bands.detail(best, best)} shifts the embedding least: {shifts[best]:.0%}."


def _finding_on_removed_bands(bands: Bands) -> str:
    if not bands.is_harmful.any():
        return "No band's removal clearly shifts the embedding."
    shifts = bands.shift.value
    worst = int(shifts.argmax())
    finest = bands.count - 1
    if worst == finest:
        return f"Removing {bands.detail(worst, worst)} shifts the embedding most: {shifts[worst]:.0%}."
    return (
        f"Removing {bands.detail(worst, worst)} shifts the embedding most: {shifts[worst]:.0%}, "
        f"against {shifts[finest]:.1%} for {bands.pixels(finest, finest)} pixels."
    )
