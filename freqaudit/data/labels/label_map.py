"""Reads a label map: for each of a dataset's classes, the names of the model's classes that stand for it."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing, refusing, unknown_name_error
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.labelling import Labelling
from freqaudit.data.labels.names import plain
from freqaudit.data.labels.text_rows import Row, read_rows, read_text

LabelMap = dict[int, list[str]]
"""For the index of a dataset's class, the model's classes as the user wrote them."""

_SHAPE = 'It must give each of the dataset\'s classes a class of the model, or a list: {"dog": ["beagle", "pug"]}.'
_MOST_TITLE_ROWS = 20
# The next three patterns are for a heading after `plain`. The first matches endings such as ` class` or ` label ids`.
_KIND = r"( ?(class(es)?|labels?|names?|outputs?|ind(ex|ices)|ids?))*"
# This matches headings such as `model class`, `imagenet index` or `target 2`.
_MODELS_HEADING = re.compile(rf"(model('?s)?|imagenet|target|output|wnid|synset|to){_KIND}( ?\d+)?")
# This matches headings such as `dataset class`, `folder name` or `from`.
_DATASETS_HEADING = re.compile(rf"(dataset('?s)?|data|source|folder|from|class|label|name){_KIND}")
# This matches a whole number, written as `7` or `7.0`.
_NUMBER = re.compile(r"\d+(\.0)?")
# This captures the 7 in `007` or `7.0`, since spreadsheets drop and add zeros.
_NUMBER_WITH_ZEROS = re.compile(r"^0*(\d+)(\.0)?$")


def check_label_map_file(source: Any) -> None:
    """Refuse a label map that is no file, or one of the wrong kind or size.

    This needs neither the model nor the dataset, so it comes before they are loaded.
    """
    if source is None or isinstance(source, Mapping):
        return
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"The label map {source} is not a file.")
    if path.suffix.lower() not in (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt"):
        raise InputError(f"The label map {source} must be a .json, .yaml or .csv file.")
    size = path.stat().st_size
    if size > limits.MOST_LABEL_MAP_BYTES:
        raise InputError(f"The label map has {size:,} bytes, and the limit is {limits.MOST_LABEL_MAP_BYTES:,}.")


def read_label_map(source: Any, labelling: Labelling, is_model_class: Callable[[str], bool]) -> LabelMap:
    """Return the label map in a mapping or a file. `is_model_class` helps to tell a table's header from its rows."""
    classes = _DatasetClasses(labelling)
    label_map: LabelMap = defaultdict(list)
    entry_count = 0
    name = source if isinstance(source, str | os.PathLike) else "given"
    with refusing(f"The label map {name} can't be read"):
        for key, targets in _read_entries(source, classes, is_model_class):
            entry_count += len(targets)
            if entry_count > limits.MOST_LABEL_MAP_ENTRIES:
                raise InputError(f"The label map has more entries than the limit, {limits.MOST_LABEL_MAP_ENTRIES:,}.")
            indices = classes.find(key)
            if not indices:
                raise InputError(f"In the label map: {unknown_name_error('dataset class', key, labelling.names)}")
            if not any(targets):
                raise InputError(f"The label map gives {key!r} no class. Write none to leave its images out.")
            for index in indices:
                label_map[index] += filter(None, targets)
    if not label_map:
        raise InputError(f"The label map names none of the dataset's classes, {listing(labelling.names)}. {_SHAPE}")
    return dict(label_map)


class _DatasetClasses:
    """A dataset's classes, by every way in which a label map may write them: a name, a wnid or a number."""

    def __init__(self, labelling: Labelling) -> None:
        self.names = labelling.names
        self._by_exact_name: dict[str, list[int]] = defaultdict(list)
        self._by_other_spelling: dict[str, list[int]] = defaultdict(list)
        are_known_by_number = labelling.numbered and not any(map(str.isdecimal, self.names))
        for index, name in enumerate(self.names):
            self._by_exact_name[name].append(index)
            spellings = {_loose_spelling(name)}
            wnid = imagenet.wnid_in(name)
            if wnid is not None:
                spellings.add(wnid)
            if are_known_by_number:
                spellings.add(str(index))
            for spelling in spellings:
                self._by_other_spelling[spelling].append(index)

    def find(self, key: str) -> list[int]:
        """Return the classes of exactly this name or, if there are none, those that it could be a spelling of."""
        if key in self._by_exact_name:
            return self._by_exact_name[key]
        return self._by_other_spelling.get(_loose_spelling(key), [])


def _loose_spelling(name: str) -> str:
    return _NUMBER_WITH_ZEROS.sub(r"\1", plain(name))


def _read_entries(
    source: Any, classes: _DatasetClasses, is_model_class: Callable[[str], bool]
) -> Iterator[tuple[str, list[str]]]:
    """Return each key of the map with its targets, as they are written."""
    if isinstance(source, Mapping):
        return _from_mapping(tuple(source.items()))
    path = Path(source).expanduser()
    match path.suffix.lower():
        case ".json":
            return _from_mapping(json.loads(read_text(path), object_pairs_hook=_Entries))
        case ".yaml" | ".yml":
            return _from_mapping(_yaml_entries(yaml.compose(read_text(path), yaml.BaseLoader)))
    return _from_rows(read_rows(path, lambda cell: bool(classes.find(cell))), classes, is_model_class)


