"""Checks on the clean predictions, which catch wrongly matched classes before the probes turn them into numbers."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from freqaudit.audits.checks.chance import BY_LUCK, Ints, blind_accuracy, chance_of_at_least, chance_of_at_most
from freqaudit.base.errors import InputError

Assignment = dict[int, int]
"""For some of the labels, another output of the model to take their place."""

# A class that a synonym matched is suspected only if it has this many images, and its accuracy is this low.
_FEWEST_IMAGES = 3
_HARDLY_EVER = 0.05
_FAR_BEHIND = 10
"""A label that this many outputs beat is no near miss."""
_MOST_EXPECTED = 0.8
"""The highest accuracy to expect of a class. However well the model does on the others, this one may be harder."""
_SIGNS_SHOWN = 3


@dataclass(frozen=True)
class Answers:
    """What each sampled image should get and what it got."""

    dataset_classes: Ints
    """Each image's class, as an index into `dataset_names`."""
    dataset_names: list[str]
    labels: Ints
    """The output of the model that each image's class was matched to."""
    predictions: Ints
    """The output that the model chose."""
    output_names: dict[int, str]

    @property
    def accuracy(self) -> float:
        return float(np.mean(self.labels == self.predictions))


def check_synonyms(answers: Answers, meanings: dict[int, str], rank_of_label: Callable[[list[int]], Ints]) -> None:
    """Refuse the classes that a bare word matched, if the model steadily takes their images for something else.

    `meanings` gives, for each such class of the dataset, the model's class that it was matched to. `rank_of_label`
    says how many outputs beat the label, for some positions in the sample.
    """
    is_correct = answers.labels == answers.predictions
    signs = []
    label_map = {}
    for index, meaning in meanings.items():
        is_of_the_class = answers.dataset_classes == index
        images = int(is_of_the_class.sum())
        hits = int(is_correct[is_of_the_class].sum())
        if images < _FEWEST_IMAGES or hits > _HARDLY_EVER * images:
            continue
        other_images = len(is_correct) - images
        # The class should do about as well as the others. The + 1 avoids a division by zero if there are none.
        expected_accuracy = min(is_correct[~is_of_the_class].sum() / (other_images + 1), _MOST_EXPECTED)
        usual_answer, times = Counter(answers.predictions[is_of_the_class].tolist()).most_common(1)[0]

        is_wrong = chance_of_at_most(hits, images, expected_accuracy) < BY_LUCK
        # A class is still suspect if most of its images get one other answer, from a model that is mostly right.
        if not is_wrong and 2 * times > images and expected_accuracy > 0.5:
            # So few images could all miss by luck, so the label's rank decides. If the model only confuses two
            # classes, as laptop with notebook, the label still comes close to the top.
            ranks = rank_of_label(np.flatnonzero(is_of_the_class).tolist())
            is_wrong = bool(np.median(ranks) >= _FAR_BEHIND)
        if is_wrong:
            name = answers.dataset_names[index]
            label_map[name] = usual_answer
            signs.append(
                f"The dataset's class {name!r} was matched to the model's {meaning!r}, but the model says that for "
                f"{hits} of its {images} images, and {answers.output_names[usual_answer]!r} for {times}."
            )
    if label_map:
        raise InputError(
            f"{' '.join(signs[:_SIGNS_SHOWN])} A word may mean something else here. Save the map below as map.json, "
            f"with the classes that you mean, and pass --label-map map.json.\n{_as_json(label_map)}"
        )


def check_class_order(answers: Answers) -> None:
    """Refuse a match by index that another assignment clearly beats."""
    names, labels, predictions = answers.dataset_names, answers.labels, answers.predictions
    # Training on folders numbers the classes as their names sort. That order needs no fitting, so it shows
    # with one image a class, and it is known for the classes that the sample lacks.
    place_when_sorted = np.argsort(np.argsort(names))
    sorted_labels = place_when_sorted[answers.dataset_classes]
    fitted_labels = _labels_fitted_to_the_other_half(labels, predictions, _best_assignment)

    sorting_is_better = _clearly_beats(sorted_labels, labels, predictions)
    if sorting_is_better and not _clearly_beats(fitted_labels, sorted_labels, predictions):
        label_map = dict(zip(names, place_when_sorted.tolist(), strict=True))
    elif _clearly_beats(fitted_labels, labels, predictions):
        assignment = _best_assignment(labels, predictions)
        label_map = {names[index]: assignment[label] for index, label in _classes_with_their_labels(answers)}
    else:
        return
    mapped_labels = np.array([label_map[names[index]] for index in answers.dataset_classes])
    raise InputError(
        f"Matched by index, the classes seem to be in the wrong order: accuracy is {answers.accuracy:.1%}, but "
        f"{np.mean(mapped_labels == predictions):.1%} with the map below. If it fits how the model was trained, save "
        f"it as map.json and pass --label-map map.json.\n{_as_json(label_map)}"
    )


