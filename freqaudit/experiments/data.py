"""A dataset's training and validation images, decoded into memory."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import model_validator

from freqaudit.audits.notes import notes_on_decoding
from freqaudit.audits.request import Request
from freqaudit.base import limits
from freqaudit.base.errors import InputError, listing
from freqaudit.contract.experiment import Images, TrainingData
from freqaudit.contract.notes import Note, note
from freqaudit.data.decode import UnreadableImage, decode
from freqaudit.data.sample import Sample, draw_sample, usable_rows
from freqaudit.data.sources.find import open_dataset, open_training_split
from freqaudit.data.split import DataSource, Split
from freqaudit.engine.images.dataset import dataset_record, open_once
from freqaudit.engine.images.scan import Scan, scan
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks
from freqaudit.options import Limit, Options

_LARGEST_DEFAULT_SIDE = 224
_IMAGES_TO_TELL_THE_SIZE = 64
_MOST_HELD_OUT = 0.2
"""The largest share of a dataset's only split that is held out for validation."""


class TrainingRequest(Request):
    """The options of an experiment. Its `split` and `limit` are those of the validation images."""

    train_split: str | None
    train_limit: Any

    @model_validator(mode="after")
    def _check_training(self) -> Self:
        if self.dataset is None:
            raise InputError("Training needs a labelled --dataset.")
        if self.train_limit != "all" and not (isinstance(self.train_limit, int) and self.train_limit >= 2):
            raise InputError(f"--train-limit takes a number of images above 1, or 'all', not {self.train_limit!r}.")
        return self


def read_training_data(request: TrainingRequest, ranks: Ranks, progress: ProgressBar) -> TrainingData:
    """Return the images to train on and to validate with. If there is only one split, some of it is held out."""
    validation_split, training_split, source = open_once(request, ranks, partial(_open_splits, request))
    is_one_split = training_split is validation_split
    validation_limit = _validation_limit(validation_split, request, is_one_split=is_one_split)
    validation_sample = draw_sample(validation_split, validation_limit, request.seed)
    left_for_training = training_split
    if is_one_split:
        left_for_training = training_split.without_rows(validation_sample.rows)

    ranks.once_a_machine(validation_sample.fetch)
    side = request.resolution or _usual_side(validation_sample)
    _check_size(len(validation_sample) + _capped(len(usable_rows(left_for_training)), request.train_limit), side)
    class_names = _class_names(training_split, validation_split)
    read = partial(_read, request=request, source=source, class_names=class_names, side=side, progress=progress)
    validation, validation_scan = read(validation_sample, validation_split)

    training_sample = draw_sample(left_for_training, request.train_limit, request.seed)
    ranks.once_a_machine(training_sample.fetch)
    training, training_scan = read(training_sample, training_split, apart_from=validation_scan)
    _refuse_different_scales(training_scan, validation_scan)

    notes = _notes_on_splits(training_split, validation_split)
    # Within one split, the images that have no label are counted with the training images.
    skipped_in_validation = validation.record.sampled - len(validation) if is_one_split else validation.record.skipped
    skipped = training.record.skipped + skipped_in_validation
    if skipped:
        notes.append(note("skipped in training", images=skipped))
    notes += notes_on_decoding(training_scan)
    return TrainingData(training, validation, class_names, side, [remark.text for remark in notes])


def _refuse_different_scales(training: Scan, validation: Scan) -> None:
    """Refuse images of more than 8 bits, if the two samples gave them different values for black and white."""
    training_ranges = training.sample.conversion.ranges
    for depth, black_and_white in validation.sample.conversion.ranges.items():
        if depth in training_ranges and training_ranges[depth] != black_and_white:
            raise InputError(
                "The training and the validation images hold different ranges of values. Give --pixel-range."
            )


def _notes_on_splits(training: Split, validation: Split) -> list[Note]:
    reasons = dict.fromkeys([training.partial, validation.partial])
    notes = [note("part of a split for training", reason=reason) for reason in reasons if reason]
    if training is validation:
        notes.append(note("held out for validation", split=_name(training)))
    return notes


