"""The dataset images that report.html shows: which flip most, and how a run's folder stores them.

A trial is one row of a probe. It flips if the model gets it wrong, though it gets the unchanged image right.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from freqaudit import stats

FEWEST_IN_A_CLASS = 5
_MOST_SHOWN = 8


class Example(NamedTuple):
    """One picture of report.html."""

    probe: str
    kind: Literal["exhibit", "variant", "thumbnail"]
    """A picture that the probe made to show its finding, a changed image, or an image that often flips."""
    id: str
    """The image's id, or the title of an exhibit's group."""
    caption: str
    webp: bytes


def examples_file(examples: list[Example]) -> bytes:
    """Return the content of examples.parquet."""
    return pd.DataFrame(examples, columns=Example._fields).to_parquet()


def read_examples(file: Path) -> list[Example]:
    return [Example(**row) for row in pd.read_parquet(file).to_dict("records")]


def flipped_images(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the few images that flip most, by id, with `class_name`, `flips`, `trials`, `share` and `taken_for`."""
    images = _flips_by_image(rows)
    flipped = images[images["flips"] > 0]
    worst = flipped.sort_values("share", ascending=False, kind="stable").head(_MOST_SHOWN)
    return worst.join(_commonest_mistakes(rows, "id", worst.index))


def flipped_classes(rows: pd.DataFrame, leave_out: Collection[str] = ()) -> pd.DataFrame:
    """Return the few classes that flip most, by name, with `images`, `share` and `taken_for`.

    `share` is the mean, over a class's images, of the share of their trials that flip. Classes are ranked by the lower
    limit of its Wilson interval, so that a class with few images does not come first by chance.
    """
    classes = _flips_by_image(rows).groupby("class_name")["share"].agg(images="size", share="mean")
    lower_limits, _ = stats.wilson(classes["share"].to_numpy(float), classes["images"].to_numpy(float))
    classes["lower_limit"] = lower_limits
    flipped = classes[(classes["share"] > 0) & (classes["images"] >= FEWEST_IN_A_CLASS)]
    ranked = flipped.drop(list(leave_out), errors="ignore").sort_values("lower_limit", ascending=False, kind="stable")
    worst = ranked.head(_MOST_SHOWN)
    return worst.join(_commonest_mistakes(rows, "class_name", worst.index))


def _commonest_mistakes(rows: pd.DataFrame, column: str, keys: pd.Index) -> pd.Series:
    """Return what each of these images or classes was most often taken for, or "" if the rows do not say.

    `keys` are values of `column`. Of a class with several names, only the first is given.
    """
    if keys.empty or "taken_for" not in rows:
        return pd.Series("", keys, name="taken_for")
    flips = rows[rows[column].isin(keys) & rows["clean_correct"] & ~rows["correct"]]
    mistakes = flips["taken_for"].astype(str).groupby(flips[column])
    return mistakes.agg(lambda names: names.mode()[0].partition(",")[0])


def _flips_by_image(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `class_name`, `flips`, `trials` and their ratio `share`, for each image that is right when unchanged.

    It is empty if the probe's rows do not say whether each trial was right.
    """
    has_columns = {"id", "class_name", "clean_correct", "correct"} <= set(rows.columns)
    if not has_columns or rows["correct"].dtype != bool:
        return pd.DataFrame(columns=["class_name", "flips", "trials", "share"], dtype=float)
    by_image = rows.groupby("id")
    images = by_image[["class_name", "clean_correct"]].first()
    images["trials"] = by_image.size()
    images["flips"] = images["trials"] - by_image["correct"].sum()
    images["share"] = images["flips"] / images["trials"]
    return images[images["clean_correct"]]
