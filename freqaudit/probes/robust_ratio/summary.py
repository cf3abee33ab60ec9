"""robust-ratio's metrics, table, figure and finding."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from freqaudit import Figure, Headline, Metric, Section, stats
from freqaudit.probes.band_importance.bands import BARS, Bands
from freqaudit.stats import Floats

_METRICS = ("peak_band", "peak_ratio", "high_to_low")
_ROUNDING_MSE = 1e-12
_GUIDE = (
    "Coarse bands hold most of an image's contrast, so removing one changes the pixels far more, and a large "
    "{harm} there is no surprise. Dividing by that change puts the bands on one footing. The finest bands "
    "change so little that a single image moves their ratio a lot, which is why their intervals are wide."
)


@dataclass(frozen=True)
class _Wording:
    """The texts that differ by the kind of harm. `{score}` stands for the outcome's name."""

    title: str
    """What the ratio is, for its chart and its headline."""
    harm_in_caption: str
    harm_in_method: str
    no_harm: str
    """This field and those below are the findings. `_finding` chooses among the others, if some band does harm."""
    clear_peak_only: str
    unclear_peak_only: str
    unclear_ratio: str
    clear_ratio: str
    clear_ratio_and_peak: str


_WORDING_BY_HARM = {
    "drop": _Wording(
        title="Loss for the same change",
        harm_in_caption="{score} lost",
        harm_in_method="drop in {score}",
        no_harm="No band's removal measurably lowers {score}, so there is no loss to set against the change.",
        clear_peak_only="For the same change to the pixels, removing {peak} cost most {score}.",
        unclear_peak_only="For the same change to the pixels, removing {peak} cost most {score} on this sample.",
        unclear_ratio="For the same change to the pixels, removing {fine} is not shown to cost more than removing "
        "coarser detail ({high:.1f} times as much at most).",
        clear_ratio="For the same change to the pixels, removing {fine} costs {ratio} times as much {score} as "
        "removing coarser detail ({interval}).",
        clear_ratio_and_peak="For the same change to the pixels, removing {fine} costs {ratio} times as much {score} "
        "as removing coarser detail ({interval}), and {peak} costs most.",
    ),
    "shift": _Wording(
        title="Shift for the same change",
        harm_in_caption="shift",
        harm_in_method="shift",
        no_harm="No band's removal measurably shifts the embedding, so there is no loss to set against the change.",
        clear_peak_only="For the same change to the pixels, removing {peak} caused most shift.",
        unclear_peak_only="For the same change to the pixels, removing {peak} caused most shift on this sample.",
        unclear_ratio="For the same change to the pixels, removing {fine} is not shown to cause more shift than "
        "removing coarser detail ({high:.1f} times as much at most).",
        clear_ratio="For the same change to the pixels, removing {fine} causes {ratio} times as much shift as "
        "removing coarser detail ({interval}).",
        clear_ratio_and_peak="For the same change to the pixels, removing {fine} causes {ratio} times as much shift "
        "as removing coarser detail ({interval}), and {peak} causes most.",
    ),
}


def summarize_ratios(bands: Bands, further_columns: dict[str, Floats]) -> Section:
    """Return the section on each band's harm over its mean squared error. Its table ends with `further_columns`."""
    outcome = bands.outcome
    wording = _WORDING_BY_HARM[outcome.harm_name]
    mse = bands.info.bootstrap(bands["mse"], bounds=(0, np.inf))
    ratios = _bootstrap_harm_and_error(bands, _ratios, extreme_flips=np.ones((1, bands.count)))
    if not bands.is_harmful.any():
        metrics = dict.fromkeys(_METRICS, bands.undefined_without_harm())
        finding = wording.no_harm.format(score=outcome.name)
    elif not np.isfinite(ratios.low).any():  # Rounding alone can shift the embeddings of flat images.
        metrics = dict.fromkeys(_METRICS, Metric.undefined("no band holds anything to remove", mse.n))
        finding = "No band's removal measurably changes the pixels, so there is no change to set a loss against."
    else:
        metrics = _peak_metrics(ratios.joint()) | {"high_to_low": _high_to_low(bands)}
        finding = _finding(bands, wording, ratio=metrics["high_to_low"], peak_band=metrics["peak_band"])

    table = bands.table[["band", "radii", "pixels"]]
    return Section(
        finding=finding,
        method=f"Each band's {wording.harm_in_method.format(score=outcome.name)} is divided by the mean squared error "
        "that its removal causes, with pixels in 0 to 1 (Abello et al., 2021).",
        metrics=metrics,
        headlines=[Headline(metric="high_to_low", label=f"{wording.title} to the pixels: fine detail over coarse")],
        figures=[_figure(bands, wording)],
        tables={"bands": table.assign(**mse.columns("mse"), **ratios.columns("ratio"), **further_columns)},
    )


