"""The dataset images that report.html shows: which flip most, and how a run's folder stores them."""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from freqaudit import stats

FEWEST_IN_A_CLASS = 5
_SHOWN = 8


class Example(NamedTuple):
    probe: str
    kind: Literal["exhibit", "variant", "thumbnail"]
    id: str
    """The image's, or the title of an exhibit's group."""
    caption: str
    webp: bytes


def examples_file(examples: list[Example]) -> bytes:
    return pd.DataFrame(examples, columns=Example._fields).to_parquet()


def read_examples(file: Path) -> list[Example]:
    return [Example(**row) for row in pd.read_parquet(file).to_dict("records")]


def flipped_images(rows: pd.DataFrame) -> pd.DataFrame:
    """By id: `class_name`, `flips`, `trials`, `share` and `taken_for`."""
    images = _by_image(rows)
    worst = images[images["flips"] > 0].sort_values("share", ascending=False, kind="stable").head(_SHOWN)
    return worst.join(_commonest_mistakes(rows, "id", worst.index))


def flipped_classes(rows: pd.DataFrame, leave_out: Collection[str] = ()) -> pd.DataFrame:
    """By name: `images`, `share` and `taken_for`. Ranked by the share's lower limit, so that luck does not lead."""
    classes = _by_image(rows).groupby("class_name")["share"].agg(images="size", share="mean")
    classes["least"] = stats.wilson(classes["share"].to_numpy(float), classes["images"].to_numpy(float))[0]
    classes = classes[(classes["share"] > 0) & (classes["images"] >= FEWEST_IN_A_CLASS)]
    worst = (
        classes.drop(list(leave_out), errors="ignore").sort_values("least", ascending=False, kind="stable").head(_SHOWN)
    )
    return worst.join(_commonest_mistakes(rows, "class_name", worst.index))


def _commonest_mistakes(rows: pd.DataFrame, by: str, keys: pd.Index) -> pd.Series:
    """What each of these images or classes was most often taken for, if the rows say."""
    if keys.empty or "taken_for" not in rows:
        return pd.Series("", keys, name="taken_for")
    wrong = rows[rows[by].isin(keys) & rows["clean_correct"] & ~rows["correct"]]
    return wrong["taken_for"].astype(str).groupby(wrong[by]).agg(lambda names: names.mode()[0].partition(",")[0])


def _by_image(rows: pd.DataFrame) -> pd.DataFrame:
    if not {"id", "class_name", "clean_correct", "correct"} <= set(rows.columns) or rows["correct"].dtype != bool:
        return pd.DataFrame(columns=["class_name", "flips", "trials", "share"], dtype=float)
    grouped = rows.groupby("id")
    images = grouped[["class_name", "clean_correct"]].first().assign(trials=grouped.size())
    images["flips"] = images["trials"] - grouped["correct"].sum()
    return images.assign(share=images["flips"] / images["trials"])[images["clean_correct"]]
