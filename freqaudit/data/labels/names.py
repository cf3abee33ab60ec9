"""Finds a class among a model's outputs by its name, a synonym or its wnid."""

import re
import unicodedata
from collections import Counter, defaultdict

from freqaudit.data.labels import imagenet

FULL_LIST_SHARE = 0.9
_IN_PLACE = 0.6
_NUMBERED = re.compile(r"(?P<number>\d+)(?P<mark>[._-])\s*(?P<words>[^\W\d_].*|\d+[^\W\d_].*)")
_LETTER_FOLDER = re.compile(r"^/?[a-z]/")


def plain(name: str) -> str:
    return " ".join(re.sub(r"[_-]", " ", unicodedata.normalize("NFKC", name).casefold()).split())


def without_filing(names: list[str]) -> list[str]:
    """Without what only orders the classes: CUB's `001.` and the `/a/` of Places. `20_mph` and `30_mph` stay whole."""
    if all(map(_LETTER_FOLDER.match, names)):
        return [_LETTER_FOLDER.sub("", name).replace("/", " ") for name in names]
    parts = [found for found in map(_NUMBERED.fullmatch, names) if found]
    if len({plain(part["words"]) for part in parts}) < len(names):
        return names
    numbers = sorted(int(part["number"]) for part in parts)
    is_a_count = numbers == list(range(numbers[0], numbers[0] + len(names)))
    is_an_index = any(part["mark"] == "." or re.match(r"0\d", part["number"]) for part in parts)
    return [part["words"] for part in parts] if is_a_count or is_an_index else names


def imagenet_wnids(names: list[str]) -> dict[int, str]:
    """By place in the list, the ImageNet class of each name that can be told.

    In a list of all of ImageNet's classes in its order, such as OpenAI's, the place tells what a reworded name means.
    """
    if stated := {index: wnid for index, name in enumerate(names) if (wnid := imagenet.wnid_in(name))}:
        return stated
    guess = imagenet.guess_classes(len(names))
    wnids = guess[1] if guess else imagenet.wnids_1k()
    lemmas = [imagenet.lemma(wnid) or wnid for wnid in wnids]
    found = _NameIndex(lemmas, dict(enumerate(lemmas))).options_for_list(names)
    certain = {index: options[0] for index, options in enumerate(found) if len(options) == 1}
    if guess and sum(index in options for index, options in enumerate(found)) >= _IN_PLACE * len(names):
        moved = {index: other for index, other in certain.items() if certain.get(other, other) != other}
        return {index: wnids[moved.get(index, index)] for index in range(len(names))}
    uses = Counter(certain.values())
    return {index: wnids[other] for index, other in certain.items() if uses[other] == 1}


class Outputs:
    def __init__(self, model_names: list[str]) -> None:
        self.are_nameless = all(name == f"LABEL_{index}" for index, name in enumerate(model_names))
        guess = imagenet.guess_classes(len(model_names)) if self.are_nameless else None
        self.assumed = guess[0] if guess else None
        """The ImageNet variant, if the names were assumed from their number."""
        self.names = guess[1] if guess else model_names
        self.are_numbers = all(map(str.isdecimal, self.names))
        self.readable = [imagenet.lemma(name) or name for name in self.names]
        self._by_wnid = {wnid: index for index, wnid in imagenet_wnids(self.names).items()}
        self._lemmas = {index: lemma for wnid, index in self._by_wnid.items() if (lemma := imagenet.lemma(wnid))}
        self._index = _NameIndex(self.names, self._lemmas)

    def __len__(self) -> int:
        return len(self.names)

    def options(self, name: str) -> list[int]:
        """The outputs that one name could mean."""
        wnid = imagenet.wnid_in(name)
        return [self._by_wnid[wnid]] if wnid in self._by_wnid else sorted(self._index.options(name))

    def options_for_list(self, names: list[str]) -> list[list[int]]:
        """The same for a dataset's list of classes, in which the other names may settle a doubt."""
        found = self._index.options_for_list(names)
        if not all(found):
            unfiled = _NameIndex(without_filing(self.names), self._lemmas).options_for_list(without_filing(names))
            found = max(found, unfiled, key=lambda own: sum(map(bool, own)))
        for index, wnid in imagenet_wnids(names).items() if self._by_wnid else ():
            # A bare word is not enough to choose among the meanings of a head with more classes than ImageNet-1k.
            is_telling = imagenet.wnid_in(names[index]) or "," in names[index] or len(names) >= 1000
            if is_telling and wnid in self._by_wnid:
                found[index] = [self._by_wnid[wnid]]
            elif len(names) >= 1000 and len(self) > 1000:
                found[index] = []
        return found

    @property
    def has_wnids(self) -> bool:
        return len(self._by_wnid) >= FULL_LIST_SHARE * len(self)

    def meaning_of_bare_word(self, name: str, output: int) -> str | None:
        """The output's ImageNet lemma, if `name` is one word of it: ImageNet's `plane` is a carpenter's tool."""
        is_imagenets = len(self) >= 1000 or plain(name) != plain(self.names[output])
        return self._lemmas.get(output) if is_imagenets and "," not in name and not imagenet.wnid_in(name) else None

    def alternatives(self, outputs: list[int]) -> str:
        return " or ".join(f"{self.readable[index]!r} (output {index})" for index in outputs)


class _NameIndex:
    """Compares names with the targets' names, and with the synonyms in the targets' ImageNet lemmas.

    Other names are never split at commas: "apple, scab" is no synonym of "apple, healthy".
    """

    def __init__(self, targets: list[str], lemmas: dict[int, str]) -> None:
        self._targets = targets
        self._named: dict[str, set[int]] = defaultdict(set)
        self._synonymous: dict[str, set[int]] = defaultdict(set)
        for index, target in enumerate(targets):
            self._named[plain(target)].add(index)
        for index, lemma in lemmas.items():
            for synonym in [lemma, *lemma.split(",")]:
                self._synonymous[plain(synonym)].add(index)

    def options(self, name: str) -> set[int]:
        alike = self._named[plain(name)]
        return ({index for index in alike if self._targets[index] == name} or alike) | self._synonymous[plain(name)]

    def options_for_list(self, names: list[str]) -> list[list[int]]:
        found = [self.options(name) for name in names]
        certain = {position: min(indices) for position, indices in enumerate(found) if len(indices) == 1}
        taken, uses = set(certain.values()), Counter(names)
        shift, agreeing = next(iter(Counter(index - at for at, index in certain.items()).most_common(1)), (0, 0))
        in_order = agreeing >= FULL_LIST_SHARE * len(self._targets)
        for position, name in enumerate(names):
            if position in certain:
                continue
            # In the full list, its place tells one `crane` from the other, which is often `crane2`.
            if in_order and position + shift in found[position] | self.options(name.rstrip("0123456789")):
                found[position] = {position + shift}
            elif len(left := found[position] - taken) == 1 and uses[name] == 1:
                found[position] = left
        return [sorted(indices) for indices in found]