def _open_splits(request: TrainingRequest, scratch: Path) -> tuple[Split, Split, DataSource]:
    """Return the validation split, the training split and their dataset. The two splits may be the same object."""
    validation, source = open_dataset(request, scratch)
    training = open_training_split(source, request, request.train_split, validation)
    is_one_split = training is validation
    validation = validation.with_chosen_labels(None, request)
    training = validation if is_one_split else training.with_chosen_labels(None, request)
    for split in (validation, training):
        if not split.has_labels:
            raise InputError(f"Training needs labels, and {_name(split)} has none. {split.candidates.absence}")
    return validation, training, replace(source, splits={})


def _name(split: Split) -> str:
    """Return the words for a split in a sentence."""
    return f"the split {listing([split.name])}" if split.name else "the dataset"


def _capped(count: int, limit: Limit) -> int:
    return count if limit == "all" else min(count, limit)


def _validation_limit(split: Split, request: TrainingRequest, *, is_one_split: bool) -> int:
    """Return how many images to validate on, which leaves most of a lone split for training."""
    available = len(usable_rows(split))
    most = int(_MOST_HELD_OUT * available) if is_one_split else available
    if most == 0:
        raise InputError(f"The dataset has {available} labelled images, too few to hold some out for validation.")
    return _capped(most, request.limit)


def _usual_side(sample: Sample) -> int:
    """Return the median shorter side of some of the images, within the limits of a default resolution."""
    sides = []
    for position in range(0, len(sample), math.ceil(len(sample) / _IMAGES_TO_TELL_THE_SIZE)):
        (file,) = sample.stored([position])
        with suppress(UnreadableImage):
            sides.append(min(decode(file).size))
    median = round(float(np.median(sides))) if sides else 0  # If none can be read, the scan will say why.
    return min(max(median, limits.SMALLEST_RESOLUTION), _LARGEST_DEFAULT_SIDE)


def _check_size(images: int, side: int) -> None:
    """Refuse images that would not fit in memory."""
    size = 3 * images * side**2  # A pixel takes a byte for each of its three channels.
    if size > limits.MOST_TRAINING_BYTES:
        raise InputError(
            f"{images:,} images of {side}×{side} pixels take {size / 1e9:,.1f} GB, and the limit is "
            f"{limits.MOST_TRAINING_BYTES / 1e9:g} GB. Lower --train-limit or --resolution."
        )


def _class_names(training: Split, validation: Split) -> list[str]:
    """Return the names of the training split's classes. Refuse a validation class that is not among them.

    The splits' classes are matched by name, since each split of a folder numbers only those that it has.
    """
    names = [training.class_names[index] for index in training.used_classes]
    if len(set(names)) < len(names):
        raise InputError("Two of the dataset's classes have the same name. Rename one.")
    if len(names) < 2:
        raise InputError(f"Training needs two or more classes, and {_name(training)} has {listing(names)} alone.")
    unseen = {validation.class_names[index] for index in validation.used_classes} - set(names)
    if unseen:
        raise InputError(f"The validation classes {listing(sorted(unseen))} are not in {_name(training)}.")
    return names


def _read(
    sample: Sample,
    split: Split,
    *,
    request: Options,
    source: DataSource,
    class_names: list[str],
    side: int,
    progress: ProgressBar,
    apart_from: Scan | None = None,
) -> tuple[Images, Scan]:
    """Return the sample's images as squares in memory, and what reading them found.

    With `apart_from`, only copies of those images are left out: training images may repeat each other.
    """
    pixels = np.empty((len(sample), side, side, 3), np.uint8)
    position_of_row = {row: position for position, row in enumerate(sample.rows)}

    def keep(row: int, image: Image.Image) -> None:
        pixels[position_of_row[row]] = np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))

    this_rank_alone = Ranks(torch.device("cpu"))  # Each rank needs every image.
    with progress.showing("reading images", len(sample)):
        scanned = scan(sample, request, this_rank_alone, keep, progress, apart_from=apart_from)
    rows = scanned.sample.rows
    # Skipped images left gaps in `pixels`. They are closed in place, since a second copy might not fit in memory.
    for position, row in enumerate(rows):
        pixels[position] = pixels[position_of_row[row]]
    channels_first = torch.from_numpy(pixels[: len(rows)]).permute(0, 3, 1, 2)

    assert split.classes is not None
    label_of_name = {name: label for label, name in enumerate(class_names)}
    labels = torch.tensor([label_of_name[split.class_names[index]] for index in split.classes[rows]])
    record = dataset_record(source, split, scanned, (side, side), "name")
    return Images(channels_first, labels, [split.ids[row] for row in rows], record), scanned
