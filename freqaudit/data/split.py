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
    """How many of the dataset's files are in no row of a split, and in no other split, by the cause."""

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
    """For the labels. By default, they are looked for among the columns."""
    class_names: list[str] | None = None
    """For a column of labels that are only numbers."""
    training_files: list[str] = field(default_factory=list)
    """The paths of the training split's images, if they lie on this disk."""
    unread_splits: list[str] = field(default_factory=list)
    """Files or arrays that might divide the images into splits, and that were not read as that."""


@dataclass(frozen=True)
class StoredSplit:
    load: Callable[[], SplitTable]
    peek: Callable[[], SplitTable] | None = None
    """The first few rows, where loading them all is costly."""
    partial: str | None = None

    def rows(self) -> SplitTable:
        rows = self.load()
        return replace(rows, partial=rows.partial or self.partial)


Splits = dict[str | None, StoredSplit]


@dataclass(frozen=True)
class DataSource:
    id: str
    origin: Origin
    splits: Splits
    revision: str | None = None
    config: str | None = None


def splits_in_memory(dataset: datasets.Dataset | datasets.DatasetDict) -> Splits:
    if isinstance(dataset, datasets.Dataset):
        return {str(dataset.split) if dataset.split else None: StoredSplit(partial(SplitTable, dataset))}
    return {str(name): StoredSplit(partial(SplitTable, table)) for name, table in dataset.items()}


@dataclass(frozen=True)
class Split:
    name: str | None
    images: datasets.Dataset
    """One column, `image`, not yet decoded."""
    ids: list[int] | list[str]
    candidates: Candidates
    labelling: Labelling | None
    """The first candidate, until `with_chosen_labels`. With --no-labels, only its names are used, for prompts."""
    ignores_labels: bool
    skipped: SkippedFiles
    partial: str | None
    fetch: Callable[[list[str]], object]
    training_files: list[str]
    groups: list[str] | None
    """For each row, the patient, video, scene or original photograph that it is from."""
    other_splits: tuple[str, ...] = ()
    set_aside: frozenset[int] = frozenset()
    """Rows that no sample may hold, since a backbone's head is made from them or from others of their group."""

    @property
    def class_names(self) -> list[str]:
        return self.labelling.names if self.labelling else []

    @property
    def classes(self) -> NDArray[np.int64] | None:
        """For each row an index into `class_names`, or UNLABELLED."""
        return None if self.labelling is None or self.ignores_labels else self.labelling.classes

    @property
    def numbered(self) -> bool:
        return self.labelling is not None and self.labelling.numbered

    @property
    def used_classes(self) -> list[int]:
        return [] if self.classes is None else sorted(set(self.classes.tolist()) - {UNLABELLED})

    @property
    def has_labels(self) -> bool:
        return self.classes is not None and bool((self.classes != UNLABELLED).any())

    def with_chosen_labels(self, model: Outputs | None, request: Options) -> "Split":
        """Return the split with the labels that are meant. `model` is None if it has no class names of its own."""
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
        return self.without_rows(np.isin(np.asarray(self.classes), classes))

    def without_rows(self, rows: Any) -> "Split":
        assert self.labelling is not None
        classes = self.labelling.classes.copy()
        classes[rows] = UNLABELLED
        return replace(self, labelling=replace(self.labelling, classes=classes))


def read_split(name: str | None, rows: SplitTable, request: Options) -> Split:
    table = rows.table.with_format(None)
    if len(table) == 0:
        raise InputError("The dataset has no images.")
    if name is None and not request.no_labels:
        refuse_unread_splits(rows.unread_splits, are_files=rows.ids is not None)
    pictures = [column for column, feature in table.features.items() if _holds_images(feature)]
    image_column = _image_column(table, pictures, request)
    images = table.select_columns([image_column]).cast_column(image_column, datasets.Image(decode=False))
    if image_column != "image":
        images = images.rename_column(image_column, "image")
    candidates, groups, taken = rows.candidates, None, list(pictures)
    if request.group_column:
        # A folder's table has only that column, under whatever heading it had.
        is_packed = candidates is None
        column = require_name("column", request.group_column, table.features) if is_packed else table.column_names[-1]
        groups = _read_groups(table, column)
        taken.append(column)
    if candidates is None:
        candidates = candidates_in_dataset(table, taken, rows.class_names, request)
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


def _image_column(table: datasets.Dataset, pictures: list[str], request: Options) -> str:
    if request.image_column is not None:
        column = require_name("column", request.image_column, table.features)
    elif len(pictures) > 1:
        raise InputError(f"The images could be in {listing(pictures)}. Choose with --image-column.")
    else:
        column = next(iter(pictures), "")
    if column not in pictures:
        raise InputError(f"The dataset has no column of images. Its columns are {listing(table.features)}.")
    return column


def _read_groups(table: datasets.Dataset, column: str) -> list[str]:
    if not isinstance(table.features[column], datasets.ClassLabel | datasets.Value):
        raise InputError(f"--group-column needs one name or number for each image, which {column!r} does not hold.")
    names = [value_text(value) for value in table.select_columns([column]).to_dict()[column]]
    if None in names:
        raise InputError(f"{names.count(None):,} images have no value in the column {column!r}. Give each its group.")
    return list(map(str, names))


def _holds_images(feature: Any) -> bool:
    return isinstance(feature, datasets.Image) or (isinstance(feature, dict) and set(feature) == {"bytes", "path"})
