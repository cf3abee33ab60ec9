"""Sets a few images of each class aside from the sample, to make a backbone's head from."""

from collections import defaultdict
from dataclasses import dataclass, replace

from freqaudit.base.errors import InputError
from freqaudit.data.sample import drawn_rows, usable_rows
from freqaudit.data.split import Split

DEFAULT_SHOTS = 10


@dataclass(frozen=True)
class Shots:
    """The images that a backbone's head is made from."""

    most: int
    """The most images that one class gives."""
    rows: list[int]
    """The images' rows in the split."""
    too_small: list[int]
    """The classes that lack the two images that a head and a test of it need."""

    def rows_in(self, split: Split) -> list[int]:
        """Return the shots' rows, without those of classes that the split has since left out."""
        return sorted(set(self.rows) & set(usable_rows(split)))

    def apart_from(self, split: Split) -> Split:
        """Return the split to draw the sample from: without the shots, their groups and the classes too small."""
        set_aside = self.rows
        if split.groups:
            groups_of_shots = {split.groups[row] for row in self.rows}
            set_aside = [row for row, group in enumerate(split.groups) if group in groups_of_shots]
        return replace(split.without_classes(self.too_small), set_aside=frozenset(set_aside))


def choose_shots(split: Split, most: int, seed: int) -> Shots:
    """Return the shots: half of each class's images, rounded down, but no more than `most` of them.

    They are the images that a growing sample would reach last. So they don't depend on the sample's size, and setting
    them aside leaves a small sample the same as the one that a model without shots gets.
    """
    assert split.classes is not None
    rows_by_class = defaultdict(list)
    for row in reversed(drawn_rows(split, len(split.ids), seed)):
        rows_by_class[int(split.classes[row])].append(row)
    too_small = [index for index in split.used_classes if len(rows_by_class[index]) < 2]
    if len(rows_by_class) - len(too_small) < 2:
        raise InputError(
            "A backbone's head needs two classes with two images or more each, and the split lacks them. Pass "
            "--no-labels to measure how far the embedding shifts."
        )
    shot_rows = []
    for rows in rows_by_class.values():
        count = min(most, len(rows) // 2)
        shot_rows += rows[:count]
    return Shots(most=most, rows=sorted(shot_rows), too_small=too_small)
