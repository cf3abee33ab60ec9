"""The places where a split's labels could be, each read into a class for every image."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

UNLABELLED = -1
# A cell of Kaggle's ImageNet, with a box for each object of one class: `n01440764 5 9 80 70 n01440764 1 2 30 40`.
_WNID_WITH_BOXES = re.compile(r"(n\d{8})(\s+\d+){4}(\s+\1(\s+\d+){4})*")
# This matches cells such as `3.0`. A column of whole numbers becomes floats when pandas saves it with gaps.
_WHOLE_FLOAT = re.compile(r"^(-?\d+)\.0$")


class Standing(Enum):
    """How plainly a place holds the labels, if the user has not named it."""

    OBVIOUS = auto()
    """It is taken if it has no rival. Class folders and a column headed `label` have this standing."""
    POSSIBLE = auto()
    """It is a rival to the others, but is itself taken only if it has the model's class names.

    Each of several columns has this standing if none has a heading such as `label`.
    """
    UNLIKELY = auto()
    """It is ignored unless it has the model's class names. Another column beside `label` has this standing."""


@dataclass(frozen=True)
class Labelling:
    """One way to label a split's images."""

    names: list[str]
    """The names of the classes."""
    classes: NDArray[np.int64]
    """For each row an index into `names`, or UNLABELLED."""
    source: str
    """Where it is from, such as "the column 'breed' of labels.csv". That is private, so it is for the terminal."""
    option: str
    """What the user types to choose it."""
    standing: Standing = Standing.OBVIOUS
    note: str | None = None
    """What a section says of the source. It is a fixed sentence, without a name."""
    numbered: bool = False
    """Whether the dataset itself gives `names` their order."""
    in_folders: bool = False
    """Whether its classes are folders."""
    is_below_the_top_folders: bool = False
    """Whether those folders lie within others, as in `site/class`."""
    names_in_all_splits: list[str] = field(default_factory=list)
    """The class folders of all the splits together. A model may have outputs for classes that this split lacks."""
    has_blank_cells: bool = False
    """Whether some rows have no value at all, as opposed to the -1 of a withheld label."""
    flaw: str | None = None
    """Why it can't be used. It is then refused if it is chosen."""

    @classmethod
    def of(cls, values: Sequence[Any] | pd.Series, source: str, option: str, **fields: Any) -> Self:
        """Return the labelling that gives each row the class that its value names. `fields` are its other fields."""
        codes, distinct = pd.factorize(pd.Series(values, dtype=object))
        texts = [value_text(value) for value in distinct]
        has_blank_cells = None in texts or bool((codes < 0).any())
        # A label of -1 usually means that it is withheld. But if the only values are -1 and 1, they are two classes.
        if set(texts) - {None} != {"-1", "1"}:
            texts = [None if text == "-1" else text for text in texts]
        names = sorted({text for text in texts if text is not None})
        classes = _indices(texts, names)[codes]
        return cls(names, classes, source=source, option=option, has_blank_cells=has_blank_cells, **fields)

    @property
    def labelled(self) -> NDArray[np.bool_]:
        """Return for each row whether it has a class."""
        return self.classes != UNLABELLED

    def of_rows(self, rows: NDArray[np.int64]) -> Self:
        """Return the labelling of just these rows, in their order. Where `rows` has -1, the result has no label."""
        return replace(self, classes=np.append(self.classes, UNLABELLED)[rows])

    def renamed(self, new_names: Sequence[str | None], order: list[str]) -> Self:
        """Return the labelling with each class renamed to its entry in `new_names`, and with `order` as its `names`.

        A class whose new name is None, or is not in `order`, becomes unlabelled.
        """
        return replace(self, names=order, classes=_indices(new_names, order)[self.classes])


@dataclass(frozen=True)
class Unread:
    """Something that might hold labels, and gave none."""

    what: str
    """The file or the column, in words."""
    why: str
    """The reason, as a clause."""
    is_rival: bool = False
    """Whether it is so likely to hold them that other labels are taken only for the model's class names."""

    def __str__(self) -> str:
        return f"{self.what} ({self.why})"


@dataclass(frozen=True)
class Candidates:
    """Every place where one split's labels could be: those that were read, and those that were not."""

    labellings: list[Labelling] = field(default_factory=list)
    unread: list[Unread] = field(default_factory=list)
    absence: str = "No column of labels was found in the dataset. It has only images."
    """What a run without labels says of them. It is a fixed sentence, without a name."""
    named_table: str | None = None
    """The table that --labels named, if it is one of the dataset's."""

    @property
    def may_label(self) -> bool:
        """Return whether the split has labels, or would have once the user has answered a refusal."""
        has_labels = any(labelling.flaw or labelling.labelled.any() for labelling in self.labellings)
        return has_labels or any(unread.is_rival for unread in self.unread)

    def of_rows(self, rows: NDArray[np.int64]) -> Self:
        """Return the candidates for these rows of the split."""
        return replace(self, labellings=[labelling.of_rows(rows) for labelling in self.labellings])


def value_text(value: Any) -> str | None:
    """Return a cell as the name of a class, or None if it is blank."""
    if pd.isna(value):
        return None
    text = _WHOLE_FLOAT.sub(r"\1", str(value).strip())
    with_boxes = _WNID_WITH_BOXES.fullmatch(text)
    if with_boxes:
        return with_boxes[1]
    return text or None


def _indices(texts: Sequence[str | None], names: list[str]) -> NDArray[np.int64]:
    """Return each text's index in `names`, or UNLABELLED if it is not there, and then one extra UNLABELLED.

    Callers index the result with codes in which -1 means no label, and -1 picks that last entry.
    """
    index_by_name: dict[str | None, int] = {name: index for index, name in enumerate(names)}
    return np.array([index_by_name.get(text, UNLABELLED) for text in (*texts, None)], dtype=np.int64)
