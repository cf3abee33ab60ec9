"""Picks the split to audit: one that the model was not trained on, and that has labels."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from freqaudit.base.errors import InputError, listing
from freqaudit.base.public_names import require_name
from freqaudit.data.labels.choice import refuse_unread, unread_text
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
        _refuse_unmet_options(split, request)
        refuse_unread(split.candidates)
    return replace(split, other_splits=tuple(name for name in splits if name not in (None, split.name)))


def _best_split(splits: Splits, request: Options) -> Split:
    names = [name for name in splits if name is not None]
    held_out: list[str | None]
    if request.split is not None:
        held_out = [require_name("split", request.split, names)]
    elif len(splits) == 1:
        held_out = list(splits)
    else:
        held_out = [*named_for(HELD_OUT, names)]
    if not held_out:
        raise InputError(f"None of the splits {listing(names)} is for validation or test. Choose with --split.")

    tried = []
    for name in held_out:
        split = read_split(name, splits[name].rows(), request)
        if split.candidates.may_label or request.no_labels or (split.labelling is None and request.split):
            return split
        tried.append(split)
    labelled = [name for name in names if name not in held_out and _looks_labelled(name, splits[name], request)]
    if request.split is None and len(labelled) == 1 and split_word(labelled[0]) in TRAINING:
        return read_split(labelled[0], splits[labelled[0]].rows(), request)
    for split in tried:
        if split.labelling is None:
            return split
    where = listing(name or "the dataset" for name in held_out)
    if labelled:
        raise InputError(
            f"Every label is withheld in {where}. Pass --no-labels, or choose a labelled split with --split: "
            f"{listing(labelled)}."
        )
    raise InputError(f"Every label is withheld in {where}. Pass --no-labels.")


def named_for(words: tuple[str, ...], names: list[str]) -> list[str]:
    """Return the splits that are named for these words, in their order.

    Of `test_a` and `test_b` neither is returned, since only the user knows which is meant.
    """
    exact = [name for word in words for name in names if name.lower() == word]
    alike = ([name for name in names if split_word(name) == word] for word in words)
    return exact or [found[0] for found in alike if len(found) == 1]


def _looks_labelled(name: str, stored: StoredSplit, request: Options) -> bool:
    with suppress(InputError):
        return read_split(name, (stored.peek or stored.load)(), request).candidates.may_label
    return False


def _refuse_unmet_options(split: Split, request: Options) -> None:
    if request.labels is None and request.label_column is None:
        return
    asked = f"--labels {Path(request.labels).name}" if request.labels else f"--label-column {request.label_column}"
    where = f"the split {split.name}" if split.name else "the dataset"
    if split.candidates.unread:
        raise InputError(f"{asked} labels no image of {where}: {unread_text(split.candidates.unread)}.")
    raise InputError(f"{asked} labels no image of {where}. Name another table, column or --split.")


def divided_by_column(source: DataSource, request: Options) -> DataSource:
    """Return the dataset with the splits that one of its columns gives, if it has only one of its own."""
    if len(source.splits) != 1:
        return source
    ((name, stored),) = source.splits.items()
    if source.origin == "memory" and split_word(name) in (*HELD_OUT, None) and name is not None:
        return source  # Its owner has already held these rows out.
    rows = stored.rows()
    whole = StoredSplit(lambda: rows)
    if request.split == ALL_IMAGES:
        return replace(source, splits={ALL_IMAGES: whole})
    of_each_row = None if rows.candidates else split_of_each_row(rows.table, request.label_column)
    if of_each_row is None or (name is not None and of_each_row.nunique() < 2):
        return replace(source, splits={name: whole})
    splits: Splits = {}
    for split in sorted(of_each_row.dropna().unique()):
        kept = np.flatnonzero(of_each_row == split).tolist()
        splits[split] = StoredSplit(partial(_some_rows, rows, kept, int(of_each_row.isna().sum())))
    return replace(source, splits=splits)


def _some_rows(rows: SplitTable, kept: list[int], in_no_split: int) -> SplitTable:
    ids = [rows.ids[row] for row in kept] if rows.ids else kept
    skipped = replace(rows.skipped, in_no_split=in_no_split)
    return replace(rows, table=rows.table.select(kept), ids=ids, skipped=skipped)  # type: ignore[arg-type]
