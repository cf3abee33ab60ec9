"""noise-fitting's metrics, tables, figure and finding."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit import Chart, Figure, Headline, Metric, Section, Series, stats
from freqaudit_noise_fitting.measures import Measure, WaveMeasures
from freqaudit_noise_fitting.waves import Wave

ByWave = dict[Wave, WaveMeasures]

_METHOD = (
    "Each training label y becomes y(1 − S) + S/M, for M classes, where S is a sine wave over the standardised images: "
    "radial in their norm, or along a Fourier image (Fridovich-Keil et al., 2022). Noise fitting is the validation "
    "loss on clean labels minus that on smoothed ones. The fit is the slope of a network's confidence on 1 − S, each "
    "over its mean, less that of a control trained with constant smoothing from the same seed. Clean accuracy is the "
    "control's. Intervals add Student's over {repeats} seeds and a jackknife's over the validation images, in squares."
)
_GUIDE = (
    "A wave's frequency is how fast the labels change from image to image; its direction is the pattern of pixels "
    "along which they change. Noise fitting falls as a network grows confident, and turns up once it fits the wave, "
    "so a higher minimum suggests a wave that is fitted more readily. It also moves with confidence itself, and with "
    "which images the wave happens to smooth. The fit takes those out: 0 is no more than a network that never saw "
    "the wave, and about 100% is all of it."
)


def summarize_waves(rows: pd.DataFrame, waves: list[Wave]) -> Section:
    """Return the section for the rows of `NoiseFitting.collect`."""
    by_wave = {wave: WaveMeasures.of(rows, wave.name) for wave in waves}
    epochs = np.sort(rows["epoch"].unique())
    metrics = _metrics(by_wave)
    return Section(
        finding=_finding(by_wave, metrics),
        method=_METHOD.format(repeats=rows["repeat"].nunique()),
        metrics=metrics,
        headlines=_headlines(waves),
        figures=[_figure(waves)],
        tables={
            "epochs": _epochs_table(by_wave, epochs),
            "waves": _waves_table(by_wave),
            "curves": _curves_table(by_wave, epochs),
        },
    )


def _metrics(by_wave: ByWave) -> dict[str, Metric]:
    """Return the control's last accuracy, which is the same for every wave, and each wave's overall measures."""
    first_wave = next(iter(by_wave.values()))
    last_accuracy = Measure(first_wave.by_epoch["control_accuracy"].values[:, :, -1])
    metrics = {"accuracy": _within_zero_and_one(_metric(last_accuracy))}
    for wave, measures in by_wave.items():
        for name, measure in measures.overall().items():
            metrics[f"{name}_{wave.name}"] = _metric(measure)
    return metrics


def _metric(measure: Measure) -> Metric:
    """Return the measure's estimate, with the reason if it lacks a value or an interval."""
    metric = measure.estimate().metric()
    if metric.value is None:
        return Metric.undefined("the wave, or the network's confidence, does not vary over these images", metric.n)
    if metric.n == 1:
        return metric.model_copy(update={"reason": "one seed gives no interval"})
    return metric


def _within_zero_and_one(metric: Metric) -> Metric:
    """Return the metric with its interval cut to the range of a rate."""
    if metric.low is None or metric.high is None:
        return metric
    return metric.model_copy(update={"low": max(metric.low, 0), "high": min(metric.high, 1)})


def _epochs_table(by_wave: ByWave, epochs: NDArray[np.int64]) -> list[dict[str, Any]]:
    """Return a row for each wave and epoch, with every measure."""
    table = []
    for wave, measures in by_wave.items():
        columns = _wave_columns(wave) | {"epoch": epochs} | _estimate_columns(measures.by_epoch)
        table += pd.DataFrame(columns).to_dict("records")
    return table


def _waves_table(by_wave: ByWave) -> list[dict[str, Any]]:
    """Return a row for each wave, with its overall measures and their paired differences from the first wave's."""
    of_first_wave = next(iter(by_wave.values())).overall()
    table = []
    for wave, measures in by_wave.items():
        overall = measures.overall()
        differences = {f"{name}_minus_first": overall[name] - of_first_wave[name] for name in overall}
        cells = {column: float(value) for column, value in _estimate_columns(overall | differences).items()}
        table.append(_wave_columns(wave) | {"swing": measures.swing} | cells)
    return table