def check_name_order(answers: Answers) -> None:
    """Refuse a match by name if some of the model's classes clearly bear each other's names."""
    labels, predictions = answers.labels, answers.predictions
    fitted_labels = _labels_fitted_to_the_other_half(labels, predictions, _best_exchange)
    if not _clearly_beats(fitted_labels, labels, predictions):
        return
    exchange = _best_exchange(labels, predictions)
    label_map = {
        answers.dataset_names[index]: answers.output_names[exchange[label]]
        for index, label in _classes_with_their_labels(answers)
        if label in exchange
    }
    if not label_map:
        return
    exchanged_labels = np.array([exchange.get(label, label) for label in labels.tolist()])
    raise InputError(
        f"The model's class names seem to be in the wrong order: accuracy is {answers.accuracy:.1%}, but "
        f"{np.mean(exchanged_labels == predictions):.1%} with the map below. Correct the names in the model's config, "
        "or save the map as map.json and pass --label-map map.json. If the names are right, map each to itself."
        f"\n{_as_json(label_map)}"
    )


def _classes_with_their_labels(answers: Answers) -> list[tuple[int, int]]:
    """Return each of the dataset's classes in the sample, in order, with the output that it was matched to."""
    return sorted(set(zip(answers.dataset_classes.tolist(), answers.labels.tolist(), strict=True)))


def _as_json(label_map: Mapping[str, object]) -> str:
    return json.dumps(label_map, ensure_ascii=False)


def _clearly_beats(rival_labels: Ints, labels: Ints, predictions: Ints) -> bool:
    """Return whether the predictions fit the rival labels better than luck would, by a sign test."""
    fits_ours = labels == predictions
    fits_the_rival = rival_labels == predictions
    wins = int((fits_the_rival & ~fits_ours).sum())
    losses = int((fits_ours & ~fits_the_rival).sum())
    if wins == 0:
        return False
    # An untrained model that always gives one answer suits some assignments better than others, too.
    if_blind = blind_accuracy(rival_labels, predictions)
    sees_the_images = chance_of_at_least(int(fits_the_rival.sum()), len(labels), if_blind) < BY_LUCK
    return sees_the_images and chance_of_at_least(wins, wins + losses, 0.5) < BY_LUCK


def _labels_fitted_to_the_other_half(labels: Ints, predictions: Ints, fit: Callable[[Ints, Ints], Assignment]) -> Ints:
    """Return each image's label under the assignment that suits the other half of the sample best.

    An assignment that was judged on the images that it was fitted to would always seem better.
    """
    first_half = np.zeros(len(labels), dtype=bool)
    first_half[np.argsort(labels, kind="stable")[::2]] = True  # Every other image of each class.
    new_labels = labels.copy()
    for half in (first_half, ~first_half):
        assignment = fit(labels[half], predictions[half])
        new_labels[~half] = [assignment.get(label, label) for label in labels[~half].tolist()]
    return new_labels


def _best_assignment(labels: Ints, predictions: Ints) -> Assignment:
    """Return a different output for each label, such that as many predictions as possible are right."""
    classes = np.unique(labels)
    outputs = np.union1d(labels, predictions)
    # `votes` is (classes, outputs), and counts the images of each class that got each output.
    # Half a vote for the present assignment settles ties.
    votes = np.where(classes[:, None] == outputs, 0.5, 0.0)
    np.add.at(votes, (np.searchsorted(classes, labels), np.searchsorted(outputs, predictions)), 1)
    rows, columns = linear_sum_assignment(votes, maximize=True)
    return dict(zip(classes[rows].tolist(), outputs[columns].tolist(), strict=True))


def _best_exchange(labels: Ints, predictions: Ints) -> Assignment:
    """Return the best way for classes to trade outputs in which each of them gains.

    A model that only takes one class for another, as laptops for notebooks, offers no such trade.
    """
    votes = Counter(zip(labels.tolist(), predictions.tolist(), strict=True))
    gains = {}
    for (label, output), count in votes.items():
        hits_now = votes[label, label]
        if count > hits_now:
            gains[label, output] = count - hits_now
    traders = sorted({label for label, _ in gains} & {output for _, output in gains})
    place = {trader: index for index, trader in enumerate(traders)}

    # A cell is the hits that the row's class gains by taking the column's output. -inf forbids a trade without gain.
    gain_table = np.full((len(traders), len(traders)), -np.inf)
    np.fill_diagonal(gain_table, 0)
    for (label, output), gain in gains.items():
        if label in place and output in place:
            gain_table[place[label], place[output]] = gain
    rows, columns = linear_sum_assignment(gain_table, maximize=True)
    return {traders[row]: traders[column] for row, column in zip(rows, columns, strict=True) if row != column}
