"""Checks on the clean predictions, which catch a wrong set-up before the probes turn it into numbers."""

import json
from collections import Counter
from collections.abc import Callable

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import bdtr, bdtrc

from freqaudit.audits.checks.chance import BY_LUCK, Ints, blind_accuracy
from freqaudit.base.errors import InputError

_HARDLY_EVER = 0.05
_FEWEST_IMAGES = 3
_FAR_BEHIND = 10
_MOST_EXPECTED = 0.8  # However well the model does on the other classes, this one may be harder.


def check_synonyms(
    meanings: dict[int, str],
    classes: Ints,
    names: list[str],
    labels: Ints,
    predictions: Ints,
    outputs: dict[int, str],
    rank_of_label: Callable[[list[int]], Ints],
) -> None:
    """Refuse the classes that a bare word matched, if the model steadily takes their images for something else.

    `meanings` is by index into the dataset's `names`, as `classes` are. The rest are the model's outputs.
    `rank_of_label` says how many outputs beat the label, for some positions in the sample.
    """
    correct, signs, offer = labels == predictions, [], {}
    for index, meaning in meanings.items():
        own = classes == index
        hits, count = int(correct[own].sum()), int(own.sum())
        if count < _FEWEST_IMAGES or hits > _HARDLY_EVER * count:
            continue
        expected = min(correct[~own].sum() / (len(own) - count + 1), _MOST_EXPECTED)
        ((usual, times),) = Counter(predictions[own].tolist()).most_common(1)
        # A few images may miss by luck. But a class that is only confused, as laptop is with notebook, comes close.
        is_steady = 2 * times > count and expected > 0.5
        if bdtr(hits, count, expected) < BY_LUCK or (
            is_steady and np.median(rank_of_label(np.flatnonzero(own).tolist())) >= _FAR_BEHIND
        ):
            offer[names[index]] = usual
            signs.append(
                f"The dataset's class {names[index]!r} was matched to the model's {meaning!r}, but the model says "
                f"that for {hits} of its {count} images, and {outputs[usual]!r} for {times}."
            )
    if offer:
        raise InputError(
            f"{' '.join(signs[:3])} A word may mean something else here. Save the map below as map.json, with the "
            f"classes that you mean, and pass --label-map map.json.\n{json.dumps(offer, ensure_ascii=False)}"
        )


def check_class_order(classes: Ints, names: list[str], labels: Ints, predictions: Ints) -> None:
    """Refuse a match by index that another assignment clearly beats.

    `classes` index the dataset's `names`; `labels` and `predictions` are the model's outputs.
    """
    # Training on folders numbers the classes as their names sort. That order needs no fitting, so it shows
    # with one image a class, and it is known for the classes that the sample lacks.
    as_text = np.argsort(np.argsort(names))
    held_out = _held_out_assignment(labels, predictions, _best_assignment)
    if _beats(as_text[classes], labels, predictions) and not _beats(held_out, as_text[classes], predictions):
        offer = dict(zip(names, as_text.tolist(), strict=True))
    elif _beats(held_out, labels, predictions):
        fitted = _best_assignment(labels, predictions)
        offer = {names[index]: fitted[label] for index, label in sorted(zip(classes, labels.tolist(), strict=True))}
    else:
        return
    accuracy = np.mean([offer[names[index]] for index in classes] == predictions)
    raise InputError(
        f"Matched by index, the classes seem to be in the wrong order: accuracy is {np.mean(labels == predictions):.1%}"
        f", but {accuracy:.1%} with the map below. If it fits how the model was trained, save it as map.json and pass "
        f"--label-map map.json.\n{json.dumps(offer, ensure_ascii=False)}"
    )


def check_name_order(classes: Ints, names: list[str], labels: Ints, predictions: Ints, outputs: dict[int, str]) -> None:
    """Refuse a match by name if some of the model's classes clearly bear each other's names.

    `classes` index the dataset's `names`; `labels` and `predictions` are keys of `outputs`, the model's names.
    """
    if not _beats(_held_out_assignment(labels, predictions, _best_exchange), labels, predictions):
        return
    exchange = _best_exchange(labels, predictions)
    pairs = sorted(set(zip(classes.tolist(), labels.tolist(), strict=True)))
    offer = {names[index]: outputs[exchange[label]] for index, label in pairs if label in exchange}
    if not offer:
        return
    exchanged = np.array([exchange.get(label, label) for label in labels.tolist()])
    raise InputError(
        f"The model's class names seem to be in the wrong order: accuracy is {np.mean(labels == predictions):.1%}, but "
        f"{np.mean(exchanged == predictions):.1%} with the map below. Correct the names in the model's config, or save "
        "the map as map.json and pass --label-map map.json. If the names are right, map each to itself."
        f"\n{json.dumps(offer, ensure_ascii=False)}"
    )


def _best_exchange(labels: Ints, predictions: Ints) -> dict[int, int]:
    """Return the best way for classes to trade outputs in which each of them gains.

    A model that only takes one class for another, as laptops for notebooks, offers no such trade.
    """
    votes = Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    gains = {pair: count - votes[pair[0], pair[0]] for pair, count in votes.items()}
    gains = {pair: gain for pair, gain in gains.items() if gain > 0}
    traders = sorted({label for label, _ in gains} & {output for _, output in gains})
    place = {trader: index for index, trader in enumerate(traders)}
    table = np.full((len(traders), len(traders)), -np.inf)
    np.fill_diagonal(table, 0)
    for (label, output), gain in gains.items():
        if label in place and output in place:
            table[place[label], place[output]] = gain
    rows, columns = linear_sum_assignment(table, maximize=True)
    return {traders[row]: traders[column] for row, column in zip(rows, columns, strict=True) if row != column}


def _beats(rival: Ints, labels: Ints, predictions: Ints) -> bool:
    ours, theirs = labels == predictions, rival == predictions
    wins, losses = (theirs & ~ours).sum(), (ours & ~theirs).sum()
    # An untrained model that always gives one answer suits some assignments better than others, too.
    sees_images = bdtrc(theirs.sum() - 1, len(rival), blind_accuracy(rival, predictions)) < BY_LUCK
    return bool(wins and sees_images and bdtrc(wins - 1, wins + losses, 0.5) < BY_LUCK)


def _held_out_assignment(labels: Ints, predictions: Ints, fit: Callable[[Ints, Ints], dict[int, int]]) -> Ints:
    """Each image's label under the assignment that suits the other half of the sample best."""
    first_half = np.zeros(len(labels), dtype=bool)
    first_half[np.argsort(labels, kind="stable")[::2]] = True
    rival = labels.copy()
    for fitted in (first_half, ~first_half):
        assignment = fit(labels[fitted], predictions[fitted])
        rival[~fitted] = [assignment.get(label, label) for label in labels[~fitted].tolist()]
    return rival


def _best_assignment(labels: Ints, predictions: Ints) -> dict[int, int]:
    classes, outputs = np.unique(labels), np.union1d(labels, predictions)
    votes = 0.5 * (classes[:, None] == outputs)  # Ties go to the present assignment.
    np.add.at(votes, (np.searchsorted(classes, labels), np.searchsorted(outputs, predictions)), 1)
    rows, columns = linear_sum_assignment(votes, maximize=True)
    return dict(zip(classes[rows].tolist(), outputs[columns].tolist(), strict=True))