def _curves_table(by_wave: ByWave, epochs: NDArray[np.int64]) -> pd.DataFrame:
    """Return a row for each epoch, with columns for each of the figure's curves."""
    curves = {}
    for wave, measures in by_wave.items():
        for name in ("noise_fitting", "fit"):
            curves[f"{name}_{wave.name}"] = measures.by_epoch[name]
    return pd.DataFrame({"epoch": epochs, **_estimate_columns(curves)})


def _wave_columns(wave: Wave) -> dict[str, Any]:
    """Return the columns that say which wave a row is about."""
    u, v = wave.direction or (None, None)
    return {"wave": wave.name, "frequency": wave.frequency, "u": u, "v": v}


def _estimate_columns(measures: dict[str, Measure]) -> dict[str, stats.Floats]:
    """Return the columns NAME, NAME_low and NAME_high of every measure."""
    columns: dict[str, stats.Floats] = {}
    for name, measure in measures.items():
        columns |= measure.estimate().columns(name)
    return columns


def _finding(by_wave: ByWave, metrics: dict[str, Metric]) -> str:
    """Return a sentence on which waves are fitted: those whose fit is above 0, with all intervals taken together."""
    fits = {wave: metrics[f"fit_{wave.name}"] for wave in by_wave}

    def with_fits(waves: Iterable[Wave]) -> str:
        return _listed([f"{wave.label} ({fits[wave].value_text('percent')})" for wave in waves], "and")

    if all(fit.n == 1 for fit in fits.values()):
        return f"One seed does not tell which waves are fitted; its fits at the end are {with_fits(by_wave)}."
    level = stats.simultaneous(len(by_wave))
    fitted = [wave for wave, measures in by_wave.items() if measures.overall()["fit"].estimate(level).low > 0]
    if not fitted:
        return "These trainings do not show that the networks fit any of the waves in their labels."
    noun = "wave" if len(fitted) == 1 else "waves"
    others = [wave.label for wave in by_wave if wave not in fitted]
    if not others:
        return f"By the last epoch the networks fit, wholly or in part, the {noun} at {with_fits(fitted)}."
    return (
        f"By the last epoch the networks fit, wholly or in part, the {noun} at {with_fits(fitted)}; "
        f"these trainings do not show that they fit {_listed(others, 'or')}."
    )


def _listed(texts: list[str], conjunction: str) -> str:
    """Return the texts as a list in a sentence, such as "a, b and c"."""
    *earlier, last = texts
    if not earlier:
        return last
    return f"{', '.join(earlier)} {conjunction} {last}"


def _headlines(waves: list[Wave]) -> list[Headline]:
    minima = [
        Headline(metric=f"min_noise_fitting_{wave.name}", label=f"Lowest noise fitting, {wave.label}") for wave in waves
    ]
    fits = [
        Headline(metric=f"fit_{wave.name}", label=f"Fit at the end, {wave.label}", unit="percent") for wave in waves
    ]
    return minima + fits


def _figure(waves: list[Wave]) -> Figure:
    def series(measure: str) -> list[Series]:
        return [Series.of(f"{measure}_{wave.name}", wave.label) for wave in waves]

    left = Chart(
        table="curves",
        x="epoch",
        series=series("noise_fitting"),
        title="Noise fitting",
        x_label="Epoch",
        y_label="Clean loss − smoothed loss",
    )
    right = left.showing(series("fit"), title="Fit, beyond a control's", y_label="Share of the wave", y_unit="percent")
    caption = (
        "How each wave in the labels is fitted as training goes on. Left: the published measure, which turns up "
        "as a wave is fitted. Right: how much of it shows in the network's confidence. With 95% intervals."
    )
    return Figure(name="epochs", caption=caption, panels=[left, right], guide=_GUIDE)
