"""One summary, written in terms of `Outcome`, serves every kind of audit."""

import numpy as np
import pandas as pd
import pytest

from freqaudit import RowsByImage, verdicts


def two_levels(*, labelled, classes):
    """Return rows of 20 images, which the level "harsh" harms and the level "mild" does not."""
    rows = pd.DataFrame({"id": np.repeat(range(20), 2), "level": ["mild", "harsh"] * 20})
    if classes:
        rows = rows.assign(clean_correct=True, correct=rows["level"] == "mild")
    else:
        rows = rows.assign(apart=1.0, shift=1.0 * (rows["level"] == "harsh"))
    rows.attrs = {"labelled": labelled, "shape": (8, 8), "seed": 0, "classes": classes}
    return rows


@pytest.mark.parametrize(
    ("labelled", "classes", "name", "worst", "best", "verdict"),
    [
        (True, 2, "accuracy", {"min_accuracy": 0}, {"max_accuracy": 1}, ": misread"),
        (False, 2, "agreement", {"min_accuracy": 0}, {"max_accuracy": 1}, ": misread"),
        (False, 0, "shift", {"max_shift": 1}, {"min_shift": 0}, ": shift 100%"),
    ],
)
def test_each_outcome_knows_its_words_and_which_way_is_worse(labelled, classes, name, worst, best, verdict):
    rows = two_levels(labelled=labelled, classes=classes)
    by_image = RowsByImage(rows, "level")
    outcome = by_image.info.outcome
    assert outcome.name == name
    assert outcome.harm(by_image).value.tolist() == outcome.harm_by_image(by_image).mean(axis=0).tolist() == [0, 1]
    assert {key: metric.value for key, metric in outcome.worst(by_image).items()} == worst
    assert {key: metric.value for key, metric in outcome.best(by_image).items()} == best
    metrics = by_image.level_metrics(["mild", "harsh"])
    assert metrics[f"{outcome.metric_name}_harsh"].better == outcome.better
    assert metrics[f"{outcome.harm_name}_harsh"].better == "lower"
    assert verdicts(rows)[1] == verdict
