"""Lists the columns that could hold the labels, in a table beside the images or in a dataset that has columns."""

import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from freqaudit.base.errors import listing, unknown_name_error
from freqaudit.base.public_names import find_name
from freqaudit.data.labels.labelling import UNLABELLED, Candidates, Labelling, Standing, Unread, value_text

ONE_HOT = "one-hot"
"""What --label-column takes for a set of columns of 0 and 1, each headed by a class."""

# Where a heading's words meet: in `true|Label`, and at the `_` of `true_label`.
_BETWEEN_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|[\W_]+")

# The next five patterns are for a heading's words, in lower case with spaces between them.
# The heading of true labels, such as `label`, `fine label`, `class id` or `ground truth`.
_LABELS = re.compile(
    r"(.* )?labels?( (name|id))?|cls|(true )?class( (name|id))?|target|category|(ground )?truth|gt|y true"
    r"|diagnosis|true|actual( class)?|correct (answer|class)"
)
# The heading of a model's answers, such as `pred`, `predicted label`, `y hat` or `top 1`.
_PREDICTIONS = re.compile(
    r"(.* )?(pred(s|ict\w*|label|class)?|y ?hat|top ?1|guess\w*|inferred|pseudo|model|outputs?|argmax)( .*)?"
)
# The heading of a model's certainty, such as `confidence`, `prob cat` or `logits`.
_CONFIDENCE = re.compile(r"(.* )?(conf|confidence|probs?|proba|probability|logits?|softmax)( .*)?")
# The heading of what is never a class, such as `width`, `x min`, `image id` or pandas' `unnamed 0`.
_NEVER_CLASSES = re.compile(
    r"(.* )?(width|height|size|date|time|url|caption|text|index|key|path|file|filename|[xy] ?(min|max)?)"
    r"|file name|(image )?id|unnamed.*"
)
# The heading of where an image is from, or of a flag, such as `hospital`, `patient id` or `is blurry`.
_ABOUT_THE_IMAGE = re.compile(
    r"(.* )?(source|site|camera|scanner|device|hospital|author|licen[cs]e|fold|age|sex|gender)"
    r"|(patient|subject|user|group|video|scene|lesion|study)( ?id)?|is .*"
)

# A cell such as `0.93`, `-.5` or `1.5e-3`.
_FRACTION = re.compile(r"-?\d*\.\d+(e.*)?")
_FLAGS = {"0": False, "1": True, "false": False, "true": True}
_NO_CLASS = ("unlabeled", "unlabelled")  # Roboflow's one-hot column for images without one.
_LEAST_FLAGS = 0.8  # The share of a column's cells that must be 0, 1 or blank, for it to count as one-hot.
_LEAST_WITH_ONE_CLASS = 0.9  # The share of rows that must have a single 1 among the one-hot columns.
_ROWS_TO_JUDGE_BY = 1000
_FEWEST_TO_TELL_IDS = 20
_MOST_WORDS = 12  # Longer cells are captions.


