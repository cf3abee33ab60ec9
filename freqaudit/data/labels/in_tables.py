"""Reads the tables that lie among a dataset's image files, for the labels, the splits and the groups that they give."""

import os
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from freqaudit.base.allocator import without_garbage_collection
from freqaudit.base.errors import InputError, describe, listing, refusing, unknown
from freqaudit.base.public_names import find_name
from freqaudit.data.labels.in_columns import ONE_HOT, Columns, find_column
from freqaudit.data.labels.labelling import Candidates, Labelling, Standing, Unread
from freqaudit.data.labels.split_columns import split_columns, the_split_column, uses_of
from freqaudit.data.labels.table_files import read_table
from freqaudit.data.labels.table_join import ImageIndex
from freqaudit.data.listing import NAMED_FOR_LABELS, folder_of, stem_of
from freqaudit.data.split_names import ALL_IMAGES, SPLIT_WORDS, is_for_training_and_validation, use_of, use_of_table
from freqaudit.options import Options, WithinDataset

TableFiles = Mapping[str, Callable[[], Path]]
"""By its path in the dataset, a way to get each table."""

MOST_TABLES = 20
_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)", re.IGNORECASE)
_NAMED_FOR_PREDICTIONS = re.compile(
    r"submission|(?<![a-z])(pred(s|ict[a-z]*)?|inference)(?![a-z])"
    r"|^(results?|outputs?|out)\.",
    re.IGNORECASE,
)
_ALSO_FOR_OTHER_THINGS = (".json", ".txt")
_NOTE = "The labels are from a table beside the images."


@dataclass(frozen=True)
class Table:
    """A table that names images."""

    name: str
    cells: pd.DataFrame
    """By the path of each row's image, and without the columns that give splits."""
    split_columns: dict[str, pd.Series]
    numbers: dict[str, str]
    """The heading of each column, by its number from 1."""

    def of_split(self, images: pd.Index, use: str | None) -> "Table":
        """Return the rows of these images. Splits often name their files alike, so a row's own split counts too."""
        is_kept = self.cells.index.isin(images)
        if use is not None and self.split_columns:
            stated = uses_of(next(iter(self.split_columns.values()))).to_numpy()
            is_for_another = pd.notna(stated) & (stated != use)
            is_kept &= ~(is_for_another & (self.cells.index.duplicated(keep=False) | (stated == "train")))
        return replace(self, cells=self.cells[is_kept], split_columns={})


@dataclass(frozen=True)
class SplitTables:
    """What the tables hold for one split."""

    tables: list[Table]
    unread: list[Unread]
    missing_files: list[str]
    """Files that a `metadata.*` lists but that are not there. They are counted as unreadable."""

    @property
    def are_only_lists(self) -> bool:
        """Whether they name images, and say nothing about them."""
        return bool(self.tables) and all(table.cells.columns.empty for table in self.tables)


