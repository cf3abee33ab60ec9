"""The classes that a zero-shot model chooses among."""

from collections import Counter

from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.label_map import LabelMap
from freqaudit.data.labels.matching import LabelMatch, is_left_out
from freqaudit.data.labels.names import plain, without_filing


def prompted_classes(class_names: list[str], label_map: LabelMap) -> tuple[list[str], dict[int, list[str]]]:
    """Return all the names to prompt with, and which of them each of the dataset's classes has.

    The label map may reword a class or leave it out. A dataset without classes gets those of ImageNet-1k.
    """
    if not class_names:
        return imagenet.lemmas_1k(), {}
    unmapped = [name for index, name in enumerate(class_names) if index not in label_map]
    if unmapped and all(map(str.isdecimal, unmapped)):
        raise InputError(
            f"A zero-shot model needs the classes in words, but the dataset's are {listing(unmapped, 3)}. "
            'Name them with --label-map, such as {"0": "airplane"}.'
        )
    # Wordings with the same plain form, such as `Great Dane` and `great dane`, share the prompt of the first.
    first_spelling: dict[str, str] = {}
    by_class = {}
    for index, name in enumerate(without_filing(class_names)):
        wordings = label_map.get(index) or [_in_words(name)]
        if index in label_map and is_left_out(wordings):
            wordings = []
        by_class[index] = [first_spelling.setdefault(plain(wording), wording) for wording in wordings]
    if not 2 <= len(first_spelling) <= limits.MOST_PROMPTS:
        raise InputError(
            f"A zero-shot model needs 2 to {limits.MOST_PROMPTS:,} classes to choose among, "
            f"but the dataset has {len(first_spelling):,}."
        )
    return list(first_spelling.values()), by_class


def match_prompts(names: list[str], by_class: dict[int, list[str]], used: list[int]) -> LabelMatch:
    """Return the outputs for each class that is `used`. `names` and `by_class` are from `prompted_classes`."""
    output_by_name = {name: output for output, name in enumerate(names)}
    outputs = {index: tuple(sorted({output_by_name[name] for name in by_class[index]})) for index in used}

    groups_per_output = Counter(output for group in set(outputs.values()) for output in group)
    shared = [names[output] for output, count in groups_per_output.items() if count > 1]
    if shared:
        raise InputError(f"The label map gives {listing(shared)} to two classes. Give each name to one.")

    classes_per_group = Counter(outputs.values())
    merged = [names[group[0]] for group, count in classes_per_group.items() if group and count > 1]
    note = f"Classes of the same name count as one: {listing(merged)}." if merged else None
    return LabelMatch(outputs, note=note)


def _in_words(name: str) -> str:
    """Return a class's name as words for a prompt. A wnid gives way to the words after it, or else to its lemma."""
    words: str | None = name
    wnid = imagenet.wnid_in(name)
    if wnid:
        after_wnid = name[len(wnid) :].lstrip("-_ ")
        words = after_wnid or imagenet.lemma(wnid)
    if not words:
        raise InputError(f"A zero-shot model needs the class {name!r} in words. Name it with --label-map.")
    return words.replace("_", " ")
