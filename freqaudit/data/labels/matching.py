"""Matches a dataset's classes to a model's outputs."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from freqaudit.base.errors import InputError, listing, unknown
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.label_map import LabelMap
from freqaudit.data.labels.names import FULL_LIST_SHARE, Outputs

Group = tuple[int, ...]

_WAYS_OUT = "Give their classes with --label-map, or pass --no-labels to measure agreement with the clean predictions."
_MOST_LACKING = 0.25
_INDICES = re.compile(r"(\d{1,9})(?:\.0)?(?:\s*[-–]\s*(\d{1,9}))?")


@dataclass(frozen=True)
class LabelMatch:
    outputs: dict[int, Group]
    """The model's outputs for each of the dataset's classes that has images. A class left out has none."""
    by_index: bool = False
    note: str | None = None
    by_synonym: dict[int, str] = field(default_factory=dict)
    """The classes that only a bare word matched, which may mean something else, and the full name of their output."""


def match_labels(
    names: list[str],
    used: Collection[int],
    model: Outputs,
    label_map: LabelMap | None = None,
    *,
    in_order: bool = False,
) -> LabelMatch:
    """By the label map, then by name or wnid. Indices are used only where one side has no names to compare.

    With `in_order`, the names are in the order that training gave them, even if they are numbers.
    """
    mapped = {index: _mapped_group(names[index], targets, model) for index, targets in (label_map or {}).items()}
    rest = _match_unmapped(names, [index for index in used if index not in mapped], model, in_order=in_order)
    outputs = {index: mapped[index] if index in mapped else rest.outputs[index] for index in used}
    owners: dict[int, int] = {}
    for index, group in outputs.items():
        for output in group:
            if outputs[owner := owners.setdefault(output, index)] != group:
                raise InputError(
                    f"The label map gives {model.alternatives([output])} to both {names[owner]!r} and "
                    f"{names[index]!r}. Two classes must have the same model classes, or none in common."
                )
    return replace(rest, outputs=outputs)


def names_a_class(text: str, model: Outputs) -> bool:
    return bool(_lookup(text, model) or _lookup(_pieces(text)[0], model))


def is_left_out(targets: list[str]) -> bool:
    return len(targets) == 1 and targets[0].casefold() in ("none", "null", "~")


def _match_unmapped(names: list[str], used: list[int], model: Outputs, *, in_order: bool) -> LabelMatch:
    candidates = model.options_for_list(names)
    lacking = [index for index, found in enumerate(candidates) if not found]
    # Copies of Tiny ImageNet have a few ids from another WordNet, and ImageNet-21k lacks the teddy bear.
    are_imagenets = all(map(imagenet.wnid_in, names)) or (len(names) == 1000 and len(model) > 1000)
    if are_imagenets and model.has_wnids and len(lacking) <= _MOST_LACKING * len(names):
        used, left_out = (
            [index for index in used if candidates[index]],
            {index: () for index in used if not candidates[index]},
        )
    else:
        left_out = {}
    if all(len(candidates[index]) == 1 for index in used):
        note = f"The model names no classes, so its {len(model):,} outputs were taken for {model.assumed}."
        outputs: dict[int, Group] = {index: (candidates[index][0],) for index in used}
        by_synonym = {index: model.meaning_of_bare_word(names[index], outputs[index][0]) for index in used}
        is_full_list = len(names) >= FULL_LIST_SHARE * len(model) >= 900  # Then each word has its ImageNet meaning.
        doubtful = {} if is_full_list else {index: meaning for index, meaning in by_synonym.items() if meaning}
        return LabelMatch(outputs | left_out, note=note if model.assumed else None, by_synonym=doubtful)
    if all(names[index].isdecimal() for index in used) and not model.are_numbers:
        highest = max(int(name) for name in names if name.isdecimal())
        if highest >= len(model) == len(names) and model.are_nameless and all(map(str.isdecimal, names)):
            order = list(names) if in_order else sorted(names, key=int)
            note = f"The model names no classes, so its outputs were taken for {listing(order, 4)}, in that order."
            return LabelMatch({index: (order.index(names[index]),) for index in used}, True, note)
        if (highest := max(int(names[index]) for index in used)) >= len(model):
            raise InputError(
                f"The dataset has a class {highest}, but the model's outputs are numbered 0 to {len(model) - 1}. "
                + _WAYS_OUT
            )
        note = "The dataset's classes are numbers, read as the model's output indices."
        return LabelMatch({index: (int(names[index]),) for index in used}, True, note)
    if model.are_nameless and len(names) == len(model):
        note = "The model names no classes, so they were matched to the dataset's by index."
        return LabelMatch({index: (index,) for index in used}, True, note)
    if unmatched := [names[index] for index in used if not candidates[index]]:
        raise InputError(
            f"{len(unmatched)} of the dataset's classes are not among the model's {len(model)}: "
            f"{listing(unmatched, 10)}. The model's are {listing(model.readable, 3)}. {_WAYS_OUT}"
        )
    ambiguous = next(index for index in used if len(candidates[index]) > 1)
    raise InputError(
        f"The dataset's class {names[ambiguous]!r} could be the model's {model.alternatives(candidates[ambiguous])}. "
        "Give its output or wnid with --label-map, or pass --no-labels."
    )


def _mapped_group(name: str, targets: list[str], model: Outputs) -> Group:
    if is_left_out(targets) and not model.options(targets[0]):
        return ()
    group: set[int] = set()
    for target in targets:
        for piece in [target] if _lookup(target, model) else _pieces(target):
            found = _lookup(piece, model)
            if not found and _INDICES.fullmatch(piece) and not model.are_numbers:
                raise InputError(f"The label map gives {name!r} the output {piece}, outside 0 to {len(model) - 1}.")
            if not found:
                synonyms = dict.fromkeys(word.strip() for lemma in model.readable for word in lemma.split(","))
                raise InputError(f"In the label map, for {name!r}: {unknown('model class', piece, synonyms)}")
            if len(found) > 1 and not isinstance(found, range):
                raise InputError(
                    f"In the label map, {piece!r} could be {model.alternatives(list(found))}. Give its output or wnid."
                )
            group.update(found)
    return tuple(sorted(group))


def _lookup(text: str, model: Outputs) -> list[int] | range:
    """The outputs that a name could mean, or those that an index or a range such as 151-268 does mean."""
    if (found := model.options(text)) or model.are_numbers or not (span := _INDICES.fullmatch(text)):
        return found
    first, last = int(span[1]), int(span[2] or span[1])
    return range(first, last + 1) if last < len(model) else []


def _pieces(text: str) -> list[str]:
    """The classes in one cell. Names hold commas and spaces, so those part them only where nothing else does."""
    has_words = re.search(r"[^\W\dn]", text)
    separator = "[;|]" if re.search("[;|]", text) else "," if has_words else r",|(?<=\d)\s+(?=[\dn])"
    return [piece.strip(" '\"") for piece in re.split(separator, text.strip("[]")) if piece.strip()] or [text]
