"""Reads the column of a table that says which images are for training, and which are held out."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_columns import as_flags, is_label_heading, spread
from freqaudit.data.labels.labelling import value_text
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits, use_of

# A column with a heading such as `split` or `data_partition` gives splits, whatever its cells say.
_ALWAYS_SPLITS = re.compile(r"(data[ _]?)?(split|partition)", re.IGNORECASE)
# A column headed `subset`, `my_split_v2` or the like gives splits if it has few values, and another has the labels.
_SPLITS_BESIDE_LABELS = re.compile(r"(sub)?set|.*split.*", re.IGNORECASE)
# A column headed `Usage`, `phase`, `dataset` or the like gives splits if some cell names one.
_MAY_BE_SPLITS = re.compile(r"(data[ _]?)?(set|subset|usage|phase|stage|mode|fold)|.*split.*", re.IGNORECASE)
# The heading of a column of yes and no, such as `is_valid`, `in_test_set` or `train`.
_FLAG_OF_A_SPLIT = re.compile(
    rf"(?P<verb>(is|in|for)[ _]?)?(?P<split>{'|'.join(SPLIT_WORDS)})([ _]?(set|data|image|img))?", re.IGNORECASE
)
_NEARLY_ALL = 0.9
_MOST_SPLITS = 6
_WORDS_AS_FLAGS = {"yes": "1", "y": "1", "t": "1", "x": "1", "no": "0", "n": "0", "f": "0"}


def split_columns(table: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each column that divides the rows into splits, as the name of each row's split or None.

    It is known by its values whatever its heading, by a heading such as `split`, or as a flag such as `is_valid`.
    """
    has_label_column = any(is_label_heading(heading) for heading in table)
    columns = {}
    for heading in table:
        cells = table[heading]
        if is_label_heading(heading) or not all(map(pd.api.types.is_scalar, cells[:10])):
            continue
        by_flags = _splits_by_flags(heading, cells, is_beside_labels=has_label_column)
        if by_flags is not None:
            columns[heading] = by_flags
        elif _holds_splits(heading, cells, is_beside_labels=has_label_column):
            columns[heading] = _with_one_spelling(cells)
    return columns


def the_split_column(columns: dict[str, pd.Series], table: str) -> pd.Series | None:
    """Return the split of each row, from the first column that `split_columns` found, or None if it found none.

    The table is refused if its columns disagree about which rows are for training.
    """
    if not columns:
        return None
    first, *others = columns.values()
    if any(not _is_for_training(other).equals(_is_for_training(first)) for other in others):
        raise InputError(
            f"The columns {listing(columns)} of {table} divide the images into different splits. Keep one of them, "
            "or pass --split all to audit every image."
        )
    return first


def uses_of(splits: pd.Series) -> pd.Series:
    """Return `train`, `validation`, `test` or None for each row's split."""
    uses = {name: use_of(name) for name in splits.dropna().unique()}
    return pd.Series([uses.get(name) for name in splits], splits.index, dtype=object)


def _is_for_training(splits: pd.Series) -> pd.Series:
    return uses_of(splits) == "train"


def _splits_by_flags(heading: str, cells: pd.Series, *, is_beside_labels: bool) -> pd.Series | None:
    """Return each row's split from a column such as `is_valid`, or None if the column is not one."""
    match = _FLAG_OF_A_SPLIT.fullmatch(heading)
    if match is None:
        return None
    # With no column of labels, a bare heading such as `train` could be one class of a one-hot set.
    if not match["verb"] and not is_beside_labels:
        return None
    flags = as_flags(cells.map(_as_digit))
    if flags is None:
        return None
    if_set = str(use_of(match["split"]))
    if_unset = "test" if if_set == "train" else "train"
    return pd.Series(np.where(flags, if_set, if_unset), cells.index, dtype=object)


def _as_digit(cell: object) -> object:
    """Return "1" or "0" for a word such as `yes` or `no`, and any other cell as it is."""
    return _WORDS_AS_FLAGS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell


def _holds_splits(heading: str, cells: pd.Series, *, is_beside_labels: bool) -> bool:
    """Return whether the column's cells name splits. The less its heading says, the more its cells must."""
    texts = [text for text in map(value_text, spread(cells)) if text is not None]
    if not texts:
        return False
    if _ALWAYS_SPLITS.fullmatch(heading):
        return True
    names = set(texts)
    if is_beside_labels and 1 < len(names) <= _MOST_SPLITS and _SPLITS_BESIDE_LABELS.fullmatch(heading):
        return True
    if _MAY_BE_SPLITS.fullmatch(heading):
        return any(use_of(name) for name in names)
    uses = {use_of(name) for name in names} if len(names) <= _MOST_SPLITS else set()
    # With no column of labels beside it, a column of `bullet_train` and `test_tube` is taken for the classes.
    if "train" in uses and len(names) > 1 and (is_beside_labels or len(names_of_splits(names)) > 1):
        return True
    return bool(np.mean([text.lower() in SPLIT_WORDS for text in texts]) >= _NEARLY_ALL)


def _with_one_spelling(cells: pd.Series) -> pd.Series:
    """Return each cell as the commonest spelling of its split, so that `Val`, `val` and `valid` are one."""
    commonest_spelling: dict[str, str] = {}
    split_by_value = {}
    for value, _ in Counter(cells.dropna()).most_common():
        text = value_text(value)
        if text is not None:
            split_by_value[value] = commonest_spelling.setdefault(_spelling_key(text), text)
    return pd.Series([split_by_value.get(value) for value in cells], cells.index, dtype=object)


def _spelling_key(split: str) -> str:
    """Return what all the spellings of one split have in common. `dev`, `eval` and `holdout` each stay apart."""
    is_synonym = split.lower() in SPLIT_WORDS and split.lower() not in ("dev", "eval", "holdout")
    return str(use_of(split)) if is_synonym else split.casefold()
