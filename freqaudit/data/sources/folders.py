"""Folders of image files: which are splits, and which only wrap the rest.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the layout is worked out here.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

from freqaudit.data.labels.in_folders import Place
from freqaudit.data.listing import Contents, folder_of
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits, use_of

Places = dict[str, Place]
"""For each folder, those on its path that are not yet accounted for."""


@dataclass(frozen=True)
class FolderLayout:
    split_of: dict[str, str | None]
    """The split of each folder. One that lies outside all the splits' folders is left out."""
    places: Places
    """The same folders, with those on their paths that could be classes."""


def folder_layout(contents: Contents, name: str | None) -> FolderLayout:
    """Return how the folders divide the images. If they don't, all are in one split called `name`."""
    counts = Counter(map(folder_of, contents.images))
    folders = {*counts, *map(folder_of, contents.others)}
    places = _unwrapped({folder: tuple(filter(None, folder.split("/"))) for folder in folders}, counts)
    level = _level_of_splits(places, counts)
    if level is None:
        return FolderLayout(dict.fromkeys(places, name), places)
    layout = FolderLayout({}, {})
    for split in {places[folder][level] for folder in counts if len(places[folder]) > level}:
        within = {
            folder: place[:level] + place[level + 1 :]
            for folder, place in places.items()
            if place[level : level + 1] == (split,)
        }
        layout.split_of.update(dict.fromkeys(within, split))
        layout.places.update(_inside_its_twin(within, split, counts))
    return layout


def _unwrapped(places: Places, with_images: Collection[str]) -> Places:
    """Return the places without folders such as `data` in `data/train/cat/a.png`, which are no split and no class."""
    while True:
        wrapper = _wrapper({place for folder, place in places.items() if place and folder in with_images})
        if wrapper is None:
            return places
        places = {folder: place[1:] if place[:1] == (wrapper,) else () for folder, place in places.items()}


def _wrapper(places: set[Place]) -> str | None:
    """Return the top folder, if it is alone at its level and holds a split, several folders or its own namesake."""
    tops = {place[0] for place in places}
    if len(tops) != 1 or min(tops).lower() in SPLIT_WORDS:
        return None
    shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*places, strict=False))]
    branches = len({place[len(shared)] for place in places if len(place) > len(shared)}) > 1
    holds_a_split = any(part.lower() in SPLIT_WORDS for part in shared[1:])
    holds_its_namesake = {place[1] for place in places if len(place) > 1} == tops
    return min(tops) if branches or holds_a_split or holds_its_namesake else None


def _level_of_splits(places: Places, images: Mapping[str, int]) -> int | None:
    """Return 0 for `split/class`, 1 for `class/split` and so on, or None if no level of folders names splits."""
    counts = [(places[folder], count) for folder, count in images.items() if places[folder]]
    tops = {place[0] for place, _ in counts}
    splits = names_of_splits(tops)
    # `train` beside `car` and `bus` is a class, unless most of its images are in classes of its own.
    nested = sum(count for place, count in counts if place[0] in splits and len(place) > 1)
    loose = sum(count for place, count in counts if place[0] in splits and len(place) == 1)
    if splits and (splits == tops or len(splits) > 1 or nested > loose):
        return 0
    if _are_splits_of_the_same_classes({place for place, _ in counts}):
        return 0
    for level in range(1, max((len(place) for place, _ in counts), default=0)):
        names = {place[level] for place, _ in counts if len(place) > level}
        has_most_images = 2 * sum(count for place, count in counts if len(place) > level) > sum(images.values())
        if has_most_images and len(names_of_splits(names)) > 1:
            return level
    return None


def _are_splits_of_the_same_classes(places: set[Place]) -> bool:
    """Return whether the top folders are such as `train_data` and `test_images`, with the same classes within."""
    if not all(use_of(place[0]) and len(place) > 1 for place in places):
        return False
    in_training = {place[1] for place in places if use_of(place[0]) == "train"}
    held_out = {place[1] for place in places if use_of(place[0]) != "train"}
    return len(in_training & held_out) > 1


def _inside_its_twin(places: Places, split: str, with_images: Collection[str]) -> Places:
    """Return a split's places without what archives add: they often unpack as `test/test/cat`, or `test/images/cat`."""
    tops = {place[0].lower() if place else "" for folder, place in places.items() if folder in with_images}
    if tops == {split.lower()}:
        places = {folder: place[1:] for folder, place in places.items()}
    return _unwrapped(places, with_images)
