"""Refuses a dataset that seems to hold training images, where nothing that was read says which they are.

An audit of them all would mix seen images with unseen ones, and overstate the accuracy.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from freqaudit.base.errors import InputError, listing
from freqaudit.data.labels.labelling import UNLABELLED, Labelling
from freqaudit.data.listing import folder_of, name_of
from freqaudit.data.split_names import ALL_IMAGES, use_of, words_of

_DIVIDING_WORDS = {"train", "training", "trainval", "test", "testing", "val", "split", "splits", "partition", "folds"}
_WORDS_OF_A_LOG = {"log", "logs", "history", "loss", "args", "config", "state"}
# The start of a name such as `train_001.png` or `Training7.jpg`.
_TRAINING_FILE = re.compile(r"train(ing)?[_ -]?\d", re.IGNORECASE)
_OR_EVERY_IMAGE = f"Or pass --split {ALL_IMAGES} to audit every image."


def named_for_splits(names: Iterable[str]) -> list[str]:
    """Return those files or arrays whose names speak of splits, such as `train_test_split.txt` or `test_idx`."""
    dividing = []
    for name in names:
        words = set(words_of(name_of(name)))
        if words & _DIVIDING_WORDS and not words & _WORDS_OF_A_LOG:
            dividing.append(name)
    return dividing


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
    """Refuse an undivided dataset if some folders or files are named for training, and others are not.

    A name such as `bullet_train` does not count if all its images are of one class, since it is then the class's.
    """
    training_name_of_folder = cache(_training_name_in)
    classes_by_training_name: dict[str, set[int]] = defaultdict(set)
    first_image_by_training_name: dict[str | None, str] = {}
    for image, label in zip(map(str, ids), labelling.classes.tolist(), strict=True):
        if label == UNLABELLED:
            continue
        training_name = training_name_of_folder(folder_of(image))
        if training_name is None and _TRAINING_FILE.match(name_of(image)):
            training_name = "train"
        first_image_by_training_name.setdefault(training_name, image)
        if training_name is not None:
            classes_by_training_name[training_name].add(label)

    other_image = first_image_by_training_name.get(None)  # The key None is for images not named for training.
    if other_image is None:
        return
    for training_name, classes in classes_by_training_name.items():
        if len(classes) > 1:
            training_image = first_image_by_training_name[training_name]
            raise InputError(
                f"Some images are named for training, such as {listing([training_image])}, and others are not, such "
                f"as {listing([other_image])}. Put the held-out ones in a folder `test`, or name theirs with "
                f"--dataset. {_OR_EVERY_IMAGE}"
            )


def _training_name_in(folder: str) -> str | None:
    """Return the first part of the path that is named for training, such as `seg_train`."""
    return next((part for part in folder.split("/") if use_of(part) == "train"), None)