class _Entries(tuple[tuple[Any, Any], ...]):
    """A JSON object as pairs of a key and a value. A dict would silently drop a repeated key, which must be refused."""


def _yaml_entries(root: yaml.Node | None) -> Iterator[tuple[Any, Any]] | None:
    """Return a YAML mapping's keys and values, or None if it is no mapping.

    Scalars stay text, so that `no`, `on` and `010` remain names.
    """
    if not isinstance(root, yaml.MappingNode):
        return None
    return ((key.value, _yaml_value(node)) for key, node in root.value)


def _yaml_value(node: yaml.Node) -> Any:
    return [item.value for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value


def _from_mapping(entries: Any) -> Iterator[tuple[str, list[str]]]:
    """Yield each key with its targets, as text. An empty list counts as None, which leaves the class out."""
    if not isinstance(entries, tuple | Iterator):
        raise InputError(f"The label map is not a mapping. {_SHAPE}")
    seen = set()
    for key, value in entries:
        targets = list(value) if type(value) in (list, tuple, set, range) else [value]
        if any(isinstance(item, list | tuple | Mapping) for item in (key, *targets)):
            raise InputError(f"The label map is nested too deeply at {listing([key])}. {_SHAPE}")
        if key in seen:
            raise InputError(f"The label map names {key!r} twice. Give it one list.")
        seen.add(key)
        yield str(key).strip(), [str(target).strip() for target in targets or [None]]


def _from_rows(
    rows: list[Row], classes: _DatasetClasses, is_model_class: Callable[[str], bool]
) -> Iterator[tuple[str, list[str]]]:
    """Yield each row's dataset class with its model classes."""
    table = [row.cells for row in rows if not row.cells[0].startswith("#") or classes.find(row.cells[0])]
    header, body = _header_and_body(table, classes, is_model_class)
    # pandas writes its index as a first column with no heading; a spreadsheet may leave the first ones empty.
    first_column = _first_filled(header) if header else min(map(_first_filled, body), default=0)
    headings = header[first_column:]
    key_column, target_columns = _key_and_target_columns(headings)
    ends_with_targets = target_columns[-1] >= len(headings) - 1

    for row in body:
        cells = row[first_column:]
        if not cells:
            continue
        key = cells[key_column] if key_column < len(cells) else ""
        headed = [cells[column] for column in target_columns if column < len(cells)]
        unheaded = cells[max(len(headings), 2) :]  # Even without a header, two cells are the key and a target.
        # A list of classes may run on past the last heading, but so may a count that someone added.
        if unheaded and (not ends_with_targets or _ends_in_a_count(headed, unheaded, has_header=bool(headings))):
            raise InputError(
                f"In the label map, the row of {key!r} ends in {listing(filter(None, unheaded))}, under no heading. If "
                "those are the model's classes, put them all in one cell with | between them. If not, remove them."
            )
        yield key, headed + unheaded


def _header_and_body(
    table: list[list[str]], classes: _DatasetClasses, is_model_class: Callable[[str], bool]
) -> tuple[list[str], list[list[str]]]:
    """Return the header, which may be empty, and the rows of data. Titles may stand above both."""
    start = len(table)
    for index, cells in enumerate(table[:_MOST_TITLE_ROWS]):
        if _is_data(cells, classes, is_model_class):
            start = index
            break
    if start == 0:
        return [], table
    row_above = table[start - 1]
    body = [cells for cells in table[start:] if cells != row_above]  # Joined files repeat their header.
    is_a_header = sum(map(bool, row_above)) > 1
    header = row_above if is_a_header else []
    return header, body


def _is_data(cells: list[str], classes: _DatasetClasses, is_model_class: Callable[[str], bool]) -> bool:
    """Return whether a row names a class of the dataset, even misspelt, or a class of the model."""
    key, *targets = filter(None, cells)
    resembles_a_class = targets and get_close_matches(plain(key), list(map(plain, classes.names)), cutoff=0.8)
    return bool(resembles_a_class or any(map(classes.find, cells)) or any(map(is_model_class, targets)))


def _first_filled(cells: list[str]) -> int:
    """Return the index of the first cell that is not empty."""
    return next(index for index, cell in enumerate(cells) if cell)


def _key_and_target_columns(headings: list[str]) -> tuple[int, list[int]]:
    """Return the column of the dataset's class, and those of the model's. Others may hold anything, such as counts."""
    if len(headings) <= 2:
        mentions_model = ["model" in heading.casefold() for heading in headings]
        is_reversed = mentions_model == [True, False]
        return (1, [0]) if is_reversed else (0, [1])
    of_model = [column for column, heading in enumerate(headings) if _MODELS_HEADING.fullmatch(plain(heading))]
    of_dataset = [column for column, heading in enumerate(headings) if _DATASETS_HEADING.fullmatch(plain(heading))]
    if not (of_model and of_dataset):
        raise InputError(
            f"The label map has the columns {listing(headings)}. Head the two that count 'dataset class' and "
            "'model class'."
        )
    return of_dataset[0], of_model


def _ends_in_a_count(headed: list[str], unheaded: list[str], *, has_header: bool) -> bool:
    """Return whether a number among a row's cells under no heading may be a count, and not one of its targets."""
    if not any(_NUMBER.fullmatch(cell) for cell in unheaded):
        return False
    # Without a header, a row of nothing but numbers is a list of outputs.
    return has_header or not all(_NUMBER.fullmatch(cell) for cell in headed + unheaded if cell)
