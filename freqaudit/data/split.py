"""One split of a dataset: its images, and the classes that it gives them."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import datasets
import numpy as np
from numpy.typing import NDArray

from freqaudit.base.errors import InputError, listing, unknown
from freqaudit.contract.results import Origin
from freqaudit.options import Options

UNLABELLED = -1
_LABEL_NAMES = re.compile(r"(.*[_ ])?labels?([_ ](name|id))?|cls|class([_ ](name|id))?|target|category", re.IGNORECASE)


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
    class_names: list[str]
    classes: NDArray[np.int64] | None
    """For each row an index into `class_names`, or UNLABELLED."""
    numbered: bool
    """Whether the dataset itself gives `class_names` their order."""
    strays: int
    not_images: int
    partial: str | None
    fetch: Callable[[list[str]], object]
    groups: list[str] | None
    """For each row, the patient, video or scene that it is from."""

    @property
    def used_classes(self) -> list[int]:
        return [] if self.classes is None else sorted(set(self.classes.tolist()) - {UNLABELLED})

    def without_classes(self, classes: list[int]) -> "Split":
        assert self.classes is not None
        return replace(self, classes=np.where(np.isin(self.classes, classes), UNLABELLED, self.classes))

    @property
    def has_labels(self) -> bool:
        return self.classes is not None and bool((self.classes != UNLABELLED).any())


def read_split(name: str | None, rows: SplitTable, request: Options) -> Split:
    table = rows.table.with_format(None)
    if len(table) == 0:
        raise InputError("The dataset has no images.")
    features = table.features
    pictures = [column for column, feature in features.items() if _holds_images(feature)]
    image_column = _choose("image", request.image_column, pictures, features)
    if image_column not in pictures:
        raise InputError(f"The dataset has no column of images. Its columns are {listing(features)}.")
    images = table.select_columns([image_column]).cast_column(image_column, datasets.Image(decode=False))
    if image_column != "image":
        images = images.rename_column(image_column, "image")
    group_column = request.group_column and _column_named(request.group_column, features)
    labels = [
        column
        for column, feature in features.items()
        if column not in (*pictures, group_column)
        and (isinstance(feature, datasets.ClassLabel) or _LABEL_NAMES.fullmatch(column))
    ]
    class_names: list[str] = []
    classes, label_column = None, None
    with suppress(*[InputError] * request.no_labels):  # Even then, a zero-shot model can use the names.
        if label_column := _choose("label", request.label_column, labels, features):
            class_names, classes = _read_classes(table, label_column)
    return Split(
        name,
        images,
        rows.paths or list(range(len(table))),
        class_names,
        None if request.no_labels else classes,
        isinstance(features.get(label_column), datasets.ClassLabel),
        rows.strays,
        rows.not_images,
        rows.partial,
        rows.fetch,
        _read_groups(table, group_column) if group_column else None,
    )


def _read_groups(table: datasets.Dataset, column: str) -> list[str]:
    if not isinstance(table.features[column], datasets.ClassLabel | datasets.Value):
        raise InputError(f"--group-column needs one name or number for each image, which {column!r} does not hold.")
    names = [_class_name(value) for value in table.select_columns([column]).to_dict()[column]]
    if missing := names.count(None):
        raise InputError(f"{missing:,} images have no value in the column {column!r}. Give each its group.")
    return list(map(str, names))


def _holds_images(feature: Any) -> bool:
    return isinstance(feature, datasets.Image) or (isinstance(feature, dict) and set(feature) == {"bytes", "path"})


def _choose(kind: str, asked: str | None, candidates: list[str], columns: dict[str, Any]) -> str | None:
    if asked is not None:
        return _column_named(asked, columns)
    if len(candidates) > 1:
        raise InputError(f"The {kind}s could be in {listing(candidates)}. Choose with --{kind}-column.")
    return next(iter(candidates), None)


def _column_named(name: str, columns: dict[str, Any]) -> str:
    alike = [name] if name in columns else [column for column in columns if column.casefold() == name.casefold()]
    if len(alike) != 1:
        raise unknown("column", name, columns)
    return alike[0]


def _read_classes(table: datasets.Dataset, column: str) -> tuple[list[str], NDArray[np.int64]]:
    feature = table.features[column]
    if not isinstance(feature, datasets.ClassLabel | datasets.Value):
        raise InputError(
            f"The column {column!r} does not hold one class for each image. "
            "Choose another with --label-column, or pass --no-labels."
        )
    values = table.select_columns([column]).to_dict()[column]
    if isinstance(feature, datasets.ClassLabel):
        indices = np.array([UNLABELLED if v is None else max(v, UNLABELLED) for v in values], dtype=np.int64)
        if indices.max() >= len(feature.names):
            raise InputError(f"The column {column!r} has a class {indices.max()}, but only {len(feature.names)} names.")
        return list(feature.names), indices
    texts = [_class_name(value) for value in values]
    if set(texts) - {None} != {"-1", "1"}:  # Beside 1 alone, -1 is the other class of two, and no withheld label.
        texts = [None if text == "-1" else text for text in texts]
    names = sorted({text for text in texts if text is not None})
    index: dict[str | None, int] = {name: position for position, name in enumerate(names)}
    return names, np.array([index.get(text, UNLABELLED) for text in texts], dtype=np.int64)


def _class_name(value: Any) -> str | None:
    if value is None or value != value:
        return None
    # A column of whole numbers becomes floats when pandas saves it with gaps.
    text = re.sub(r"^(-?\d+)\.0$", r"\1", str(value).strip())
    return text or None
