"""Sets the clean predictions against those of a blind model: one that gives the same answers, but to random images."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, bdtrc

from freqaudit import stats
from freqaudit.base.digests import generator

Ints = NDArray[np.int64]

BY_LUCK = 0.001
_SHUFFLES = 4000
_LEAST_SKILL = 0.25
"""A model that is this share of the way from blind to perfect must not be refused for want of images."""
_FEWEST_MISSED = 5


def blind_accuracy(labels: Ints, predictions: Ints) -> float:
    return float(np.bincount(predictions, minlength=labels.max() + 1)[labels].mean() / len(labels))


def sign_of_blindness(labels: Ints, predictions: Ints, names: list[str]) -> str | None:
    """In words, if the sample shows that the model does no better than chance."""
    correct = labels == predictions
    accuracy = f"Clean accuracy is {correct.mean():.1%} on {len(labels):,} images"
    if len(set(predictions.tolist())) == 1 and (~correct).sum() >= _FEWEST_MISSED:
        return f"{accuracy}, which is chance level: the model gives them all the class {names[predictions[0]]!r}."
    blind = blind_accuracy(labels, predictions)
    if correct.mean() <= blind + _LEAST_SKILL * (1 - blind):
        shuffled, hits = _hits_when_shuffled(labels, predictions), int(correct.sum())
        if np.mean(shuffled <= hits) < BY_LUCK:
            return f"{accuracy}, far below the chance level of {blind:.1%}, so the classes' names may be swapped."
        # Only images outside the commonest class can show skill.
        telling = np.minimum(len(labels) - shuffled, len(labels) - np.bincount(labels).max())
        if_skilled = bdtr(np.clip(hits - shuffled, 0, telling), telling, _LEAST_SKILL) * (shuffled <= hits)
        if np.mean(shuffled >= hits) > BY_LUCK and if_skilled.mean() < (1 - stats.LEVEL) / 2:
            return f"{accuracy}, which is chance level: the same answers, shuffled, would score {blind:.1%}."
    # Where nearly all images are of one class, shuffling changes nothing, but guessing still sets a floor.
    guess = 1 / len(names)
    is_low = stats.rate(correct).metric().below(guess + _LEAST_SKILL * (1 - guess))
    if is_low and bdtrc(correct.sum() - 1, len(labels), guess) > BY_LUCK:
        return f"{accuracy}, which is chance level for {len(names):,} classes."
    return None


def doubt_of_skill(labels: Ints, predictions: Ints, classes: int) -> str | None:
    """Return a caution if accuracy is near chance, on a sample too small for `sign_of_blindness` to be sure."""
    hits, guess = int((labels == predictions).sum()), 1 / classes
    is_near_chance = hits / len(labels) < guess + _LEAST_SKILL * (1 - guess)
    if not is_near_chance or bdtrc(hits - 1, len(labels), guess) <= BY_LUCK:
        return None
    return (
        f"The model gets {hits:,} of {len(labels):,} images right, as guessing could. The labels may not match its "
        "classes, and the sample is too small to tell. Small drops are no sign of a robust model."
    )


def _hits_when_shuffled(labels: Ints, predictions: Ints) -> Ints:
    rng = generator("shuffles")
    return np.array([np.count_nonzero(labels == rng.permutation(predictions)) for _ in range(_SHUFFLES)])
