"""Tells which columns of a table could be its labels."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labelling import LABEL_HEADING, UNLABELLED, Labelling, column_named, labelling_of, one_value_each
from freqaudit.options import Options

_NEVER_LABELS = re.compile(
    r"(.*[_ ])?(width|height|size|date|time|url|caption|text|source|split|set|subset|fold|age|index|[xy]_?(min|max)?)"
    r"|(patient|subject|user|group|video|scene|lesion|study)([_ ]?id)?|id|unnamed.*|is_.*",
    re.IGNORECASE,
)
_MOSTLY, _MOST_SPELLINGS = 0.8, 10
_NO_CLASS = ("unlabeled", "unlabelled")  # Roboflow's column for images without one.
_MOST_WORDS = 12
_MOST_WITH_SEVERAL = 0.1


def labellings_in(table: pd.DataFrame, name: str, request: Options) -> list[Labelling]:
    """The column that was asked for; or those headed as labels; or one-hot columns; or any that holds classes."""

    def of(column: str, *, is_guess: bool = False) -> Labelling:
        values = table[column]
        values = one_value_each(values, column) if values.dtype == object and not _is_text(values) else values
        return labelling_of(values, f"the column {listing([column])} of {name}", is_guess=is_guess)

    if request.label_column is not None:
        return [of(column_named(request.label_column, list(table)))]
    others = [column for column in table if column.casefold() != (request.group_column or "").casefold()]
    if headed := [column for column in others if LABEL_HEADING.fullmatch(column)]:
        return list(map(of, headed))
    guesses = []
    for column in (column for column in others if not _NEVER_LABELS.fullmatch(column)):
        if table[column].dtype != object or _is_text(table[column]):
            guesses.append((column, of(column, is_guess=True)))
    flags = {column: own for column, own in guesses if _is_mostly_flags(own)}
    if sum(bool(own.names) for own in flags.values()) > 1 and table.attrs.get("has_header", True):
        return [_one_hot(flags, name)]
    return [own for _, own in guesses if _looks_like_classes(own)]


def _is_text(values: pd.Series) -> bool:
    return pd.api.types.infer_dtype(values) in ("string", "empty")


def _looks_like_classes(labelling: Labelling) -> bool:
    """Unlike scores, captions or a count of the rows."""
    names, classes = labelling.names, labelling.classes[labelling.classes != UNLABELLED]
    if not names or any(re.fullmatch(r"-?\d*\.\d+(e.*)?", name) for name in names):
        return False
    if len(names) == len(classes) > 3 and all(map(str.isdecimal, names)):
        return bool((np.diff(np.array(names, dtype=float)[classes]) != 1).any())
    return bool(np.median([name.count(" ") for name in names]) < _MOST_WORDS)


def _flag(text: str) -> int | None:
    with suppress(ValueError):
        return {0.0: 0, 1.0: 1}.get(float(text))
    return {"false": 0, "true": 1}.get(text.lower())


def _is_mostly_flags(labelling: Labelling) -> bool:
    if len(labelling.names) > _MOST_SPELLINGS:
        return False
    is_flag = np.array([*(_flag(text) is not None for text in labelling.names), True])
    return bool(is_flag[labelling.classes].mean() > _MOSTLY)


def _one_hot(columns: dict[str, Labelling], name: str) -> Labelling:
    headings = [heading for heading in columns if heading.casefold() not in _NO_CLASS]
    truths = [[*map(_flag, columns[heading].names), 0] for heading in headings]
    if odd := [heading for heading, own in zip(headings, truths, strict=True) if None in own]:
        raise InputError(f"In {name}, the one-hot column {listing(odd[:1])} holds something other than 0 or 1.")
    ones = np.column_stack(
        [np.array(own, np.int8)[columns[h].classes] for h, own in zip(headings, truths, strict=True)]
    )
    counts = ones.sum(axis=1)
    if (counts > 1).mean() > _MOST_WITH_SEVERAL:
        raise InputError(f"{name} gives {(counts > 1).sum():,} images several classes, and each must have one.")
    classes = np.where(counts == 1, ones.argmax(axis=1), UNLABELLED)
    return Labelling(f"the one-hot columns of {name}", headings, classes)
