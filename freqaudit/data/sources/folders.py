"""Folders of image files: which are splits, and which wrap the rest.

The `imagefolder` builder guesses splits from file and class names, and silently drops what does not fit
(`dog/test_1.png`, a class `bullet_train`), so the layout is worked out here.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from functools import partial
from itertools import takewhile

from freqaudit.data.label_tables.search import Files, LabelTables
from freqaudit.data.listing import Contents, Folder, contents_of, folder_of
from freqaudit.data.sources.folder_labels import Places, read_images
from freqaudit.data.split import Splits, StoredSplit
from freqaudit.data.split_names import SPLIT_WORDS, names_of_splits
from freqaudit.options import Options


def folder_splits(
    folder: Folder,
    request: Options,
    contents: Contents | None = None,
    beside: Files | None = None,
    name: str | None = None,
) -> Splits:
    """Its splits by name, or under `name` if it is not divided. `beside` are tables that lie beside its archive."""
    contents = contents or contents_of(folder)
    if not contents.images:
        return {}
    counts, others = Counter(map(folder_of, contents.images)), Counter(map(folder_of, contents.others))
    places = _unwrapped({path: tuple(filter(None, path.split("/"))) for path in counts | others}, counts)
    split_of: dict[str, str | None] = dict.fromkeys(places, name)
    if (level := _level_of_splits(places, counts)) is not None:
        names = {places[path][level] for path in counts if places[path][level:]}
        split_of = {path: place[level] for path, place in places.items() if place[level:] and place[level] in names}
        places = {path: places[path][:level] + places[path][level + 1 :] for path in split_of}
    files = dict(beside or {}) | {table: partial(folder.fetched, table) for table in contents.label_tables}
    tables = LabelTables(files, contents.images, split_of.get, request)
    images: dict[str | None, list[str]] = defaultdict(list)
    for image in contents.images:
        if (path := folder_of(image)) in split_of:
            images[split_of[path]].append(image)
    by_split = {split: {path: places[path] for path in places if split_of[path] == split} for split in images}
    if level is not None:
        by_split = {split: _inside_its_twin(own, str(split), counts) for split, own in by_split.items()}
    elif name is None and files and (by_table := tables.splits()):
        images, by_split = by_table, dict.fromkeys(by_table, places)
    every_class = sorted({own[path][0] for own in by_split.values() for path in own if own[path] and path in counts})
    read = partial(read_images, folder, tables, request, every_class)
    return {
        split: StoredSplit(partial(read, split, images[split], own, sum(others[path] for path in own)))
        for split, own in sorted(by_split.items())
    }


def _unwrapped(places: Places, with_images: Collection[str]) -> Places:
    """Without such as `data` in `data/train/cat/a.png`: alone at its level, and neither a split nor a class."""
    while True:
        nested = {place for path, place in places.items() if place and path in with_images}
        tops, below = {place[0] for place in nested}, {place[1] for place in nested if place[1:]}
        is_split = len(tops) == 1 and min(tops).lower() in SPLIT_WORDS
        shared = [parts[0] for parts in takewhile(lambda parts: len(set(parts)) == 1, zip(*nested, strict=False))]
        branches = len({place[len(shared)] for place in nested if place[len(shared) :]}) > 1
        wraps = branches or any(part.lower() in SPLIT_WORDS for part in shared[1:]) or below == tops
        if len(tops) != 1 or is_split or not wraps:
            return places
        places = {path: place[1:] if place[:1] == (min(tops),) else () for path, place in places.items()}


def _level_of_splits(places: Places, images: Mapping[str, int]) -> int | None:
    """0 for `split/class`, 1 for `class/split`, and None if no level of folders names splits."""
    counts = [(places[path], count) for path, count in images.items() if places[path]]
    tops = {place[0] for place, _ in counts}
    splits = names_of_splits(tops)
    # `train` beside `car` and `bus` is a class, unless most of its images are in classes of its own.
    nesting = sum(count if place[1:] else -count for place, count in counts if place[0] in splits)
    if splits and (splits == tops or len(splits) > 1 or nesting > 0):
        return 0
    below = {place[1] if place[1:] else "" for place, _ in counts}
    return 1 if len(below) > 1 and names_of_splits(below) == below else None


def _inside_its_twin(places: Places, split: str, with_images: Collection[str]) -> Places:
    """Archives often unpack as `test/test/cat`, or `test/images/cat`."""
    if all("".join(place[:1]).lower() == split.lower() for path, place in places.items() if path in with_images):
        places = {path: place[1:] for path, place in places.items()}
    return _unwrapped(places, with_images)
