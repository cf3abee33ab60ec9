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
class Design:
    """Each class with enough images is a group. The other classes' images make one more, if they are enough."""

    labels: Ints
    """Of the classes that are tested, which are the first groups."""
    group_of: Ints
    """This and the next two are by position in the sample. -1 marks an image that is not used."""
    stranger: Ints
    """A donor from another group."""
    peer: Ints
    """A donor from the image's own group."""
    search: Ints
    test: Ints

    @classmethod
    def of(cls, run: Run) -> Self | None:
        if not run.info.labelled:
            return None
        classes, counts = np.unique(run.labels, return_counts=True)
        labels, rng = classes[counts >= FEWEST_IMAGES], run.generator("shortcuts")
        groups = [np.flatnonzero(run.labels == label) for label in labels]
        groups += [rest] if len(rest := np.flatnonzero(~np.isin(run.labels, labels))) >= FEWEST_IMAGES else []
        if len(groups) < 2:
            return None
        used = sum(map(len, groups))
        groups = [rng.permutation(own)[: _MOST_USES_OF_A_DONOR * (used - len(own))] for own in groups]
        group_of, stranger, peer = np.full((3, len(run)), -1)
        search = [own[: len(own) // _SEARCH_ONE_IN] for own in groups]
        test = [own[len(own) // _SEARCH_ONE_IN :] for own in groups]
        for parts in (search, test):  # No donor crosses from one to the other.
            for group, own in enumerate(parts):
                others = np.delete(np.arange(len(parts)), group)
                group_of[own], peer[own] = group, np.roll(own, 1)
                stranger[own] = np.resize(np.roll(others, -group), len(own))
            recipients = np.concatenate(parts)
            donor_groups = stranger[recipients]
            for group, own in enumerate(parts):
                theirs = recipients[donor_groups == group]
                stranger[theirs] = np.resize(rng.permutation(own), len(theirs))
        return cls(labels, group_of, stranger, peer, np.concatenate(search), np.concatenate(test))

    @property
    def groups(self) -> range:
        return range(self.group_of.max() + 1)

    def search_pairs(self, group: int | None = None) -> list[tuple[int, int]]:
        """Of one group, or of all the classes that are tested."""
        groups = self.group_of[self.search]
        own = self.search[groups < len(self.labels) if group is None else groups == group]
        return list(zip(own.tolist(), self.stranger[own].tolist(), strict=True))

    def swaps(self) -> dict[str, tuple[Ints, Ints, Ints]]:
        """For each kind of swap: its images, their donors, and the group whose frequencies are swapped."""
        own, strangers = self.group_of[self.test], self.group_of[self.stranger[self.test]]
        kinds = {"pattern_replaced": (self.stranger, own), "pattern_added": (self.stranger, strangers)}
        kinds["control"] = self.peer, strangers
        swaps = {}
        for name, (donors, owners) in kinds.items():
            has_a_pattern = owners < len(self.labels)
            swaps[name] = self.test[has_a_pattern], donors[self.test[has_a_pattern]], owners[has_a_pattern]
        return swaps
