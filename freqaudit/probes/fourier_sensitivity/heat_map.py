"""Estimates the error rate of every direction from a few directions on each image.

Right or wrong is one bit, and says nothing on an image that is far from flipping. So the map is fitted to how far each
wave moves the label's lead over the other classes, and then turned into the share of images that this would flip.
docs/methods.md gives the steps, under "The map".
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from freqaudit.fourier import Floats, Ints, Shape
from freqaudit.probes.fourier_sensitivity.directions import directions_within, range_of
from freqaudit.probes.fourier_sensitivity.smoothing import Fit, Lattice, Smoother
from freqaudit.probes.fourier_sensitivity.trials import Limits, Trials

_SQUASHED_BEYOND = 3  # Leads are flattened beyond about this many of their standard deviations within an image.
_ROUNDS = 2  # The baselines, the gains and the effect are fitted in turn this many times.
_GAIN_VARIANCE = 0.4  # This is how much gains are assumed to vary between images, before their trials are seen.
_LEAST_GAIN = 1e-3  # Leads are divided by the gain, so it must not be 0.
_COLOURS = 4
_COLOUR_PRIOR_TRIALS = 3  # An image's own baseline in one colour counts half once it has this many trials.
_BIAS_ALLOWANCE = 2.5  # The limits multiply the variance by this, since smoothing adds bias to the trials' noise.
_TREND_WIDTH = 2.3  # The figure's trend is blurred this many times as widely as the map itself.
_STANDARD_ERRORS_OF_NOISE = 2.5  # The figure leaves out this much of each departure from the trend.


@dataclass(frozen=True)
class HeatMap:
    """Each direction's error rate or shift."""

    table: pd.DataFrame
    """A row for each direction: `u`, `v`, the mean harm with its limits, and `shown`, which the figure draws."""
    smoothing_width: float | None
    """The median width of the smoothing in cycles, or None if none was needed."""


def heat_map(trials: Trials, shape: Shape, window: int | None) -> HeatMap:
    """Return the map: exact if every direction was tried on every image, and otherwise smoothed."""
    directions = directions_within(shape, window)
    if len(trials.image) == trials.image_count * len(directions):
        return _exact_map(trials, directions, shape)
    return _smoothed_map(trials, directions, shape, window)


def _exact_map(trials: Trials, directions: Ints, shape: Shape) -> HeatMap:
    index_of_direction = np.zeros(shape, int)
    index_of_direction[*directions.T] = range(len(directions))
    harm_by_image = np.zeros((trials.image_count, len(directions)))
    harm_by_image[trials.image, index_of_direction[trials.u, trials.v]] = trials.harm
    mean_harm = harm_by_image.mean(axis=0)
    table = _table(trials, directions, mean_harm=mean_harm, limits=trials.exact_limits(harm_by_image), shown=mean_harm)
    return HeatMap(table, smoothing_width=None)


def _smoothed_map(trials: Trials, directions: Ints, shape: Shape, window: int | None) -> HeatMap:
    lattice = Lattice(shape, window)
    rarity = _rarity(trials, directions, shape, window)
    smoother = Smoother(lattice, u=trials.u, v=trials.v, image=trials.image, rarity=rarity)
    ceiling = trials.ceiling()
    rate, rate_variance, widths = _fit_rates(replace(trials, harm=trials.harm / ceiling), smoother)
    mean_harm = ceiling * rate
    variance = ceiling**2 * rate_variance

    # Smoothed noise looks like blobs, so the figure shows a broad trend, plus whatever departs from it beyond noise.
    trend = smoother.blurred(mean_harm, _TREND_WIDTH * widths)
    noise = _STANDARD_ERRORS_OF_NOISE * np.sqrt(variance)
    shown = mean_harm - np.clip(mean_harm - trend, -noise, noise)

    on_lattice = directions[(directions % lattice.step == 0).all(axis=1)]
    cells = lattice.cells(*on_lattice.T)
    limits = trials.smoothed_limits(mean_harm[cells], _BIAS_ALLOWANCE * variance[cells])
    table = _table(trials, on_lattice, mean_harm=mean_harm[cells], limits=limits, shown=shown[cells])
    return HeatMap(table, smoothing_width=lattice.step * float(np.median(widths[smoother.cells])))


def _rarity(trials: Trials, directions: Ints, shape: Shape, window: int | None) -> Floats:
    """Return a weight for each trial, which makes up for some ranges being tried more densely than others.

    It is the number of directions in the trial's range over the number of trials there, scaled to a mean of 1.
    """
    if window is not None:  # All directions are then tried equally often.
        range_of_trial, range_of_direction = np.zeros_like(trials.u), np.zeros(len(directions), int)
    else:
        range_of_trial = range_of(trials.u, trials.v, shape)
        range_of_direction = range_of(directions[:, 0], directions[:, 1], shape)
    rarity = np.bincount(range_of_direction)[range_of_trial] / np.bincount(range_of_trial)[range_of_trial]
    return rarity / rarity.mean()


