"""Which images are searched, which are tested, and whose faint frequencies each is given."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from freqaudit import Run
from freqaudit.fourier import Ints

FEWEST_IMAGES = 30
_SEARCH_ONE_IN = 3
_MOST_USES_OF_A_DONOR = 3  # Beyond that, more images of a dominant class would only narrow the intervals falsely.


@dataclass(frozen=True)
class Swap:
    """One kind of swap. Each array has an entry for each image that gets it."""

    recipients: Ints
    """The positions of the images that are changed."""
    donors: Ints
    """The positions of the images whose content they get."""
    pattern_groups: Ints
    """The group whose suspected frequencies are swapped."""


@dataclass(frozen=True)
class Design:
    """Each class with enough images is a group. The other classes' images make one more, if they are enough.

    Images are named by their positions in the sample. In arrays by position, -1 marks an image that is not used.
    """

    labels: Ints
    """The labels of the classes that are tested, which are the first groups."""
    group_of: Ints
    """Each image's group, by position."""
    outside_donor: Ints
    """Each image's donor from another group, by position."""
    inside_donor: Ints
    """Each image's donor from its own group, by position."""
    search: Ints
    """The images in which patterns are looked for."""
    test: Ints
    """The images on which they are tested."""

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """Return a random design for the sample, or None if it has no labels or under two groups."""
        if not run.info.labelled:
            return None
        classes, counts = np.unique(run.labels, return_counts=True)
        labels = classes[counts >= FEWEST_IMAGES]
        groups = _groups(run.labels, labels)
        if len(groups) < 2:
            return None

        rng = run.generator("shortcuts")
        groups = _shuffled_and_capped(groups, rng)
        search = [members[: len(members) // _SEARCH_ONE_IN] for members in groups]
        test = [members[len(members) // _SEARCH_ONE_IN :] for members in groups]
        group_of, outside_donor, inside_donor = np.full((3, len(run)), -1)
        for part in (search, test):  # No donor crosses from one to the other.
            outside_donor[np.concatenate(part)] = _outside_donors(part, rng)
            for group, members in enumerate(part):
                group_of[members] = group
                inside_donor[members] = np.roll(members, 1)
        return cls(
            labels=labels,
            group_of=group_of,
            outside_donor=outside_donor,
            inside_donor=inside_donor,
            search=np.concatenate(search),
            test=np.concatenate(test),
        )

    @property
    def groups(self) -> range:
        return range(self.group_of.max() + 1)

    def search_pairs(self, group: int | None = None) -> list[tuple[int, int]]:
        """Return each searched image with its outside donor, for one group or for all the classes that are tested."""
        groups = self.group_of[self.search]
        is_wanted = (groups < len(self.labels)) if group is None else (groups == group)
        images = self.search[is_wanted]
        return list(zip(images.tolist(), self.outside_donor[images].tolist(), strict=True))

    def swaps(self) -> dict[str, Swap]:
        """Return the three swaps of the tested images, by the columns that hold their predictions.

        - `pattern_replaced`: at its own class's suspected frequencies, an image gets its outside donor's content.
        - `pattern_added`: at the suspected frequencies of its outside donor's class, it gets that donor's content.
        - `control`: at those same frequencies, it gets its inside donor's content. This shows what any swap costs.
        """
        groups = self.group_of[self.test]
        donors_groups = self.group_of[self.outside_donor[self.test]]
        return {
            "pattern_replaced": self._swap(self.outside_donor, pattern_groups=groups),
            "pattern_added": self._swap(self.outside_donor, pattern_groups=donors_groups),
            "control": self._swap(self.inside_donor, pattern_groups=donors_groups),
        }

    def _swap(self, donor_of: Ints, pattern_groups: Ints) -> Swap:
        has_a_pattern = pattern_groups < len(self.labels)  # The group of small classes has none.
        recipients = self.test[has_a_pattern]
        return Swap(recipients, donors=donor_of[recipients], pattern_groups=pattern_groups[has_a_pattern])


def _groups(label_of: Ints, tested_labels: Ints) -> list[Ints]:
    """Return the images of each tested class, and then all the others if they are enough."""
    groups: list[Ints] = [np.flatnonzero(label_of == label) for label in tested_labels]
    others = np.flatnonzero(~np.isin(label_of, tested_labels))
    if len(others) >= FEWEST_IMAGES:
        groups.append(others)
    return groups


def _shuffled_and_capped(groups: list[Ints], rng: np.random.Generator) -> list[Ints]:
    """Return each group in a random order, cut to as many images as the other groups can be donors for."""
    total = sum(len(members) for members in groups)
    return [rng.permutation(members)[: _MOST_USES_OF_A_DONOR * (total - len(members))] for members in groups]


def _outside_donors(groups: list[Ints], rng: np.random.Generator) -> Ints:
    """Return a donor from another group for each image of `groups`, in their order.

    A group's images take the other groups in turn, and each group gives its images in turn, in a random order.
    """
    turns = []  # For each group, it lists the group that each of its images takes a donor from.
    for group, members in enumerate(groups):
        other_groups = np.delete(np.arange(len(groups)), group)
        turns.append(np.resize(np.roll(other_groups, -group), len(members)))
    donor_groups = np.concatenate(turns)

    donors = np.empty_like(donor_groups)
    for group, members in enumerate(groups):
        takes_from_group = donor_groups == group
        donors[takes_from_group] = np.resize(rng.permutation(members), takes_from_group.sum())
    return donors
