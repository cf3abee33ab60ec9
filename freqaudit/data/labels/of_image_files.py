"""Gathers the candidates for the labels of image files: their folders, their tables and their names."""

from dataclasses import replace

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_folders import wnid_labelling
from freqaudit.data.labels.labelling import Candidates, Labelling, Standing, Unread
from freqaudit.options import Options

_ABSENCE = "The images are in no class folders, and no table labels them. Name a table with --labels FILE."


def candidates_for_files(
    images: list[str], by_level: dict[int, Labelling], in_tables: Candidates, unopened: list[Unread], request: Options
) -> Candidates:
    """Return those that the options leave. `unopened` are other files that might hold labels."""
    found = replace(in_tables, absence=_ABSENCE)
    if request.label_folders is not None:
        if request.label_folders not in by_level:
            raise InputError(
                f"--label-folders {request.label_folders} names no level of folders that could be classes. The "
                f"choices are: {listing(by_level) or 'none'}."
            )
        return Candidates([replace(by_level[request.label_folders], standing=Standing.OBVIOUS)])
    if request.label_column == "label" and not in_tables.labellings and 1 in by_level and request.labels is None:
        return Candidates([by_level[1]])  # That is what `datasets` calls the class folders.
    if request.labels is not None or request.label_column is not None:
        return replace(found, unread=[replace(item, is_rival=False) for item in found.unread])

    # One folder that holds all the images is their class only if nothing else labels them.
    in_folders = [labelling for labelling in by_level.values() if labelling.names[1:] or not in_tables.labellings]
    labellings = in_folders + in_tables.labellings
    if not labellings:
        in_names = wnid_labelling(images)
        labellings = [in_names] if in_names else []
    return replace(found, labellings=labellings, unread=in_tables.unread + unopened)
