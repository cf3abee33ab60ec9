"""Joins the tables of a folder to its images, and decides which of them labels a split."""

import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from freqaudit.base.allocator import without_garbage_collection
from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.data.label_tables.columns import labellings_in
from freqaudit.data.label_tables.image_index import ImageIndex
from freqaudit.data.label_tables.reading import read_table
from freqaudit.data.labelling import Labelling
from freqaudit.data.listing import folder_of
from freqaudit.data.split_names import SPLIT_WORDS, use_of
from freqaudit.options import Options, WithinDataset

Files = Mapping[str, Callable[[], Path]]
"""By its path in the dataset, a way to get each table."""

_METADATA = re.compile(r"(.*/)?metadata\.(csv|jsonl|parquet)", re.IGNORECASE)
_OF_PREDICTIONS = re.compile(r"submission|(?<![a-z])pred(s|ict[a-z]*)?(?![a-z])", re.IGNORECASE)
_SPLIT_HEADING = re.compile(r"(data[ _]?)?(split|set|subset|partition|usage)", re.IGNORECASE)
_MOST_TABLES = 20  # More are notes on single images or classes.
_FEWEST_NAMED = 0.05


@dataclass(frozen=True)
class Found:
    """What the tables hold for one split."""

    rows: pd.DataFrame | None = None
    """Of the table in use, by the image's path."""
    labellings: list[Labelling] = field(default_factory=list)
    is_declared: bool = False
    """Whether the user, or the name `metadata`, says that this is the table."""
    unused: dict[str, str] = field(default_factory=dict)


