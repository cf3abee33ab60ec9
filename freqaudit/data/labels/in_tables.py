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
from freqaudit.base.errors import InputError, describe, listing, refusing, unknown_name_error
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
"""For each table's path in the dataset, a function that returns its path on this disk, downloading it if need be."""

MOST_TABLES = 20
# A table in the form that `datasets` reads, such as `test/metadata.csv`.
_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)", re.IGNORECASE)
# This matches a part of file names such as `sample_submission.csv`, `val_preds.csv` or `results.json`.
_NAMED_FOR_PREDICTIONS = re.compile(
    r"submission|(?<![a-z])(pred(s|ict[a-z]*)?|inference)(?![a-z])"
    r"|^(results?|outputs?|out)\.",
    re.IGNORECASE,
)
_ALSO_FOR_OTHER_THINGS = (".json", ".txt")  # A file with one of these suffixes need not be a table at all.
_NOTE = "The labels are from a table beside the images."


@dataclass(frozen=True)
class Table:
    """A table that names images."""

    name: str
    """Its path in the dataset, or its whole path if it lies elsewhere."""
    cells: pd.DataFrame
    """Its rows by the path of their image, without the columns that give splits."""
    split_columns: dict[str, pd.Series]
    """The columns that give splits, by their headings."""
    heading_by_number: dict[str, str]
    """The heading of each column, by its number from 1."""

    def find_heading(self, given: str) -> str | None:
        """Return the heading of the column that the user means by this name or number."""
        return find_column(given, self.cells.columns, self.heading_by_number)

    def of_split(self, images: pd.Index, use: str | None) -> "Table":
        """Return the table with only the rows of these images, whose split is for `use`, such as "test".

        Splits often name their files alike, so a row may match an image and yet be about another split's. A row that
        states another use is therefore dropped if that use is training, or if its image has other rows too.
        """
        is_kept = self.cells.index.isin(images)
        if use is not None and self.split_columns:
            stated_uses = _uses_by_first_column(self.split_columns).to_numpy()
            is_for_another_split = pd.notna(stated_uses) & (stated_uses != use)
            shares_its_image = self.cells.index.duplicated(keep=False)
            is_kept &= ~(is_for_another_split & (shares_its_image | (stated_uses == "train")))
        return replace(self, cells=self.cells[is_kept], split_columns={})


@dataclass(frozen=True)
class TablesOfSplit:
    """What the tables hold for one split."""

    tables: list[Table]
    unread: list[Unread]
    missing_files: list[str]
    """Files that a `metadata.*` lists but that are not there. They are counted as unreadable."""

    @property
    def are_only_lists(self) -> bool:
        """Return whether the tables name images, and say nothing about them."""
        return bool(self.tables) and all(table.cells.columns.empty for table in self.tables)

    def groups(self, images: list[str], column: str) -> pd.Series:
        """Return each image's value in the column that --group-column names, which just one table must have."""
        with_the_column = [table for table in self.tables if table.find_heading(column) is not None]
        if not with_the_column:
            raise unknown_name_error("column", column, [heading for table in self.tables for heading in table.cells])
        if len(with_the_column) > 1:
            names = listing(table.name for table in with_the_column)
            raise InputError(f"The tables {names} each have a column {column!r}. Choose one with --labels.")
        (table,) = with_the_column
        values = table.cells[table.find_heading(column)]
        return values[~values.index.duplicated()].reindex(images)


