"""One split of image files, with the labels that its folders, a table or its files' names could give it."""

import os
import re
import uuid
from collections.abc import Iterator
from dataclasses import replace

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa

from freqaudit.data.label_tables.search import Found, LabelTables
from freqaudit.data.labelling import UNLABELLED, Labelling, Labellings, column_named, labelling_of
from freqaudit.data.listing import Folder, folder_of
from freqaudit.data.split import SplitTable
from freqaudit.options import Options

Places = dict[str, tuple[str, ...]]
"""For each folder, those on its path that are not yet accounted for."""

_NO_CLASS = re.compile(r"(images?|imgs?|data|photos|pictures|jpe?g|png|unknown|unlabell?ed)", re.IGNORECASE)
_WNID = re.compile(r"(?<![a-z0-9])n\d{8}(?!\d)")
_NOWHERE = "The images are in no class folders, and no table labels them. Name a table with --labels FILE."


def read_images(
    folder: Folder,
    tables: LabelTables,
    request: Options,
    every_class: list[str],
    split: str | None,
    images: list[str],
    places: Places,
    not_images: int,
) -> SplitTable:
    """`every_class` are the class folders of all the splits."""
    found = tables.find(images, split)
    in_classes = [] if found.is_declared else _in_class_folders(images, places)
    has_classes = len({places[folder_of(image)][0] for image in in_classes}) > 1
    by_table = found.rows is not None and (found.is_declared or not has_classes or bool(request.label_column))
    paths = sorted(found.rows.index) if by_table and found.rows is not None else in_classes or images
    from_table = _from_table(found, paths)
    if by_table:
        is_metadata = found.is_declared and not tables.chosen
        options = [
            replace(own, is_usual=is_metadata and not own.is_guess and len(from_table) == 1) for own in from_table
        ]
    else:
        if request.label_column and in_classes:
            column_named(request.label_column, ["label"])
        options = [*_from_folders(paths, places, every_class), *from_table] if in_classes else []
    options += [] if found.is_declared else _from_names(paths)
    absence = _NOWHERE if found.rows is None else "Its table has no column of classes. Name one with --label-column."
    labellings = Labellings(options, len(from_table) if by_table else 1, absence, found.unused, tables.chosen_within)

    root = os.path.join(folder.root, "")
    stored = pa.StructArray.from_arrays(
        [pa.nulls(len(paths), pa.binary()), pa.array([root + path for path in paths], pa.string())], ["bytes", "path"]
    )
    columns = {"image": stored}
    if request.group_column and found.rows is not None:
        column = column_named(request.group_column, list(found.rows))
        columns[column] = pa.array(found.rows[column].reindex(paths), from_pandas=True)
    elif request.group_column and in_classes:
        columns["label"] = pa.array([places[folder_of(path)][0] for path in paths])
    table = datasets.Dataset(pa.table(columns), fingerprint=uuid.uuid4().hex)
    strays = len(images) - len(paths) if paths is in_classes or paths is images else len(set(images).difference(paths))
    return SplitTable(table, paths, strays, not_images, fetch=folder.fetch, labellings=labellings)


def _in_class_folders(images: list[str], places: Places) -> list[str]:
    in_classes = [image for image in images if places[folder_of(image)]]
    names = {places[path][0] for path in set(map(folder_of, in_classes))}
    # A few images that were put aside are no class, and nor is a folder that only holds them all.
    is_no_class = len(names) == 1 and (2 * len(in_classes) < len(images) or _NO_CLASS.fullmatch(min(names)))
    return [] if is_no_class else in_classes


def _from_folders(paths: list[str], places: Places, every_class: list[str]) -> Iterator[Labelling]:
    codes, folders = pd.factorize(pd.Series(list(map(folder_of, paths)), dtype=object))
    own = [places[folder] for folder in folders]

    def of(names: list[str], source: str) -> Labelling:
        by_folder = labelling_of(names, source, in_folders=True)
        return replace(by_folder, classes=by_folder.classes[codes])

    yield (top := replace(of([place[0] for place in own], "the folders"), is_usual=True))
    if set(top.names) < set(every_class):  # A model without names counts the classes that this split lacks, too.
        index = np.array([*map(every_class.index, top.names), UNLABELLED])
        yield replace(top, names=every_class, classes=index[top.classes])
    are_letters = all(len(place[0]) == 1 and place[0].isalpha() for place in own)
    for level in range(1, min(map(len, own))):
        # Places365 has `a/airfield` and `a/arena/hockey`.
        names = [" ".join(place[1:]) if are_letters and level == 1 else place[level] for place in own]
        if len(set(names)) > 1:
            yield of(names, f"the folders at level {level + 1}")


def _from_table(found: Found, paths: list[str]) -> list[Labelling]:
    if found.rows is None:
        return []
    rows = found.rows.index.get_indexer(pd.Index(paths, dtype=object))
    return [replace(own, classes=np.append(own.classes, UNLABELLED)[rows]) for own in found.labellings]


def _from_names(paths: list[str]) -> list[Labelling]:
    def wnid(path: str) -> str | None:
        return found[0] if (found := _WNID.search(path.rpartition("/")[2].lower())) else None

    some = paths[:: max(1, len(paths) // 100)]
    if 2 * sum(wnid(path) is not None for path in some) <= len(some):
        return []
    return [labelling_of(list(map(wnid, paths)), "the wnids in the files' names", is_guess=True)]
