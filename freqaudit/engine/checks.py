"""Checks on the clean predictions, which catch a wrong set-up before the probes turn it into numbers."""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtrc

from freqaudit import stats
from freqaudit.engine.pixels import Pixels
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.run import Run
from freqaudit.errors import InputError
from freqaudit.section import Metric

Ints = NDArray[np.int64]

_BY_LUCK = 0.001
_AGREEMENT_IMAGES = 200


def check_above_chance(correct: NDArray[np.bool_], classes: int) -> None:
    chance, accuracy = 1 / classes, stats.rate(correct).metric()
    could_be_chance = bdtrc(correct.sum() - 1, len(correct), chance) > _BY_LUCK
    enough_images = accuracy.below(chance + (1 - chance) / 4)
    if could_be_chance and enough_images:
        raise InputError(
            f"Clean accuracy is {accuracy.value_text('percent')} on {len(correct)} images, which is chance level "
            f"for {classes} classes. Either the labels do not match the model's classes, the preprocessing is "
            "wrong, or the model is untrained. Pass --allow-chance to audit it anyway, or --no-labels."
        )


def check_class_order(labels: Ints, predictions: Ints, class_names: dict[int, str]) -> None:
    """Refuse a match by index that another assignment clearly beats, on images it was not fitted to."""
    first_half = np.zeros(len(labels), dtype=bool)
    first_half[np.argsort(labels, kind="stable")[::2]] = True
    rival = labels.copy()
    for fitted in (first_half, ~first_half):
        assignment = _best_assignment(labels[fitted], predictions[fitted])
        rival[~fitted] = [assignment.get(label, label) for label in labels[~fitted].tolist()]
    ours, theirs = labels == predictions, rival == predictions
    wins, losses = (theirs & ~ours).sum(), (ours & ~theirs).sum()
    if wins and bdtrc(wins - 1, wins + losses, 0.5) < _BY_LUCK:
        moved = [(label, to) for label, to in _best_assignment(labels, predictions).items() if label != to]
        examples = ", ".join(f"{class_names[label]!r} as output {to}" for label, to in moved[:8])
        raise InputError(
            f"Matched by index, the classes seem to be in the wrong order: accuracy is {ours.mean():.1%}, but "
            f"{theirs.mean():.1%} with {examples}{', …' if moved[8:] else ''}. Put the class names in the model's "
            "config (id2label, or label_names for timm), or pass --no-labels."
        )


def _best_assignment(labels: Ints, predictions: Ints) -> dict[int, int]:
    classes, outputs = np.unique(labels), np.union1d(labels, predictions)
    votes = 0.5 * (classes[:, None] == outputs)  # Ties go to the present assignment.
    np.add.at(votes, (np.searchsorted(classes, labels), np.searchsorted(outputs, predictions)), 1)
    rows, columns = linear_sum_assignment(votes, maximize=True)
    return dict(zip(classes[rows].tolist(), outputs[columns].tolist(), strict=True))


def pipeline_agreement(run: Run, pixels: Pixels, ranks: Ranks) -> Metric:
    """How often our enlargement gives the same clean prediction as the model's own preprocessing."""
    chosen = run.generator("pipeline-agreement").permutation(len(run))[:_AGREEMENT_IMAGES]
    mine = [int(chosen[index]) for index in ranks.share(len(chosen))]
    same = []
    for start in range(0, len(mine), run.model.batch_size):
        positions = mine[start : start + run.model.batch_size]
        theirs = run.model(pixels.load_through_pipeline(positions)).argmax(dim=1).cpu().numpy()
        same += (theirs == run.predictions[positions]).tolist()
    return stats.rate(ranks.gather(same)).metric()
