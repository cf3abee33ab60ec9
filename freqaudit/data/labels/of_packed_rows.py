"""Gathers the candidates for the labels of a dataset that has columns, such as one in Parquet or in memory."""

from collections.abc import Collection
from typing import Any

import datasets
import pandas as pd

from freqaudit.base.errors import InputError
from freqaudit.base.public_names import require_name
from freqaudit.data.labels.in_columns import ONE_HOT, Columns, is_label_heading, may_hold_classes
from freqaudit.data.labels.labelling import Candidates, Unread
from freqaudit.data.labels.split_columns import split_columns, the_split_column
from freqaudit.data.labels.text_rows import read_text
from freqaudit.data.listing import Folder
from freqaudit.options import Options

_ABSENCE = "No column of labels was found in the dataset."
_CLASS_NAMES_FILE = "classnames.txt"


def listed_class_names(folder: Folder) -> list[str] | None:
    """Return the lines of the dataset's `classnames.txt`, which name numbered labels, or None if it has none."""
    if _CLASS_NAMES_FILE not in folder.files:
        return None
    lines = read_text(folder.fetched(_CLASS_NAMES_FILE)).strip().splitlines()
    return [line.strip() for line in lines]


def candidates_in_dataset(
    table: datasets.Dataset, taken: Collection[str], listed_names: list[str] | None, request: Options
) -> Candidates:
    """Return the candidates that the user's options leave among the dataset's columns.

    `taken` are the columns of images and groups. `listed_names` are from a file, for labels that are only numbers.
    """
    if request.labels is not None or request.label_folders is not None:
        option = "--labels" if request.labels is not None else "--label-folders"
        raise InputError(f"{option} is for image files. This dataset has columns: name one with --label-column.")
    if request.label_column not in (None, ONE_HOT):
        heading = require_name("column", str(request.label_column), table.features)
        return Candidates([_read_columns(table, [heading], listed_names).labelling(heading)])

    headings = [heading for heading in table.features if heading not in taken]
    readable = [
        heading for heading in headings if is_label_heading(heading) or _has_single_values(table.features[heading])
    ]
    columns = _read_columns(table, readable, listed_names)
    if request.label_column == ONE_HOT:
        return Candidates([columns.labelling(ONE_HOT)])
    candidates = columns.candidates()
    nested = [heading for heading in headings if heading not in readable and may_hold_classes(heading)]
    unread = [Unread(f"the column {heading!r}", "it has several values for an image") for heading in nested]
    return Candidates(candidates.labellings, candidates.unread + unread, absence=_ABSENCE)


def split_of_each_row(table: datasets.Dataset, label_column: str | None) -> pd.Series | None:
    """Return the split that a column gives each row, or None if no column does."""
    headings = [heading for heading, feature in table.features.items() if _has_single_values(feature)]
    cells = _read_cells(table, [heading for heading in headings if heading != label_column])
    for heading in cells:
        feature = table.features[heading]
        if isinstance(feature, datasets.ClassLabel):
            cells[heading] = cells[heading].map(dict(enumerate(feature.names)))
    return the_split_column(split_columns(cells), "the dataset")


def _read_columns(table: datasets.Dataset, headings: list[str], listed_names: list[str] | None) -> Columns:
    """Return these columns with the names of their classes, without any that gives splits."""
    class_names = {}
    for heading in headings:
        feature = _item_type(table.features[heading])
        is_taken_for_labels = is_label_heading(heading) or len(headings) == 1
        if isinstance(feature, datasets.ClassLabel):
            class_names[heading] = list(feature.names)
        elif listed_names and is_taken_for_labels and "int" in getattr(feature, "dtype", ""):
            class_names[heading] = listed_names
    cells = _read_cells(table, headings)
    if len(headings) > 1:  # A lone column is the labels, whatever it holds.
        of_splits = split_columns(cells.drop(columns=list(class_names)))
        cells = cells.drop(columns=list(of_splits))
    return Columns(cells, class_names=class_names)


def _read_cells(table: datasets.Dataset, headings: list[str]) -> pd.DataFrame:
    if not headings:
        return pd.DataFrame(index=range(len(table)))
    return table.select_columns(headings).with_format("arrow")[:].to_pandas(integer_object_nulls=True)


def _has_single_values(feature: Any) -> bool:
    """Return whether a column has one name or number for each image."""
    return isinstance(feature, datasets.ClassLabel) or (
        isinstance(feature, datasets.Value) and "binary" not in feature.dtype
    )


def _item_type(feature: Any) -> Any:
    """Return the type of a list's items, or the type itself if it is no list."""
    return getattr(feature, "feature", feature)
