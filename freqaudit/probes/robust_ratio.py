"""robust-ratio: Abello, Hirata and Wang (2021), section 3.3."""

from typing import Any, Self

import numpy as np
import pandas as pd

from freqaudit import Chart, Figure, Headline, Metric, Probe, Run, Section, Series, stats
from freqaudit.probes.band_importance import BandImportance
from freqaudit.probes.bands import NO_DROP, RADIUS_LABEL, BandRows
from freqaudit.stats import Floats

_ROUNDING_MSE = 1e-12


class RobustRatio(Probe):
    """Accuracy lost for each unit of distortion, band by band.

    A high ratio marks frequencies where a change that is hard to see moves the model's prediction.
    """

    name = "robust-ratio"
    cost = "none beyond band-importance, whose rows it uses"

    source: BandImportance | None = None
    """The bands to remove. By default, those of band-importance: change its settings to change both."""

    def resolve(self, run: Run) -> Self:
        source = self.source or run.configured(BandImportance)
        # The ratio is about removal, even where band-importance keeps its bands.
        return self.model_copy(update={"source": source.model_copy(update={"keep": False}).resolve(run)})

    def passes(self, run: Run) -> int:
        assert self.source is not None
        return 0 if run.reports(self.source) else self.source.passes(run)

    def collect(self, run: Run) -> pd.DataFrame:
        assert self.source is not None
        return run.rows(self.source)

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        assert self.source is not None
        return {"source": self.source.shared_settings(rows)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        bands = BandRows.of(rows)
        mse = stats.bootstrap(bands.mse, seed=bands.info.seed, bounds=(0, np.inf))
        table = bands.bands[["band", "radii"]].assign(
            **mse.columns("mse"), **_ratios(bands, stats.LEVEL).columns("ratio")
        )
        score = bands.info.score
        if bands.any_drop:
            peak_band, peak_ratio = _peak(bands)
            metrics = {"peak_band": peak_band, "peak_ratio": peak_ratio, "high_to_low": _high_to_low(bands)}
            finding = _finding(bands, metrics)
        else:
            metrics = dict.fromkeys(("peak_band", "peak_ratio", "high_to_low"), Metric.undefined(NO_DROP, mse.n))
            finding = f"No band's removal measurably lowers {score}, so there is no loss to set against the distortion."
        return Section(
            finding=finding,
            method=(
                f"Each band's drop in {score} is divided by the mean squared error that its removal causes, "
                "with pixels in 0 to 1 (Abello et al., 2021)."
            ),
            metrics=metrics,
            headlines=[Headline(metric="high_to_low", label="Drop per unit of distortion, higher over lower bands")],
            figures=[_figure(score)],
            tables={"bands": table},
        )


def _with_flips(bands: BandRows, flips: list[Floats]) -> tuple[Floats, list[Floats]]:
    """Each image's losses and errors, and as extremes an average image that is lost or gained in some bands."""
    mse = bands.mse.mean(axis=0)
    return np.stack([bands.lost, bands.mse], axis=1), [np.stack([s * flip, mse]) for flip in flips for s in (1, -1)]


def _ratios(bands: BandRows, level: float) -> stats.Estimate:
    def ratio(means: Floats) -> Floats:
        return np.where(means[:, 1] > _ROUNDING_MSE, means[:, 0] / means[:, 1], np.nan)

    values, extremes = _with_flips(bands, [np.ones(len(bands.bands))])
    return stats.bootstrap(values, ratio, seed=bands.info.seed, extremes=extremes, level=level)


def _peak(bands: BandRows) -> tuple[Metric, Metric]:
    """The band with the highest ratio, within the range of bands that could have it, and that ratio."""
    joint = _ratios(bands, bands.joint_level)
    defined = np.flatnonzero(np.isfinite(joint.low))
    joint = joint[defined]
    numbers = (defined + 1).tolist()
    possible = np.flatnonzero(joint.high >= joint.low.max())
    band = Metric(value=numbers[joint.value.argmax()], low=numbers[possible[0]], high=numbers[possible[-1]], n=joint.n)
    return band, joint.maximum()


def _high_to_low(bands: BandRows) -> Metric:
    halves = np.column_stack([bands.upper_half, 1 - bands.upper_half])
    values, extremes = _with_flips(bands, list(np.eye(len(halves))[[0, -1]]))

    def ratio_and_lower_drop(means: Floats) -> Floats:
        drop, mse = (means @ halves).transpose(1, 2, 0)
        # A draw with no drop in the lower half must count as a huge ratio, not a negative one.
        return np.column_stack([drop[0] / mse[0] * mse[1] / np.maximum(drop[1], 1e-12), drop[1]])

    estimate = stats.bootstrap(values, ratio_and_lower_drop, seed=bands.info.seed, extremes=extremes)
    if (bands.mse.mean(axis=0) @ halves).min() <= _ROUNDING_MSE:
        return Metric.undefined("half of the bands hold nothing to remove", estimate.n)
    if not estimate.metric(1).above(0):
        return Metric.undefined("the lower bands' drop does not differ from zero", estimate.n)
    return estimate.metric(0)


def _finding(bands: BandRows, metrics: dict[str, Metric]) -> str:
    score, ratio, peak = bands.info.score, metrics["high_to_low"], metrics["peak_band"]
    first, last = int(peak.low or 1) - 1, int(peak.high or 1) - 1
    where = f"at {bands.radii(first)} cycles per image"
    if first != last:
        where = f"in any of several bands within {bands.radii(first, last)} cycles per image"
    peaks = f"the cost {'peaks' if first == last else 'could peak'} {where}"
    opening = "For the same amount of change to the pixels"
    if ratio.above(1):
        times = ratio.value_text()
        return f"{opening}, removing higher frequencies costs {times} times as much {score} as lower ones; {peaks}."
    if ratio.below(1):
        return f"{opening}, removing higher frequencies costs less {score} than removing lower ones; {peaks}."
    if ratio.value is None:
        return f"{opening}, {peaks.replace('the cost', f'the cost in {score}')}."
    return f"{opening}, this sample does not tell whether higher or lower frequencies cost more {score}; {peaks}."


def _figure(score: str) -> Figure:
    def chart(column: str, **options: object) -> Chart:
        series = [Series.of(column)]
        common = {"table": "bands", "x": "band", "ticks": "radii", "series": series, "x_label": RADIUS_LABEL}
        return Chart.model_validate(common | options)

    return Figure(
        name="ratios",
        caption=(
            f"Left: how much removing a band changes the pixels. Right: the {score} lost for each unit of that "
            "change; a tall bar means that the model reacts to a change that is hard to see. With 95% intervals."
        ),
        guide=(
            "Coarse bands hold most of an image's contrast, so removing one changes the pixels far more, and a large "
            "drop there is no surprise. Dividing by that change puts the bands on one footing. The finest bands "
            "change so little that a single image moves their ratio a lot, which is why their intervals are wide."
        ),
        panels=[
            chart("mse", title="Distortion", y_label="Mean squared error", log_y=True),
            chart(
                "ratio",
                title="Drop per unit of distortion",
                y_label="Drop / mean squared error",
                style="bars",
            ),
        ],
    )
