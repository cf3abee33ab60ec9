"""Stand-ins for the names of a user's splits, columns and tables, which may be private and must not be published.

A stand-in is accepted wherever the name is, so a published command still runs on an exact copy of the dataset.
"""

import re
from collections.abc import Collection, Iterable

from freqaudit.base.digests import digest
from freqaudit.base.errors import unknown_name_error

# A name made of these alone says nothing about its owner.
_ORDINARY_WORDS = frozenset({
    "all", "annotations", "category", "class", "classes", "cls", "coarse", "csv", "data", "default", "dev", "eval",
    "evaluation", "file", "fine", "ground", "group", "hot", "id", "image", "images", "img", "json", "jsonl", "label",
    "labels", "metadata", "name", "one", "parquet", "patient", "scene", "set", "subject", "target", "test", "testing",
    "train", "training", "truth", "tsv", "txt", "val", "valid", "validation", "video",
})  # fmt: skip
_STAND_IN = re.compile(r"(?P<word>[a-z]+)\+[0-9a-f]{6}")
_WORD_BREAK = re.compile(r"[_ ./-]|(?<=[a-z])(?=[A-Z])")
_COLUMN_NUMBER = re.compile(r"[0-9]{1,2}")


def public_name(name: str) -> str:
    """Return the name itself if it is ordinary, and otherwise a stand-in such as `test+3fa2c1` for `clinic_b_test`.

    A stand-in is the name's first ordinary word, or "name", and six hex digits of its digest. Those are enough to tell
    a dataset's names apart, and too few to recover a name from.
    """
    words = _WORD_BREAK.split(name)
    ordinary = [word.lower() for word in words if word.lower() in _ORDINARY_WORDS]
    if len(ordinary) == len(words) or _is_stand_in(name) or _COLUMN_NUMBER.fullmatch(name):
        return name
    hint = ordinary[0] if ordinary else "name"
    return f"{hint}+{digest(name.casefold()) % 16**6:06x}"


def stand_ins(words: Iterable[str]) -> list[str]:
    """Return those of the words that `public_name` could have made."""
    return [word for word in words if _is_stand_in(word)]


def _is_stand_in(text: str) -> bool:
    match = _STAND_IN.fullmatch(text)
    return match is not None and match["word"] in _ORDINARY_WORDS


def find_name(given: str, names: Collection[str]) -> str | None:
    """Return the one of `names` that `given` means: itself, the same in another letter case, or what it stands for."""
    if given in names:
        return given
    alike = [name for name in names if name.casefold() == given.casefold()]
    if not alike and _STAND_IN.fullmatch(given):
        alike = [name for name in names if public_name(name) == given]
    return alike[0] if len(alike) == 1 else None


def require_name(kind: str, given: str, names: Collection[str]) -> str:
    """Return what `find_name` does, or refuse with the choices. `kind` is a word such as "column"."""
    name = find_name(given, names)
    if name is None:
        raise unknown_name_error(kind, given, names)
    return name
