"""Works out which notes an audit's inputs call for. `contract/notes.py` has their words."""

from freqaudit.audits.classes import Classes
from freqaudit.audits.request import Request
from freqaudit.base.errors import listing
from freqaudit.contract.notes import Note, note
from freqaudit.contract.results import ModelRecord
from freqaudit.data.labels.names import plain
from freqaudit.data.listing import folder_of
from freqaudit.data.repeats import count_copies_in
from freqaudit.data.sample import Sample, usable_rows
from freqaudit.data.shots import Shots
from freqaudit.data.split import Split
from freqaudit.data.split_names import ALL_IMAGES, use_of
from freqaudit.engine.images.scan import Scan

_SYNONYMS_SHOWN = 5
_MANY_SKIPPED = 0.05
"""Skipped images count as many once they exceed this share of the sample's size."""


def notes_on_inputs(
    request: Request, split: Split, scanned: Scan, classes: Classes, model: ModelRecord, shots: Shots | None
) -> list[Note]:
    """Return the notes in the order in which a card shows them.

    `split` must be the whole one, which still has the images of any classes that are left out.
    """
    return [
        *_about_matching(split, classes),
        *_about_prompts(request, split, classes, model),
        *_about_shots(split, model, shots),
        *map(note, model.corrections),
        *map(note, model.assumptions),
        *_about_the_source_of_labels(request, split),
        *_about_joined_and_left_out_classes(split, classes, shots),
        *_about_training_images(split, scanned.sample),
        *_about_a_partial_split(split, scanned.sample),
        *_about_repeats(request, split, scanned),
        *_about_options(request, classes),
        *notes_on_decoding(scanned),
        *_about_skipped_images(split, scanned),
    ]


def notes_on_decoding(scanned: Scan) -> list[Note]:
    """Return what was done to make 8-bit RGB of images that were not."""
    conversion = scanned.sample.conversion
    notes = [
        note("pixel range", depth=depth, black=black, white=white)
        for depth, (black, white) in conversion.ranges.items()
    ]
    transparent = sum(image.was_transparent for image in scanned.seen)
    if transparent and conversion.background:
        notes.append(note("transparency filled", images=transparent, background=conversion.background))
    elif transparent:
        notes.append(note("transparency dropped", images=transparent))
    animated = sum(image.had_frames for image in scanned.seen)
    if animated:
        notes.append(note("several frames", images=animated))
    return notes


def _about_matching(split: Split, classes: Classes) -> list[Note]:
    if classes.match is None:
        return []
    notes = []
    if classes.match.note:
        notes.append(note("matching of labels", sentence=classes.match.note))
    meanings = [(split.class_names[index], meaning) for index, meaning in classes.match.by_synonym.items()]
    meanings.sort(key=lambda pair: len(pair[0]))  # Short words are the likeliest to have two meanings.
    matches = [f"{name!r} as {meaning!r}" for name, meaning in meanings if plain(name) != plain(meaning)]
    if len(matches) > _SYNONYMS_SHOWN:
        matches = [*matches[:_SYNONYMS_SHOWN], f"and {len(matches) - _SYNONYMS_SHOWN:,} more"]
    if matches:
        notes.append(note("synonyms", matches="; ".join(matches)))
    return notes


def _about_prompts(request: Request, split: Split, classes: Classes, model: ModelRecord) -> list[Note]:
    if model.template is None:
        return []
    if not split.class_names and request.class_names is None:
        return [note("zero-shot over ImageNet", template=model.template)]
    return [note("zero-shot", classes=len(classes.groups), template=model.template)]


def _about_shots(split: Split, model: ModelRecord, shots: Shots | None) -> list[Note]:
    if shots is None:
        return []
    if model.head is None:
        notes = [note("kept for a head", shots=shots.most)]
    else:
        about_the_head = note("few-shot head", classes=model.classes, images=model.head.images, shots=shots.most)
        notes = [about_the_head, note("how the head works")]
    if shots.too_small:
        first_synonyms = (split.class_names[index].partition(",")[0] for index in shots.too_small)
        notes.append(note("too small for a head", classes=listing(first_synonyms, 2)))
    return notes


