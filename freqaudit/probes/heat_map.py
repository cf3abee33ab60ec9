"""The error rate of every direction, with its interval: smoothed, except where a direction stands alone."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from freqaudit import stats
from freqaudit.fourier import Floats, Ints, Shape
from freqaudit.probes.directions import directions_within
from freqaudit.probes.peaks import weigh
from freqaudit.probes.trials import Trials

_DIGITS = 5  # The table has a row for each of up to 25,089 directions.


@dataclass(frozen=True)
class HeatMap:
    table: pd.DataFrame
    peaks: pd.DataFrame
    width: float
    """Of the smoothing, in cycles; 0 if every direction was tried on every image."""


def heat_map(rows: pd.DataFrame, shape: Shape, window: int | None) -> HeatMap:
    directions, images = directions_within(shape, window), rows["id"].nunique()
    cells = tuple(directions.T)
    if len(rows) == images * len(directions):
        trials = Trials.of(rows, shape)
        return HeatMap(_table(directions, trials.by_cell(trials.error)[cells] / images, images), pd.DataFrame(), 0)
    harmonic = rows.loc[rows["harmonic"], ["u", "v"]].drop_duplicates().to_numpy()
    evidence = weigh(rows, shape, window, harmonic)
    isolated, smooth = evidence.is_isolated, evidence.smooth
    rate = np.where(isolated, evidence.errors / np.maximum(evidence.trials, 1), smooth.rate[cells])
    table = _table(directions, rate, np.where(isolated, np.minimum(evidence.trials, images), smooth.worth[cells]))
    about = {"surroundings": smooth.surroundings[cells], "trials": evidence.trials.astype(int)}
    peaks = table.assign(**about, harmonic=evidence.is_harmonic)[isolated]
    return HeatMap(table, peaks, smooth.width)


def _table(directions: Ints, rate: Floats, worth: Floats | int) -> pd.DataFrame:
    low, high = stats.wilson(rate, worth)
    u, v = directions.T
    return pd.DataFrame({"u": u, "v": v, "error": rate, "error_low": low, "error_high": high}).round(_DIGITS)
