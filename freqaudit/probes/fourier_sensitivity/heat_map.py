"""Estimates the error rate of every direction from a few directions on each image.

Right or wrong is one bit, and says nothing on an image that is far from flipping. So the map is fitted to how far each
wave moves the label's lead over the other classes, and then turned into the share of images that this would flip.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import expit, logit, stdtrit

from freqaudit import stats, with_sampling_noise
from freqaudit.fourier import Floats, Ints, Shape
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.smoothing import Fit, Lattice, Smoother

_SQUASHED_BEYOND = 3  # Standard deviations of the lead within an image.
_ROUNDS = 2
_GAIN_VARIANCE = 0.4  # Between images, before their trials are seen.
_COLOUR_DOUBT = 3  # An image's own level in one colour counts half once it has this many trials.
_BIAS_ALLOWANCE = 2.5  # Smoothing errs by its bias too, which the trials' noise does not show.
_TREND_WIDTH, _DEVIATIONS_OF_NOISE = 2.3, 2.5
_DIGITS = 5  # The map has a row for each of 25,089 directions, at 224 pixels.


@dataclass(frozen=True)
class Trials:
    """The rows as arrays: one trial for each wave that was added to an image."""

    image: Ints
    """Counted from 0."""
    u: Ints
    v: Ints
    error: Floats
    """1 or 0; or, without classes, the embedding's shift."""
    lead: Floats
    colour: Ints
    """Which of the four colours of stripes the channels' signs made."""
    apart: Floats | None = None
    """Without classes, the engine's column, for each image."""

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """Rows from before 0.3 have no lead or colour, and some were aimed where errors were likely."""
        if "shift" in rows:
            u, v, colour = (rows[name].to_numpy(int) for name in ("u", "v", "colour"))
            shift, apart = rows["shift"].to_numpy(float), rows.drop_duplicates("id")["apart"].to_numpy()
            # Its root is a distance, whose noise varies less from one image to another.
            return cls(pd.factorize(rows["id"])[0], u, v, shift, np.sqrt(shift).mean() - np.sqrt(shift), colour, apart)
        rows = rows[~rows["targeted"]] if "targeted" in rows else rows
        u, v, correct = (rows[name].to_numpy() for name in ("u", "v", "correct"))
        lead = rows["lead"].to_numpy(float) if "lead" in rows else 2.0 * correct - 1
        colour = rows["colour"].to_numpy(int) if "colour" in rows else np.zeros(len(rows), int)
        return cls(pd.factorize(rows["id"])[0], u.astype(int), v.astype(int), 1.0 - correct, lead, colour)

    def mean(self, values: Floats) -> Floats:
        """For each trial, over those of its image."""
        return (np.bincount(self.image, values) / np.bincount(self.image))[self.image]


def heat_map(trials: Trials, shape: Shape, window: int | None) -> tuple[pd.DataFrame, float]:
    """Each direction's error rate or shift, and the usual width of the smoothing, or 0 if none was needed."""
    directions, images = directions_within(shape, window), trials.image.max() + 1
    if len(trials.image) == images * len(directions):
        places = np.zeros(shape, int)
        places[*directions.T] = range(len(directions))
        by_image = np.zeros((images, len(directions)))
        by_image[trials.image, places[trials.u, trials.v]] = trials.error
        rate = by_image.mean(axis=0)
        if trials.apart is None:
            return _table("error", directions, rate, stats.wilson(rate, images), rate), 0
        variance = with_sampling_noise(by_image, trials.apart).var(axis=0, ddof=1) / images
        return _table("shift", directions, rate, _shift_limits(rate, variance, images), rate), 0

    lattice = Lattice(shape, window)
    # Without a window, the three ranges are tried at different rates.
    tried, every = (range_of(u, v, shape) * (window is None) for u, v in ((trials.u, trials.v), directions.T))
    rarity = np.bincount(every)[tried] / np.bincount(tried)[tried]
    smoother = Smoother(lattice, trials.u, trials.v, trials.image, rarity / rarity.mean())
    top = 1.0 if trials.apart is None else max(2 * float(trials.error.max()), 1e-12)  # Shifts are fitted as shares.
    rate, variance, widths = _error_rates(replace(trials, error=trials.error / top), smoother)
    rate, variance = top * rate, top**2 * variance

    noise = _DEVIATIONS_OF_NOISE * np.sqrt(variance)
    shown = rate - np.clip(rate - smoother.wider(rate, _TREND_WIDTH * widths), -noise, noise)
    directions = directions[(directions % lattice.step == 0).all(axis=1)]
    rate, variance, shown = (grid[lattice.cells(*directions.T)] for grid in (rate, _BIAS_ALLOWANCE * variance, shown))
    width = lattice.step * float(np.median(widths[smoother.cells]))
    if trials.apart is None:
        # How many images, each tried with that very direction, would give a rate as precise.
        worth = 1 / (variance / np.maximum(rate * (1 - rate), 1 / images) + 1 / images)
        return _table("error", directions, rate, stats.wilson(rate, worth), shown), width
    by_image = with_sampling_noise(np.bincount(trials.image, trials.error).astype(float), trials.apart)
    variance += rate**2 * by_image.var(ddof=1) / max(by_image.mean(), 1e-12) ** 2 / images
    return _table("shift", directions, rate, _shift_limits(rate, variance, images), shown), width


