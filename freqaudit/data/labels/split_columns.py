"""Reads the column of a table that says which images are for training, and which are held out."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.in_columns import as_flags, is_label_heading, spread
from freqaudit.data.labels.labelling import value_text
from freqaudit.data.split_names import SPLIT_WORDS, use_of

_ALWAYS_SPLITS = re.compile(r"(data[ _]?)?(split|partition)", re.IGNORECASE)
_MAY_BE_SPLITS = re.compile(r"(data[ _]?)?(set|subset|usage|phase|stage|mode)|.*split.*", re.IGNORECASE)
_FLAG_OF_A_SPLIT = re.compile(
    rf"(?P<verb>(is|in|for)[ _]?)?(?P<split>{'|'.join(SPLIT_WORDS)})([ _]?(set|data|image|img))?", re.IGNORECASE
)
_NEARLY_ALL = 0.9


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
        flags = as_flags(cells) if flag and (flag["verb"] or has_label_column) else None
        if flag and flags is not None:
            use = str(use_of(flag["split"]))
            otherwise = "test" if use == "train" else "train"
            found[heading] = pd.Series(np.where(flags, use, otherwise), table.index, dtype=object)
        elif _holds_splits(heading, cells):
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


def _holds_splits(heading: str, cells: pd.Series) -> bool:
    texts = [text for text in map(value_text, spread(cells)) if text is not None]
    if not texts:
        return False
    if _ALWAYS_SPLITS.fullmatch(heading):
        return True
    if _MAY_BE_SPLITS.fullmatch(heading):
        return any(use_of(text) for text in set(texts))
    return bool(np.mean([text.lower() in SPLIT_WORDS for text in texts]) >= _NEARLY_ALL)


def _with_one_spelling(cells: pd.Series) -> pd.Series:
    """Return each cell as the commonest spelling of its split, so that `Val`, `val` and `valid` are one."""

    def key(text: str) -> str:
        is_synonym = text.lower() in SPLIT_WORDS and text.lower() not in ("dev", "eval")
        return str(use_of(text)) if is_synonym else text.casefold()

    commonest: dict[str, str] = {}
    names = {}
    for value, _ in Counter(cells.dropna()).most_common():
        text = value_text(value)
        names[value] = commonest.setdefault(key(text), text) if text else None
    return pd.Series([names.get(value) for value in cells], cells.index, dtype=object)
