"""Reads class names as people type them: a word for "missing", another letter case, or several classes in a cell."""

import re
from collections import defaultdict

import numpy as np

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.labelling import Labelling
from freqaudit.data.labels.names import Outputs

_MISSING = re.compile(r"na|#?n/a|<na>|nan|null|[?.-]", re.IGNORECASE)
_BETWEEN_WORDS = re.compile(r"(?<=[^\W\d_])[-_ ]+(?=[^\W\d_])")
_LONGEST_CODE = 2  # In such short names the letter case is the meaning: `a` and `A`, `Aa` and `AA`.
_MOST_COMPOUND_NAMES = 0.2  # A list of classes may have a few such as `tiger cat`, beside `tiger` and `cat`.


def tidied(labelling: Labelling, model: Outputs | None, *, has_label_map: bool) -> Labelling:
    """Return the labelling with one name for each class. Refuse it if its cells are not single classes.

    A name that the model knows is taken at its word, and so is every name if the user gave a label map.
    """
    if labelling.numbered or has_label_map:
        return labelling
    has_names = model is not None and not model.are_nameless
    if not labelling.in_folders:
        known = set(model.names) if model is not None and has_names else set()
        labelling = _without_missing(labelling, known)
        _refuse_several_in_a_cell(labelling, known)
        _refuse_unclear_minus_one(labelling)
    if has_names or (model is not None and len(model) == len(labelling.names)):
        return labelling
    if model is not None and len(model) == len(labelling.names_in_all_splits):
        return labelling.renamed(labelling.names, labelling.names_in_all_splits)
    return _with_one_spelling(labelling)


def _without_missing(labelling: Labelling, known: set[str]) -> Labelling:
    kept = [name for name in labelling.names if name in known or not _MISSING.fullmatch(name)]
    if not kept:
        raise InputError(f"Every label is missing in {labelling.source}. Pass --no-labels, or name other labels.")
    return labelling.renamed(labelling.names, kept)


def _refuse_several_in_a_cell(labelling: Labelling, known: set[str]) -> None:
    names = set(labelling.names)
    unknown = [name for name in labelling.names if name not in known]

    def is_made_of_classes(name: str, separator: str) -> bool:
        parts = [part.strip(" '\"") for part in re.split(separator, name.strip("[]"))]
        return len(parts) > 1 and all(part in names or f"['{part}']" in names or f"[{part}]" in names for part in parts)

    several = [name for name in unknown if "|" in name or is_made_of_classes(name, "[;,]")]
    with_spaces = [name for name in unknown if is_made_of_classes(name, r"\s+")]
    if len(with_spaces) > _MOST_COMPOUND_NAMES * len(names):
        several += with_spaces
    if several:
        raise InputError(
            f"Some images have several classes in {labelling.source}, such as {listing(several[:2])}, and an audit "
            "needs one class for each image. Remove those rows, or pass --no-labels. If each such cell is one class, "
            "say which with --label-map."
        )


def _refuse_unclear_minus_one(labelling: Labelling) -> None:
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
    commonest = {key: max(spellings[key])[1] for key in sorted(spellings)}
    return labelling.renamed([commonest[_spelling_key(name)] for name in labelling.names], list(commonest.values()))


def _spelling_key(name: str) -> str:
    if len(name) <= _LONGEST_CODE:
        return name
    return _BETWEEN_WORDS.sub(" ", name.casefold())
