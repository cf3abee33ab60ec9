"""Measures how far each class relies on its suspected pattern, and decides which clearly do."""

import math

import pandas as pd

from freqaudit import stats

LEAST_RELIANCE = 0.1
RELIANCE_COLUMNS = ["lost", "lost_low", "lost_high", "gained", "gained_low", "gained_high"]


def judge_classes(tested: pd.DataFrame, patterns: pd.DataFrame) -> tuple[pd.DataFrame, list[int]]:
    """Return each class's measures by its label, and the labels of the classes that rely on their pattern.

    `tested` has a row for each tested image, and `patterns` one for each class, by its label.

    If one class has a pattern, the others may seem to rely on the lack of it. So classes are flagged one at a time,
    and the rest are then judged without the flagged class's images, or those that it was the donor for.
    """
    level = stats.simultaneous(len(patterns))
    # Only the labels, `clean_correct` and the swaps' predictions are kept, since the table is copied for each class.
    tested = tested.filter(regex="label|correct|pattern_|control")
    tested = tested.assign(donors_pattern_is_the_models=tested["donor_label"].map(patterns["proposed_by"]) == "model")
    unflagged = {label: _measures(label, tested, level) for label in patterns.index}
    flagged = {}
    while (label := _next_to_flag(unflagged, patterns)) is not None:
        flagged[label] = unflagged.pop(label)
        involves_it = (tested["label"] == label) | (tested["donor_label"] == label)
        affected_labels = set(tested.loc[involves_it, ["label", "donor_label"]].to_numpy().ravel())
        tested = tested[~involves_it]
        unflagged |= {other: _measures(other, tested, level) for other in unflagged if other in affected_labels}
    return pd.DataFrame.from_dict(unflagged | flagged, orient="index").sort_index(), list(flagged)


def _next_to_flag(measures_by_label: dict[int, dict[str, float]], patterns: pd.DataFrame) -> int | None:
    """Return the label of the class to flag next, of those that clearly rely on their pattern, or None if none does."""

    def priority(label: int) -> tuple[bool, float]:
        # With only two classes, both seem to rely on the same frequencies. The one to name is the one that has
        # stripes or checks there, so that ranks before the size of the reliance.
        measures = measures_by_label[label]
        return patterns["form"][label] != "texture", measures["lost"] + measures["gained"]

    relying = [
        label
        for label, measures in measures_by_label.items()
        if max(measures["lost_low"], measures["gained_low"]) > LEAST_RELIANCE
    ]
    return max(relying, key=priority, default=None)


def _measures(label: int, tested: pd.DataFrame, level: float) -> dict[str, float]:
    """Return one class's estimates with their limits, as a row. They are NaN if it has no images left to judge by.

    - `with` and `without`: its recall as it is, and with its pattern replaced.
    - `expected`: its recall, less what such a swap costs other classes within themselves.
    - `lost`: the fall from `with` to `without`, less that cost.
    - `given`: the share of other classes' images that go to this class once they have its pattern.
    - `gained`: that share, less the same with a donor from their own class.
    """
    members = tested[tested["label"] == label]
    recipients = tested[tested["donor_label"] == label]
    if members.empty or recipients.empty:
        return dict.fromkeys(RELIANCE_COLUMNS, math.nan)

    right_with = members["clean_correct"]
    right_without = members["pattern_replaced"] == label
    taken_for_it = recipients["pattern_added"] == label
    controls = _controls(label, tested, recipients)
    right_before_control = controls["clean_correct"]
    right_after_control = controls["control"] == controls["label"]
    cost_of_swapping = stats.drop(right_before_control, right_after_control, level)
    recall = stats.rate(right_with)
    estimates = {
        "lost": stats.difference(stats.drop(right_with, right_without, level), cost_of_swapping),
        "gained": stats.drop(taken_for_it, recipients["control"] == label, level),
        "with": recall,
        "without": stats.rate(right_without),
        "given": stats.rate(taken_for_it),
        "expected": stats.difference(recall, stats.drop(right_before_control, right_after_control)),
    }
    row: dict[str, float] = {}
    for name, estimate in estimates.items():
        row |= {column: float(value) for column, value in estimate.columns(name).items()}
    return row


def _controls(label: int, tested: pd.DataFrame, recipients: pd.DataFrame) -> pd.DataFrame:
    """Return the images of other classes that show what a swap of this class's frequencies costs by itself."""
    # The model's proposals are all of one size, so their controls are pooled, which narrows the interval.
    if recipients["donors_pattern_is_the_models"].any():
        return tested[tested["donors_pattern_is_the_models"] & (tested["label"] != label)]
    return recipients
