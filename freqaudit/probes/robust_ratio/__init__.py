"""robust-ratio: Abello, Hirata and Wang (2021), section 3.3."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from freqaudit import Figure, Headline, Metric, Probe, Run, Section, stats
from freqaudit.probes.band_importance import BandImportance
from freqaudit.probes.band_importance.shifts import NO_SHIFT
from freqaudit.probes.band_importance.summary import BARS, NO_DROP, Bands
from freqaudit.stats import Floats

_ROUNDING_MSE = 1e-12
_GUIDE = (
    "Coarse bands hold most of an image's contrast, so removing one changes the pixels far more, and a large "
    "drop there is no surprise. Dividing by that change puts the bands on one footing. The finest bands "
    "change so little that a single image moves their ratio a lot, which is why their intervals are wide."
)


class RobustRatio(Probe):
    """Accuracy lost for each unit of distortion, band by band.

    A high ratio marks frequencies where a change that is hard to see moves the model's prediction.
    """

    name = "robust-ratio"
    cost = "none beyond band-importance, whose rows it uses"

    source: BandImportance | None = None
    """The bands to remove. By default, those of band-importance: change its settings to change both."""

    def resolve(self, run: Run) -> Self:
        return self.model_copy(update={"source": self._removal(run)})

    def passes(self, run: Run) -> int:
        return 0 if run.reports(removal := self._removal(run)) else removal.passes(run)

    def collect(self, run: Run) -> pd.DataFrame:
        return run.rows(self._removal(run))

    def shared_settings(self, rows: pd.DataFrame) -> dict[str, Any]:
        return {"source": (self.source or BandImportance()).shared_settings(rows)}

    def summarize(self, rows: pd.DataFrame) -> Section:
        bands = Bands(rows)
        words, mse = _Words.of(bands), bands.info.bootstrap(bands["mse"], bounds=(0, np.inf))
        ratios = _of_drop_and_error(bands, _ratios, np.ones((1, bands.count)))
        metrics = dict.fromkeys(("peak_band", "peak_ratio", "high_to_low"), Metric.undefined(words.no_effect, mse.n))
        finding = f"No band's removal measurably {words.harms}, so there is no loss to set against the change."
        if bands.any_drop:
            metrics = _peak(ratios.joint()) | {"high_to_low": _high_to_low(bands)}
            finding = _finding(bands, metrics["high_to_low"], metrics["peak_band"])
        caption = (
            f"Left: how much removing a band changes the pixels. Right: the {words.lost} for each unit of that "
            "change; a tall bar means that the model reacts to a change that is hard to see. With 95% intervals."
        )
        panels = [
            BARS.showing("mse", "Change to the pixels", "Mean squared error", style="line", log_y=True),
            BARS.showing("ratio", f"{words.loss} for the same change", f"{words.drop.title()} / mean squared error"),
        ]
        table = bands.table[["band", "radii", "pixels"]].assign(**mse.columns("mse"), **ratios.columns("ratio"))
        label = f"{words.loss} for the same change to the pixels: fine detail over coarse"
        return Section(
            finding=finding,
            method=f"Each band's {words.measure} is divided by the mean squared error that its removal causes, "
            "with pixels in 0 to 1 (Abello et al., 2021).",
            metrics=metrics,
            headlines=[Headline(metric="high_to_low", label=label)],
            figures=[Figure(name="ratios", caption=caption, guide=_GUIDE.replace("drop", words.drop), panels=panels)],
            tables={"bands": table if bands.info.has_classes else table.assign(**bands.shift.columns("shift"))},
        )

    def summarize_embeddings(self, rows: pd.DataFrame) -> Section:
        return self.summarize(rows)

    def _removal(self, run: Run) -> BandImportance:
        """The ratio is about removal, even where band-importance keeps its bands."""
        return (self.source or run.configured(BandImportance)).model_copy(update={"keep": False}).resolve(run)


class _Words(NamedTuple):
    drop: str
    loss: str
    lost: str
    measure: str
    harms: str
    cost: str
    no_effect: str

    @classmethod
    def of(cls, bands: Bands) -> "_Words":
        if not bands.info.has_classes:
            return cls("shift", "Shift", "shift", "shift", "shifts the embedding", "shift", NO_SHIFT)
        score = bands.info.score
        return cls("drop", "Loss", f"{score} lost", f"drop in {score}", f"lowers {score}", score, NO_DROP)


def _of_drop_and_error(bands: Bands, statistic: Callable[[Floats], Floats], flips: Floats) -> stats.Estimate:
    """Its extremes are an average image that is lost, or gained, in the bands of each row of `flips`."""
    extremes = [np.stack([sign * flip, bands["mse"].mean(axis=0)]) for flip in flips for sign in (1, -1)]
    extremes = extremes if bands.info.has_classes else []  # A shift is no rare event.
    return bands.info.bootstrap(np.stack([bands.lost, bands["mse"]], axis=1), statistic, extremes=extremes)


def _ratios(means: Floats) -> Floats:
    return np.where(means[:, 1] > _ROUNDING_MSE, means[:, 0] / means[:, 1], np.nan)


def _peak(joint: stats.Estimate) -> dict[str, Metric]:
    """The band with the highest ratio, within the range of bands that could have it, and that ratio."""
    defined = np.flatnonzero(np.isfinite(joint.low))
    joint, numbers = joint[defined], (defined + 1).tolist()
    possible = np.flatnonzero(joint.high >= joint.low.max())
    band = Metric(value=numbers[joint.value.argmax()], low=numbers[possible[0]], high=numbers[possible[-1]], n=joint.n)
    return {"peak_band": band, "peak_ratio": joint.maximum()}


def _high_to_low(bands: Bands) -> Metric:
    halves = np.column_stack([bands.upper_half, 1 - bands.upper_half])

    def ratio_and_lower_drop(means: Floats) -> Floats:
        drop, mse = (means @ halves).transpose(1, 2, 0)
        # A draw with no drop in the lower half must count as a huge ratio, not a negative one.
        return np.column_stack([drop[0] / mse[0] * mse[1] / np.maximum(drop[1], 1e-12), drop[1]])

    estimate = _of_drop_and_error(bands, ratio_and_lower_drop, np.eye(bands.count)[[0, -1]])
    if (bands["mse"].mean(axis=0) @ halves).min() <= _ROUNDING_MSE:
        return Metric.undefined("half of the bands hold nothing to remove", estimate.n)
    if not estimate.metric(1).above(0):
        return Metric.undefined(f"the lower bands' {_Words.of(bands).drop} does not differ from zero", estimate.n)
    return estimate.metric(0)


def _finding(bands: Bands, ratio: Metric, peak: Metric) -> str:
    score, opening = _Words.of(bands).cost, "For the same change to the pixels, removing"
    cost, did_cost = ("cost", "cost") if bands.info.has_classes else ("cause", "caused")
    worst = bands.detail(int(peak.value or 1) - 1, int(peak.value or 1) - 1)
    if ratio.value is None:
        return f"{opening} {worst} {did_cost} most {score}{'' if peak.low == peak.high else ' on this sample'}."
    finer = bands.detail(int(np.flatnonzero(bands.upper_half == 1)[0]), bands.count - 1)
    if not (ratio.above(1) or ratio.below(1)) and ratio.high is not None:
        more, most = "more" if bands.info.has_classes else "more shift", f"{ratio.high:.1f} times as much at most"
        return f"{opening} {finer} is not shown to {cost} {more} than removing coarser detail ({most})."
    times = f"{ratio.value_text()} times as much {score} as removing coarser detail ({ratio.interval_text()})"
    return f"{opening} {finer} {cost}s {times}{f', and {worst} {cost}s most' if peak.low == peak.high else ''}."
