"""critical-band's metrics, table, figure and finding."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit import Chart, Figure, Headline, Metric, RowsByImage, Section, stats
from freqaudit.stats import Floats
from freqaudit_critical_band.thresholds import (
    MOST_SENSITIVE,
    NARROWEST_SIGMA,
    REFERENCE,
    STRONGEST,
    WIDEST_SIGMA,
    fit_gaussian,
    sensitivity,
)

_FULL_WIDTH_IN_SIGMAS = 2.355  # Of a Gaussian, at half of its height.
_HIGHEST_PEAK = 50  # A fitted peak is capped at this, so that 2 to its power stays finite in any draw.
_FEWEST_THRESHOLDS = 3  # One for each of the Gaussian's parameters.
_FITTED_METRICS = ("bandwidth", "centre", "peak_sensitivity")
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


@dataclass(frozen=True)
class _Octaves:
    """What the search found. Each field but `fit` has one value for each octave."""

    centres: Floats
    sensitivity: stats.Estimate
    """log2(0.32 / threshold): 0 if even the strongest noise is too weak, and `MOST_SENSITIVE` at the other end."""
    relative_accuracy: stats.Estimate
    """The accuracy at the reference deviation, over that without noise."""
    fit: dict[str, Metric]
    """The metrics of the Gaussian that fits the sensitivities."""

    @property
    def ranges(self) -> NDArray[np.str_]:
        """Return whether each threshold is "above", "below" or "within" the deviations that were searched."""
        return np.select([self.is_above_search, self.is_below_search], ["above", "below"], "within")

    @property
    def is_above_search(self) -> NDArray[np.bool_]:
        return self.sensitivity.value < 1e-9

    @property
    def is_below_search(self) -> NDArray[np.bool_]:
        return self.sensitivity.value > MOST_SENSITIVE - 1e-9

    @property
    def has_threshold(self) -> NDArray[np.bool_]:
        return ~(self.is_above_search | self.is_below_search)


def summarize_search(rows: pd.DataFrame) -> Section:
    """Return the section for the rows of a search, which has one for each image, octave and deviation."""
    by_image = RowsByImage(rows.sort_values(["centre", "deviation"]), "centre", "deviation")
    score = by_image.info.score
    chance = 1 / by_image.info.classes
    noise_free = stats.rate(by_image["correct"][:, 0]).metric()
    metrics = {"noise_free_accuracy": noise_free}
    if not noise_free.above(chance):
        cause = f"{score} on faint grey images does not differ from chance"
        metrics |= dict.fromkeys(_FITTED_METRICS, Metric.undefined(cause, noise_free.n))
        return Section(finding=f"No threshold can be found, since {cause}.", method=_METHOD, metrics=metrics)

    octaves = _estimate_octaves(by_image, chance)
    reason = _why_no_band(octaves)
    if reason:
        metrics |= dict.fromkeys(_FITTED_METRICS, Metric.undefined(reason, noise_free.n))
        finding = f"This sample does not identify a critical band, since {reason}."
    else:
        metrics |= octaves.fit
        finding = _finding(centre=octaves.fit["centre"], width=octaves.fit["bandwidth"])
    return Section(
        finding=finding,
        method=_method(octaves),
        metrics=metrics,
        headlines=_HEADLINES,
        tables={"octaves": _table(octaves)},
        figures=[_figure(score)],
    )


def _estimate_octaves(by_image: RowsByImage, chance: float) -> _Octaves:
    """Return the octaves' estimates from one bootstrap, each of whose draws redoes the thresholds and the fit.

    The fit is that of Subramanian et al. (2023). The first trial must be the one without noise.
    """
    trial_centres = by_image.levels["centre"].to_numpy()
    trial_deviations = by_image.levels["deviation"].to_numpy()
    is_noise_free = trial_centres == 0
    centres = np.unique(trial_centres[~is_noise_free])
    trials_by_octave = [trial_centres == centre for centre in centres]

    def statistics(accuracy: Floats) -> Floats:
        """Return a row for each draw: each octave's sensitivity, each one's relative accuracy, and `_FITTED_METRICS`.

        `accuracy` is (draws, trials). A trial is one octave at one deviation, and the first is the one without noise.
        """
        noise_free_accuracy = accuracy[:, 0]
        target = (noise_free_accuracy + chance) / 2
        sensitivities = np.column_stack(
            [sensitivity(trial_deviations[trials], accuracy[:, trials], target) for trials in trials_by_octave]
        )
        relative_accuracies = accuracy[:, trial_deviations == REFERENCE] / accuracy[:, :1]
        gaussian = fit_gaussian(np.log2(centres), sensitivities)
        bandwidth = _FULL_WIDTH_IN_SIGMAS * gaussian.sigma
        centre = 2**gaussian.centre  # The fit is in log2 of the cycles per image.
        # This metric is REFERENCE / threshold, at the band's centre. The Gaussian's peak is log2(STRONGEST / threshold)
        # there, so the threshold is STRONGEST / 2^peak.
        peak_sensitivity = REFERENCE / STRONGEST * 2 ** np.minimum(gaussian.peak, _HIGHEST_PEAK)
        return np.column_stack([sensitivities, relative_accuracies, bandwidth, centre, peak_sensitivity])

    # The intervals allow for two images that the sample may lack: one that any noise makes wrong, and one that no
    # noise does.
    extremes = [is_noise_free, np.ones(len(trial_centres))]
    estimates = by_image.info.bootstrap(by_image["correct"], statistics, extremes=extremes, bounds=(0, np.inf))
    count = len(centres)
    return _Octaves(
        centres=centres,
        sensitivity=estimates[:count],
        relative_accuracy=estimates[count : 2 * count],
        fit=estimates[2 * count :].metrics(_FITTED_METRICS),
    )


def _why_no_band(octaves: _Octaves) -> str | None:
    """Return why the fitted Gaussian can't be trusted, or None if it can."""
    if octaves.is_below_search.any():
        return "even the faintest noise is past an octave's threshold"
    if octaves.has_threshold.sum() < _FEWEST_THRESHOLDS:
        return "fewer than three octaves have a threshold"
    centre = octaves.fit["centre"]
    if not (centre.above(octaves.centres[0]) and centre.below(octaves.centres[-1])):
        return "the peak may lie outside the octaves"
    # A width that comes within 1% of the fit's limits was stopped by them.
    narrowest = 1.01 * _FULL_WIDTH_IN_SIGMAS * NARROWEST_SIGMA
    widest = 0.99 * _FULL_WIDTH_IN_SIGMAS * WIDEST_SIGMA
    width = octaves.fit["bandwidth"]
    if not (width.above(narrowest) and width.below(widest)):
        return "the thresholds do not settle the width"
    return None


