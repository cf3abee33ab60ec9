"""The images and classes that a probe most often turns from right to wrong. It takes a column `correct` to tell."""

import pandas as pd

from freqaudit import stats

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
