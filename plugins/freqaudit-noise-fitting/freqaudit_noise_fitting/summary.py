"""noise-fitting's metrics, tables, figure and finding."""

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, Section, Series, stats
from freqaudit_noise_fitting.measures import Measure, WaveMeasures
from freqaudit_noise_fitting.waves import Wave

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
    measured = {wave: WaveMeasures.of(rows, wave.name) for wave in waves}
    first = measured[waves[0]]
    metrics = {"accuracy": _rate(Measure(first.by_epoch["control_accuracy"].values[:, :, -1]))}
    curves = pd.DataFrame({"epoch": np.sort(rows["epoch"].unique())})
    epochs, overall = [], []
    for wave, own in measured.items():
        u, v = wave.direction or (None, None)
        about = {"wave": wave.name, "frequency": wave.frequency, "u": u, "v": v}
        columns = _columns({name: measure.estimate() for name, measure in own.by_epoch.items()})
        epochs += pd.DataFrame(about | {"epoch": curves["epoch"]} | columns).to_dict("records")
        for name in ("noise_fitting", "fit"):
            curves = curves.assign(**own.by_epoch[name].estimate().columns(f"{name}_{wave.name}"))
        metrics |= {f"{name}_{wave.name}": _metric(measure) for name, measure in own.overall().items()}
        estimates = {name: measure.estimate() for name, measure in own.overall().items()}
        estimates |= {
            f"{name}_minus_first": (own.overall()[name] - first.overall()[name]).estimate() for name in estimates
        }
        overall.append(about | {"swing": own.swing} | {name: float(x) for name, x in _columns(estimates).items()})
    return Section(
        finding=_finding(measured, metrics),
        method=_METHOD.format(repeats=rows["repeat"].nunique()),
        metrics=metrics,
        headlines=[
            *(Headline(metric=f"min_noise_fitting_{w.name}", label=f"Lowest noise fitting, {w.label}") for w in waves),
            *(Headline(metric=f"fit_{w.name}", label=f"Fit at the end, {w.label}", unit="percent") for w in waves),
        ],
        figures=[_figure(waves)],
        tables={"epochs": epochs, "waves": overall, "curves": curves},
    )


def _columns(estimates: dict[str, stats.Estimate]) -> dict[str, stats.Floats]:
    return {column: values for name, own in estimates.items() for column, values in own.columns(name).items()}


def _metric(measure: Measure) -> Metric:
    metric = measure.estimate().metric()
    if metric.value is None:
        return Metric.undefined("the wave, or the network's confidence, does not vary over these images", metric.n)
    return metric.model_copy(update={"reason": "one seed gives no interval"}) if metric.n == 1 else metric


def _rate(measure: Measure) -> Metric:
    metric = _metric(measure)
    if metric.low is None or metric.high is None:
        return metric
    return metric.model_copy(update={"low": max(metric.low, 0), "high": min(metric.high, 1)})


def _finding(measured: dict[Wave, WaveMeasures], metrics: dict[str, Metric]) -> str:
    fits = {wave: metrics[f"fit_{wave.name}"] for wave in measured}
    shown = {wave: f"{wave.label} ({fit.value_text('percent')})" for wave, fit in fits.items()}
    if all(fit.n == 1 for fit in fits.values()):
        return f"One seed does not tell which waves are fitted; its fits at the end are {_listed([*shown.values()])}."
    level = stats.simultaneous(len(measured))
    fitted = [wave for wave, own in measured.items() if own.overall()["fit"].estimate(level).low > 0]
    if not fitted:
        return "These trainings do not show that the networks fit any of the waves in their labels."
    rest = [wave.label for wave in measured if wave not in fitted]
    others = f"; these trainings do not show that they fit {_listed(rest, 'or')}" if rest else ""
    waves = f"wave{'s' * (len(fitted) > 1)} at {_listed([shown[wave] for wave in fitted])}"
    return f"By the last epoch the networks fit, wholly or in part, the {waves}{others}."


def _listed(texts: list[str], word: str = "and") -> str:
    return f" {word} ".join(filter(None, [", ".join(texts[:-1]), texts[-1]]))


def _figure(waves: list[Wave]) -> Figure:
    def chart(name: str, **options: str) -> Chart:
        series = [Series.of(f"{name}_{wave.name}", wave.label) for wave in waves]
        return Chart.model_validate({"table": "curves", "x": "epoch", "x_label": "Epoch", "series": series} | options)

    return Figure(
        name="epochs",
        caption=(
            "How each wave in the labels is fitted as training goes on. Left: the published measure, which turns up "
            "as a wave is fitted. Right: how much of it shows in the network's confidence. With 95% intervals."
        ),
        guide=_GUIDE,
        panels=[
            chart("noise_fitting", title="Noise fitting", y_label="Clean loss − smoothed loss"),
            chart("fit", title="Fit, beyond a control's", y_label="Share of the wave", y_unit="percent"),
        ],
    )