class LabelTables:
    """The tables of one dataset. Each is read once, when it is first needed."""

    def __init__(self, files: TableFiles, index: ImageIndex, request: Options) -> None:
        self._index = index
        self._request = request
        self._files = dict(files)
        self._read: dict[str, Table | Unread] = {}
        self.named_within: str | None = None
        """The path in the dataset of the table that --labels names, unless it lies elsewhere."""
        self._named: str | None = None
        if request.labels is not None:
            self.named_within = _path_within(files, request.labels)
            self._named = self.named_within or os.path.abspath(os.path.expanduser(request.labels))
            self._files.setdefault(self._named, Path(self._named).absolute)

    def splits(self) -> dict[str, list[str]]:
        """Return the images of each split that the tables give: in a column, or by names such as `test.txt`."""
        names, _ = self._to_open(list(self._files))
        named = self._splits_in([self._named]) if self._named else {}
        splits = named or self._splits_in(names)
        training = {image for name, images in splits.items() if use_of(name) == "train" for image in images}
        held_out = [image for name, images in splits.items() if use_of(name) != "train" for image in images]
        in_both = training.intersection(held_out)
        if in_both:
            raise InputError(
                f"The dataset's tables put {len(in_both):,} images in both the training split and another, such as "
                f"{listing([min(in_both)])}. Correct them, or pass --split {ALL_IMAGES} to audit every image."
            )
        return {name: sorted(images) for name, images in splits.items()}

    def for_split(self, images: list[str], use: str | None, is_elsewhere: Callable[[str], bool]) -> SplitTables:
        """Return the tables that name these images. `is_elsewhere` tells the paths within another split's folder."""
        unread: list[Unread]
        if self._named:
            names, unread = [self._named], []
        else:
            names, unread = self._to_open([name for name in self._files if not is_elsewhere(name)])
        read = [self._table(name) for name in names]
        if self._named and isinstance(read[0], Unread):
            raise InputError(f"--labels {self._request.labels} can't be used: {read[0].why}.")
        unread += [item for item in read if isinstance(item, Unread)]
        tables = [item for item in read if isinstance(item, Table)]

        metadata = [table for table in tables if self._is_metadata(table.name)]
        listed = {path for table in metadata for path in table.cells.index}
        missing = sorted(path for path in listed - self._index.paths if not is_elsewhere(path))
        wanted = pd.Index(images + missing, dtype=object)
        others = [table.of_split(wanted, use) for table in tables if not self._is_metadata(table.name)]
        joined = [_joined([table.of_split(wanted, use) for table in metadata])] if metadata else []
        return SplitTables([table for table in joined + others if len(table.cells)], unread, missing)

    def candidates(self, found: SplitTables, images: list[str]) -> Candidates:
        """Return the labellings of `images` that the tables give, or only that of the column that was named."""
        labellings: list[Labelling] = []
        unread = list(found.unread)
        for table in found.tables:
            share = table.cells.index.nunique() / len(images)
            if share < 0.5 and not (self._named or self._is_metadata(table.name)):
                why = (
                    f"it names only {share:.0%} of the images; to audit those, pass --labels {shlex.quote(table.name)}"
                )
                unread.append(Unread(table.name, why, is_rival=bool(self._candidates_in(table).labellings)))
                continue
            in_table = self._candidates_in(table)
            unread += in_table.unread
            for labelling in in_table.labellings:
                is_usual = self._is_metadata(table.name) and labelling.standing == Standing.OBVIOUS
                labelling = replace(labelling, note=None if is_usual else _NOTE)
                labellings.append(_for_images(labelling, table.cells.index, images))
        return Candidates(labellings, unread, named_table=self.named_within)

    def groups(self, found: SplitTables, images: list[str], column: str) -> pd.Series:
        """Return each image's value in the column that --group-column names."""
        having = [(table, find_column(column, table.cells.columns, table.numbers)) for table in found.tables]
        having = [(table, heading) for table, heading in having if heading is not None]
        if not having:
            raise unknown("column", column, [heading for table in found.tables for heading in table.cells])
        if len(having) > 1:
            names = listing(table.name for table, _ in having)
            raise InputError(f"The tables {names} each have a column {column!r}. Choose one with --labels.")
        ((table, heading),) = having
        return table.cells[heading][~table.cells.index.duplicated()].reindex(images)

    def _candidates_in(self, table: Table) -> Candidates:
        asked, group_column = self._request.label_column, self._request.group_column
        option = f"--labels {shlex.quote(table.name)}"
        columns = Columns(table.cells, PurePosixPath(table.name).name, option)
        if asked is None:
            group_heading = group_column and find_column(group_column, table.cells.columns, table.numbers)
            cells = table.cells.drop(columns=[group_heading]) if group_heading else table.cells
            return replace(columns, cells=cells).labellings()
        heading = find_column(asked, table.cells.columns, table.numbers) or asked
        if heading in table.cells or heading == ONE_HOT:
            return Candidates([columns.labelling(heading)])
        why = str(unknown("column", asked, table.cells))
        return Candidates([], [Unread(table.name, why.rstrip("."))])

    def _splits_in(self, names: list[str]) -> dict[str, set[str]]:
        splits: dict[str, set[str]] = defaultdict(set)
        seen_in_training: set[str] = set()
        for table in map(self._table, names):
            if isinstance(table, Unread):
                continue
            column = the_split_column(table.split_columns, table.name)
            use = use_of_table(table.name)
            if column is not None:
                for image, name in column.dropna().items():
                    splits[name].add(image)
            elif use is not None and not self.is_within_a_class(table.name):
                splits[use].update(table.cells.index)
            elif is_for_training_and_validation(table.name):
                seen_in_training.update(table.cells.index)
        seen_in_training -= splits.get("validation", set())
        if seen_in_training:
            splits["train"] |= seen_in_training
        return splits

    def is_within_a_class(self, table: str) -> bool:
        """Return whether it lies in one of several folders of images, as `bullet_train/bullet_train.csv` does."""
        home = folder_of(table)
        is_beside = [image.startswith(f"{home}/") for image in self._index.images]
        return any(is_beside) and not all(is_beside)

    def _is_metadata(self, name: str) -> bool:
        return name != self._named and bool(_METADATA.fullmatch(name))

    def _to_open(self, names: list[str]) -> tuple[list[str], list[Unread]]:
        """Return the tables to open, and why the others are not."""
        metadata = [name for name in names if self._is_metadata(name)]
        predictions = [name for name in names if _NAMED_FOR_PREDICTIONS.search(PurePosixPath(name).name)]
        unread = [Unread(name, "by its name, it holds predictions") for name in predictions]
        set_apart = {*metadata, *predictions}
        others = [name for name in names if name not in set_apart]
        if len(others) > MOST_TABLES:
            stems = {stem_of(image) for image in self._index.images}
            of_one_image = [name for name in others if stem_of(name) in stems]
            others = [name for name in others if stem_of(name) not in stems]
            if of_one_image:
                what = f"{len(of_one_image):,} files such as {of_one_image[0]}"
                unread.append(Unread(what, "each is named for one image"))
        if len(others) > MOST_TABLES:
            is_rival = not all(name.lower().endswith(_ALSO_FOR_OTHER_THINGS) for name in others)
            unread.append(Unread(f"{len(others):,} tables such as {others[0]}", "too many to open", is_rival))
            others = [name for name in others if stem_of(name).lower() in SPLIT_WORDS][:MOST_TABLES]
        return metadata + others, unread

    @without_garbage_collection()
    def _table(self, name: str) -> Table | Unread:
        if name not in self._read:
            is_always_a_table = not name.lower().endswith(_ALSO_FOR_OTHER_THINGS)
            is_named_for_labels = bool(NAMED_FOR_LABELS.search(PurePosixPath(name).name))
            try:
                with refusing("it can't be read"):
                    table = self._joined_to_images(name)
                why = f"it names none of the dataset's images, such as {listing(self._index.images[:1])}"
                is_rival = is_always_a_table and is_named_for_labels and not self._index.stems_elsewhere
                self._read[name] = table or Unread(name, why, is_rival)
            except InputError as error:
                self._read[name] = Unread(name, describe(error), is_always_a_table or is_named_for_labels)
        return self._read[name]

    def _joined_to_images(self, name: str) -> Table | None:
        cells = read_table(self._files[name](), self._index.finder(name))
        if cells is None:
            return None
        asked = find_name(self._request.label_column or "", cells.columns)
        splits = split_columns(cells.drop(columns=[asked]) if asked else cells)
        named_for = use_of_table(name)
        paths = self._index.listed_paths(name, cells.index) if self._is_metadata(name) else None
        if paths is None:
            if splits:
                uses = uses_of(next(iter(splits.values()))).tolist()
            elif named_for is None and name == self._named:
                uses = [use_of(self._request.split)] * len(cells)
            else:
                uses = [named_for] * len(cells)
            paths = self._index.named_paths(name, cells.index, uses)
        is_found = paths.notna()
        # Splits often number their images alike, so the labels of a split that is not here would fit another's images.
        uses_of_images = {self._index.use_of_folder(folder) for folder in set(map(folder_of, paths[is_found]))}
        is_for_another = named_for and not splits and uses_of_images.isdisjoint({None, named_for})
        if not is_found.any() or (is_for_another and name != self._named):
            return None
        return Table(
            name,
            cells.drop(columns=list(splits)).set_axis(paths)[is_found],
            {heading: column.set_axis(paths)[is_found] for heading, column in splits.items()},
            cells.attrs["numbers"],
        )


