"""The assumptions and caveats that a reader of the numbers should see."""

from freqaudit.audits.classes import Classes
from freqaudit.audits.request import Request
from freqaudit.base.errors import listing
from freqaudit.contract.results import ModelRecord
from freqaudit.data.labels.names import plain
from freqaudit.data.sample import Sample, usable_rows
from freqaudit.data.split import Split
from freqaudit.data.split_names import TRAINING, split_word
from freqaudit.engine.images.scan import Scan

_SYNONYMS_SHOWN = 5
_MANY_SKIPPED = 0.05
_CORRECTIONS = {
    "logits": "The model gives probabilities, so the probes used the logits behind them.",
    "input size": "The model was run at the image size that it was built for, which is not the one in its config.",
    "prompts": "The prompts were tidied for the model: no filing numbers, and the letter case that it learnt on.",
}


class Caution(str):
    """A note without which the numbers would mislead. A card does not fold it away."""


def notes(request: Request, split: Split, scanned: Scan, classes: Classes, model: ModelRecord) -> list[str]:
    """`split` is whole, with any classes that the label map leaves out."""
    match = classes.match
    found = [match.note] if match and match.note else []
    found += _synonyms(split, classes)
    if model.template is not None:
        borrowed = not split.class_names and request.class_names is None
        among = "ImageNet-1k's classes" if borrowed else f"{len(classes.groups):,} classes"
        found.append(Caution(f"The model was used zero-shot over {among}, with the prompt {model.template!r}."))
    found += [_CORRECTIONS[correction] for correction in model.corrections]
    if match is None and request.dataset is not None and not request.no_labels:
        found.append("No column of labels was found in the dataset.")
    if any(len(group) > 1 for group in classes.groups):
        found.append("A label map joins some of the model's classes, and a prediction of any of them counts as right.")
    if classes.left_out:
        left_out = listing(split.class_names[index] for index in classes.left_out)
        found.append(Caution(f"The label map leaves out {left_out}."))
    if split_word(split.name) in TRAINING:
        found.append(Caution("These images come from a training split, so the model may have seen them."))
    if split.partial:
        coverage = _coverage(scanned.sample)
        found.append(Caution(f"{split.partial}. The sample may not stand for the whole split{coverage}."))
    if split.groups:
        found.append(f"The sample has at most one image for each value of {request.group_column!r}.")
    if len({image.digest for image in scanned.seen}) < len(scanned.seen) and not request.check_sample:
        found.append(Caution("Copies of an image were kept, so the intervals are too narrow."))
    if request.precision != "fp32":
        found.append(f"The model ran in {request.precision}, except for probes that require fp32.")
    if request.restrict_classes:
        found.append(Caution(f"Predictions were restricted to the dataset's {len(classes.groups):,} classes."))
    return found + scanned.notes + _skipped(split, scanned)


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
        "without a label": len(split.ids) - labelled + split.strays,
        "of classes left out": labelled - len(usable_rows(scanned.sample.split)),
        "in files of a kind that can't be read": split.not_images,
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
