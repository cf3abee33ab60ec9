"""Finds a class among a model's outputs by its name, a synonym or its wnid."""

import re
import unicodedata
from collections import Counter, defaultdict

from freqaudit.data.labels import imagenet

FULL_LIST_SHARE = 0.9
"""A list that has this share of another's classes is taken for the whole of it."""

_LEAST_IN_POSITION = 0.6  # The share of names that must stand where ImageNet has them, for a list to be in its order.
# A number, a mark and words, such as `001.Black_footed_Albatross`, `3_cat` or `12-3d printer`.
_NUMBERED = re.compile(r"(?P<number>\d+)(?P<mark>[._-])\s*(?P<words>[^\W\d_].*|\d+[^\W\d_].*)")
# The `/a/` of `/a/airfield`.
_LETTER_FOLDER = re.compile(r"^/?[a-z]/")
# The start of a number that is padded with zeros, such as `007`.
_PADDED_NUMBER = re.compile(r"0\d")


def plain(name: str) -> str:
    """Return the name in lower case with single spaces, so that `Great_Dane` and `great-dane` are equal."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(folded.replace("_", " ").replace("-", " ").split())


def without_filing(names: list[str]) -> list[str]:
    """Return the names without what only orders them, such as CUB's `001.` and the `/a/` of Places.

    `20_mph` and `30_mph` stay whole, since their numbers are what tells them apart.
    """
    if all(map(_LETTER_FOLDER.match, names)):
        return [_LETTER_FOLDER.sub("", name).replace("/", " ") for name in names]
    matches = [match for match in map(_NUMBERED.fullmatch, names) if match]
    # The numbers stay if some name has none, or if two names would be alike without them.
    if len({plain(match["words"]) for match in matches}) < len(names):
        return names
    numbers = sorted(int(match["number"]) for match in matches)
    are_consecutive = numbers == list(range(numbers[0], numbers[0] + len(names)))
    look_like_indices = any(match["mark"] == "." or _PADDED_NUMBER.match(match["number"]) for match in matches)
    if are_consecutive or look_like_indices:
        return [match["words"] for match in matches]
    return names


def imagenet_wnids(names: list[str]) -> dict[int, str]:
    """Return a dict from a name's position in the list to its wnid, for each name whose wnid can be worked out.

    If any names start with a wnid, only those are returned. Otherwise the names are compared with ImageNet's lemmas.
    If they prove to be all of ImageNet's classes in its order, as OpenAI's are, even a reworded name gets the wnid of
    its position.
    """
    stated = {position: wnid for position, wnid in enumerate(map(imagenet.wnid_in, names)) if wnid}
    if stated:
        return stated
    variant = imagenet.variant_with(len(names))
    wnids = variant.wnids if variant else imagenet.wnids_1k()
    lemmas = [imagenet.lemma(wnid) or wnid for wnid in wnids]
    possible_classes = _NameIndex(lemmas, dict(enumerate(lemmas))).targets_for_each(names)
    certain = {position: classes[0] for position, classes in enumerate(possible_classes) if len(classes) == 1}

    in_position = sum(position in classes for position, classes in enumerate(possible_classes))
    if variant and in_position >= _LEAST_IN_POSITION * len(names):
        wnid_by_position = dict(enumerate(wnids))
        for position, named in certain.items():
            # The name here means the class `named`, which belongs at the position `named`. It is believed over its
            # own position only if a different class's name surely stands there, as when two have been swapped.
            if certain.get(named, named) != named:
                wnid_by_position[position] = wnids[named]
        return wnid_by_position
    times_named = Counter(certain.values())
    return {position: wnids[named] for position, named in certain.items() if times_named[named] == 1}


class Outputs:
    """A model's outputs, by every name that a dataset or a label map may give them."""

    def __init__(self, model_names: list[str]) -> None:
        self.are_nameless = all(name == f"LABEL_{output}" for output, name in enumerate(model_names))
        """Whether the model has only the placeholders that transformers gives it."""
        variant = imagenet.variant_with(len(model_names)) if self.are_nameless else None
        self.assumed = variant.name if variant else None
        """The ImageNet variant, if the names were assumed from their number."""
        self.names = variant.wnids if variant else model_names
        self.are_numbers = all(map(str.isdecimal, self.names))
        """Whether the names are themselves numbers, as for digits, so that a number is a name and no index."""
        self.readable = [imagenet.lemma(name) or name for name in self.names]
        """The names, with words in place of wnids."""
        self._output_by_wnid = {wnid: output for output, wnid in imagenet_wnids(self.names).items()}
        self._lemma_by_output: dict[int, str] = {}
        for wnid, output in self._output_by_wnid.items():
            lemma = imagenet.lemma(wnid)
            if lemma:
                self._lemma_by_output[output] = lemma
        self._index = _NameIndex(self.names, self._lemma_by_output)

    def __len__(self) -> int:
        return len(self.names)

    @property
    def has_wnids(self) -> bool:
        """Return whether nearly all of the outputs are known to be ImageNet's classes."""
        return len(self._output_by_wnid) >= FULL_LIST_SHARE * len(self)

    def outputs_for(self, name: str) -> list[int]:
        """Return the outputs that one name could mean."""
        wnid = imagenet.wnid_in(name)
        if wnid in self._output_by_wnid:
            return [self._output_by_wnid[wnid]]
        return sorted(self._index.targets_for(name))

    def outputs_for_each(self, names: list[str]) -> list[list[int]]:
        """Return the outputs that each of a dataset's classes could mean. The other names may settle a doubt."""
        outputs = self._outputs_by_words(names)
        if not self._output_by_wnid:
            return outputs
        is_long_list = len(names) >= imagenet.CLASSES_1K
        for position, wnid in imagenet_wnids(names).items():
            # A bare word is not enough to choose among the meanings of a head with more classes than ImageNet-1k.
            is_wnid_sure = imagenet.wnid_in(names[position]) or "," in names[position] or is_long_list
            if is_wnid_sure and wnid in self._output_by_wnid:
                outputs[position] = [self._output_by_wnid[wnid]]
            elif is_long_list and len(self) > imagenet.CLASSES_1K:
                # The model lacks this class, so an output that shares a word with it has another meaning.
                outputs[position] = []
        return outputs

    def meaning_of_bare_word(self, name: str, output: int) -> str | None:
        """Return the ImageNet lemma of the output that `name` matched, or None if the match leaves no doubt.

        A bare word, which is a name with no comma and no wnid, may mean something else to the dataset: ImageNet's
        `plane` is a carpenter's tool. An output that has no lemma also gives None.
        """
        if "," in name or imagenet.wnid_in(name):
            return None
        if len(self) < imagenet.CLASSES_1K and plain(name) == plain(self.names[output]):
            return None  # A smaller model that has this very name need not mean ImageNet's class by it.
        return self._lemma_by_output.get(output)

    def alternatives(self, outputs: list[int]) -> str:
        """Return words such as "'crane' (output 134) or 'crane' (output 517)"."""
        return " or ".join(f"{self.readable[output]!r} (output {output})" for output in outputs)

    def _outputs_by_words(self, names: list[str]) -> list[list[int]]:
        """Return the outputs that each name could mean, by its words alone.

        If more names match once both sides lose prefixes such as `001.` or `/a/`, those matches are returned.
        """
        as_written = self._index.targets_for_each(names)
        if all(as_written):
            return as_written
        unfiled_index = _NameIndex(without_filing(self.names), self._lemma_by_output)
        unfiled = unfiled_index.targets_for_each(without_filing(names))
        return unfiled if sum(map(bool, unfiled)) > sum(map(bool, as_written)) else as_written


