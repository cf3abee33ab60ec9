"""Says in the terminal how the dataset was read, so that a misreading shows before the expensive work.

These lines are not published, so unlike notes they may name files and columns.
"""

from freqaudit.audits.classes import Classes
from freqaudit.base.errors import listing
from freqaudit.contract.results import DatasetRecord, ModelRecord
from freqaudit.data.labels.choice import unread_text
from freqaudit.data.split import Split

_WAYS_TO_MATCH = {"name": "by name", "index": "by number or order", "map": "by the label map"}


def what_was_understood(split: Split, dataset: DatasetRecord, classes: Classes, model: ModelRecord) -> list[str]:
    """Return a line each on the split, the images and the classes, and one on any table that was not read."""
    classes_on_one_line = " ".join(_about_the_classes(split, dataset, classes, model).split())
    lines = [
        f"Split:   {_about_the_split(split, dataset)}",
        f"Images:  {_about_the_images(dataset)}",
        f"Classes: {classes_on_one_line}",
    ]
    unread = [item for item in split.candidates.unread if item.is_rival]
    if unread and not split.ignores_labels:
        lines.append(f"Not read: {unread_text(unread)}")
    return lines


def _about_the_split(split: Split, dataset: DatasetRecord) -> str:
    text = f"{dataset.split or 'all'} of {dataset.id}"
    if dataset.config not in (None, "default"):
        text += f", config {dataset.config}"
    if split.other_splits:
        text += f"; not audited: {listing(split.other_splits)}"
    return text


def _about_the_images(dataset: DatasetRecord) -> str:
    height, width = dataset.shape
    text = f"{dataset.images:,} of {dataset.available:,}, probed at {height}×{width} pixels"
    if dataset.skipped:
        text += f"; {dataset.skipped:,} skipped"
    return text


def _about_the_classes(split: Split, dataset: DatasetRecord, classes: Classes, model: ModelRecord) -> str:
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
        use = f"matched to the model's {_WAYS_TO_MATCH[str(classes.matched_by)]}"
    names = [split.class_names[index] for index in split.used_classes]
    return f"{len(names):,} from {split.labelling.source} ({listing(names, 2)}), {use}"
