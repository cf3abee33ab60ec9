"""The assumptions and caveats that go with a run's numbers, and the one place where they are put into words.

Notes are published, so they name classes, but no file, folder, column or table. They are stored in run folders by
their kind, so a kind and the names of its data must stay once they are released.
"""

from dataclasses import dataclass

from freqaudit.base.records import Record


@dataclass(frozen=True)
class _Wording:
    statement: str
    """A template, whose fields are the note's data."""
    is_caution: bool
    consequence: str | None = None
    """A sentence on what it means for the reader of the numbers."""


def _remark(statement: str) -> _Wording:
    return _Wording(statement, is_caution=False)


def _caution(statement: str) -> _Wording:
    return _Wording(statement, is_caution=True)


def _sign_of_blindness(statement: str) -> _Wording:
    """Return a caution that the model does no better than chance, so that it has no accuracy to lose."""
    return _Wording(statement, is_caution=True, consequence="So small drops are no sign of a robust model.")


_ENLARGED = (
    "The probes worked at {height}×{width} pixels, below the model's input size, and the images were then enlarged "
    "with its own kernel and crop."
)

_ABOUT_THE_MODEL = {
    "logits": _remark("The model gives probabilities, so the probes used the logits behind them."),
    "input size": _remark(
        "The model was run at the image size that it was built for, which is not the one in its config."
    ),
    "one logit": _remark("The model gives one logit, which was read as the log-odds of the second of two classes."),
    "prompts": _remark(
        "The prompts were tidied for the model: no filing numbers, and the letter case that it learnt on."
    ),
    "base preprocessing": _caution(
        "The model's image size and normalisation are assumed: its config repeats those of the model that it was "
        "fine-tuned from. If it was trained with others, these numbers are wrong. Pass preprocessing= to state them."
    ),
    "stock class": _caution(
        "The checkpoint was saved from a class whose code it does not hold, and was run as the standard one of "
        "transformers. If that class computes its outputs differently, these numbers are wrong: audit it from Python."
    ),
    "bounded logits": _caution(
        "The model's outputs lie between 0 and 1, and were taken for logits, since no sigmoid was seen. If they are "
        "probabilities, the measures of confidence are wrong: audit the model without its last activation."
    ),
    "zero-shot": _caution("The model was used zero-shot over {classes:,} classes, with the prompt {template!r}."),
    "zero-shot over ImageNet": _caution(
        "The model was used zero-shot over ImageNet-1k's classes, with the prompt {template!r}."
    ),
    "few-shot head": _caution(
        "This is a backbone. Accuracy is that of a head made for this audit: {classes:,} classes, from {images:,} "
        "other images of the split (up to {shots} a class)."
    ),
    "how the head works": _remark(
        "The head gives an image the class whose mean embedding is nearest, by cosine. The intervals hold for this "
        "head: other images would make another."
    ),
    "what a shift is": _remark(
        "A shift is one minus the cosine between an image's changed and clean embeddings, over the mean of that "
        "between different images of the sample, which is {usual_distance:.3g}."
    ),
    "half precision": _remark("The model ran in {precision}, except for probes that require fp32."),
}

_ABOUT_THE_CLASSES = {
    # Each source of labels, and each way to match them, has a whole sentence of its own.
    "source of labels": _remark("{sentence}"),
    "matching of labels": _remark("{sentence}"),
    "synonyms": _remark("Classes matched by a synonym: {matches}."),
    "joined classes": _remark(
        "A label map joins some of the model's classes, and a prediction of any of them counts as right."
    ),
    "left out by the label map": _caution("The label map leaves out {classes}."),
    "unknown to the model": _caution("Left out, since the model has no such class: {classes}."),
    "too small for a head": _caution("Left out, since a head needs a second image of a class: {classes}."),
    "restricted classes": _caution("Predictions were restricted to the dataset's {classes:,} classes."),
}

