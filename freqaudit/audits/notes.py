"""The assumptions and caveats that a reader of the numbers should see.

Notes are published, so they name classes, but no file, folder, column or table. Only `understood` may name those.
"""

from freqaudit.audits.classes import Classes
from freqaudit.audits.request import Request
from freqaudit.base.errors import listing
from freqaudit.contract.results import DatasetRecord, ModelRecord
from freqaudit.data.labels.choice import unread_text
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
_CORRECTIONS = {
    "logits": "The model gives probabilities, so the probes used the logits behind them.",
    "input size": "The model was run at the image size that it was built for, which is not the one in its config.",
    "one logit": "The model gives one logit, which was read as the log-odds of the second of two classes.",
    "prompts": "The prompts were tidied for the model: no filing numbers, and the letter case that it learnt on.",
}
_ASSUMPTIONS = {
    "base preprocessing": (
        "The model's image size and normalisation are assumed: its config repeats those of the model that it was "
        "fine-tuned from. If it was trained with others, these numbers are wrong. Pass preprocessing= to state them."
    ),
    "stock class": (
        "The checkpoint was saved from a class whose code it does not hold, and was run as the standard one of "
        "transformers. If that class computes its outputs differently, these numbers are wrong: audit it from Python."
    ),
    "bounded logits": (
        "The model's outputs lie between 0 and 1, and were taken for logits, since no sigmoid was seen. If they are "
        "probabilities, the measures of confidence are wrong: audit the model without its last activation."
    ),
}


class Caution(str):
    """A note without which the numbers would mislead. A card does not fold it away."""


def notes(
    request: Request, split: Split, scanned: Scan, classes: Classes, model: ModelRecord, shots: Shots | None
) -> list[str]:
    """`split` is whole, with any classes that the label map leaves out."""
    match = classes.match
    found = [match.note] if match and match.note else []
    found += _synonyms(split, classes)
    if model.template is not None:
        borrowed = not split.class_names and request.class_names is None
        among = "ImageNet-1k's classes" if borrowed else f"{len(classes.groups):,} classes"
        found.append(Caution(f"The model was used zero-shot over {among}, with the prompt {model.template!r}."))
    found += _about_shots(split, model, shots) if shots else []
    found += [_CORRECTIONS[correction] for correction in model.corrections]
    found += [Caution(_ASSUMPTIONS[assumption]) for assumption in model.assumptions]
    if split.labelling is None and request.dataset is not None and not request.no_labels:
        found.append(split.candidates.absence)
    elif split.labelling and split.labelling.note and not request.no_labels:
        found.append(split.labelling.note)
    if any(len(group) > 1 for group in classes.groups):
        found.append("A label map joins some of the model's classes, and a prediction of any of them counts as right.")
    if unmatched := sorted({*classes.left_out} - {*(shots.too_small if shots else ())}):
        left_out = listing(split.class_names[index] for index in unmatched)
        cause = "The label map leaves out" if classes.label_map else "Left out, since the model has no such class:"
        found.append(Caution(f"{cause} {left_out}."))
    found += _about_training(split, scanned.sample)
    if split.partial:
        coverage = _coverage(scanned.sample)
        found.append(Caution(f"{split.partial}. The sample may not stand for the whole split{coverage}."))
    if request.group_column:
        found.append("The sample has at most one image for each value of the column that groups them.")
    elif split.groups:
        found.append(
            f"By their names, the {len(split.groups):,} files are variants of {len(set(split.groups)):,} photographs. "
            "The sample has at most one variant of each."
        )
    if len({image.digest for image in scanned.seen}) < len(scanned.seen) and not request.check_sample:
        found.append(Caution("Copies of an image were kept, so the intervals are too narrow."))
    if request.precision != "fp32":
        found.append(f"The model ran in {request.precision}, except for probes that require fp32.")
    if request.restrict_classes:
        found.append(Caution(f"Predictions were restricted to the dataset's {len(classes.groups):,} classes."))
    return found + scanned.notes + _skipped(split, scanned)


def understood(split: Split, dataset: DatasetRecord, classes: Classes, model: ModelRecord) -> list[str]:
    """Return a few lines for the terminal, so that a misreading shows before the expensive work."""
    config = f", config {dataset.config}" if dataset.config not in (None, "default") else ""
    others = f"; not audited: {listing(split.other_splits)}" if split.other_splits else ""
    skipped = f"; {dataset.skipped:,} skipped" if dataset.skipped else ""
    height, width = dataset.shape
    lines = [
        f"Split:   {dataset.split or 'all'} of {dataset.id}{config}{others}",
        f"Images:  {dataset.images:,} of {dataset.available:,}, probed at {height}×{width} pixels{skipped}",
        f"Classes: {' '.join(_classes_text(split, dataset, classes, model).split())}",
    ]
    unread = [item for item in split.candidates.unread if item.is_rival]
    if unread and not split.ignores_labels:
        lines.append(f"Not read: {unread_text(unread)}")
    return lines