def _path_within(files: TableFiles, given: str | os.PathLike[str]) -> str | None:
    """Return the path in the dataset of the table that --labels names, or None if it lies elsewhere."""
    path = Path(given).expanduser()
    within = find_name(Path(given).as_posix(), files)
    if isinstance(given, WithinDataset) or not path.is_file():
        if within is None:
            raise InputError(
                f"--labels {given} is not a file, nor one of the dataset's tables: {listing(files) or 'it has none'}."
            )
        return within
    same_name = [name for name in files if PurePosixPath(name).name == path.name]
    same_file = next((name for name in same_name if files[name]().samefile(path)), None)
    if within not in (None, same_file) and not os.fspath(given).startswith("."):
        raise InputError(
            f"--labels {given} could be the file in the current folder, or the dataset's own. Pass --labels "
            f"{shlex.quote(str(path.absolute()))} or --labels {shlex.quote(str(files[str(within)]()))}."
        )
    return same_file


def _joined(tables: list[Table]) -> Table:
    """Return one table for all the `metadata.*` of a split, which each list the images of their own folder."""
    return replace(tables[0], cells=pd.concat([table.cells for table in tables]))


def _for_images(labelling: Labelling, paths: pd.Index, images: list[str]) -> Labelling:
    """Return a table's labelling in the order of `images`. An image may have several rows, if they agree."""
    if not paths.is_unique:
        counts = pd.Series(labelling.classes, paths).groupby(level=0).nunique()
        if counts.max() > 1:
            example = listing([counts.idxmax()])
            flaw = f"Some images have more than one label, such as {example}, in {labelling.source}. Give each one."
            labelling = replace(labelling, flaw=flaw)
        is_first = ~paths.duplicated()
        labelling, paths = labelling.of_rows(np.flatnonzero(is_first)), paths[is_first]
    return labelling.of_rows(paths.get_indexer(pd.Index(images, dtype=object)))
