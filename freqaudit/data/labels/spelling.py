"""Reads class names as people type them: a word for "missing", another letter case, or several classes in a cell."""

import re
from collections import defaultdict

import numpy as np

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.labelling import Labelling
from freqaudit.data.labels.names import Outputs

# A cell that stands for no label, such as `NA`, `#N/A` or `?`.
_MISSING = re.compile(r"na|#?n/a|<na>|nan|null|[?.-]", re.IGNORECASE)
# What stands between two letters, as in `great_dane` or `great - dane`, but not in `a-1`.
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])")
# This separates the classes in `cat, dog` or `cat;dog`.
_PUNCTUATION = re.compile("[;,]")
# This separates the classes in `cat dog`.
_SPACES = re.compile(r"\s+")
_LONGEST_CODE = 2  # In such short names the letter case is the meaning: `a` and `A`, `Aa` and `AA`.
_MOST_COMPOUND_NAMES = 0.2  # This share of names may be like `tiger cat`, one class beside `tiger` and `cat`.


def tidied(labelling: Labelling, model: Outputs | None, *, has_label_map: bool) -> Labelling:
    """Return the labelling with one name for each class. Refuse it if its cells are not single classes.

    A name that the model knows is taken at its word, and so is every name if the user gave a label map.
    """
    if labelling.numbered or has_label_map:
        return labelling
    if not labelling.in_folders:
        model_names = set() if model is None or model.are_nameless else set(model.names)
        labelling = _without_missing(labelling, model_names)
        _refuse_several_in_a_cell(labelling, model_names)
        _refuse_unclear_minus_one(labelling)
    if model is None:
        return _with_one_spelling(labelling)
    # A model with names is matched by name, whatever the spelling. One without is matched by order, so it needs as
    # many classes as it has outputs. If the count is off, the folders of all splits or merged spellings may mend it.
    if not model.are_nameless or len(model) == len(labelling.names):
        return labelling
    if len(model) == len(labelling.names_in_all_splits):
        return labelling.renamed(labelling.names, order=labelling.names_in_all_splits)
    return _with_one_spelling(labelling)


def _without_missing(labelling: Labelling, model_names: set[str]) -> Labelling:
    """Return it with the rows unlabelled whose class is a word for "missing", unless the model has such a class."""
    real_names = [name for name in labelling.names if name in model_names or not _MISSING.fullmatch(name)]
    if not real_names:
        raise InputError(f"Every label is missing in {labelling.source}. Pass --no-labels, or name other labels.")
    return labelling.renamed(labelling.names, order=real_names)


def _refuse_several_in_a_cell(labelling: Labelling, model_names: set[str]) -> None:
    """Refuse labels such as `cat|dog`, or such as `cat, dog` where `cat` and `dog` are classes too."""
    names = set(labelling.names)
    suspects = [name for name in labelling.names if name not in model_names]
    compound = [name for name in suspects if "|" in name or _is_list_of(names, name, _PUNCTUATION)]
    with_spaces = [name for name in suspects if _is_list_of(names, name, _SPACES)]
    if len(with_spaces) > _MOST_COMPOUND_NAMES * len(names):
        compound += with_spaces
    if compound:
        raise InputError(
            f"Some images have several classes in {labelling.source}, such as {listing(compound[:2])}, and an audit "
            "needs one class for each image. Remove those rows, or pass --no-labels. If each such cell is one class, "
            "say which with --label-map."
        )


def _is_list_of(names: set[str], cell: str, separator: re.Pattern[str]) -> bool:
    """Return whether the cell has several parts that are each in `names`, written as `cat`, `['cat']` or `[cat]`."""
    parts = [part.strip(" '\"") for part in separator.split(cell.strip("[]"))]
    return len(parts) > 1 and all(part in names or f"['{part}']" in names or f"[{part}]" in names for part in parts)


def _refuse_unclear_minus_one(labelling: Labelling) -> None:
    """Refuse a column of 1, -1 and blanks, in which either of the last two could be the other class."""
    if labelling.names == ["-1", "1"] and labelling.has_blank_cells:
        raise InputError(
            f"There are cells of 1, cells of -1 and blank cells in {labelling.source}. The -1 could be the other "
            "class, or it could mean 'uncertain', with the blanks as the other class. Write 0 for the other class, "
            "and leave blank only the images to skip."
        )


def _with_one_spelling(labelling: Labelling) -> Labelling:
    """Return it with the commonest spelling of each name, so that `Cat` and `cat` are one class."""
    counts = np.bincount(labelling.classes[labelling.labelled], minlength=len(labelling.names))
    spellings = defaultdict(list)
    for name, count in zip(labelling.names, counts.tolist(), strict=True):
        spellings[_spelling_key(name)].append((count, name))
    if len(spellings) == len(labelling.names):
        return labelling
    commonest = {}
    for key in sorted(spellings):
        _, commonest[key] = max(spellings[key])
    new_names = [commonest[_spelling_key(name)] for name in labelling.names]
    return labelling.renamed(new_names, order=list(commonest.values()))


def _spelling_key(name: str) -> str:
    """Return what all the spellings of one name have in common."""
    if len(name) <= _LONGEST_CODE:
        return name
    return _BETWEEN_WORDS.sub(" ", name.casefold())
