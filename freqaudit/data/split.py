"""One split of a dataset: its images, and the classes that it gives them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import datasets
import numpy as np
from numpy.typing import NDArray

from freqaudit.base.errors import InputError, listing
from freqaudit.base.public_names import require_name
from freqaudit.contract.results import Origin
from freqaudit.data.labels.choice import choose_labels
from freqaudit.data.labels.labelling import UNLABELLED, Candidates, Labelling, value_text
from freqaudit.data.labels.names import Outputs
from freqaudit.data.labels.of_packed_rows import candidates_in_dataset
from freqaudit.data.repeats import original_photographs
from freqaudit.data.unread_splits import refuse_hidden_training_images, refuse_unread_splits
from freqaudit.options import Options


@dataclass(frozen=True)
class SkippedFiles:
    """How many files were left out of a split for each cause. Files that belong to another split are not counted."""

    without_a_label: int = 0
    in_no_split: int = 0
    masks: int = 0
    not_images: int = 0

    @property
    def total(self) -> int:
        return self.without_a_label + self.in_no_split + self.masks + self.not_images


@dataclass(frozen=True)
class SplitTable:
    """A split as its source gives it."""

    table: datasets.Dataset
    ids: list[int] | list[str] | None = None
    """By default, an image's id is its row number."""
    skipped: SkippedFiles = field(default_factory=SkippedFiles)
    partial: str | None = None
    """Why these are not all of the split's rows."""
    fetch: Callable[[list[str]], object] = list
    """Downloads the images with some of `ids`, where they are not at hand."""
    candidates: Candidates | None = None
    """Where the labels could be. By default, they are looked for among the columns."""
    class_names: list[str] | None = None
    """The classes' names from a file, for a column of labels that are only numbers."""
    training_files: list[str] = field(default_factory=list)
    """The paths of the training split's images, if they lie on this disk."""
    unread_splits: list[str] = field(default_factory=list)
    """Files or arrays that might divide the images into splits, and that were not read as that."""


@dataclass(frozen=True)
class StoredSplit:
    """A split that is not loaded until it is needed."""

    load: Callable[[], SplitTable]
    peek: Callable[[], SplitTable] | None = None
    """Loads only the first few rows, where loading them all is costly."""
    partial: str | None = None
    """Why it does not have all of the split's rows, if that is known before it is loaded."""

    def rows(self) -> SplitTable:
        """Load the split, and return it with any reason why it is incomplete."""
        rows = self.load()
        return replace(rows, partial=rows.partial or self.partial)


Splits = dict[str | None, StoredSplit]
"""A dataset's splits by name. One that is not divided has only the split None."""


@dataclass(frozen=True)
class DataSource:
    """A dataset that has been found: what it is, and its splits."""

    id: str
    origin: Origin
    splits: Splits
    revision: str | None = None
    config: str | None = None


def splits_in_memory(dataset: datasets.Dataset | datasets.DatasetDict) -> Splits:
    """Return the splits of a dataset that is already loaded."""
    if isinstance(dataset, datasets.Dataset):
        return {split_name_of(dataset): StoredSplit(partial(SplitTable, dataset))}
    return {str(name): StoredSplit(partial(SplitTable, table)) for name, table in dataset.items()}


def split_name_of(dataset: datasets.Dataset | datasets.IterableDataset) -> str | None:
    return str(dataset.split) if dataset.split else None


