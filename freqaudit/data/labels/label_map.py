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
from freqaudit.base.errors import InputError, listing, refusing, unknown
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.labelling import Labelling
from freqaudit.data.labels.names import plain
from freqaudit.data.labels.text_rows import Row, read_rows, read_text

LabelMap = dict[int, list[str]]

_SHAPE = 'It must give each of the dataset\'s classes a class of the model, or a list: {"dog": ["beagle", "pug"]}.'
_MOST_TITLE_ROWS = 20
_KIND = r"( ?(class(es)?|labels?|names?|outputs?|ind(ex|ices)|ids?))*"
_MODELS_HEADING = re.compile(rf"(model('?s)?|imagenet|target|output|wnid|synset|to){_KIND}( ?\d+)?")
_DATASETS_HEADING = re.compile(rf"(dataset('?s)?|data|source|folder|from|class|label|name){_KIND}")
_NUMBER = re.compile(r"\d+(\.0)?")


def check_label_map_file(source: Any) -> None:
    """Needs neither the model nor the dataset, so it comes before they are loaded."""
    if source is None or isinstance(source, Mapping):
        return
    path = Path(source).expanduser()
    if not path.is_file():
        raise InputError(f"The label map {source} is not a file.")
    if path.suffix.lower() not in (".json", ".yaml", ".yml", ".csv", ".tsv", ".txt"):
        raise InputError(f"The label map {source} must be a .json, .yaml or .csv file.")
    if (size := path.stat().st_size) > limits.MOST_LABEL_MAP_BYTES:
        raise InputError(f"The label map has {size:,} bytes, and the limit is {limits.MOST_LABEL_MAP_BYTES:,}.")


def read_label_map(source: Any, labelling: Labelling, is_model_class: Callable[[str], bool]) -> LabelMap:
    classes = _DatasetClasses(labelling)
    label_map: LabelMap = defaultdict(list)
    entries = 0
    with refusing(f"The label map {source if isinstance(source, str | os.PathLike) else 'given'} can't be read"):
        for key, targets in _pairs(source, classes, is_model_class):
            if (entries := entries + len(targets)) > limits.MOST_LABEL_MAP_ENTRIES:
                raise InputError(f"The label map has more entries than the limit, {limits.MOST_LABEL_MAP_ENTRIES:,}.")
            if not (found := classes.find(key)):
                raise InputError(f"In the label map: {unknown('dataset class', key, labelling.names)}")
            if not any(targets):
                raise InputError(f"The label map gives {key!r} no class. Write none to leave its images out.")
            for index in found:
                label_map[index] += filter(None, targets)
    if not label_map:
        raise InputError(f"The label map names none of the dataset's classes, {listing(labelling.names)}. {_SHAPE}")
    return dict(label_map)


class _DatasetClasses:
    def __init__(self, labelling: Labelling) -> None:
        self.names = labelling.names
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._alike: dict[str, list[int]] = defaultdict(list)
        numbered = labelling.numbered and not any(map(str.isdecimal, self.names))
        for index, name in enumerate(self.names):
            self._exact[name].append(index)
            for spelling in {_loosely(name), imagenet.wnid_in(name), str(index) if numbered else None} - {None}:
                self._alike[str(spelling)].append(index)

    def find(self, key: str) -> list[int]:
        return self._exact.get(key) or self._alike.get(_loosely(key), [])


def _loosely(name: str) -> str:
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", plain(name))  # Spreadsheets drop and add zeros.


def _pairs(
    source: Any, classes: _DatasetClasses, is_model_class: Callable[[str], bool]
) -> Iterator[tuple[str, list[str]]]:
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
    """A mapping with its repeated keys, which a dict would lose without a word."""


def _yaml_entries(root: yaml.Node | None) -> Any:
    """Scalars stay text, so that `no`, `on` and `010` remain names."""

    def value(node: yaml.Node) -> Any:
        return [item.value for item in node.value] if isinstance(node, yaml.SequenceNode) else node.value

    return ((key.value, value(node)) for key, node in root.value) if isinstance(root, yaml.MappingNode) else None


def _from_mapping(entries: Any) -> Iterator[tuple[str, list[str]]]:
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
    """A row is a dataset class and its model classes. Titles and a header may come first."""

    def is_data(cells: list[str]) -> bool:
        key, *targets = filter(None, cells)
        is_misspelt = targets and get_close_matches(plain(key), [*map(plain, classes.names)], cutoff=0.8)
        return bool(is_misspelt or any(map(classes.find, cells)) or any(map(is_model_class, targets)))

    table = [row.cells for row in rows if not row.cells[0].startswith("#") or classes.find(row.cells[0])]
    start = next((index for index, cells in enumerate(table[:_MOST_TITLE_ROWS]) if is_data(cells)), len(table))
    header = table[start - 1] if start and len(list(filter(None, table[start - 1]))) > 1 else []
    body = [cells for cells in table[start:] if not start or cells != table[start - 1]]
    # pandas writes its index as a first column with no heading; a spreadsheet may leave the first ones empty.
    shown = [header] if header else body
    skip = min((next(index for index, cell in enumerate(cells) if cell) for cells in shown), default=0)
    headings = header[skip:]
    key_column, target_columns = _columns(headings)
    for cells in filter(None, (cells[skip:] for cells in body)):
        named = [cells[column] for column in target_columns if column < len(cells)]
        key, more = "".join(cells[key_column : key_column + 1]), cells[max(len(headings), 2) :]
        # A list of classes may run on past the last heading, but so may a count that someone added.
        if (more and target_columns[-1] < len(headings) - 1) or _ends_in_a_count([*named, *more], more, headings):
            raise InputError(
                f"In the label map, the row of {key!r} ends in {listing(filter(None, more))}, under no heading. If "
                "those are the model's classes, put them all in one cell with | between them. If not, remove them."
            )
        yield key, named + more


def _columns(headings: list[str]) -> tuple[int, list[int]]:
    """Of the dataset's class, and of the model's. Others may hold anything, such as counts."""
    of_model = [column for column, heading in enumerate(headings) if _MODELS_HEADING.fullmatch(plain(heading))]
    if len(headings) <= 2:
        return (1, [0]) if ["model" in heading.casefold() for heading in headings] == [True, False] else (0, [1])
    of_dataset = [column for column, heading in enumerate(headings) if _DATASETS_HEADING.fullmatch(plain(heading))]
    if not (of_model and of_dataset):
        raise InputError(
            f"The label map has the columns {listing(headings)}. Head the two that count 'dataset class' and "
            "'model class'."
        )
    return of_dataset[0], of_model


def _ends_in_a_count(targets: list[str], unheaded: list[str], headings: list[str]) -> bool:
    """Without a header, a row of nothing but numbers is a list of outputs."""
    has_number = any(_NUMBER.fullmatch(cell) for cell in unheaded)
    return has_number and (bool(headings) or not all(_NUMBER.fullmatch(cell) for cell in targets if cell))
