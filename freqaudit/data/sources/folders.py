"""Folders of image files: which are splits, and which only wrap the rest.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the layout is worked out here.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from freqaudit.data.labels.in_folders import Place
from freqaudit.data.listing import Contents, folder_of
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits, use_of

Places = dict[str, Place]
"""For each folder, the parts of its path that are not yet known to be a wrapper or a split."""


@dataclass(frozen=True)
class FolderLayout:
    """How a dataset's folders divide its images into splits, and which of them could be classes."""

    split_of: dict[str, str | None]
    """The split of each folder. One that lies outside all the splits' folders is left out."""
    places: Places
    """For each folder in `split_of`, the parts of its path that could be classes."""


def folder_layout(contents: Contents, name: str | None) -> FolderLayout:
    """Return how the folders divide the images. If they don't, all are in one split called `name`."""
    image_counts = Counter(map(folder_of, contents.images))
    folders = {*image_counts, *map(folder_of, contents.others)}
    whole_paths = {folder: tuple(filter(None, folder.split("/"))) for folder in folders}
    places = _without_wrappers(whole_paths, with_images=image_counts)
    level = _level_of_splits(places, image_counts)
    if level is None:
        return FolderLayout(split_of=dict.fromkeys(places, name), places=places)

    layout = FolderLayout(split_of={}, places={})
    splits = {places[folder][level] for folder in image_counts if len(places[folder]) > level}
    for split in splits:
        places_in_split = {
            folder: place[:level] + place[level + 1 :]
            for folder, place in places.items()
            if len(place) > level and place[level] == split
        }
        layout.split_of.update(dict.fromkeys(places_in_split, split))
        layout.places.update(_without_wrappers_in_split(places_in_split, split, with_images=image_counts))
    return layout


def _without_wrappers(places: Places, with_images: Collection[str]) -> Places:
    """Return the places without folders such as `data` in `data/train/cat/a.png`, which are no split and no class."""
    while True:
        wrapper = _wrapper({place for folder, place in places.items() if place and folder in with_images})
        if wrapper is None:
            return places
        places = {folder: place[1:] if place[:1] == (wrapper,) else () for folder, place in places.items()}


def _wrapper(places: set[Place]) -> str | None:
    """Return the name of the top folder if it only wraps the others, or else None.

    A wrapper is the only top folder, and is not named as a split. Somewhere below it the paths branch or a split is
    named, or else it holds just a folder of its own name, as in `cats/cats`.
    """
    top_folders = {place[0] for place in places}
    if len(top_folders) != 1:
        return None
    (top,) = top_folders
    if top.lower() in SPLIT_WORDS:
        return None
    shared = _shared_start(places)
    holds_several = len(_names_at(len(shared), places)) > 1
    holds_a_split = any(part.lower() in SPLIT_WORDS for part in shared[1:])
    holds_its_namesake = _names_at(1, places) == {top}
    return top if holds_several or holds_a_split or holds_its_namesake else None


def _shared_start(places: set[Place]) -> list[str]:
    """Return the folders that every one of these paths starts with."""
    shared = []
    for names in zip(*places, strict=False):
        if len(set(names)) > 1:
            break
        shared.append(names[0])
    return shared


def _names_at(level: int, places: set[Place]) -> set[str]:
    """Return the names of the folders at this level, counted from 0."""
    return {place[level] for place in places if len(place) > level}


def _level_of_splits(places: Places, image_counts: Mapping[str, int]) -> int | None:
    """Return 0 for `split/class`, 1 for `class/split` and so on, or None if no level of folders names splits."""
    count_by_place: Counter[Place] = Counter()
    for folder, count in image_counts.items():
        if places[folder]:
            count_by_place[places[folder]] += count
    with_images = set(count_by_place)
    if _are_top_folders_splits(count_by_place) or _are_splits_of_the_same_classes(with_images):
        return 0
    for level in range(1, max(map(len, with_images), default=0)):
        count_this_deep = sum(count for place, count in count_by_place.items() if len(place) > level)
        has_most_images = 2 * count_this_deep > sum(image_counts.values())
        if has_most_images and len(names_of_splits(_names_at(level, with_images))) > 1:
            return level
    return None


def _are_top_folders_splits(count_by_place: Mapping[Place, int]) -> bool:
    """Return whether the top folders are splits, by their names."""
    top_folders = {place[0] for place in count_by_place}
    splits = names_of_splits(top_folders)
    if not splits:
        return False
    if splits == top_folders or len(splits) > 1:
        return True
    # `train` beside `car` and `bus` is a class, unless most of its images are in classes of its own.
    nested = sum(count for place, count in count_by_place.items() if place[0] in splits and len(place) > 1)
    loose = sum(count for place, count in count_by_place.items() if place[0] in splits and len(place) == 1)
    return nested > loose


def _are_splits_of_the_same_classes(places: set[Place]) -> bool:
    """Return whether the top folders are such as `train_data` and `test_images`, with the same classes within."""
    if not all(use_of(place[0]) and len(place) > 1 for place in places):
        return False
    in_training = {place[1] for place in places if use_of(place[0]) == "train"}
    held_out = {place[1] for place in places if use_of(place[0]) != "train"}
    return len(in_training & held_out) > 1


def _without_wrappers_in_split(places: Places, split: str, with_images: Collection[str]) -> Places:
    """Return a split's places without what archives add: they often unpack as `test/test/cat`, or `test/images/cat`."""
    top_folders = {place[0].lower() if place else "" for folder, place in places.items() if folder in with_images}
    if top_folders == {split.lower()}:
        places = {folder: place[1:] for folder, place in places.items()}
    return _without_wrappers(places, with_images)
