"""What each class loses without each band: band-importance's second table and figure."""

from collections import defaultdict

import numpy as np
import pandas as pd

from freqaudit import Figure, Grid, SampleInfo, stats
from freqaudit.probes.band_importance.bands import BARS, Bands
from freqaudit.probes.wording import short_name

_FEWEST_IN_A_CLASS = 5
_MOST_CLASSES = 20
_LONGEST_NAME = 16


def class_table(bands: Bands) -> pd.DataFrame:
    """Return a row for each class and band, with the class's recall and its drop there."""
    classes_by_size = defaultdict(list)
    for images_of_class in bands.images.groupby(["label", "class_name"]).indices.values():
        classes_by_size[len(images_of_class)].append(images_of_class)

    clean, correct = bands.clean, bands["correct"]
    parts = []
    # There may be thousands of classes, so all those with the same number of images are computed at once.
    for size, classes in classes_by_size.items():
        # `members` is images × classes, so `correct[members]` is images × classes × bands.
        members = np.array(classes).T
        by_class = bands.images.loc[members[0], ["label", "class_name"]].rename(columns={"class_name": "class"})
        by_class = by_class.assign(images=size, recall=clean[members].mean(axis=(0, 2)))
        by_class_and_band = by_class.merge(bands.table[["band"]], how="cross")
        drops = stats.drop(clean[members], correct[members]).columns("drop")
        parts.append(by_class_and_band.assign(**{name: values.ravel() for name, values in drops.items()}))
    return pd.concat(parts).sort_values(["label", "band"])


def class_grid(bands: Bands, classes: pd.DataFrame) -> pd.DataFrame:
    """Return the figure's cells: a row for each band of the classes with enough images and the clearest drops.

    The table is empty if under two classes have enough images.
    """
    classes = classes[classes["images"] >= _FEWEST_IN_A_CLASS]
    clearest = classes.groupby("label")["drop_low"].max().nlargest(_MOST_CLASSES).index
    if len(clearest) < 2:  # One class alone would repeat the chart.
        return pd.DataFrame()
    cells = classes.set_index("label").loc[clearest]
    names = [
        _row_name(name, recall, images, bands.info)
        for name, recall, images in zip(cells["class"], cells["recall"], cells["images"], strict=True)
    ]
    sizes = bands.table["pixels"].to_numpy()[cells["band"] - 1]
    return pd.DataFrame({"class": names, "pixels": sizes, "drop": cells["drop"], "drop_low": cells["drop_low"]})


def _row_name(class_name: str, recall: float, images: int, info: SampleInfo) -> str:
    name = short_name(class_name, _LONGEST_NAME)
    if info.labelled:
        return f"{name} ({recall:.0%} of {images})"
    return f"{name} ({images})"


def class_figure(info: SampleInfo) -> Figure:
    """Return the figure that draws the table `class_grid`."""
    if info.labelled:
        title = "Recall lost (points)"
        beside_a_class = "its recall and its number of images"
    else:
        title = "Agreement lost (points)"
        beside_a_class = "its number of images"
    grid = Grid(
        table="class_grid",
        row="class",
        column="pixels",
        value="drop",
        shade="drop_low",
        unit="points",
        title=title,
        x_label=BARS.x_label,
    )
    caption = (
        f"What each class loses without each band. Beside a class are {beside_a_class}. A cell is coloured only if its "
        f"loss is clear. Up to {_MOST_CLASSES} classes are shown, of {_FEWEST_IN_A_CLASS} images or more."
    )
    return Figure(name="classes", caption=caption, panels=[grid])
