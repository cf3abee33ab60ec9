"""Matches a dataset's classes to a model's outputs."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

from freqaudit.base.errors import InputError, listing, unknown_name_error
from freqaudit.data.labels import imagenet
from freqaudit.data.labels.label_map import LabelMap
from freqaudit.data.labels.names import FULL_LIST_SHARE, Outputs

Group = tuple[int, ...]
"""The model's outputs that stand for one class, in order."""

_WAYS_OUT = "Give their classes with --label-map, or pass --no-labels to measure agreement with the clean predictions."
_MOST_LACKING = 0.25  # The greatest share of a dataset's classes that may be left out because the model lacks them.
# One output or a range of them: `7`, `7.0` or `151-268`.
_INDICES = re.compile(r"(?P<first>\d{1,9})(?:\.0)?(?:\s*[-–]\s*(?P<last>\d{1,9}))?")
# A letter other than a wnid's `n`, so that `tabby cat` has one and `n02123045 281` has none.
_LETTER_OF_A_WORD = re.compile(r"[^\W\dn]")
# These separate the classes in `tench, Tinca tinca; goldfish` or `cat|dog`. Unlike a comma, they are in no name.
_SEMICOLON_OR_BAR = re.compile("[;|]")
# This separates the items in `1,2`, `1 2` or `n02123045 n02123159`, but leaves the range `1 - 5` whole.
_BETWEEN_NUMBERS = re.compile(r",|(?<=\d)\s+(?=[\dn])")


@dataclass(frozen=True)
class LabelMatch:
    """Which of the model's outputs count as right for each of the dataset's classes."""

    outputs: dict[int, Group]
    """The model's outputs for each of the dataset's classes that has images. A class left out has none."""
    by_index: bool = False
    """Whether they were matched by their number or their order, and not by name."""
    note: str | None = None
    """What was assumed, as a sentence for the report."""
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
    """Return the model's outputs for each of the classes that are `used`, which are indices into `names`.

    The label map comes first, and then names and wnids. Indices are used only where one side has no names to compare.
    With `in_order`, the names are in the order that training gave them, even if they are numbers.
    """
    mapped = {index: _mapped_group(names[index], targets, model) for index, targets in (label_map or {}).items()}
    unmapped = _match_unmapped(names, [index for index in used if index not in mapped], model, in_order=in_order)
    outputs = {index: mapped[index] if index in mapped else unmapped.outputs[index] for index in used}
    _refuse_overlapping_groups(outputs, names, model)
    return replace(unmapped, outputs=outputs)


def names_a_class(text: str, model: Outputs) -> bool:
    """Return whether a cell of a label map, or the first item in it, names some output of the model."""
    return bool(_outputs_named(text, model) or _outputs_named(_items_in(text)[0], model))


def is_left_out(targets: list[str]) -> bool:
    """Return whether a label map gives a class only a word for nothing, which leaves its images out."""
    return len(targets) == 1 and targets[0].casefold() in ("none", "null", "~")


def _refuse_overlapping_groups(outputs: dict[int, Group], names: list[str], model: Outputs) -> None:
    """Refuse two classes that share some of their outputs, but not all."""
    owner_by_output: dict[int, int] = {}
    for index, group in outputs.items():
        for output in group:
            owner = owner_by_output.setdefault(output, index)
            if outputs[owner] != group:
                raise InputError(
                    f"The label map gives {model.alternatives([output])} to both {names[owner]!r} and "
                    f"{names[index]!r}. Two classes must have the same model classes, or none in common."
                )


def _match_unmapped(names: list[str], used: list[int], model: Outputs, *, in_order: bool) -> LabelMatch:
    """Return the match of classes that no label map names: by name, or else by number, or else by their order."""
    possible_outputs = model.outputs_for_each(names)
    left_out: dict[int, Group] = {}
    if _may_leave_out_unmatched(names, possible_outputs, model):
        left_out = {index: () for index in used if not possible_outputs[index]}
        used = [index for index in used if index not in left_out]

    if all(len(possible_outputs[index]) == 1 for index in used):
        match = _match_by_name(names, {index: possible_outputs[index][0] for index in used}, model)
        return replace(match, outputs=match.outputs | left_out)
    if all(names[index].isdecimal() for index in used) and not model.are_numbers:
        return _match_numbers(names, used, model, in_order=in_order)
    if model.are_nameless and len(names) == len(model):
        note = "The model names no classes, so they were matched to the dataset's by index."
        return LabelMatch({index: (index,) for index in used}, by_index=True, note=note)

    unmatched = [names[index] for index in used if not possible_outputs[index]]
    if unmatched:
        raise InputError(
            f"{len(unmatched)} of the dataset's classes are not among the model's {len(model)}: "
            f"{listing(unmatched, 10)}. The model's are {listing(model.readable, 3)}. {_WAYS_OUT}"
        )
    ambiguous = next(index for index in used if len(possible_outputs[index]) > 1)
    raise InputError(
        f"The dataset's class {names[ambiguous]!r} could be the model's "
        f"{model.alternatives(possible_outputs[ambiguous])}. Give its output or wnid with --label-map, or pass "
        "--no-labels."
    )