class LabelTables:
    """The tables of one dataset. Each is read once, when it is first needed."""

    def __init__(self, files: TableFiles, index: ImageIndex, request: Options) -> None:
        self._index = index
        self._request = request
        self._files = dict(files)
        self._already_read: dict[str, Table | Unread] = {}
        self.named_within: str | None = None
        """The path in the dataset of the table that --labels names, unless it lies elsewhere."""
        self._named: str | None = None
        """The table that --labels names, as a key of `_files`."""
        if request.labels is not None:
            self.named_within = _path_within(files, request.labels)
            self._named = self.named_within or os.path.abspath(os.path.expanduser(request.labels))
            self._files.setdefault(self._named, Path(self._named).absolute)

    def splits(self) -> dict[str, list[str]]:
        """Return the images of each split that the tables give: in a column, or by names such as `test.txt`."""
        names, _ = self._to_open(list(self._files))
        splits = self._splits_in([self._named]) if self._named else {}
        if not splits:
            splits = self._splits_in(names)
        training: set[str] = set()
        held_out: set[str] = set()
        for name, images in splits.items():
            if use_of(name) == "train":
                training |= images
            else:
                held_out |= images
        in_both = training & held_out
        if in_both:
            raise InputError(
                f"The dataset's tables put {len(in_both):,} images in both the training split and another, such as "
                f"{listing([min(in_both)])}. Correct them, or pass --split {ALL_IMAGES} to audit every image."
            )
        return {name: sorted(images) for name, images in splits.items()}

    def for_split(self, images: list[str], use: str | None, is_elsewhere: Callable[[str], bool]) -> TablesOfSplit:
        """Return the tables that name these images, with only their rows, and what was not read or is missing.

        `is_elsewhere` says whether a path lies within another split's folder.
        """
        unread: list[Unread]
        if self._named:
            names = [self._named]
            unread = []
        else:
            names, unread = self._to_open([name for name in self._files if not is_elsewhere(name)])
        outcomes = [self._table(name) for name in names]
        if self._named and isinstance(outcomes[0], Unread):
            raise InputError(f"--labels {self._request.labels} can't be used: {outcomes[0].why}.")
        unread += [item for item in outcomes if isinstance(item, Unread)]
        tables = [item for item in outcomes if isinstance(item, Table)]

        metadata = [table for table in tables if self._is_metadata(table.name)]
        listed = {path for table in metadata for path in table.cells.index}
        missing = sorted(path for path in listed - self._index.paths if not is_elsewhere(path))
        wanted = pd.Index(images + missing, dtype=object)
        others = [table.of_split(wanted, use) for table in tables if not self._is_metadata(table.name)]
        joined = [_joined([table.of_split(wanted, use) for table in metadata])] if metadata else []
        with_rows = [table for table in joined + others if len(table.cells) > 0]
        return TablesOfSplit(tables=with_rows, unread=unread, missing_files=missing)

    def candidates(self, of_split: TablesOfSplit, images: list[str]) -> Candidates:
        """Return the labellings of `images` that the tables give, or only that of the column that was named."""
        labellings: list[Labelling] = []
        unread = list(of_split.unread)
        for table in of_split.tables:
            in_table = self._candidates_in(table)
            share = table.cells.index.nunique() / len(images)
            if share < 0.5 and not (self._named or self._is_metadata(table.name)):
                why = f"it names only {share:.0%} of the images; to audit those, pass {_option_for(table)}"
                unread.append(Unread(table.name, why, is_rival=bool(in_table.labellings)))
                continue
            unread += in_table.unread
            for labelling in in_table.labellings:
                # The obvious column of a `metadata.*` is where `datasets` finds labels too, so it needs no note.
                is_usual = self._is_metadata(table.name) and labelling.standing == Standing.OBVIOUS
                with_note = replace(labelling, note=None if is_usual else _NOTE)
                labellings.append(_for_images(with_note, table.cells.index, images))
        return Candidates(labellings, unread, named_table=self.named_within)

    def _candidates_in(self, table: Table) -> Candidates:
        """Return the column that --label-column names, or else every column of the table that could hold labels."""
        columns = Columns(table.cells, table=PurePosixPath(table.name).name, table_option=_option_for(table))
        asked = self._request.label_column
        if asked is None:
            group_column = self._request.group_column
            group_heading = table.find_heading(group_column) if group_column else None
            if group_heading:
                columns = replace(columns, cells=table.cells.drop(columns=[group_heading]))
            return columns.candidates()
        heading = table.find_heading(asked) or asked
        if heading in table.cells or heading == ONE_HOT:
            return Candidates([columns.labelling(heading)])
        why = str(unknown_name_error("column", asked, table.cells))
        return Candidates([], [Unread(table.name, why.rstrip("."))])  # A reason is shown in brackets, with no stop.

    def _splits_in(self, names: list[str]) -> dict[str, set[str]]:
        """Return the images of each split, by these tables' columns or else by their names."""
        splits: dict[str, set[str]] = defaultdict(set)
        in_training_or_validation: set[str] = set()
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
                in_training_or_validation.update(table.cells.index)
        in_training = in_training_or_validation - splits.get("validation", set())
        if in_training:
            splits["train"] |= in_training
        return splits

    def is_within_a_class(self, table: str) -> bool:
        """Return whether the table's folder holds some of the images but not all, as a class's folder does.

        The name of such a table, as in `bullet_train/bullet_train.csv`, is then not read as that of a split.
        """
        folder = folder_of(table)
        is_beside = [image.startswith(f"{folder}/") for image in self._index.images]
        return any(is_beside) and not all(is_beside)

    def _is_metadata(self, name: str) -> bool:
        """Return whether it is a `metadata.*` that the user did not name, which is read as `datasets` reads it."""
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
            unread.append(Unread(f"{len(others):,} tables such as {others[0]}", "too many to open", is_rival=is_rival))
            others = [name for name in others if stem_of(name).lower() in SPLIT_WORDS][:MOST_TABLES]
        return metadata + others, unread

    @without_garbage_collection()
    def _table(self, name: str) -> Table | Unread:
        """Return the table or why it can't be used, reading it only the first time."""
        if name not in self._already_read:
            self._already_read[name] = self._read(name)
        return self._already_read[name]

    def _read(self, name: str) -> Table | Unread:
        """Return the table, or an `Unread` that says why it can't be used.

        The `Unread` is a rival to other labels if the file's suffix or name suggests that it was meant to hold them.
        """
        is_always_a_table = not name.lower().endswith(_ALSO_FOR_OTHER_THINGS)
        is_named_for_labels = bool(NAMED_FOR_LABELS.search(PurePosixPath(name).name))
        try:
            with refusing("it can't be read"):
                table = self._joined_to_images(name)
        except InputError as error:
            return Unread(name, describe(error), is_rival=is_always_a_table or is_named_for_labels)
        if table is not None:
            return table
        why = f"it names none of the dataset's images, such as {listing(self._index.images[:1])}"
        may_be_for_another_split = bool(self._index.stems_in_other_splits)
        return Unread(name, why, is_rival=is_always_a_table and is_named_for_labels and not may_be_for_another_split)

    def _joined_to_images(self, name: str) -> Table | None:
        """Return the table's rows by the path of their image, or None if it is about none of these images."""
        cells = read_table(self._files[name](), self._index.finder(name))
        if cells is None:
            return None
        label_heading = find_name(self._request.label_column or "", cells.columns)
        splits = split_columns(cells.drop(columns=[label_heading]) if label_heading else cells)
        paths = self._index.listed_paths(name, cells.index) if self._is_metadata(name) else None
        if paths is None:
            paths = self._index.named_paths(name, cells.index, self._uses_of_rows(name, splits, len(cells)))
        has_image = paths.notna()
        if not has_image.any():
            return None
        if not splits and name != self._named and self._is_named_for_another_split(name, paths[has_image]):
            return None
        return Table(
            name=name,
            cells=cells.drop(columns=list(splits)).set_axis(paths)[has_image],
            split_columns={heading: column.set_axis(paths)[has_image] for heading, column in splits.items()},
            heading_by_number=cells.attrs["heading_by_number"],
        )

    def _uses_of_rows(self, name: str, splits: dict[str, pd.Series], row_count: int) -> list[str | None]:
        """Return what each row is for: by a column of `splits`, by the table's name, or by --split if it was named."""
        if splits:
            return _uses_by_first_column(splits).tolist()
        use = use_of_table(name)
        if use is None and name == self._named:
            use = use_of(self._request.split)
        return [use] * row_count

    def _is_named_for_another_split(self, name: str, images: pd.Index) -> bool:
        """Return whether a table such as `train.csv` names only images in the folders of other splits.

        Splits often number their images alike, so the labels of a split that is not here would fit another's images.
        """
        use = use_of_table(name)
        if use is None:
            return False
        uses_of_images = {self._index.use_of_folder(folder) for folder in set(map(folder_of, images))}
        return uses_of_images.isdisjoint({None, use})


def _option_for(table: Table) -> str:
    """Return what the user types to choose the table."""
    return f"--labels {shlex.quote(table.name)}"


def _uses_by_first_column(splits: dict[str, pd.Series]) -> pd.Series:
    """Return `train`, `validation`, `test` or None for each row, by the first of the columns that give splits."""
    return uses_of(next(iter(splits.values())))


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
    # The name fits a table of the dataset and also a different file here. A leading dot, as in `./`, means the latter.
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
        classes_per_image = pd.Series(labelling.classes, paths).groupby(level=0).nunique()
        if classes_per_image.max() > 1:
            example = listing([classes_per_image.idxmax()])
            flaw = f"Some images have more than one label, such as {example}, in {labelling.source}. Give each one."
            labelling = replace(labelling, flaw=flaw)
        is_first = ~paths.duplicated()
        labelling = labelling.of_rows(np.flatnonzero(is_first))
        paths = paths[is_first]
    return labelling.of_rows(paths.get_indexer(pd.Index(images, dtype=object)))
