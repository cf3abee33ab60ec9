"""Picks the split to audit: one that the model was not trained on, and that has labels."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from freqaudit.base.errors import InputError, listing
from freqaudit.base.public_names import require_name
from freqaudit.data.labels.choice import refuse_unmet_options, refuse_unread
from freqaudit.data.labels.of_packed_rows import split_of_each_row
from freqaudit.data.split import DataSource, Split, Splits, SplitTable, StoredSplit, read_split
from freqaudit.data.split_names import ALL_IMAGES, HELD_OUT, TRAINING, split_word
from freqaudit.options import Options


def choose_split(splits: Splits, request: Options) -> Split:
    """Return the split that was asked for or, by default, a labelled held-out split.

    Failing that it is the labelled training split, and then a held-out one without labels.
    """
    split = _best_split(splits, request)
    if not split.candidates.labellings and not request.no_labels:
        refuse_unmet_options(split.candidates, request, split_name=split.name)
        refuse_unread(split.candidates)
    return replace(split, other_splits=tuple(name for name in splits if name not in (None, split.name)))


def _best_split(splits: Splits, request: Options) -> Split:
    """Return the first split that will do, in the order that `choose_split` gives, or refuse."""
    names = [name for name in splits if name is not None]
    preferred = _preferred_names(splits, request.split)
    without_labels = []
    for name in preferred:
        split = read_split(name, splits[name].rows(), request)
        if split.candidates.may_label or request.no_labels or (split.labelling is None and request.split):
            return split
        without_labels.append(split)

    labelled = [name for name in names if name not in preferred and _looks_labelled(name, splits[name], request)]
    if request.split is None and len(labelled) == 1 and split_word(labelled[0]) in TRAINING:
        return read_split(labelled[0], splits[labelled[0]].rows(), request)
    for split in without_labels:
        if split.labelling is None:  # It has no place for labels, unlike a split whose labels are withheld.
            return split
    where = listing(name or "the dataset" for name in preferred)
    if labelled:
        raise InputError(
            f"Every label is withheld in {where}. Pass --no-labels, or choose a labelled split with --split: "
            f"{listing(labelled)}."
        )
    raise InputError(f"Every label is withheld in {where}. Pass --no-labels.")


def _preferred_names(splits: Splits, asked: str | None) -> Sequence[str | None]:
    """Return the split that was asked for, or the only one, or else the held-out ones, best first."""
    names = [name for name in splits if name is not None]
    if asked is not None:
        return [require_name("split", asked, names)]
    if len(splits) == 1:
        return list(splits)
    held_out = named_for(HELD_OUT, names)
    if not held_out:
        raise InputError(f"None of the splits {listing(names)} is for validation or test. Choose with --split.")
    return held_out


def named_for(words: tuple[str, ...], names: list[str]) -> list[str]:
    """Return the names that are one of `words` or, if none is, those whose split word is. They follow `words`' order.

    If two share a word, as `test_a` and `test_b` do, neither is returned, since only the user knows which is meant.
    """
    exact = []
    inexact = []
    for word in words:
        exact += [name for name in names if name.lower() == word]
        with_the_word = [name for name in names if split_word(name) == word]
        if len(with_the_word) == 1:
            inexact += with_the_word
    return exact if exact else inexact


def _looks_labelled(name: str, stored: StoredSplit, request: Options) -> bool:
    """Return whether the split seems to have labels, by its first rows if they can be had alone."""
    load = stored.peek or stored.load
    try:
        return read_split(name, load(), request).candidates.may_label
    except InputError:
        return False


def divided_by_column(source: DataSource, request: Options) -> DataSource:
    """Return the dataset with the splits that one of its columns gives, if it has only one of its own."""
    if len(source.splits) != 1:
        return source
    ((name, stored),) = source.splits.items()
    if source.origin == "memory" and name is not None and split_word(name) not in TRAINING:
        return source  # Its owner has already held these rows out.
    rows = stored.rows()
    whole = StoredSplit(lambda: rows)
    if request.split == ALL_IMAGES:
        return replace(source, splits={ALL_IMAGES: whole})
    is_packed = rows.candidates is None  # Only a source of image files brings candidates of its own.
    row_splits = split_of_each_row(rows.table, request.label_column) if is_packed else None
    if row_splits is None or (name is not None and row_splits.nunique() < 2):
        return replace(source, splits={name: whole})
    in_no_split = int(row_splits.isna().sum())
    splits: Splits = {}
    for split in sorted(row_splits.dropna().unique()):
        row_numbers = np.flatnonzero(row_splits == split).tolist()
        splits[split] = StoredSplit(partial(_select_rows, rows, row_numbers, in_no_split))
    return replace(source, splits=splits)


def _select_rows(rows: SplitTable, row_numbers: list[int], in_no_split: int) -> SplitTable:
    """Return these rows as a split of their own. They keep the ids that they have in the whole table."""
    ids = [rows.ids[row] for row in row_numbers] if rows.ids else row_numbers
    skipped = replace(rows.skipped, in_no_split=in_no_split)
    return replace(rows, table=rows.table.select(row_numbers), ids=ids, skipped=skipped)  # type: ignore[arg-type]