def _finding(centre: Metric, width: Metric) -> str:
    return (
        f"Noise does most harm around {centre.value_text()} cycles per image, in a band that is {width.value_text()} "
        f"octaves wide ({width.interval_text()})."
    )


def _method(octaves: _Octaves) -> str:
    """Return the method, with the octaves whose thresholds the search did not reach."""
    sentences = [_METHOD]
    above = _labels(octaves.centres[octaves.is_above_search])
    if above:
        sentences.append(f"The threshold lies above that range at {', '.join(above)} cycles.")
    below = _labels(octaves.centres[octaves.is_below_search])
    if below:
        sentences.append(f"The threshold lies below that range at {', '.join(below)} cycles.")
    return " ".join(sentences)


def _labels(centres: Floats) -> list[str]:
    return [f"{centre:.3g}" for centre in centres]


def _table(octaves: _Octaves) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "centre": octaves.centres,
            "octave": np.log2(octaves.centres),
            "label": _labels(octaves.centres),
            "range": octaves.ranges,
            "threshold": np.where(octaves.has_threshold, STRONGEST / 2**octaves.sensitivity.value, np.nan),
            **octaves.sensitivity.columns("sensitivity"),
            **octaves.relative_accuracy.columns("relative_accuracy"),
        }
    )


def _figure(score: str) -> Figure:
    left = Chart(
        table="octaves",
        x="octave",
        ticks="label",
        series="sensitivity",
        title="Sensitivity to noise",
        x_label="Centre of the noise (cycles per image)",
        y_label="log2(0.32 / threshold)",
    )
    right = left.showing("relative_accuracy", title="At a deviation of 0.02", y_label=f"Relative {score}")
    caption = (
        f"Left: how faint a noise in each octave takes {score} halfway to chance; 0 means that even the strongest "
        "did not. Right: what is left at one faint strength. With 95% intervals."
    )
    return Figure(name="octaves", caption=caption, panels=[left, right], guide=_GUIDE)
