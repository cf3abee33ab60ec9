"""Gathers the candidates for the labels of image files: their folders, their tables and their names."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_folders import FOLDERS_COLUMN
from freqaudit.data.labels.labelling import Candidates, Labelling, Standing, Unread
from freqaudit.data.listing import name_of
from freqaudit.options import Options

_ABSENCE = "The images are in no class folders, and no table labels them. Name a table with --labels FILE."
# An ImageNet class id anywhere in a name, as in `val_00000293_n01440764.jpeg`.
_WNID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")
_NAMES_TO_JUDGE_BY = 100
_TOP_LEVEL = 1  # Levels of folders are counted from the outermost, as --label-folders counts them.


def candidates_for_files(
    images: list[str],
    request: Options,
    *,
    by_level: dict[int, Labelling],
    in_tables: Candidates,
    unopened: list[Unread],
) -> Candidates:
    """Return the candidates that the user's options leave.

    `by_level` has a labelling for each level of folders that could be the classes, under the level's number.
    `unopened` are other files that might hold labels.
    """
    if request.label_folders is not None:
        if request.label_folders not in by_level:
            raise InputError(
                f"--label-folders {request.label_folders} names no level of folders that could be classes. The "
                f"choices are: {listing(by_level) or 'none'}."
            )
        return Candidates([replace(by_level[request.label_folders], standing=Standing.OBVIOUS)])
    names_the_folders = request.label_column == FOLDERS_COLUMN and request.labels is None and not in_tables.labellings
    if names_the_folders and _TOP_LEVEL in by_level:
        return Candidates([by_level[_TOP_LEVEL]])
    if request.labels is not None or request.label_column is not None:
        # The user has said where the labels are, so nothing is their rival.
        unread = [replace(item, is_rival=False) for item in in_tables.unread]
        return replace(in_tables, unread=unread, absence=_ABSENCE)

    in_folders = list(by_level.values())
    if in_tables.labellings:  # One folder that holds all the images is their class only if nothing else labels them.
        in_folders = [labelling for labelling in in_folders if len(labelling.names) > 1]
    labellings = in_folders + in_tables.labellings
    if not labellings:
        in_names = _labelling_by_wnids(images)
        if in_names is not None:
            labellings = [in_names]
    return replace(in_tables, labellings=labellings, unread=in_tables.unread + unopened, absence=_ABSENCE)


def rows_to_keep(
    image_count: int, candidates: Candidates, by_level: dict[int, Labelling], *, ignores_labels: bool
) -> NDArray[np.int64]:
    """Return the row numbers of the images that stay in the split.

    An image stays if at least one candidate gives it a class. If no image has a class, they all stay.

    With --no-labels the candidates are ignored. If the top folders could be classes, the images within them stay and
    those that lie loose beside them do not. Otherwise every image stays.
    """
    if ignores_labels:
        has_class_folders = _TOP_LEVEL in by_level
        return np.flatnonzero(by_level[_TOP_LEVEL].labelled) if has_class_folders else np.arange(image_count)
    # A candidate has a flag for each image, and `any` is taken across the candidates.
    is_labelled = np.any([labelling.labelled for labelling in candidates.labellings], axis=0)
    return np.flatnonzero(is_labelled) if is_labelled.any() else np.arange(image_count)


def _labelling_by_wnids(images: Sequence[str]) -> Labelling | None:
    """Return the labelling by the ImageNet class ids in the files' names, or None unless most have one."""
    spread = images[:: max(1, len(images) // _NAMES_TO_JUDGE_BY)]
    if 2 * sum(_wnid_in_name(image) is not None for image in spread) <= len(spread):
        return None
    return Labelling.of(
        [_wnid_in_name(image) for image in images],
        source="the wnids in the files' names",
        option="",
        note="The labels are from the wnids in the files' names.",
    )


def _wnid_in_name(image: str) -> str | None:
    match = _WNID.search(name_of(image).lower())
    return match[0] if match else None