def _about_the_source_of_labels(request: Request, split: Split) -> list[Note]:
    if request.no_labels:
        return []
    if split.labelling is None and request.dataset is not None:
        return [note("source of labels", sentence=split.candidates.absence)]
    if split.labelling is not None and split.labelling.note:
        return [note("source of labels", sentence=split.labelling.note)]
    return []


def _about_joined_and_left_out_classes(split: Split, classes: Classes, shots: Shots | None) -> list[Note]:
    notes = []
    if any(len(group) > 1 for group in classes.groups):
        notes.append(note("joined classes"))
    left_out = set(classes.left_out)
    if shots is not None:
        left_out -= set(shots.too_small)  # They have a note of their own.
    if left_out:
        kind = "left out by the label map" if classes.label_map else "unknown to the model"
        notes.append(note(kind, classes=listing(split.class_names[index] for index in sorted(left_out))))
    return notes


def _about_training_images(split: Split, sample: Sample) -> list[Note]:
    if use_of(split.name) == "train":
        return [note("training split")]
    if split.name == ALL_IMAGES:
        return [note("all splits")]
    if split.name is None and _joins_folders_above_the_classes(split):
        return [note("joined folders")]
    if not split.training_files:
        return []
    files = [stored["path"] for stored in sample.stored(range(len(sample)))]
    copies = count_copies_in(files, split.training_files)
    if copies == 0:
        return []
    return [note("copies of training images", copies=copies, images=len(sample))]


def _joins_folders_above_the_classes(split: Split) -> bool:
    """Return whether some class lies in several folders, as `cat` does in `site_A/cat` and `site_B/cat`."""
    if split.classes is None or split.labelling is None or not split.labelling.is_below_the_top_folders:
        return False
    labels = split.classes.tolist()
    folders = {(label, folder_of(str(image))) for image, label in zip(split.ids, labels, strict=True)}
    return len(folders) > len(set(labels))


def _about_a_partial_split(split: Split, sample: Sample) -> list[Note]:
    if not split.partial:
        return []
    if sample.split.classes is None:
        return [note("part of a split", reason=split.partial)]
    covered = len(set(sample.split.classes[sample.rows].tolist()))
    if split.numbered:
        classes = len(split.class_names)
        return [note("part of a split with known classes", reason=split.partial, covered=covered, classes=classes)]
    return [note("part of a split with unknown classes", reason=split.partial, covered=covered)]


def _about_repeats(request: Request, split: Split, scanned: Scan) -> list[Note]:
    notes = []
    if request.group_column:
        notes.append(note("one of each group"))
    elif split.groups:
        notes.append(note("one of each photograph", files=len(split.groups), photographs=len(set(split.groups))))
    has_copies = len({image.digest for image in scanned.seen}) < len(scanned.seen)
    if has_copies and not request.check_sample:
        notes.append(note("copies kept"))
    return notes


def _about_options(request: Request, classes: Classes) -> list[Note]:
    notes = []
    if request.precision != "fp32":
        notes.append(note("half precision", precision=request.precision))
    if request.restrict_classes:
        notes.append(note("restricted classes", classes=len(classes.groups)))
    return notes


def _about_skipped_images(split: Split, scanned: Scan) -> list[Note]:
    labelled = len(usable_rows(split))
    counts = {
        "without a label": len(split.ids) - labelled + split.skipped.without_a_label,
        "that are in no split": split.skipped.in_no_split,
        "that are masks of other images": split.skipped.masks,
        "of classes left out": labelled - len(usable_rows(scanned.sample.split)),
        "in files of a kind that can't be read": split.skipped.not_images,
        "unreadable": len(scanned.unreadable),
        "that repeat another, pixel for pixel": scanned.copies,
    }
    causes = ", ".join(f"{count:,} {cause}" for cause, count in counts.items() if count)
    if not causes:
        return []
    are_many = sum(counts.values()) > _MANY_SKIPPED * len(scanned.sample)
    return [note("many skipped" if are_many else "few skipped", causes=causes)]