@dataclass(frozen=True)
class Split:
    """A split that has been read: its images, their ids, their labels and their groups."""

    name: str | None
    images: datasets.Dataset
    """One column, `image`, not yet decoded."""
    ids: list[int] | list[str]
    """For each row, the image's path or its number."""
    candidates: Candidates
    """Every place where the labels could be."""
    labelling: Labelling | None
    """The first candidate, until `with_chosen_labels`. With --no-labels, only its names are used, for prompts."""
    ignores_labels: bool
    """Whether the user passed --no-labels."""
    skipped: SkippedFiles
    partial: str | None
    """Why these are not all of the split's rows."""
    fetch: Callable[[list[str]], object]
    """Downloads the images with some of `ids`, where they are not at hand."""
    training_files: list[str]
    """The paths of the training split's images, if they lie on this disk."""
    groups: list[str] | None
    """For each row, the patient, video, scene or original photograph that it is from."""
    other_splits: tuple[str, ...] = ()
    """The names of the dataset's other splits."""
    set_aside: frozenset[int] = frozenset()
    """Rows that no sample may hold, since a backbone's head is made from them or from others of their group."""

    @property
    def class_names(self) -> list[str]:
        return self.labelling.names if self.labelling else []

    @property
    def classes(self) -> NDArray[np.int64] | None:
        """Return for each row an index into `class_names` or UNLABELLED, or None if the audit has no labels."""
        return None if self.labelling is None or self.ignores_labels else self.labelling.classes

    @property
    def numbered(self) -> bool:
        """Return whether the dataset itself gives `class_names` their order."""
        return self.labelling is not None and self.labelling.numbered

    @property
    def used_classes(self) -> list[int]:
        """Return the classes that have images in this split."""
        return [] if self.classes is None else sorted(set(self.classes.tolist()) - {UNLABELLED})

    @property
    def has_labels(self) -> bool:
        return self.classes is not None and bool((self.classes != UNLABELLED).any())

    def with_chosen_labels(self, model: Outputs | None, request: Options) -> "Split":
        """Return the split with one of its candidates chosen as the labels, or refuse if the choice is in doubt.

        If it has no groups, variants of one photograph become a group. `model` is None for a model that has no class
        names of its own.
        """
        try:
            labelling = choose_labels(self.candidates, model, has_label_map=request.label_map is not None)
        except InputError as error:
            if self.ignores_labels:
                labelling = None
            elif self.other_splits and request.split is None:
                others = f"This is the split {self.name!r}. --split can name another: {listing(self.other_splits)}."
                raise InputError(f"{error}\n{others}") from error
            else:
                raise
        if labelling is not None and self.name is None:
            refuse_hidden_training_images(self.ids, labelling)
        groups = self.groups or original_photographs(self.images, labelling)
        return replace(self, labelling=labelling, groups=groups)

    def without_classes(self, classes: list[int]) -> "Split":
        """Return the split with these classes' images unlabelled, so that no sample holds them."""
        return self.without_rows(np.isin(np.asarray(self.classes), classes))

    def without_rows(self, rows: Any) -> "Split":
        """Return the split with these rows unlabelled. `rows` is a list of them, or a mask."""
        assert self.labelling is not None
        classes = self.labelling.classes.copy()
        classes[rows] = UNLABELLED
        return replace(self, labelling=replace(self.labelling, classes=classes))


def read_split(name: str | None, rows: SplitTable, request: Options) -> Split:
    """Return the split with its images, its groups and the candidates for its labels, from the source's table."""
    table = rows.table.with_format(None)
    if len(table) == 0:
        raise InputError("The dataset has no images.")
    if name is None and not request.no_labels:
        refuse_unread_splits(rows.unread_splits, are_files=rows.ids is not None)
    image_columns = [column for column, feature in table.features.items() if _holds_images(feature)]
    images = _undecoded_images(table, _choose_image_column(table, image_columns, request))

    groups = None
    taken_columns = list(image_columns)
    if request.group_column:
        is_packed = rows.candidates is None  # Only a source of image files brings candidates of its own.
        if is_packed:
            group_column = require_name("column", request.group_column, table.features)
        else:  # The table that is built for image files has two columns: the images, and then the groups.
            group_column = table.column_names[-1]
        groups = _read_groups(table, group_column)
        taken_columns.append(group_column)

    candidates = rows.candidates
    if candidates is None:
        candidates = candidates_in_dataset(table, taken_columns, rows.class_names, request)
    return Split(
        name=name,
        images=images,
        ids=rows.ids or list(range(len(table))),
        candidates=candidates,
        labelling=next(iter(candidates.labellings), None),
        ignores_labels=request.no_labels,
        skipped=rows.skipped,
        partial=rows.partial,
        fetch=rows.fetch,
        training_files=rows.training_files,
        groups=groups,
    )


def _undecoded_images(table: datasets.Dataset, column: str) -> datasets.Dataset:
    """Return that column alone, under the heading `image`."""
    images = table.select_columns([column]).cast_column(column, datasets.Image(decode=False))
    return images if column == "image" else images.rename_column(column, "image")


def _choose_image_column(table: datasets.Dataset, image_columns: list[str], request: Options) -> str:
    """Return the column that --image-column names, or else the only one of `image_columns`."""
    if request.image_column is not None:
        column = require_name("column", request.image_column, table.features)
    elif len(image_columns) > 1:
        raise InputError(f"The images could be in {listing(image_columns)}. Choose with --image-column.")
    else:
        column = next(iter(image_columns), "")
    if column not in image_columns:
        raise InputError(f"The dataset has no column of images. Its columns are {listing(table.features)}.")
    return column


def _read_groups(table: datasets.Dataset, column: str) -> list[str]:
    """Return each row's value in the column, as text. Refuse a column with gaps."""
    if not isinstance(table.features[column], datasets.ClassLabel | datasets.Value):
        raise InputError(f"--group-column needs one name or number for each image, which {column!r} does not hold.")
    names = [value_text(value) for value in table.select_columns([column]).to_dict()[column]]
    if None in names:
        raise InputError(f"{names.count(None):,} images have no value in the column {column!r}. Give each its group.")
    return list(map(str, names))


def _holds_images(feature: Any) -> bool:
    """Return whether a column's type is `Image`, or the `bytes` and `path` that it is stored as."""
    return isinstance(feature, datasets.Image) or (isinstance(feature, dict) and set(feature) == {"bytes", "path"})