def _fit_rates(trials: Trials, smoother: Smoother) -> tuple[Floats, Floats, Floats]:
    """Return grids of the rate, of its variance, and of the smoothing's width. Each harm must be from 0 to 1.

    rate(u, v) = logistic curve of effect(u, v) + what that curve misses of the harms, smoothed
    """
    effect = _effect_on_the_lead(trials, smoother)
    # Some images and colours come to more harm in every direction, which is only noise to a map of directions. So
    # their baselines are taken out, and the overall mean is then put back.
    adjusted_harms = trials.harm - _baselines(trials, trials.harm)
    adjusted_harms += trials.harm.mean() - adjusted_harms.mean()
    # The curve is fitted on held-out effects, so the noisier those are, the flatter it comes out.
    curve = _fit_logistic_curve(effect.held_out, adjusted_harms)
    rate = curve(effect.grid)

    # Whatever the curve misses of the harms is smoothed too, so that a poor fit costs noise and not bias.
    missed = adjusted_harms - curve(effect.held_out)
    centred = missed - missed.mean()
    equal_weights = np.ones(len(adjusted_harms))
    correction = smoother.fit(centred, equal_weights).shrunk_to_what_repeats(centred, equal_weights)

    # The curve's derivative turns the effect's variance into the rate's (the delta method).
    rate_per_effect = curve.slope / curve.scale * rate * (1 - rate)
    variance = rate_per_effect**2 * effect.variance + correction.variance
    return np.clip(rate + missed.mean() + correction.grid, 0, 1), variance, effect.widths


@dataclass(frozen=True)
class _LogisticCurve:
    """The function rate = expit(intercept + slope × (effect - centre) / scale)."""

    intercept: float
    slope: float
    centre: float
    scale: float

    def __call__(self, effects: Floats) -> Floats:
        return expit(self.intercept + self.slope * (effects - self.centre) / self.scale)


def _fit_logistic_curve(effects: Floats, harms: Floats) -> _LogisticCurve:
    """Return the least-squares curve from each trial's effect to its harm. A greater lead never gives more harm."""
    from scipy.optimize import least_squares  # Listing the probes should not wait for it.

    centre = effects.mean()
    scale = effects.std() + 1e-9

    def curve_of(terms: Floats) -> _LogisticCurve:
        intercept, slope = terms
        return _LogisticCurve(intercept=intercept, slope=slope, centre=centre, scale=scale)

    # The terms are the intercept and the slope. The slope's upper bound of 0 keeps the curve from rising.
    first_guess = [logit(np.clip(harms.mean(), 1e-4, 1 - 1e-4)), -0.5]
    solution = least_squares(lambda terms: curve_of(terms)(effects) - harms, first_guess, bounds=([-30, -30], [30, 0]))
    return curve_of(solution.x)


def _effect_on_the_lead(trials: Trials, smoother: Smoother) -> Fit:
    """Return the map of each direction's effect on the lead. It is fitted in turn with the baselines and the gains of:

        tanh(lead / (3 × spread)) = baseline of the image in that colour + gain of the image × effect(u, v)

    The spread is the standard deviation of the lead within an image. Every array here has an entry for each trial.
    """
    spread = max(float(np.std(trials.lead - trials.mean_within_image(trials.lead))), 1e-6)
    squashed_lead = np.tanh(trials.lead / (_SQUASHED_BEYOND * spread))  # What happens far from flipping matters less.
    effect_by_trial: Floats = np.zeros(len(squashed_lead))
    gain: Floats = np.ones(len(squashed_lead))
    for _ in range(_ROUNDS):
        movement = squashed_lead - _baselines(trials, squashed_lead - gain * effect_by_trial)
        noise_variance = (movement - gain * effect_by_trial).var()
        gain = _gains(trials, movement=movement, effect=effect_by_trial, noise_variance=noise_variance)
        observed_effect = movement / gain
        weights = gain**2 / np.mean(gain**2)  # Dividing by a small gain magnifies the noise, so that trial counts less.
        # Most models treat a wave and its mirror image alike. The data decides how much of a difference to keep.
        symmetric = smoother.fit(observed_effect, weights, mirrored=True)
        asymmetric = smoother.fit(observed_effect - symmetric.grid[smoother.cells], weights)
        effect_map = symmetric + asymmetric.shrunk_to_what_repeats(observed_effect - symmetric.held_out, weights)
        effect_by_trial = effect_map.held_out
    return effect_map


def _gains(trials: Trials, *, movement: Floats, effect: Floats, noise_variance: float) -> Floats:
    """Return, for each trial, how strongly its image follows the effect, judged by the image's other trials.

    gain = (Σ effect × movement + prior) / (Σ effect² + prior), which is a least-squares slope pulled towards 1.
    """
    prior = noise_variance / _GAIN_VARIANCE + 1e-9
    products = _sum_over_others(effect * movement, trials.image)
    squares = _sum_over_others(effect**2, trials.image)
    gain = (products + prior) / (squares + prior)
    return np.where(np.abs(gain) < _LEAST_GAIN, _LEAST_GAIN, gain)


def _baselines(trials: Trials, values: Floats) -> Floats:
    """Return, for each trial, the part of its value that its colour and its image explain, whatever its direction.

    That is the sum of three means over other trials: those of its colour, those of its image, and those of both. Each
    is a mean of what the earlier ones left unexplained, and its group's prior trials pull it towards 0.
    """
    image_and_colour = _COLOURS * trials.image + trials.colour
    groupings = [(trials.colour, 1e-9), (trials.image, 1e-9), (image_and_colour, _COLOUR_PRIOR_TRIALS)]
    baselines = np.zeros(len(values))
    for group, prior_trials in groupings:
        other_trials = _sum_over_others(np.ones(len(values)), group)
        baselines += _sum_over_others(values - baselines, group) / (other_trials + prior_trials)
    return baselines


def _sum_over_others(values: Floats, group: Ints) -> Floats:
    """Return, for each trial, the sum of `values` over the rest of its group."""
    return np.bincount(group, values)[group] - values


def _table(trials: Trials, directions: Ints, *, mean_harm: Floats, limits: Limits, shown: Floats) -> pd.DataFrame:
    u, v = directions.T
    low, high = limits
    name = trials.column
    table = pd.DataFrame({"u": u, "v": v, name: mean_harm, f"{name}_low": low, f"{name}_high": high, "shown": shown})
    return table.round(trials.decimals)