def _may_leave_out_unmatched(names: list[str], possible_outputs: list[list[int]], model: Outputs) -> bool:
    """Return whether the dataset's classes that match no output may be left out, instead of being refused.

    They may if both sides seem to have ImageNet's classes, and no more than `_MOST_LACKING` of the dataset's match
    nothing. The dataset seems to if every name starts with a wnid. It also does if it has exactly 1,000 classes,
    whatever their names, and the model has more outputs than that.

    Such gaps are no mistake of the user's: copies of Tiny ImageNet have a few ids from another version of WordNet,
    and ImageNet-21k lacks ImageNet-1k's teddy bear.
    """
    is_1k_on_a_larger_head = len(names) == imagenet.CLASSES_1K and len(model) > imagenet.CLASSES_1K
    are_imagenet_classes = all(map(imagenet.wnid_in, names)) or is_1k_on_a_larger_head
    lacking = sum(not outputs for outputs in possible_outputs)
    return are_imagenet_classes and model.has_wnids and lacking <= _MOST_LACKING * len(names)


def _match_by_name(names: list[str], output_by_class: dict[int, int], model: Outputs) -> LabelMatch:
    """Return the match for classes that each name one output. `by_synonym` gets those matched by a bare word."""
    by_synonym = {}
    # In a whole list of ImageNet's classes, each word has its ImageNet meaning.
    is_full_list = len(model) >= imagenet.CLASSES_1K and len(names) >= FULL_LIST_SHARE * len(model)
    if not is_full_list:
        for index, output in output_by_class.items():
            meaning = model.meaning_of_bare_word(names[index], output)
            if meaning:
                by_synonym[index] = meaning
    note = None
    if model.assumed:
        note = f"The model names no classes, so its {len(model):,} outputs were taken for {model.assumed}."
    return LabelMatch({index: (output,) for index, output in output_by_class.items()}, note=note, by_synonym=by_synonym)


def _match_numbers(names: list[str], used: list[int], model: Outputs, *, in_order: bool) -> LabelMatch:
    """Return the match of classes that are numbers: as the outputs' indices or, if they can't be, in their order."""
    is_one_for_each_output = model.are_nameless and len(names) == len(model) and all(map(str.isdecimal, names))
    if is_one_for_each_output and max(map(int, names)) >= len(model):  # Classes 1 to 10 can't index ten outputs.
        order = list(names) if in_order else sorted(names, key=int)
        note = f"The model names no classes, so its outputs were taken for {listing(order, 4)}, in that order."
        return LabelMatch({index: (order.index(names[index]),) for index in used}, by_index=True, note=note)
    highest = max(int(names[index]) for index in used)
    if highest >= len(model):
        raise InputError(
            f"The dataset has a class {highest}, but the model's outputs are numbered 0 to {len(model) - 1}. "
            f"{_WAYS_OUT}"
        )
    note = "The dataset's classes are numbers, read as the model's output indices."
    return LabelMatch({index: (int(names[index]),) for index in used}, by_index=True, note=note)


def _mapped_group(name: str, targets: list[str], model: Outputs) -> Group:
    """Return the outputs that the label map's `targets` give to the dataset's class `name`."""
    if is_left_out(targets) and not model.outputs_for(targets[0]):
        return ()
    group: set[int] = set()
    for target in targets:
        items = [target] if _outputs_named(target, model) else _items_in(target)
        for item in items:
            group.update(_require_outputs(item, model, for_class=name))
    return tuple(sorted(group))


def _require_outputs(item: str, model: Outputs, *, for_class: str) -> list[int] | range:
    """Return the outputs that one item of a label map means. Refuse it if it is unknown or ambiguous."""
    outputs = _outputs_named(item, model)
    if not outputs and _INDICES.fullmatch(item) and not model.are_numbers:
        raise InputError(f"The label map gives {for_class!r} the output {item}, outside 0 to {len(model) - 1}.")
    if not outputs:
        synonyms = dict.fromkeys(word.strip() for lemma in model.readable for word in lemma.split(","))
        raise InputError(f"In the label map, for {for_class!r}: {unknown_name_error('model class', item, synonyms)}")
    if len(outputs) > 1 and not isinstance(outputs, range):
        raise InputError(
            f"In the label map, {item!r} could be {model.alternatives(list(outputs))}. Give its output or wnid."
        )
    return outputs


def _outputs_named(text: str, model: Outputs) -> list[int] | range:
    """Return the outputs that the text names, or an empty list if it names none.

    The type matters to the caller. A name gives a list of alternatives, of which only one is meant. Indices such as
    `7` or `151-268` give a range, all of which is meant.
    """
    by_name = model.outputs_for(text)
    if by_name or model.are_numbers:
        return by_name
    indices = _INDICES.fullmatch(text)
    if indices is None:
        return []
    first = int(indices["first"])
    last = int(indices["last"] or first)
    return range(first, last + 1) if last < len(model) else []


def _items_in(cell: str) -> list[str]:
    """Return the classes that one cell of a label map lists.

    Names may hold commas and spaces. So a cell is split at `;` or `|` if it has one, and otherwise at commas. It is
    split at spaces too only if it holds nothing but numbers and wnids.
    """
    content = cell.strip("[]")
    if _SEMICOLON_OR_BAR.search(cell):
        pieces = _SEMICOLON_OR_BAR.split(content)
    elif _LETTER_OF_A_WORD.search(cell):
        pieces = content.split(",")
    else:
        pieces = _BETWEEN_NUMBERS.split(content)
    items = [piece.strip(" '\"") for piece in pieces if piece.strip()]
    return items or [cell]
