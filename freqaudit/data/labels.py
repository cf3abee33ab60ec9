"""Matches a dataset's classes to a model's outputs."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from freqaudit.data import imagenet
from freqaudit.errors import InputError, listing

_FULL_LIST_SHARE = 0.9
_WAYS_OUT = "Rename the classes, or pass --no-labels to measure agreement with the clean predictions."


@dataclass(frozen=True)
class LabelMatch:
    outputs: dict[int, int]
    """The model's output for each of the dataset's classes that has images."""
    by_index: bool
    note: str | None = None


def name_outputs(names: list[str]) -> tuple[list[str], str | None]:
    """The names to match against, and the ImageNet variant if they were assumed from their number."""
    guess = imagenet.guess_classes(len(names)) if _are_placeholders(names) else None
    return (guess[1], guess[0]) if guess else (names, None)


def readable_names(names: list[str]) -> list[str]:
    return [imagenet.lemma(name) or name for name in name_outputs(names)[0]]


def match_labels(dataset_names: list[str], used: Collection[int], model_names: list[str]) -> LabelMatch:
    """Match by name or wnid. Indices are used only where one side has no names to compare."""
    names, assumed = name_outputs(model_names)
    candidates = _candidates(dataset_names, names)
    if all(len(candidates[index]) == 1 for index in used):
        note = f"The model names no classes, so its {len(names):,} outputs were taken for {assumed}."
        return LabelMatch({index: candidates[index][0] for index in used}, False, note if assumed else None)
    if all(dataset_names[index].isdecimal() for index in used) and not all(map(str.isdecimal, names)):
        outputs = {index: int(dataset_names[index]) for index in used}
        if max(outputs.values()) >= len(names):
            raise InputError(
                f"The dataset has a class {max(outputs.values())}, but the model's outputs are numbered "
                f"0 to {len(names) - 1}. {_WAYS_OUT}"
            )
        return LabelMatch(outputs, True, "The dataset's classes are numbers, read as the model's output indices.")
    if _are_placeholders(model_names) and len(dataset_names) == len(model_names):
        note = "The model names no classes, so they were matched to the dataset's by index."
        return LabelMatch({index: index for index in used}, True, note)
    if unmatched := [dataset_names[index] for index in used if not candidates[index]]:
        raise InputError(
            f"{len(unmatched)} of the dataset's {len(used)} classes are not among the model's {len(names)}: "
            f"{listing(unmatched)}. The model's are {listing(readable_names(model_names), 3)}. {_WAYS_OUT}"
        )
    doubtful = next(index for index in used if len(candidates[index]) > 1)
    options = " or ".join(f"{readable_names(model_names)[i]!r} (output {i})" for i in candidates[doubtful])
    raise InputError(
        f"The dataset's class {dataset_names[doubtful]!r} could be the model's {options}. "
        "Name it by its wnid, or pass --no-labels."
    )


def _are_placeholders(names: list[str]) -> bool:
    return all(name == f"LABEL_{index}" for index, name in enumerate(names))


def _plain(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", unicodedata.normalize("NFKC", name).casefold()).split())


def _candidates(dataset_names: list[str], model_names: list[str]) -> list[list[int]]:
    """For each of the dataset's classes, the outputs that it could be."""
    by_wnid = {wnid: index for index, wnid in _output_wnids(model_names).items()}
    lemmas = {index: imagenet.lemma(wnid) for wnid, index in by_wnid.items()}
    found = _by_name(dataset_names, model_names, {index: lemma for index, lemma in lemmas.items() if lemma})
    for position, name in enumerate(dataset_names):
        if (wnid := imagenet.wnid_in(name)) in by_wnid:
            found[position] = [by_wnid[wnid]]
    return found


def _output_wnids(model_names: list[str]) -> dict[int, str]:
    stated = {index: wnid for index, name in enumerate(model_names) if (wnid := imagenet.wnid_in(name))}
    if stated:
        return stated
    wnids, lemmas = imagenet.wnids_1k(), imagenet.lemmas_1k()
    found = _by_name(model_names, lemmas, dict(enumerate(lemmas)))
    certain = {index: wnids[options[0]] for index, options in enumerate(found) if len(options) == 1}
    uses = Counter(certain.values())
    return {index: wnid for index, wnid in certain.items() if uses[wnid] == 1}


def _by_name(names: list[str], targets: list[str], lemmas: dict[int, str]) -> list[list[int]]:
    """Compare names with the targets' names, and with the synonyms in the targets' ImageNet lemmas.

    Other names are never split at commas: "apple, scab" is no synonym of "apple, healthy".
    """
    named, synonymous = defaultdict(set), defaultdict(set)
    for index, target in enumerate(targets):
        named[_plain(target)].add(index)
    for index, lemma in lemmas.items():
        for synonym in [lemma, *lemma.split(",")]:
            synonymous[_plain(synonym)].add(index)

    def options(name: str) -> set[int]:
        alike = named[_plain(name)]
        return ({index for index in alike if targets[index] == name} or alike) | synonymous[_plain(name)]

    found = [options(name) for name in names]
    certain = {position: min(indices) for position, indices in enumerate(found) if len(indices) == 1}
    taken = set(certain.values())
    shifts = Counter(index - position for position, index in certain.items()).most_common(1)
    in_order = shifts and shifts[0][1] >= _FULL_LIST_SHARE * len(targets)
    for position, name in enumerate(names):
        if position in certain:
            continue
        # In the full list, its place tells one `crane` from the other, which is often `crane2`.
        if in_order and (place := position + shifts[0][0]) in found[position] | options(name.rstrip("0123456789")):
            found[position] = {place}
        elif len(left := found[position] - taken) == 1 and names.count(name) == 1:
            found[position] = left
    return [sorted(indices) for indices in found]
