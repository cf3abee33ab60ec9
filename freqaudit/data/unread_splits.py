"""Refuses a dataset that seems to hold training images, where nothing that was read says which they are.

An audit of them all would mix seen images with unseen ones, and overstate the accuracy.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.labelling import UNLABELLED, Labelling
from freqaudit.data.listing import folder_of
from freqaudit.data.split_names import ALL_IMAGES, use_of, words_of

_DIVIDING_WORDS = {"train", "training", "trainval", "test", "testing", "val", "split", "splits", "partition", "folds"}
_WORDS_OF_A_LOG = {"log", "logs", "history", "loss", "args", "config", "state"}
_TRAINING_FILE = re.compile(r"train(ing)?[_ -]?\d", re.IGNORECASE)
_OR_EVERY_IMAGE = f"Or pass --split {ALL_IMAGES} to audit every image."


def named_for_splits(names: Iterable[str]) -> list[str]:
    """Return those files or arrays whose names speak of splits, such as `train_test_split.txt` or `test_idx`."""
    found = []
    for name in names:
        words = set(words_of(name.rpartition("/")[2]))
        if words & _DIVIDING_WORDS and not words & _WORDS_OF_A_LOG:
            found.append(name)
    return found


def refuse_unread_splits(names: Sequence[str], *, are_files: bool) -> None:
    """Refuse an undivided dataset if it has files or arrays that might divide it."""
    if not names:
        return
    if are_files:
        advice = "Name a table with --labels FILE: a list of the held-out images, or one with a column `split`."
    else:
        advice = "Save the held-out ones as the arrays test_images and test_labels."
    raise InputError(
        f"{listing(names, 3)} may say which images are for training, but no split was read from there. {advice} "
        f"{_OR_EVERY_IMAGE}"
    )


def refuse_hidden_training_images(ids: Sequence[int | str], labelling: Labelling) -> None:
    """Refuse an undivided dataset if some folders or files are named for training, and that name is no class's."""
    classes_by_name: dict[str, set[int]] = defaultdict(set)
    names_in_folders: dict[str, str | None] = {}
    examples: dict[str | None, str] = {}
    for image, label in zip(map(str, ids), labelling.classes.tolist(), strict=True):
        if label == UNLABELLED:
            continue
        folder = folder_of(image)
        if folder not in names_in_folders:
            names_in_folders[folder] = next((part for part in folder.split("/") if use_of(part) == "train"), None)
        name = names_in_folders[folder]
        if name is None and _TRAINING_FILE.match(image.rpartition("/")[2]):
            name = "train"
        examples.setdefault(name, image)
        if name is not None:
            classes_by_name[name].add(label)

    for name, classes in classes_by_name.items():
        if len(classes) > 1 and None in examples:
            raise InputError(
                f"Some images are named for training, such as {listing([examples[name]])}, and others are not, such "
                f"as {listing([examples[None]])}. Put the held-out ones in a folder `test`, or name theirs with "
                f"--dataset. {_OR_EVERY_IMAGE}"
            )