def _classes_text(split: Split, dataset: DatasetRecord, classes: Classes, model: ModelRecord) -> str:
    if classes.match is None or split.labelling is None:
        sentences = ["none."]
        if not split.ignores_labels and dataset.origin != "built-in":
            sentences.append(split.candidates.absence)
        if model.backbone is not None:
            sentences.append("This is a backbone, so the shift of its embedding is measured.")
        return " ".join(sentences)
    if model.head:
        use = f"for a head made from {model.head.images:,} other images"
    elif model.template:
        use = "used as prompts"
    else:
        ways = {"name": "by name", "index": "by number or order", "map": "by the label map"}
        use = f"matched to the model's {ways[str(classes.matched_by)]}"
    names = [split.class_names[index] for index in split.used_classes]
    return f"{len(names):,} from {split.labelling.source} ({listing(names, 2)}), {use}"


def _about_training(split: Split, sample: Sample) -> list[str]:
    if use_of(split.name) == "train":
        return [Caution("These images come from a training split, so the model may have seen them.")]
    if split.name == ALL_IMAGES:
        return [Caution("These images come from all of the dataset's splits, so the model may have seen some.")]
    if split.name is None and _joins_folders_above_the_classes(split):
        return [Caution("Several folders of the same classes were audited as one. The model may have trained on some.")]
    if not split.training_files:
        return []
    files = [stored["path"] for stored in sample.stored(range(len(sample)))]
    copies = count_copies_in(files, split.training_files)
    if not copies:
        return []
    return [
        Caution(
            f"{copies:,} of these {len(sample):,} images are also in the training split, byte for byte, so the model "
            "may have seen them."
        )
    ]


def _joins_folders_above_the_classes(split: Split) -> bool:
    if split.classes is None or split.labelling is None or not split.labelling.is_below_the_top_folders:
        return False
    folders = {(label, folder_of(str(image))) for image, label in zip(split.ids, split.classes.tolist(), strict=True)}
    return len(folders) > len(set(split.classes.tolist()))


def _about_shots(split: Split, model: ModelRecord, shots: Shots) -> list[str]:
    found = [f"Up to {shots.most} images a class were kept out of the sample, as they are for a backbone's head."]
    if model.head:
        found = [
            Caution(
                f"This is a backbone. Accuracy is that of a head made for this audit: {model.classes:,} classes, from "
                f"{model.head.images:,} other images of the split (up to {shots.most} a class)."
            ),
            "The head gives an image the class whose mean embedding is nearest, by cosine. The intervals hold for this "
            "head: other images would make another.",
        ]
    if shots.too_small:
        names = listing((split.class_names[index].partition(",")[0] for index in shots.too_small), 2)
        found.append(Caution(f"Left out, since a head needs a second image of a class: {names}."))
    return found


def _synonyms(split: Split, classes: Classes) -> list[str]:
    by_synonym = classes.match.by_synonym if classes.match else {}
    meanings = [(split.class_names[index], meaning) for index, meaning in by_synonym.items()]
    meanings.sort(key=lambda pair: len(pair[0]))  # Short words are the likeliest to have two meanings.
    inexact = [f"{name!r} as {meaning!r}" for name, meaning in meanings if plain(name) != plain(meaning)]
    more = f"; and {len(inexact) - _SYNONYMS_SHOWN:,} more" if inexact[_SYNONYMS_SHOWN:] else ""
    return [f"Classes matched by a synonym: {'; '.join(inexact[:_SYNONYMS_SHOWN])}{more}."] if inexact else []


def _skipped(split: Split, scanned: Scan) -> list[str]:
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
    causes = ", ".join(f"{count:,} {why}" for why, count in counts.items() if count)
    kind = Caution if sum(counts.values()) > _MANY_SKIPPED * len(scanned.sample) else str
    return [kind(f"Images skipped: {causes}.")] if causes else []


def _coverage(sample: Sample) -> str:
    split = sample.split
    if split.classes is None:
        return ""
    covered = len(set(split.classes[sample.rows].tolist()))
    if split.numbered:
        return f"; it covers {covered:,} of the {len(split.class_names):,} classes"
    return f"; it covers {covered:,} classes, and the dataset does not say how many it has"