@dataclass(frozen=True)
class Columns:
    """The columns of a table or of a dataset, without those that hold its images, its splits or its groups."""

    cells: pd.DataFrame
    table: str | None = None
    """The table's name, or None if these are the dataset's own columns."""
    table_option: str = ""
    """What the user types to choose the table."""
    class_names: Mapping[str, list[str]] = field(default_factory=dict)
    """For each column whose numbers the dataset names, those names."""

    def candidates(self) -> Candidates:
        """Return every column that could hold the labels, and why the others that might were passed over."""
        one_hot = self._one_hot_headings()
        predictions = []
        headed_as_labels = []
        like_classes = []
        unlike_classes = []
        for heading in self.cells:
            if heading in one_hot:
                continue
            if self._holds_predictions(heading):
                predictions.append(heading)
            elif self._is_headed_as_labels(heading):
                headed_as_labels.append(heading)
            elif not may_hold_classes(heading):
                continue
            elif self._looks_like_classes(heading):
                like_classes.append(heading)
            else:
                unlike_classes.append(heading)
        if one_hot:
            like_classes.append(ONE_HOT)

        labellings = self._labellings(headed_as_labels, others=like_classes)
        if labellings and not predictions and self._has_confidences():
            why = f"it gives a confidence, as predictions do; if they are true labels, pass {labellings[0].option}"
            return Candidates([], [Unread(self.table or "the dataset", why, is_rival=True)])
        unread = [Unread(self._source(heading), "by its heading, it holds predictions") for heading in predictions]
        unread += [Unread(self._source(heading), "it does not look like classes") for heading in unlike_classes]
        return Candidates(labellings, unread)

    def labelling(self, heading: str) -> Labelling:
        """Return the labels in one column, or with ONE_HOT in the one-hot columns."""
        if heading == ONE_HOT and heading not in self.cells:
            return self._one_hot_labelling()
        source = self._source(heading)
        option = self._option(heading)
        values = _single_values(self.cells[heading])
        if values is None:
            return self._flawed(
                source,
                option,
                f"There is not one class for each image in {source}. Choose another with --label-column, or pass "
                "--no-labels.",
            )
        names = self.class_names.get(heading)
        if names is None:
            return Labelling.of(values, source, option)
        # A blank cell or any negative number becomes UNLABELLED, which is -1.
        classes = np.maximum(pd.to_numeric(values).fillna(UNLABELLED).to_numpy(np.int64), UNLABELLED)
        if classes.max() >= len(names):
            flaw = f"There is a class {classes.max()} in {source}, but it has only {len(names)} names."
            return self._flawed(source, option, flaw)
        return Labelling(names, classes, source=source, option=option, numbered=True)

    def _labellings(self, headed_as_labels: list[str], *, others: list[str]) -> list[Labelling]:
        """Return the labellings of these columns. The standing of the `others` depends on what stands beside them."""
        if headed_as_labels:
            standing = Standing.UNLIKELY
        elif self.table and len(others) == 1:
            standing = Standing.OBVIOUS
        else:
            standing = Standing.POSSIBLE
        labellings = [self.labelling(heading) for heading in headed_as_labels]
        labellings += [replace(self.labelling(heading), standing=standing) for heading in others]
        return labellings

    def _is_headed_as_labels(self, heading: str) -> bool:
        """Return whether its heading is such as `label`, or the dataset names its classes."""
        return is_label_heading(heading) or heading in self.class_names

    def _source(self, heading: str) -> str:
        """Return the column in words, such as "the column 'breed' of labels.csv"."""
        column = f"the column {listing([heading])}"
        return f"{column} of {self.table}" if self.table else column

    def _option(self, heading: str) -> str:
        """Return what the user types to choose the column."""
        return f"{self.table_option} --label-column {shlex.quote(heading)}".strip()

    def _flawed(self, source: str, option: str, flaw: str) -> Labelling:
        """Return a labelling of no image, which is refused with `flaw` if it is chosen."""
        return Labelling([], np.full(len(self.cells), UNLABELLED), source, option, flaw=flaw)

    def _spread_of_texts(self, heading: str) -> list[str | None] | None:
        """Return a spread of the column's cells, or None if they are not single values."""
        values = _single_values(spread(self.cells[heading]))
        return None if values is None else [value_text(value) for value in values]

    def _looks_like_classes(self, heading: str) -> bool:
        """Return True unless the column is blank, describes an image's origin, or holds scores, captions or ids."""
        words = _words(heading)
        texts = [text for text in self._spread_of_texts(heading) or [] if text is not None]
        if not texts or _ABOUT_THE_IMAGE.fullmatch(words) or _CONFIDENCE.fullmatch(words):
            return False
        if any(map(_FRACTION.fullmatch, texts)) or _are_ids(texts):
            return False
        return bool(np.median([text.count(" ") for text in texts]) < _MOST_WORDS)

    def _holds_predictions(self, heading: str) -> bool:
        # Kaggle's ImageNet has its true labels under the heading that a submission must use.
        is_the_solution = heading == "PredictionString" and "solution" in (self.table or "")
        return bool(_PREDICTIONS.fullmatch(_words(heading))) and not is_the_solution

    def _has_confidences(self) -> bool:
        """Return whether a table looks like a model's output, such as a pipeline's `label` and `score`."""
        headings = {_words(heading) for heading in self.cells}
        is_output = headings == {"label", "score"} or any(map(_CONFIDENCE.fullmatch, headings))
        return is_output and self.table is not None

    def _one_hot_headings(self) -> list[str]:
        """Return the columns of 0 and 1 that could each stand for a class, if there are several."""
        headings = []
        for heading in self.cells:
            # In a file without a header, a column's heading is only its number, which names no class.
            is_only_a_number = heading.isdecimal() and self.cells.attrs.get("has_header") is False
            if not is_only_a_number and not self._is_headed_as_labels(heading) and self._holds_flags(heading):
                headings.append(heading)
        return headings if len(headings) > 1 else []

    def _holds_flags(self, heading: str) -> bool:
        """Return whether most of the column's cells are 0, 1, true, false or blank, and not all are blank."""
        texts = self._spread_of_texts(heading)
        if texts is None or not any(texts):
            return False
        return bool(np.mean([text is None or text.lower() in _FLAGS for text in texts]) > _LEAST_FLAGS)

    def _one_hot_labelling(self) -> Labelling:
        """Return the labelling that gives each row the heading of its only 1."""
        source = f"the columns of 0 and 1 in {self.table or 'the dataset'}"
        option = self._option(ONE_HOT)
        flags_by_heading = {}
        for heading in self._one_hot_headings():
            flags = as_flags(self.cells[heading])
            if flags is None:
                return self._flawed(source, option, f"There is something other than 0 or 1 in {self._source(heading)}.")
            flags_by_heading[heading] = flags
        if not flags_by_heading:
            raise unknown_name_error("column", ONE_HOT, self.cells)
        table = pd.DataFrame(flags_by_heading)  # It has a row for each image, and a column for each class.
        has_one = (table.sum(axis=1) == 1).to_numpy()
        if has_one.mean() < _LEAST_WITH_ONE_CLASS:
            return self._flawed(
                source,
                option,
                f"{(~has_one).sum():,} images have several classes or none in {source}, and each must have one. For "
                f"a model of two classes, name one column, such as {self._option(table.columns[0])}. Or pass "
                "--no-labels.",
            )
        headings = list(table.columns)
        classes = np.where(has_one, table.to_numpy().argmax(axis=1), UNLABELLED)
        real_classes = [heading for heading in headings if heading.casefold() not in _NO_CLASS]
        return Labelling(headings, classes, source=source, option=option).renamed(headings, order=real_classes)


