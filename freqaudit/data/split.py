"""One split of a dataset: its images, and the classes that it gives them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import datasets
import numpy as np
from numpy.typing import NDArray

from freqaudit.base.errors import InputError, listing
from freqaudit.contract.results import Origin
from freqaudit.data.labelling import (
    LABEL_HEADING,
    UNLABELLED,
    Labelling,
    Labellings,
    column_named,
    labelling_of,
    one_value_each,
    value_text,
)
from freqaudit.options import Options


@dataclass(frozen=True)
class SplitTable:
    """A split as its source gives it. Without `paths`, an image's id is its row number."""

    table: datasets.Dataset
    paths: list[str] | None = None
    strays: int = 0
    """Images that have no class, or that the metadata does not list."""
    not_images: int = 0
    """Other files that lie among the images."""
    partial: str | None = None
    """Why these are not all of the split's rows."""
    fetch: Callable[[list[str]], object] = list
    """Downloads the images at some of `paths`, where they are not at hand."""
    labellings: Labellings | None = None
    """By default, they are looked for among the columns."""
    class_names: list[str] | None = None
    """For a column of labels that are only numbers."""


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
    labellings: Labellings
    labelling: Labelling | None
    """The one in use. With --no-labels it gives only the names, which a zero-shot model can use."""
    ignores_labels: bool
    strays: int
    not_images: int
    partial: str | None
    fetch: Callable[[list[str]], object]
    groups: list[str] | None
    """For each row, the patient, video or scene that it is from."""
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

    def without_classes(self, classes: list[int]) -> "Split":
        return self.without_rows(np.isin(np.asarray(self.classes), classes))

    def without_rows(self, rows: Any) -> "Split":
        assert self.labelling is not None
        classes = self.labelling.classes.copy()
        classes[rows] = UNLABELLED
        return replace(self, labelling=replace(self.labelling, classes=classes))

    @property
    def has_labels(self) -> bool:
        return self.classes is not None and bool((self.classes != UNLABELLED).any())


def read_split(name: str | None, rows: SplitTable, request: Options) -> Split:
    table = rows.table.with_format(None)
    if len(table) == 0:
        raise InputError("The dataset has no images.")
    features = table.features
    pictures = [column for column, feature in features.items() if _holds_images(feature)]
    if request.image_column is None and len(pictures) > 1:
        raise InputError(f"The images could be in {listing(pictures)}. Choose with --image-column.")
    image_column = column_named(request.image_column, features) if request.image_column else next(iter(pictures), "")
    if image_column not in pictures:
        raise InputError(f"The dataset has no column of images. Its columns are {listing(features)}.")
    images = table.select_columns([image_column]).cast_column(image_column, datasets.Image(decode=False))
    if image_column != "image":
        images = images.rename_column(image_column, "image")
    group_column = request.group_column and column_named(request.group_column, features)
    labellings = Labellings()
    with suppress(*[InputError] * request.no_labels):
        labellings = rows.labellings or _in_columns(table, {*pictures, group_column}, rows.class_names, request)
    return Split(
        name,
        images,
        rows.paths or list(range(len(table))),
        labellings,
        None if request.no_labels and labellings.tied > 1 else next(iter(labellings.options), None),
        request.no_labels,
        rows.strays,
        rows.not_images,
        rows.partial,
        rows.fetch,
        _read_groups(table, group_column) if group_column else None,
    )


def _read_groups(table: datasets.Dataset, column: str) -> list[str]:
    if not isinstance(table.features[column], datasets.ClassLabel | datasets.Value):
        raise InputError(f"--group-column needs one name or number for each image, which {column!r} does not hold.")
    names = [value_text(value) for value in table.select_columns([column]).to_dict()[column]]
    if missing := names.count(None):
        raise InputError(f"{missing:,} images have no value in the column {column!r}. Give each its group.")
    return list(map(str, names))


def _holds_images(feature: Any) -> bool:
    return isinstance(feature, datasets.Image) or (isinstance(feature, dict) and set(feature) == {"bytes", "path"})


def _in_columns(table: datasets.Dataset, taken: set[Any], names: list[str] | None, request: Options) -> Labellings:
    if request.labels is not None:
        raise InputError("--labels is for image files. This dataset has columns: name one with --label-column.")
    features = {column: feature for column, feature in table.features.items() if column not in taken}
    columns = [
        name for name, own in features.items() if isinstance(own, datasets.ClassLabel) or LABEL_HEADING.fullmatch(name)
    ]
    if request.label_column is not None:
        columns = [column_named(request.label_column, table.features)]
    if not columns:
        others = f"Name one of {listing(features)} with --label-column." if features else "It has only images."
        return Labellings(absence=f"No column of labels was found in the dataset. {others}")
    options, errors = [], []
    for column in columns:
        try:
            options.append(_in_column(table, column, names, is_usual=len(columns) == 1))
        except InputError as error:
            errors.append(error)
    if not options:
        raise errors[0]
    return Labellings(options, tied=len(options))


def _in_column(table: datasets.Dataset, column: str, names: list[str] | None, *, is_usual: bool) -> Labelling:
    feature, values = table.features[column], table.select_columns([column]).to_dict()[column]
    if not isinstance(feature, datasets.ClassLabel | datasets.Value):
        feature, values = getattr(feature, "feature", None), one_value_each(values, column)
    source, are_numbers = f"the column {listing([column])}", "int" in getattr(feature, "dtype", "")
    names = list(feature.names) if isinstance(feature, datasets.ClassLabel) else names if are_numbers else None
    if names is None:
        return labelling_of(values, source, is_usual=is_usual)
    indices = np.array([UNLABELLED if v is None else max(v, UNLABELLED) for v in values], dtype=np.int64)
    if indices.max() >= len(names):
        raise InputError(f"The column {column!r} has a class {indices.max()}, but only {len(names)} names.")
    return Labelling(source, names, indices, numbered=True, is_usual=is_usual)
