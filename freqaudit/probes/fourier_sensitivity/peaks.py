"""Isolated directions: those whose error rate is unlike their neighbours', which smoothing would hide."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import betaln

from freqaudit import fourier, stats
from freqaudit.fourier import Floats, Ints, Shape
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.smoothing import SmoothMap, Trials, smooth_map

_USUAL_STRIDES = (2, 4, 8)
_LONGEST_STRIDE = 32
_HARMONIC_ODDS = 0.1
_MOST_HARMONICS = 0.75  # Of the directions tried in a round, so that others get a look.
_LIKENESS = 100  # An ordinary cell is as near its surroundings as a rate from this many trials.
_CONVINCING_ODDS = 19
_DIGITS = 5  # The map has a row for each of up to 25,089 directions.


def harmonics(directions: Ints, extent: tuple[float, float], patch_size: int | None) -> Ints:
    """Waves that repeat with a patch or a stride, the commonest first. `extent` is the image's, in model pixels."""

    def repeats_with(period: int) -> NDArray[np.bool_]:
        spacing = np.array(extent) / period
        is_nearest = np.abs(directions - np.round(directions / spacing) * spacing) <= 0.5
        return np.asarray(is_nearest.all(axis=1) & (spacing >= 2).all())

    on_an_axis = (directions == 0).any(axis=1)
    kinds = [repeats_with(period) for period in (*_USUAL_STRIDES, *filter(None, [patch_size]))]
    kinds.append(repeats_with(_LONGEST_STRIDE) & on_an_axis)  # Its whole lattice is too dense to try.
    first_kind = np.argmax([*kinds, np.ones(len(directions), bool)], axis=0)
    order = np.lexsort((np.abs(directions).sum(axis=1), ~on_an_axis, first_kind))
    return directions[order[first_kind[order] < len(kinds)]]


@dataclass(frozen=True)
class Evidence:
    """What the trials so far say of each direction."""

    directions: Ints
    smooth: SmoothMap
    """From the survey, without the isolated directions."""
    errors: Floats
    trials: Floats
    log_odds: Floats
    """That it is isolated. Odds stay valid when the trials went to directions that looked odd."""
    is_harmonic: NDArray[np.bool_]

    @property
    def is_isolated(self) -> NDArray[np.bool_]:
        return np.asarray(self.log_odds > np.log(_CONVINCING_ODDS))

    def suspects(self, count: int, likeliest_first: Ints | None = None) -> Ints:
        """The directions to try next. Without evidence between them, the order of the harmonics decides."""
        preference = np.zeros(self.smooth.rate.shape)
        if likeliest_first is not None:
            preference[tuple(likeliest_first.T)] = np.linspace(1, 0, len(likeliest_first))
        order = np.argsort(-(self.log_odds + preference[tuple(self.directions.T)]).round(6), kind="stable")
        is_surplus = self.is_harmonic[order] & (np.cumsum(self.is_harmonic[order]) > np.ceil(_MOST_HARMONICS * count))
        if likeliest_first is not None:
            order = order[np.argsort(is_surplus, kind="stable")]
        return self.directions[order[:count]]


def marked(directions: Ints, shape: Shape) -> NDArray[np.bool_]:
    grid = np.zeros(shape, dtype=bool)
    grid[tuple(directions.T)] = True
    return grid


def weigh(rows: pd.DataFrame, shape: Shape, window: int | None, harmonic: Ints) -> Evidence:
    directions, everything = directions_within(shape, window), Trials.of(rows, shape)
    cells, survey = tuple(directions.T), everything.where(~rows["targeted"].to_numpy())
    errors, trials = everything.by_cell(everything.error)[cells], everything.by_cell()[cells]
    is_harmonic = marked(harmonic, shape)[cells]
    prior = np.log(np.where(is_harmonic, _HARMONIC_ODDS, 1 / len(directions)))
    # Without a window, the three ranges are tried at different rates.
    ranges = range_of(*fourier.frequencies(shape), shape) * (window is None)
    tried, sizes = (np.maximum(np.bincount(ranges[own], minlength=3), 1) for own in ((survey.u, survey.v), cells))

    def against(ordinary: Trials) -> Evidence:
        smooth = smooth_map(ordinary, (tried / sizes)[ranges])
        usual = smooth.surroundings[cells]
        wrong, right = _LIKENESS * usual + 0.25, _LIKENESS * (1 - usual) + 0.25
        if_ordinary = betaln(wrong + errors, right + trials - errors) - betaln(wrong, right)
        if_isolated = betaln(1 + errors, 1 + trials - errors)  # Then any rate is as likely as another.
        return Evidence(directions, smooth, errors, trials, prior + if_isolated - if_ordinary, is_harmonic)

    evidence = against(survey)
    is_ordinary = ~marked(directions[evidence.is_isolated], shape)[survey.u, survey.v]
    # Left in, a peak would spread to its neighbours, and argue for too little smoothing everywhere.
    return evidence if is_ordinary.all() or not is_ordinary.any() else against(survey.where(is_ordinary))


def heat_map(rows: pd.DataFrame, shape: Shape, window: int | None) -> tuple[pd.DataFrame, pd.DataFrame, float]:
    """Every direction's error rate, those of the isolated ones, and the width of the smoothing, if there was any."""
    directions, images = directions_within(shape, window), rows["id"].nunique()
    cells = tuple(directions.T)

    def table(rate: Floats, worth: Floats | int, shown: Floats) -> pd.DataFrame:
        (u, v), (low, high) = cells, stats.wilson(rate, worth)
        columns = {"u": u, "v": v, "error": rate, "error_low": low, "error_high": high, "shown": shown}
        return pd.DataFrame(columns).round(_DIGITS)

    if len(rows) == images * len(directions):
        trials = Trials.of(rows, shape)
        rate = trials.by_cell(trials.error)[cells] / images
        return table(rate, images, rate), pd.DataFrame(), 0
    evidence = weigh(rows, shape, window, rows.loc[rows["harmonic"], ["u", "v"]].drop_duplicates().to_numpy())
    isolated, smooth, tried = evidence.is_isolated, evidence.smooth, evidence.trials
    rate = np.where(isolated, evidence.errors / np.maximum(tried, 1), smooth.rate[cells])
    worth = np.where(isolated, np.minimum(tried, images), smooth.worth[cells])
    whole = table(rate, worth, np.where(isolated, rate, smooth.shown[cells]))
    about = {"surroundings": smooth.surroundings[cells], "trials": tried.astype(int), "harmonic": evidence.is_harmonic}
    return whole, whole.assign(**about)[isolated], smooth.width
