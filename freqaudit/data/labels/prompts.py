"""The classes that a zero-shot model chooses among."""

from collections import Counter

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.label_map import LabelMap
from freqaudit.data.labels.matching import LabelMatch, is_left_out
from freqaudit.data.labels.names import plain, without_filing


def prompted_classes(class_names: list[str], label_map: LabelMap) -> tuple[list[str], dict[int, list[str]]]:
    """The names to prompt with, and those of each of the dataset's classes. The label map may reword a class."""
    if not class_names:
        return imagenet.lemmas_1k(), {}
    unmapped = [name for index, name in enumerate(class_names) if index not in label_map]
    if unmapped and all(map(str.isdecimal, unmapped)):
        raise InputError(
            f"A zero-shot model needs the classes in words, but the dataset's are {listing(unmapped, 3)}. "
            'Name them with --label-map, such as {"0": "airplane"}.'
        )
    first_spelling: dict[str, str] = {}
    by_class = {}
    for index, name in enumerate(without_filing(class_names)):
        wordings = label_map.get(index) or [_in_words(name)]
        wordings = [] if index in label_map and is_left_out(wordings) else wordings
        by_class[index] = [first_spelling.setdefault(plain(wording), wording) for wording in wordings]
    if not 2 <= len(first_spelling) <= limits.MOST_PROMPTS:
        raise InputError(
            f"A zero-shot model needs 2 to {limits.MOST_PROMPTS:,} classes to choose among, "
            f"but the dataset has {len(first_spelling):,}."
        )
    return list(first_spelling.values()), by_class


def match_prompts(names: list[str], by_class: dict[int, list[str]], used: list[int]) -> LabelMatch:
    place = {name: output for output, name in enumerate(names)}
    outputs = {index: tuple(sorted({place[name] for name in by_class[index]})) for index in used}
    owners = Counter(output for group in set(outputs.values()) for output in group)
    if shared := [names[output] for output, count in owners.items() if count > 1]:
        raise InputError(f"The label map gives {listing(shared)} to two classes. Give each name to one.")
    merged = [names[group[0]] for group, count in Counter(outputs.values()).items() if group and count > 1]
    return LabelMatch(outputs, note=f"Classes of the same name count as one: {listing(merged)}." if merged else None)


def _in_words(name: str) -> str:
    wnid = imagenet.wnid_in(name)
    described = name[len(wnid) :].lstrip("-_ ") or imagenet.lemma(wnid) if wnid else name
    if not described:
        raise InputError(f"A zero-shot model needs the class {name!r} in words. Name it with --label-map.")
    return described.replace("_", " ")
