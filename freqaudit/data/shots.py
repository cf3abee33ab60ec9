"""Sets a few images of each class aside from the sample, to make a backbone's head from."""

from collections import defaultdict
from dataclasses import dataclass, replace

from freqaudit.base.errors import InputError
from freqaudit.data.sample import drawn_rows, usable_rows
from freqaudit.data.split import Split

DEFAULT_SHOTS = 10


@dataclass(frozen=True)
class Shots:
    most: int
    """For a class."""
    rows: list[int]
    too_small: list[int]
    """The classes that lack the two images that a head and a test of it need."""

    def rows_in(self, split: Split) -> list[int]:
        """Without those of classes that have since been left out."""
        return sorted({*self.rows} & {*usable_rows(split)})

    def apart_from(self, split: Split) -> Split:
        """The split that the sample is drawn from."""
        rows, groups = self.rows, split.groups
        if groups:
            taken = {groups[row] for row in rows}
            rows = [row for row, group in enumerate(groups) if group in taken]
        return replace(split.without_classes(self.too_small), set_aside=frozenset(rows))


def choose_shots(split: Split, most: int, seed: int) -> Shots:
    """Up to half of each class: the images that a growing sample would reach last.

    So they don't depend on the sample's size, and a small sample is the one that any other model gets.
    """
    assert split.classes is not None
    members = defaultdict(list)
    for row in reversed(drawn_rows(split, len(split.ids), seed)):
        members[int(split.classes[row])].append(row)
    too_small = [index for index in split.used_classes if len(members[index]) < 2]
    if len(members) - len(too_small) < 2:
        raise InputError(
            "A backbone's head needs two classes with two images or more each, and the split lacks them. Pass "
            "--no-labels to measure how far the embedding shifts."
        )
    return Shots(most, sorted(row for own in members.values() for row in own[: min(most, len(own) // 2)]), too_small)