class _NameIndex:
    """Compares names with the targets' names, and with the synonyms in the targets' ImageNet lemmas.

    Other names are never split at commas: "apple, scab" is no synonym of "apple, healthy".
    """

    def __init__(self, target_names: list[str], lemma_by_target: dict[int, str]) -> None:
        self._target_names = target_names
        self._by_name: dict[str, set[int]] = defaultdict(set)
        self._by_synonym: dict[str, set[int]] = defaultdict(set)
        for target, name in enumerate(target_names):
            self._by_name[plain(name)].add(target)
        for target, lemma in lemma_by_target.items():
            for synonym in [lemma, *lemma.split(",")]:
                self._by_synonym[plain(synonym)].add(target)

    def targets_for(self, name: str) -> set[int]:
        """Return the targets that have this name or synonym. An exact spelling is preferred to a like one."""
        alike = self._by_name[plain(name)]
        exact = {target for target in alike if self._target_names[target] == name}
        named = exact if exact else alike
        return named | self._by_synonym[plain(name)]

    def targets_for_each(self, names: list[str]) -> list[list[int]]:
        """Return the targets that each name could mean. Its position, or what the others took, may settle a doubt."""
        possible = [self.targets_for(name) for name in names]
        certain = {position: min(targets) for position, targets in enumerate(possible) if len(targets) == 1}
        taken = set(certain.values())
        times_listed = Counter(names)
        offset = self._offset_of_full_list(certain)
        for position, name in enumerate(names):
            if position in certain:
                continue
            if offset is not None:
                # In the full list, its position tells one `crane` from the other, which is often `crane2`.
                without_number = self.targets_for(name.rstrip("0123456789"))
                if position + offset in possible[position] | without_number:
                    possible[position] = {position + offset}
                    continue
            not_taken = possible[position] - taken
            if len(not_taken) == 1 and times_listed[name] == 1:
                possible[position] = not_taken
        return [sorted(targets) for targets in possible]

    def _offset_of_full_list(self, target_by_position: dict[int, int]) -> int | None:
        """Return the number to add to a name's position to get its target, or None if no one number does that.

        It must hold for nearly all the targets, which shows that the names list them in order.
        """
        offsets = Counter(target - position for position, target in target_by_position.items())
        offset, agreeing = offsets.most_common(1)[0] if offsets else (0, 0)
        return offset if agreeing >= FULL_LIST_SHARE * len(self._target_names) else None
