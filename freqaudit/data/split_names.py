"""What a split's name says of its use, however it is spelt: `val`, `seg_test`, `Training Set`, `val2017`."""

import re
from collections import defaultdict
from collections.abc import Collection

from freqaudit.data.listing import name_of

HELD_OUT = ("validation", "valid", "val", "dev", "test", "testing", "eval", "holdout")
TRAINING = ("train", "training")
_FOR_TESTING = ("test", "testing", "eval", "holdout")
SPLIT_WORDS = (*HELD_OUT, *TRAINING)
ALL_IMAGES = "all"
"""What --split takes to audit every image, where a table divides them."""

# Where two words meet without a space: `seg|Train`, or before a last word such as in `test|set` and `train|data`.
_BETWEEN_JOINED_WORDS = re.compile(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[a-z])(?=(?:set|data|images)$))")
# A run of letters or a run of digits, so that `val2017` is two.
_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")


def words_of(name: str) -> list[str]:
    """Return the name's words and numbers, in lower case."""
    spaced = _BETWEEN_JOINED_WORDS.sub(" ", name)
    return _WORD_OR_NUMBER.findall(spaced.lower())


def split_word(name: str | None) -> str | None:
    """Return the first word of the name that names a split, such as `val` in `val2017`."""
    return next((word for word in words_of(name or "") if word in SPLIT_WORDS), None)


def use_of(name: str | None) -> str | None:
    """Return what the name says that its images are for: `train`, `validation`, `test`, or None if it does not say.

    Those are the names that the `datasets` library gives to splits.
    """
    word = split_word(name)
    if word is None:
        return None
    if word in TRAINING:
        return "train"
    return "test" if word in _FOR_TESTING else "validation"


def use_of_table(path: str) -> str | None:
    """Return `train`, `validation` or `test` if the table's name speaks of just that use, or else None.

    So `train_test_split.csv`, which speaks of two, gives None.
    """
    uses = _uses_among(words_of(name_of(path)))
    return uses.pop() if len(uses) == 1 else None


def is_for_training_and_validation(path: str) -> bool:
    """Return whether a table is named as `trainval.txt` or `train_val_list.txt` are."""
    words = words_of(name_of(path))
    return "trainval" in words or (_uses_among(words) == {"train", "validation"} and "split" not in words)


def _uses_among(words: list[str]) -> set[str | None]:
    """Return the use of each of these words that names a split."""
    return {use_of(word) for word in words if word in SPLIT_WORDS}


def names_of_splits(names: Collection[str]) -> set[str]:
    """Return the names that are a split word alone, or that differ from another only in their split word.

    So `seg_train` and `seg_test` are splits, but `bullet_train` and `test_tube` are classes.
    """
    names_by_other_words = defaultdict(set)
    for name in names:
        word = split_word(name)
        if word is not None:
            other_words = tuple(other for other in words_of(name) if other != word)
            names_by_other_words[other_words].add(name)
    splits: set[str] = set()
    for other_words, alike in names_by_other_words.items():
        if not other_words or len(alike) > 1:
            splits |= alike
    return splits