class LabelTables:
    def __init__(
        self, files: Files, images: list[str], split_of: Callable[[str], str | None], request: Options
    ) -> None:
        self._index, self._split_of, self._request = ImageIndex(images), split_of, request
        self._folders = {folder_of(image) for image in images}
        self._joined: dict[str, pd.DataFrame | None] = {}
        self._files, self.chosen, self.chosen_within = dict(files), None, None
        if request.labels is not None:
            self.chosen_within = _within(files, request)
            self.chosen = self.chosen_within or Path(request.labels).name
            self._files[self.chosen] = files[self.chosen] if self.chosen_within else Path(request.labels).expanduser

    def find(self, images: list[str], split: str | None) -> Found:
        folders = {folder_of(image) for image in images}
        above = {folder[:end] for folder in folders for end in (0, len(folder), *_slashes(folder))}
        if self.chosen:
            return self._declared([self.chosen], images, split)
        metadata = [name for name in self._files if _METADATA.fullmatch(name)]
        if own := [name for name in metadata if folder_of(name) in above or split in (None, *name.split("/"))]:
            return self._declared(own, images, split)
        if self._request.no_labels and not self._request.group_column:
            return Found()
        of_other_splits = {folder[:end] for folder in self._folders for end in (len(folder), *_slashes(folder))} - above
        names = [name for name in self._files if folder_of(name) not in of_other_splits and name not in metadata]
        names.sort(key=lambda name: (name.endswith((".txt", ".json")), name.count("/"), not _is_wordy(name)))
        beside = [name for name in names if folder_of(name) in above]
        found = self._sole(beside[:_MOST_TABLES], images)
        if found.rows is not None or len(beside) == len(names):
            return found
        further = self._sole([name for name in names if folder_of(name) not in above][:_MOST_TABLES], images)
        return Found(further.rows, further.labellings, unused=found.unused | further.unused)

    def splits(self) -> dict[str | None, list[str]]:
        """For images that folders do not divide: those of each split, if their table has a column that says so."""
        found = self.find(self._index.images, None)
        is_metadata = found.is_declared and not self.chosen
        column = None if found.rows is None or is_metadata else _split_column(found.rows)
        return {} if column is None else {str(name): list(own) for name, own in column.groupby(column).groups.items()}

    def _declared(self, names: list[str], images: list[str], split: str | None) -> Found:
        parts = []
        for name in names:
            if (joined := self._join(name, is_declared=True)) is None:
                raise InputError(f"{name} names none of the dataset's images, such as {listing(images[:1])}.")
            parts.append(joined)
        rows, own = pd.concat(parts) if parts[1:] else parts[0], set(images)
        # A file that the metadata lists, but that is missing, is kept, so that it is counted as unreadable.
        is_missing = (
            not self.chosen and path not in self._index.paths and split in (None, *path.split("/"))
            for path in rows.index
        )
        rows = rows.loc[[path in own or missing for path, missing in zip(rows.index, is_missing, strict=True)]]
        if rows.empty:
            return Found(
                is_declared=True, unused={_shown(name): "it names none of this split's images" for name in names}
            )
        return self._with_labels(rows, _shown(names[0]), is_declared=True)

    def _sole(self, names: list[str], images: list[str]) -> Found:
        usable, unused, own = {}, {}, pd.Index(images, dtype=object)
        for name in names:
            try:
                if (rows := self._join(name, is_declared=False)) is not None:
                    rows = rows[rows.index.isin(own)]
                if rows is None or len(rows) < _FEWEST_NAMED * len(images):
                    if not name.lower().endswith((".txt", ".json")):
                        unused[_shown(name)] = "it does not name these images"
                elif _OF_PREDICTIONS.search(_shown(name)):
                    unused[_shown(name)] = "by its name it holds predictions"
                elif (
                    found := self._with_labels(rows, _shown(name), is_declared=False)
                ).labellings or self._request.no_labels:
                    usable[_shown(name)] = found
                else:
                    unused[_shown(name)] = "it has no column of classes"
            except InputError as error:
                if not name.lower().endswith(".json"):
                    unused[_shown(name)] = _for_publication(error)
        if len(usable) != 1:
            return Found(unused=dict.fromkeys(usable, "it is one of several that name the images") | unused)
        ((name, found),) = usable.items()
        if found.rows is not None and 2 * len(found.rows) < len(images):
            return Found(unused={name: f"it names only {len(found.rows) / len(images):.0%} of the images"} | unused)
        return Found(found.rows, found.labellings, unused=unused)

    def _with_labels(self, rows: pd.DataFrame, name: str, *, is_declared: bool) -> Found:
        """An image may have several rows, as one with several boxes does, if they agree on its label."""
        try:
            labellings = labellings_in(rows, name, self._request)
        except InputError:
            if not self._request.no_labels:
                raise
            labellings = []
        if rows.index.is_unique:
            return Found(rows, labellings, is_declared)
        counts = [pd.Series(own.classes, rows.index).groupby(level=0).nunique() for own in labellings]
        if counts and all(own.max() > 1 for own in counts):
            example = f", such as {listing([counts[0].idxmax()])}" * is_declared
            raise InputError(f"{name} gives some images more than one label{example}. Give each image one.")
        agreeing = {own.source for own, count in zip(labellings, counts, strict=True) if count.max() == 1}
        found = self._with_labels(rows[~rows.index.duplicated()], name, is_declared=is_declared)
        return Found(found.rows, [own for own in found.labellings if own.source in agreeing], is_declared)

    @without_garbage_collection()
    def _join(self, name: str, *, is_declared: bool) -> pd.DataFrame | None:
        """The table's rows, by the path of the image that each names."""
        if name not in self._joined:
            with refusing(f"{_shown(name)} can't be read"):
                table = read_table(self._files[name](), self._finder(name))
            self._joined[name] = None if table is None else self._by_path(table, name, is_declared=is_declared)
        return self._joined[name]

    def _finder(self, name: str) -> Callable[[str], list[str]]:
        home, paths = folder_of(name), self._index.paths
        prefix = f"{home}/" if any(f"{folder}/".startswith(f"{home}/") for folder in self._folders) and home else ""

        def find(cell: str) -> list[str]:
            if (path := posixpath.normpath(posixpath.join(home, cell)) if ".." in cell else prefix + cell) in paths:
                return [path]
            found = self._index.find(cell) if cell else []
            return [path for path in found if path.startswith(prefix)] if prefix else found

        return find

    def _by_path(self, table: pd.DataFrame, name: str, *, is_declared: bool) -> pd.DataFrame | None:
        if is_declared and not self.chosen:
            listed = [posixpath.normpath(posixpath.join(folder_of(name), cell)) for cell in table.index]
            if 2 * sum(path in self._index.paths for path in listed) > len(listed) or any(
                own.startswith("../") for own in listed
            ):
                if outside := [path for path in listed if re.match(r"/|\.\./|[A-Za-z]:/", path)]:
                    raise InputError(
                        f"{name} lists {listing(outside, 3)}, outside the dataset. Give paths within its folder."
                    )
                return table.set_axis(pd.Index(listed, dtype=object))
        find, column, named_for = self._finder(name), _split_column(table), use_of(_shown(name))
        uses = column.map(use_of).tolist() if column is not None else [named_for] * len(table)
        paths = [self._only(find(cell), cell, use, name) for cell, use in zip(table.index, uses, strict=True)]
        table = table.set_axis(pd.Index(paths, dtype=object))
        table = table[table.index.notna()]
        # Splits often number their images alike, so the labels of a split that is not here would fit another's images.
        splits = {use_of(self._split_of(folder)) for folder in set(map(folder_of, table.index))}
        is_for_another = named_for and column is None and not is_declared and splits.isdisjoint({None, named_for})
        return None if table.empty or is_for_another else table

    def _only(self, found: list[str], cell: str, use: str | None, name: str) -> str | None:
        if len(found) < 2:
            return found[0] if found else None
        use, ending = use or use_of(self._request.split), f"/{cell}"
        tests: list[Callable[[str], bool]] = [
            lambda path: use is not None and use_of(self._split_of(folder_of(path))) == use,
            lambda path: f"/{path}".endswith(ending) or f"/{posixpath.splitext(path)[0]}".endswith(ending),
        ]
        for test in tests:
            found = list(filter(test, found)) or found
        if len(found) > 1:
            raise InputError(
                f"{_shown(name)} names files that several folders have. Give their paths, or name the --split."
            )
        return found[0]


def _within(files: Files, request: Options) -> str | None:
    """The path in the dataset of the table that --labels names, or None if it lies elsewhere."""
    given, path = Path(request.labels).as_posix(), Path(request.labels).expanduser()
    if isinstance(request.labels, WithinDataset) or not path.is_file():
        if given not in files:
            raise InputError(
                f"--labels {given} is not a file, nor one of the dataset's tables: {listing(files) or 'it has none'}."
            )
        return given
    return next((name for name, get in files.items() if _shown(name) == path.name and get().samefile(path)), None)


def _split_column(table: pd.DataFrame) -> pd.Series | None:
    for heading in filter(_SPLIT_HEADING.fullmatch, table):
        column = table[heading].astype(str)
        if any(value.lower() in SPLIT_WORDS for value in column.unique()):
            return column
    return None


def _slashes(path: str) -> list[int]:
    return [found.start() for found in re.finditer("/", path)]


def _shown(name: str) -> str:
    return name.rpartition("/")[2]


def _is_wordy(name: str) -> bool:
    """Unlike the notes on a single image, which are named as it is."""
    return not any(map(str.isdigit, _shown(name)))


def _for_publication(error: InputError) -> str:
    """Our own messages name no image and no local path, but a library's might."""
    return "it can't be read" if error.__cause__ and "UTF-8" not in str(error) else str(error).rstrip(".")
