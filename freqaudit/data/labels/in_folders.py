"""Lists the levels of folders that could be a split's classes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from freqaudit.data.labels.labelling import Labelling, Standing
from freqaudit.data.listing import folder_of

Place = tuple[str, ...]
"""The folders on an image's path, without those that wrap the dataset or name its split."""

FOLDERS_COLUMN = "label"
"""What the `datasets` library calls the class folders, so that an option for a column may name them too."""

PART_NAME = re.compile(r"(.*[_ -])?(part|batch|shard|chunk|images?|data)[_ -]?\d+", re.IGNORECASE)
"""The name of a folder or an archive that only divides a large dataset, such as `images_001` or `ham_part_2`."""
# The name of a lone folder that is no class, such as `images` or `unlabeled`.
_HOLDS_ALL = re.compile(r"images?|imgs?|data|photos|pictures|jpe?g|png|unknown|unlabell?ed", re.IGNORECASE)


def folder_labellings(
    images: Sequence[str], places: dict[str, Place], places_in_all_splits: Collection[Place]
) -> dict[int, Labelling]:
    """Return a labelling for each level of folders that could be the classes, by its number from 1."""
    # Each folder is labelled once, and each image then takes the label of its folder.
    folder_index_of_image, folders = pd.factorize(pd.Series([folder_of(image) for image in images], dtype=object))
    split_places = [places.get(folder, ()) for folder in folders]
    is_filed_by_letter = _are_filed_by_letter(split_places)
    labellings = {}
    for level in range(1, max(map(len, split_places)) + 1):
        names = [_name_at(place, level, is_filed_by_letter=is_filed_by_letter) for place in split_places]
        in_all_splits = {_name_at(place, level, is_filed_by_letter=False) for place in places_in_all_splits}
        labelling = Labelling.of(
            names,
            source="the folders" if level == 1 else f"the folders at level {level}",
            option=f"--label-folders {level}",
            note=None if level == 1 else f"The labels are from the folders at level {level}.",
            in_folders=True,
            is_below_the_top_folders=level > 1,
            names_in_all_splits=sorted(filter(None, in_all_splits)),
        ).of_rows(folder_index_of_image)
        if not _could_be_classes(labelling, level):
            continue
        if all(map(PART_NAME.fullmatch, labelling.names)) or (level == 1 and is_filed_by_letter):
            labelling = replace(labelling, standing=Standing.UNLIKELY)
        labellings[level] = labelling
    return labellings


def _are_filed_by_letter(places: list[Place]) -> bool:
    """Return whether the top folders are only the first letters of those within, as in Places365's `a/airfield`."""
    nested = [place for place in places if place]
    return all(len(place) > 1 and place[0].isalpha() and place[0].lower() == place[1][0].lower() for place in nested)


def _name_at(place: Place, level: int, *, is_filed_by_letter: bool) -> str | None:
    """Return the class that a place has at this level of folders, from 1, or None if it is not so deep."""
    if len(place) < level:
        return None
    if level == 2 and is_filed_by_letter:  # In Places365, `a/arena/hockey` is the class "arena hockey".
        return " ".join(place[1:])
    return place[level - 1]


def _could_be_classes(labelling: Labelling, level: int) -> bool:
    """Return whether the folders at this level could be the classes.

    Several folders at the top level always qualify. Further down they must hold at least half of the images, or they
    are taken for a few images that were put aside. A lone folder must be at the top, hold at least half of the images,
    and not have a name such as `images`.
    """
    has_most_images = labelling.labelled.mean() >= 0.5
    if len(labelling.names) > 1:
        return level == 1 or bool(has_most_images)
    return level == 1 and bool(has_most_images) and not _HOLDS_ALL.fullmatch(labelling.names[0])