def is_label_heading(heading: str) -> bool:
    return bool(_LABELS.fullmatch(_words(heading)))


def may_hold_classes(heading: str) -> bool:
    """Return False for a column whose heading rules that out, such as `width` or `caption`."""
    return not _NEVER_CLASSES.fullmatch(_words(heading))


def find_column(given: str, headings: Collection[str], heading_by_number: Mapping[str, str]) -> str | None:
    """Return the one of `headings` that `given` means, by its name or else by its number, counted from 1."""
    by_name = find_name(given, headings)
    if by_name:
        return by_name
    by_number = heading_by_number.get(given)
    return by_number if by_number in headings else None


def as_flags(cells: pd.Series) -> np.ndarray | None:
    """Return each cell as True or False, or None if some cell is neither. A blank cell is False."""
    codes, distinct = pd.factorize(cells)
    texts = [value_text(value) for value in distinct]
    flags = [False if text is None else _FLAGS.get(text.lower()) for text in texts]
    if None in flags:
        return None
    return np.array([*flags, False], dtype=bool)[codes]  # A missing cell has the code -1, and takes the last.


def spread(cells: pd.Series) -> pd.Series:
    """Return a short column whole, or a fixed random sample of a long one, which is enough to tell what it holds."""
    if len(cells) <= _ROWS_TO_JUDGE_BY:
        return cells
    return cells.sample(_ROWS_TO_JUDGE_BY, random_state=0)


def _are_ids(texts: list[str]) -> bool:
    """Return whether no cell repeats, and they are either many or numbers that rise in even steps."""
    if len(set(texts)) < len(texts):
        return False
    if len(texts) >= _FEWEST_TO_TELL_IDS:
        return True
    if len(texts) <= 3 or not all(map(str.isdecimal, texts)):
        return False
    steps = np.diff([int(text) for text in texts])
    return len(set(steps)) == 1


def _words(heading: str) -> str:
    """Return a heading such as `trueLabel` or `True_label` as `true label`."""
    return _BETWEEN_WORDS.sub(" ", heading).casefold().strip()


def _single_values(cells: pd.Series) -> pd.Series | None:
    """Return one value for each row, or None if a row has more. Labels of shape (N, 1) are lists of one."""
    if cells.dtype != object or pd.api.types.infer_dtype(cells) in ("string", "integer", "empty"):
        return cells
    values = []
    for cell in cells:
        items = list(cell) if isinstance(cell, list | np.ndarray) else [cell]
        if len(items) > 1 or any(isinstance(item, list | dict | np.ndarray) for item in items):
            return None
        values.append(items[0] if items else None)
    return pd.Series(values, dtype=object)
