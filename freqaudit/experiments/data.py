"""A dataset's training and validation images, decoded into memory."""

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


class TrainingRequest(Request):
    """Its `split` and `limit` are those of the validation images."""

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
    validation, training, source = open_once(request, ranks, partial(_open_splits, request))
    is_shared = training is validation
    held_out = draw_sample(validation, _validation_limit(validation, request, is_shared=is_shared), request.seed)
    pool = training.without_rows(held_out.rows) if is_shared else training
    ranks.once_a_machine(held_out.fetch)
    side = request.resolution or _usual_side(held_out)
    _check_size(len(held_out) + _capped(len(usable_rows(pool)), request.train_limit), side)
    names = _class_names(training, validation)
    read = partial(_read, request=request, source=source, names=names, side=side, progress=progress)
    checked, scanned = read(held_out, validation)
    drawn = draw_sample(pool, request.train_limit, request.seed)
    ranks.once_a_machine(drawn.fetch)
    trained, also_scanned = read(drawn, training, validation=scanned)
    ranges = [own.sample.conversion.ranges for own in (scanned, also_scanned)]
    if any(ranges[1].get(depth, values) != values for depth, values in ranges[0].items()):
        raise InputError("The training and the validation images hold different ranges of values. Give --pixel-range.")

    notes = [f"{reason}." for reason in dict.fromkeys([training.partial, validation.partial]) if reason]
    if is_shared:
        notes.append(f"The validation images were held out of {_name(training)}, and the networks never saw them.")
    skipped_in_validation = checked.record.sampled - len(checked) if is_shared else checked.record.skipped
    if skipped := trained.record.skipped + skipped_in_validation:
        notes.append(f"Images skipped, as unlabelled, unreadable or copies of validation images: {skipped:,}.")
    notes += [note.text for note in notes_on_decoding(also_scanned)]
    return TrainingData(trained, checked, names, side, notes)


def _open_splits(request: TrainingRequest, scratch: Path) -> tuple[Split, Split, DataSource]:
    validation, source = open_dataset(request, scratch)
    training = open_training_split(source, request, request.train_split, validation)
    is_shared = training is validation
    validation = validation.with_chosen_labels(None, request)
    training = validation if is_shared else training.with_chosen_labels(None, request)
    for split in (validation, training):
        if not split.has_labels:
            raise InputError(f"Training needs labels, and {_name(split)} has none. {split.candidates.absence}")
    return validation, training, replace(source, splits={})


def _name(split: Split) -> str:
    return f"the split {listing([split.name])}" if split.name else "the dataset"


def _capped(count: int, limit: Limit) -> int:
    return count if limit == "all" else min(count, limit)


def _validation_limit(split: Split, request: TrainingRequest, *, is_shared: bool) -> int:
    available = len(usable_rows(split))
    if not (most := int(_MOST_HELD_OUT * available) if is_shared else available):
        raise InputError(f"The dataset has {available} labelled images, too few to hold some out for validation.")
    return _capped(most, request.limit)


def _usual_side(sample: Sample) -> int:
    sides = []
    for position in range(0, len(sample), -(-len(sample) // _IMAGES_TO_TELL_THE_SIZE)):
        with suppress(UnreadableImage):
            sides.append(min(decode(*sample.stored([position])).size))
    median = round(float(np.median(sides))) if sides else 0  # If none can be read, the scan will say why.
    return min(max(median, limits.SMALLEST_RESOLUTION), _LARGEST_DEFAULT_SIDE)


def _check_size(images: int, side: int) -> None:
    if (size := 3 * images * side**2) > limits.MOST_TRAINING_BYTES:
        raise InputError(
            f"{images:,} images of {side}×{side} pixels take {size / 1e9:,.1f} GB, and the limit is "
            f"{limits.MOST_TRAINING_BYTES / 1e9:g} GB. Lower --train-limit or --resolution."
        )


def _class_names(training: Split, validation: Split) -> list[str]:
    """By name, since each split of a folder numbers only the classes that it has."""
    names, asked = ([split.class_names[index] for index in split.used_classes] for split in (training, validation))
    if len(set(names)) < len(names):
        raise InputError("Two of the dataset's classes have the same name. Rename one.")
    if len(names) < 2:
        raise InputError(f"Training needs two or more classes, and {_name(training)} has {listing(names)} alone.")
    if unseen := sorted(set(asked) - set(names)):
        raise InputError(f"The validation classes {listing(unseen)} are not in {_name(training)}.")
    return names


def _read(
    sample: Sample,
    split: Split,
    request: Options,
    source: DataSource,
    names: list[str],
    side: int,
    *,
    progress: ProgressBar,
    validation: Scan | None = None,
) -> tuple[Images, Scan]:
    """Training images keep their copies, but for those of `validation` images."""
    pixels = np.empty((len(sample), side, side, 3), np.uint8)
    places = {row: position for position, row in enumerate(sample.rows)}

    def keep(row: int, image: Image.Image) -> None:
        pixels[places[row]] = np.asarray(ImageOps.fit(image, (side, side), Image.Resampling.BICUBIC))

    with progress.showing("reading images", len(sample)):
        scanned = scan(sample, request, Ranks(torch.device("cpu")), keep, progress, apart_from=validation)
    rows = scanned.sample.rows
    for position, row in enumerate(rows):  # In place, since a second copy might not fit.
        pixels[position] = pixels[places[row]]
    assert split.classes is not None
    numbers = {name: number for number, name in enumerate(names)}
    labels = torch.tensor([numbers[split.class_names[index]] for index in split.classes[rows]])
    record = dataset_record(source, split, scanned, (side, side), "name")
    planes = torch.from_numpy(pixels[: len(rows)]).permute(0, 3, 1, 2)
    return Images(planes, labels, [split.ids[row] for row in rows], record), scanned
