"""The dataset images that report.html shows: which flip most, and how a run's folder stores them."""

from pathlib import Path
from typing import Literal, NamedTuple

import pandas as pd

from freqaudit import stats


class Example(NamedTuple):
    probe: str
    kind: Literal["variant", "thumbnail"]
    id: str
    caption: str
    webp: bytes


def examples_file(examples: list[Example]) -> bytes:
    return pd.DataFrame(examples, columns=Example._fields).to_parquet()


def read_examples(file: Path) -> list[Example]:
    return [Example(**row) for row in pd.read_parquet(file).to_dict("records")]


_SHOWN = 8


def flipped_images(rows: pd.DataFrame) -> pd.DataFrame:
    """By id: `class_name`, `flips`, `trials` and `share`."""
    images = _by_image(rows)
    return images[images["flips"] > 0].sort_values("share", ascending=False, kind="stable").head(_SHOWN)


def flipped_classes(rows: pd.DataFrame) -> pd.DataFrame:
    """By name: `images` and `share`. Ranked by the share's lower limit, so that one unlucky image does not lead."""
    classes = _by_image(rows).groupby("class_name")["share"].agg(images="size", share="mean")
    classes["least"] = stats.wilson(classes["share"].to_numpy(float), classes["images"].to_numpy(float))[0]
    return classes[classes["share"] > 0].sort_values("least", ascending=False, kind="stable").head(_SHOWN)


def _by_image(rows: pd.DataFrame) -> pd.DataFrame:
    if not {"id", "class_name", "clean_correct", "correct"} <= set(rows.columns) or rows["correct"].dtype != bool:
        return pd.DataFrame(columns=["class_name", "flips", "trials", "share"], dtype=float)
    grouped = rows.groupby("id")
    images = grouped[["class_name", "clean_correct"]].first().assign(trials=grouped.size())
    images["flips"] = images["trials"] - grouped["correct"].sum()
    return images.assign(share=images["flips"] / images["trials"])[images["clean_correct"]]