def _shift_limits(shift: Floats, variance: Floats, images: int) -> tuple[Floats, Floats]:
    margin = stdtrit(images - 1, (1 + stats.LEVEL) / 2) * np.sqrt(variance)
    return np.maximum(shift - margin, 0), shift + margin


def _error_rates(trials: Trials, smoother: Smoother) -> tuple[Floats, Floats, Floats]:
    """Grids of the rate, of its variance, and of the smoothing's width."""
    from scipy.optimize import least_squares  # Listing the probes should not wait for it.

    spread = max(float(np.std(trials.lead - trials.mean(trials.lead))), 1e-6)
    lead = np.tanh(trials.lead / (_SQUASHED_BEYOND * spread))  # What happens far from flipping matters less.
    effect = _effect_on_the_lead(trials, lead, smoother)

    # A logistic curve turns the effect into a rate. It is fitted on held-out values, so it also discounts their noise.
    errors = trials.error - _levels(trials, trials.error)
    errors += trials.error.mean() - errors.mean()
    centre, scale = effect.held_out.mean(), effect.held_out.std() + 1e-9

    def curve(terms: Floats, effects: Floats) -> Floats:
        return expit(terms[0] + terms[1] * (effects - centre) / scale)

    start = [logit(np.clip(errors.mean(), 1e-4, 1 - 1e-4)), -0.5]
    terms = least_squares(lambda terms: curve(terms, effect.held_out) - errors, start, bounds=([-30, -30], [30, 0])).x
    rate = curve(terms, effect.grid)

    # Whatever that misses of the errors themselves is smoothed too, so that a poor fit costs noise and not bias.
    missed, ones = errors - curve(terms, effect.held_out), np.ones(len(errors))
    correction = smoother.fit(missed - missed.mean(), ones).trusted(missed - missed.mean(), ones)
    variance = (terms[1] / scale * rate * (1 - rate)) ** 2 * effect.variance + correction.variance
    return np.clip(rate + missed.mean() + correction.grid, 0, 1), variance, effect.widths


def _effect_on_the_lead(trials: Trials, lead: Floats, smoother: Smoother) -> Fit:
    """Fits lead = level of the image in that colour + gain of the image × effect(u, v)."""
    effect: Floats = np.zeros(len(lead))
    gain = effect + 1
    for _ in range(_ROUNDS):
        moved = lead - _levels(trials, lead - gain * effect)
        prior = (moved - gain * effect).var() / _GAIN_VARIANCE + 1e-9
        gain = (_of_others(effect * moved, trials.image) + prior) / (_of_others(effect**2, trials.image) + prior)
        gain = np.where(np.abs(gain) < 1e-3, 1e-3, gain)
        values, weights = moved / gain, gain**2 / np.mean(gain**2)
        # Most models treat a wave and its mirror image alike. The data decides how much of a difference to keep.
        fit = smoother.fit(values, weights, mirrored=True)
        fit += smoother.fit(values - fit.grid[smoother.cells], weights).trusted(values - fit.held_out, weights)
        effect = fit.held_out
    return fit


def _levels(trials: Trials, values: Floats) -> Floats:
    """What each trial's colour, its image, and the two together give, judged by the other trials."""
    levels, ones = np.zeros(len(values)), np.ones(len(values))
    for group, doubt in (
        (trials.colour, 1e-9),
        (trials.image, 1e-9),
        (4 * trials.image + trials.colour, _COLOUR_DOUBT),
    ):
        levels += _of_others(values - levels, group) / (_of_others(ones, group) + doubt)
    return levels


def _of_others(values: Floats, group: Ints) -> Floats:
    """For each trial, the sum over the rest of its group."""
    return np.bincount(group, values)[group] - values


def _table(name: str, directions: Ints, value: Floats, limits: tuple[Floats, Floats], shown: Floats) -> pd.DataFrame:
    (u, v), (low, high) = directions.T, limits
    table = pd.DataFrame({"u": u, "v": v, name: value, f"{name}_low": low, f"{name}_high": high, "shown": shown})
    return table.round(_DIGITS + 2 * (name == "shift"))
