"""Reads the column of a table that says which images are for training, and which are held out."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_columns import as_flags, is_label_heading, spread
from freqaudit.data.labels.labelling import value_text
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits, use_of

_ALWAYS_SPLITS = re.compile(r"(data[ _]?)?(split|partition)", re.IGNORECASE)
_SPLITS_BESIDE_LABELS = re.compile(r"(sub)?set|.*split.*", re.IGNORECASE)
_MAY_BE_SPLITS = re.compile(r"(data[ _]?)?(set|subset|usage|phase|stage|mode|fold)|.*split.*", re.IGNORECASE)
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
    found = {}
    for heading in table:
        cells = table[heading]
        if is_label_heading(heading) or not all(map(pd.api.types.is_scalar, cells[:10])):
            continue
        flag = _FLAG_OF_A_SPLIT.fullmatch(heading)
        # Without a verb or a column of labels, `train` could be a one-hot class.
        flags = as_flags(cells.map(_as_digit)) if flag and (flag["verb"] or has_label_column) else None
        if flag and flags is not None:
            use = str(use_of(flag["split"]))
            otherwise = "test" if use == "train" else "train"
            found[heading] = pd.Series(np.where(flags, use, otherwise), table.index, dtype=object)
        elif _holds_splits(heading, cells, is_beside_labels=has_label_column):
            found[heading] = _with_one_spelling(cells)
    return found


def the_split_column(columns: dict[str, pd.Series], table: str) -> pd.Series | None:
    """Return the split of each row, from the columns that `split_columns` found. They must agree."""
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


def _as_digit(cell: object) -> object:
    return _WORDS_AS_FLAGS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell


def _holds_splits(heading: str, cells: pd.Series, *, is_beside_labels: bool) -> bool:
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
    # Alone, a column of `bullet_train` and `test_tube` is the classes.
    if "train" in uses and len(names) > 1 and (is_beside_labels or len(names_of_splits(names)) > 1):
        return True
    return bool(np.mean([text.lower() in SPLIT_WORDS for text in texts]) >= _NEARLY_ALL)


def _with_one_spelling(cells: pd.Series) -> pd.Series:
    """Return each cell as the commonest spelling of its split, so that `Val`, `val` and `valid` are one."""

    def key(text: str) -> str:
        is_synonym = text.lower() in SPLIT_WORDS and text.lower() not in ("dev", "eval", "holdout")
        return str(use_of(text)) if is_synonym else text.casefold()

    commonest: dict[str, str] = {}
    names = {}
    for value, _ in Counter(cells.dropna()).most_common():
        text = value_text(value)
        names[value] = commonest.setdefault(key(text), text) if text else None
    return pd.Series([names.get(value) for value in cells], cells.index, dtype=object)
