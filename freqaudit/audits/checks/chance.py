"""Sets the clean predictions against those of a blind model: one that gives the same answers, but to random images."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

from freqaudit import stats
from freqaudit.base.digests import generator
from freqaudit.contract.notes import Note, note

Ints = NDArray[np.int64]

BY_LUCK = 0.001
"""What happens less often than this is not put down to luck."""
_SHUFFLES = 4000
_LEAST_SKILL = 0.25
"""A model that is this share of the way from blind to perfect must not be refused for want of images."""
_FEWEST_MISSED = 5
"""A model that always gives one answer counts as blind only if that answer is wrong for this many images."""


def chance_of_at_most(successes: int, trials: int, rate: float) -> float:
    """Return P(X ≤ successes) for X ~ Binomial(trials, rate)."""
    return float(bdtr(successes, trials, rate))


def chance_of_at_least(successes: int, trials: int, rate: float) -> float:
    """Return P(X ≥ successes) for X ~ Binomial(trials, rate)."""
    return float(bdtrc(successes - 1, trials, rate))


def blind_accuracy(labels: Ints, predictions: Ints) -> float:
    """Return the accuracy to expect if these predictions were shuffled among the images."""
    times_predicted = np.bincount(predictions, minlength=labels.max() + 1)
    return float(times_predicted[labels].mean() / len(labels))


def sign_of_blindness(labels: Ints, predictions: Ints, class_names: list[str]) -> Note | None:
    """Return what shows that the model does no better than chance, or None if the sample does not show that."""
    is_correct = labels == predictions
    hits = int(is_correct.sum())
    images = len(labels)
    share = f"{is_correct.mean():.1%}"

    has_one_answer = len(set(predictions.tolist())) == 1
    if has_one_answer and images - hits >= _FEWEST_MISSED:
        return note("always one class", share=share, images=images, answer=class_names[predictions[0]])

    chance = blind_accuracy(labels, predictions)
    if is_correct.mean() <= _with_least_skill(chance):
        shuffled_hits = _hits_when_shuffled(labels, predictions)
        if np.mean(shuffled_hits <= hits) < BY_LUCK:
            return note("below chance", share=share, images=images, chance=chance)
        could_be_blind = np.mean(shuffled_hits >= hits) > BY_LUCK
        if could_be_blind and _rules_out_skill(hits, shuffled_hits, labels):
            return note("as good as shuffled", share=share, images=images, chance=chance)

    # Where nearly all images are of one class, shuffling changes nothing, but guessing still sets a floor.
    guessing = 1 / len(class_names)
    is_clearly_unskilled = stats.rate(is_correct).metric().below(_with_least_skill(guessing))
    if is_clearly_unskilled and chance_of_at_least(hits, images, guessing) > BY_LUCK:
        return note("as good as guessing", share=share, images=images, classes=len(class_names))
    return None


def doubt_of_skill(labels: Ints, predictions: Ints, classes: int) -> Note | None:
    """Return a caution if accuracy is near chance, on a sample too small for `sign_of_blindness` to be sure."""
    hits = int((labels == predictions).sum())
    guessing = 1 / classes
    is_near_chance = hits / len(labels) < _with_least_skill(guessing)
    if is_near_chance and chance_of_at_least(hits, len(labels), guessing) > BY_LUCK:
        return note("too few to tell from guessing", hits=hits, images=len(labels))
    return None


def _with_least_skill(chance_level: float) -> float:
    """Return the accuracy that lies `_LEAST_SKILL` of the way from this level to perfect."""
    return chance_level + _LEAST_SKILL * (1 - chance_level)


def _rules_out_skill(hits: int, shuffled_hits: Ints, labels: Ints) -> bool:
    """Return whether a model with the least skill would hardly ever get so few hits.

    Such a model has the hits of a shuffle, and also gets each other image right with the chance `_LEAST_SKILL`. So
    P(at most `hits`) is the mean, over the shuffles, of a binomial tail. "Hardly ever" is less often than one tail
    of a 95% interval. `shuffled_hits` has the number of right answers in each shuffle.
    """
    # Only images outside the commonest class can show skill.
    outside_the_commonest_class = len(labels) - np.bincount(labels).max()
    chances_to_gain = np.minimum(len(labels) - shuffled_hits, outside_the_commonest_class)
    gained_hits = np.clip(hits - shuffled_hits, 0, chances_to_gain)
    tails = np.where(shuffled_hits <= hits, bdtr(gained_hits, chances_to_gain, _LEAST_SKILL), 0)
    return bool(tails.mean() < (1 - stats.LEVEL) / 2)


def _hits_when_shuffled(labels: Ints, predictions: Ints) -> Ints:
    """Return the number of right answers in each of many shuffles of the predictions."""
    rng = generator("shuffles")
    return np.array([np.count_nonzero(labels == rng.permutation(predictions)) for _ in range(_SHUFFLES)])