_ABOUT_THE_SAMPLE = {
    "training split": _caution("These images come from a training split, so the model may have seen them."),
    "all splits": _caution("These images come from all of the dataset's splits, so the model may have seen some."),
    "joined folders": _caution(
        "Several folders of the same classes were audited as one. The model may have trained on some."
    ),
    "copies of training images": _caution(
        "{copies:,} of these {images:,} images are also in the training split, byte for byte, so the model may have "
        "seen them."
    ),
    "part of a split": _caution("{reason}. The sample may not stand for the whole split."),
    "part of a split with known classes": _caution(
        "{reason}. The sample may not stand for the whole split; it covers {covered:,} of the {classes:,} classes."
    ),
    "part of a split with unknown classes": _caution(
        "{reason}. The sample may not stand for the whole split; it covers {covered:,} classes, and the dataset does "
        "not say how many it has."
    ),
    "kept for a head": _remark(
        "Up to {shots} images a class were kept out of the sample, as they are for a backbone's head."
    ),
    "one of each group": _remark("The sample has at most one image for each value of the column that groups them."),
    "one of each photograph": _remark(
        "By their names, the {files:,} files are variants of {photographs:,} photographs. The sample has at most one "
        "variant of each."
    ),
    "copies kept": _caution("Copies of an image were kept, so the intervals are too narrow."),
    "pixel range": _remark("In {depth} images, {black:g} was read as black and {white:g} as white."),
    "transparency dropped": _remark(
        "{images:,} of the images had transparency, which was dropped, as timm and transformers do."
    ),
    "transparency filled": _remark("{images:,} of the images had transparency, and were put on {background}."),
    "several frames": _remark("{images:,} of the images had several frames, of which the first was used."),
    "few skipped": _remark("Images skipped: {causes}."),
    "many skipped": _caution("Images skipped: {causes}."),
}

_ABOUT_THE_CLEAN_PREDICTIONS = {
    "always one class": _sign_of_blindness(
        "Clean accuracy is {share} on {images:,} images, which is chance level: the model gives them all the class "
        "{answer!r}."
    ),
    "below chance": _sign_of_blindness(
        "Clean accuracy is {share} on {images:,} images, far below the chance level of {chance:.1%}, so the classes' "
        "names may be swapped."
    ),
    "as good as shuffled": _sign_of_blindness(
        "Clean accuracy is {share} on {images:,} images, which is chance level: the same answers, shuffled, would "
        "score {chance:.1%}."
    ),
    "as good as guessing": _sign_of_blindness(
        "Clean accuracy is {share} on {images:,} images, which is chance level for {classes:,} classes."
    ),
    "constant logits": _sign_of_blindness("The model gives the same logits whatever the image."),
    "too few to tell from guessing": _caution(
        "The model gets {hits:,} of {images:,} images right, as guessing could. The labels may not match its classes, "
        "and the sample is too small to tell. Small drops are no sign of a robust model."
    ),
    "one answer": _caution(
        "The model gives every image the class {answer!r}, so the results are about that class alone."
    ),
    "enlarged": _remark(_ENLARGED),
    "agreement with its pipeline": _remark(
        _ENLARGED + " The clean predictions equal those of its own pipeline on {share} of {images} images."
    ),
    "agreement with an assumed pipeline": _remark(
        _ENLARGED + " The clean predictions equal those of the assumed pipeline on {share} of {images} images."
    ),
}

_ABOUT_AN_EXPERIMENT = {
    "part of a split for training": _caution("{reason}."),
    "held out for validation": _caution(
        "The validation images were held out of {split}, and the networks never saw them."
    ),
    "skipped in training": _caution(
        "Images skipped, as unlabelled, unreadable or copies of validation images: {images:,}."
    ),
}

_WORDINGS = {
    **_ABOUT_THE_MODEL,
    **_ABOUT_THE_CLASSES,
    **_ABOUT_THE_SAMPLE,
    **_ABOUT_THE_CLEAN_PREDICTIONS,
    **_ABOUT_AN_EXPERIMENT,
}


class Note(Record):
    """One thing that a reader of the numbers should know."""

    kind: str
    data: dict[str, str | int | float] = {}
    """What fills its kind's template. `share` is a text such as "98.2%", so that a comparison can put a range there."""

    @property
    def statement(self) -> str:
        """What was found, without what follows from it."""
        return _WORDINGS[self.kind].statement.format(**self.data)

    @property
    def text(self) -> str:
        """The whole note, as a card shows it."""
        consequence = _WORDINGS[self.kind].consequence
        if consequence is None:
            return self.statement
        return f"{self.statement} {consequence}"

    @property
    def is_caution(self) -> bool:
        """Whether the numbers would mislead without it. A card does not fold such a note away."""
        return _WORDINGS[self.kind].is_caution


def note(kind: str, **data: str | int | float) -> Note:
    """Return a note of this kind, with the data that its template needs."""
    return Note(kind=kind, data=data)
