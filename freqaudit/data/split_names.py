"""What a split's name says of its use, however it is spelt: `val`, `seg_test`, `Training Set`, `val2017`."""

import re
from collections import defaultdict
from collections.abc import Collection

HELD_OUT = ("validation", "valid", "val", "dev", "test", "testing", "eval", "holdout")
TRAINING = ("train", "training")
_FOR_TESTING = ("test", "testing", "eval", "holdout")
SPLIT_WORDS = (*HELD_OUT, *TRAINING)
ALL_IMAGES = "all"
"""What --split takes to audit every image, where a table divides them."""


def words_of(name: str) -> list[str]:
    """Return the name's words and numbers, in lower case."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?i:(?<=[a-z])(?=(?:set|data|images)$))", " ", name)
    return re.findall(r"[^\W\d_]+|\d+", spaced.lower())


def split_word(name: str | None) -> str | None:
    return next((word for word in words_of(name or "") if word in SPLIT_WORDS), None)


def use_of(name: str | None) -> str | None:
    """`train`, `validation` or `test`, as the `datasets` library names them."""
    word = split_word(name)
    if word is None:
        return None
    if word in TRAINING:
        return "train"
    return "test" if word in _FOR_TESTING else "validation"


def use_of_table(path: str) -> str | None:
    """Return the use of the one split that a table is named for. `train_test_split.csv` is named for none."""
    uses = {use_of(word) for word in words_of(path.rpartition("/")[2]) if word in SPLIT_WORDS}
    return uses.pop() if len(uses) == 1 else None


def is_for_training_and_validation(path: str) -> bool:
    """Return whether a table is named as `trainval.txt` or `train_val_list.txt` are."""
    words = words_of(path.rpartition("/")[2])
    uses = {use_of(word) for word in words if word in SPLIT_WORDS}
    return "trainval" in words or (uses == {"train", "validation"} and "split" not in words)


def names_of_splits(folders: Collection[str]) -> set[str]:
    """`seg_train` and `seg_test` differ only in their split word. `bullet_train` and `test_tube` are classes."""
    alike = defaultdict(set)
    for name in folders:
        if word := split_word(name):
            alike[tuple(other for other in words_of(name) if other != word)].add(name)
    return {name for rest, names in alike.items() if not rest or len(names) > 1 for name in names}