def _figure(bands: Bands, wording: _Wording) -> Figure:
    outcome = bands.outcome
    harm = wording.harm_in_caption.format(score=outcome.name)
    caption = (
        f"Left: how much removing a band changes the pixels. Right: the {harm} for each unit of that "
        "change; a tall bar means that the model reacts to a change that is hard to see. With 95% intervals."
    )
    panels = [
        BARS.showing("mse", "Change to the pixels", "Mean squared error", style="line", log_y=True),
        BARS.showing("ratio", wording.title, f"{outcome.harm_name.capitalize()} / mean squared error"),
    ]
    return Figure(name="ratios", caption=caption, guide=_GUIDE.format(harm=outcome.harm_name), panels=panels)


def _bootstrap_harm_and_error(
    bands: Bands, statistic: Callable[[Floats], Floats], extreme_flips: Floats
) -> stats.Estimate:
    """Return a bootstrap of `statistic`, which gets means as draws × 2 × bands: the harm, then the squared error.

    Each row of `extreme_flips` has a 1 in some bands, and gives the bootstrap two imagined images with the mean error.
    Removing those bands turns one from right to wrong, and the other from wrong to right.
    """
    mean_error = bands["mse"].mean(axis=0)
    rare_images = []
    for flips in extreme_flips:
        rare_images += [np.stack([flips, mean_error]), np.stack([-flips, mean_error])]
    harm_and_error = np.stack([bands.lost, bands["mse"]], axis=1)
    return bands.info.bootstrap(harm_and_error, statistic, extremes=bands.outcome.extremes(rare_images))


def _ratios(means: Floats) -> Floats:
    """Return each band's harm over its error, or NaN for a band that holds nothing to remove."""
    harm, error = means[:, 0], means[:, 1]
    return np.where(error > _ROUNDING_MSE, harm / error, np.nan)


def _peak_metrics(joint_ratios: stats.Estimate) -> dict[str, Metric]:
    """Return `peak_band`, the number of the band with the highest ratio, and `peak_ratio`, which is that ratio.

    The interval of `peak_band` runs from the first to the last band whose ratio could be the highest.
    """
    defined = np.flatnonzero(np.isfinite(joint_ratios.low))
    ratios = joint_ratios[defined]
    band_numbers = defined + 1
    could_be_highest = band_numbers[ratios.high >= ratios.low.max()]
    peak_band = Metric(
        value=int(band_numbers[ratios.value.argmax()]),
        low=int(could_be_highest[0]),
        high=int(could_be_highest[-1]),
        n=ratios.n,
    )
    return {"peak_band": peak_band, "peak_ratio": ratios.maximum()}


def _high_to_low(bands: Bands) -> Metric:
    """Return (Σ harm / Σ error) over the upper half of the bands, divided by the same over the lower half."""
    halves = np.column_stack([bands.upper_half, 1 - bands.upper_half])

    def ratio_and_lower_harm(means: Floats) -> Floats:
        # The product is draws × (harm, error) × (upper, lower), and the draws are moved to the last axis.
        (upper_harm, lower_harm), (upper_error, lower_error) = (means @ halves).transpose(1, 2, 0)
        # A draw with no harm in the lower half must count as a huge ratio, not a negative one.
        ratio = upper_harm / upper_error * lower_error / np.maximum(lower_harm, 1e-12)
        return np.column_stack([ratio, lower_harm])

    lowest_or_highest_band = np.eye(bands.count)[[0, -1]]
    estimate = _bootstrap_harm_and_error(bands, ratio_and_lower_harm, extreme_flips=lowest_or_highest_band)
    ratio, lower_harm = estimate.metric(0), estimate.metric(1)
    error_of_each_half = bands["mse"].mean(axis=0) @ halves
    if error_of_each_half.min() <= _ROUNDING_MSE:
        return Metric.undefined("half of the bands hold nothing to remove", estimate.n)
    if not lower_harm.above(0):
        return Metric.undefined(f"the lower bands' {bands.outcome.harm_name} does not differ from zero", estimate.n)
    return ratio


def _finding(bands: Bands, wording: _Wording, *, ratio: Metric, peak_band: Metric) -> str:
    """Return the finding when some band clearly does harm. `ratio` is the metric `high_to_low`."""
    peak_is_clear = peak_band.low == peak_band.high
    if ratio.value is None:
        template = wording.clear_peak_only if peak_is_clear else wording.unclear_peak_only
    elif ratio.high is not None and not ratio.above(1) and not ratio.below(1):  # Its interval includes 1.
        template = wording.unclear_ratio
    else:
        template = wording.clear_ratio_and_peak if peak_is_clear else wording.clear_ratio

    assert peak_band.value is not None
    peak = int(peak_band.value) - 1  # The metric counts bands from 1, and `Bands` from 0.
    first_fine_band = int(np.flatnonzero(bands.upper_half == 1)[0])
    return template.format(
        score=bands.outcome.name,
        peak=bands.detail(peak, peak),
        fine=bands.detail(first_fine_band, bands.count - 1),
        ratio=ratio.value_text(),
        interval=ratio.interval_text(),
        high=ratio.high,
    )
