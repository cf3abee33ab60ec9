"""The ways in which a split's images could be labelled. Which is meant may show only beside the model's classes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from freqaudit.base.errors import InputError, listing, unknown

UNLABELLED = -1
LABEL_HEADING = re.compile(r"(.*[_ ])?labels?([_ ](name|id))?|cls|class([_ ](name|id))?|target|category", re.IGNORECASE)
_WNID_WITH_BOXES = re.compile(r"(n\d{8})(\s+\d+){4}(\s+\1(\s+\d+){4})*")


@dataclass(frozen=True)
class Labelling:
    source: str
    """In words, such as "the column 'breed' of labels.csv"."""
    names: list[str]
    classes: NDArray[np.int64]
    """For each row an index into `names`, or UNLABELLED."""
    numbered: bool = False
    """Whether the dataset itself gives `names` their order."""
    in_folders: bool = False
    is_usual: bool = False
    """Whether everyone would look there, so that a section need not say where the labels are from."""
    is_guess: bool = False
    """Whether only matching the model's classes would show that these are labels at all."""


@dataclass(frozen=True)
class Labellings:
    options: list[Labelling] = field(default_factory=list)
    """The first is the likeliest."""
    tied: int = 1
    """How many of them are as likely as the first."""
    absence: str = "No column of labels was found in the dataset. Name one with --label-column."
    """For a run without labels: why, and how to give them."""
    unused: dict[str, str] = field(default_factory=dict)
    """Why each table that was seen was not used."""
    file: str | None = None
    """The table that --labels named, if it lies in the dataset."""

    def refuse_a_tie(self) -> None:
        if self.tied > 1:
            places = " or ".join(option.source for option in self.options[: min(self.tied, 8)])
            raise InputError(f"The labels could be in {places}. Choose with --label-column.")


def labelling_of(values: Sequence[Any] | pd.Series, source: str, **about: Any) -> Labelling:
    """From one name or number for each row."""
    codes, distinct = pd.factorize(pd.Series(values, dtype=object))
    texts = [value_text(value) for value in distinct]
    if set(texts) - {None} != {"-1", "1"}:  # Beside 1 alone, -1 is the other class of two, and no withheld label.
        texts = [None if text == "-1" else text for text in texts]
    names = sorted({text for text in texts if text is not None})
    index: dict[str | None, int] = {name: position for position, name in enumerate(names)}
    places = np.array([index.get(text, UNLABELLED) for text in (*texts, None)], dtype=np.int64)
    return Labelling(source, names, places[codes], **about)


def one_value_each(values: Sequence[Any] | pd.Series, column: str) -> list[Any]:
    """Labels of shape (N, 1) are lists of one."""
    lists = [list(value) if isinstance(value, list | np.ndarray) else [value] for value in values]
    if any(len(own) > 1 or any(isinstance(item, list | dict) for item in own) for own in lists):
        raise InputError(
            f"The column {listing([column])} does not hold one class for each image. "
            "Choose another with --label-column, or pass --no-labels."
        )
    return [own[0] if own else None for own in lists]


def value_text(value: Any) -> str | None:
    if value is None or value != value:
        return None
    # A column of whole numbers becomes floats when pandas saves it with gaps.
    text = re.sub(r"^(-?\d+)\.0$", r"\1", str(value).strip())
    return found[1] if (found := _WNID_WITH_BOXES.fullmatch(text)) else text or None


def column_named(name: str, columns: Collection[str]) -> str:
    alike = [name] if name in columns else [column for column in columns if column.casefold() == name.casefold()]
    if len(alike) != 1:
        raise unknown("column", name, columns)
    return alike[0]
