"""The assumptions and caveats that a reader of the numbers should see."""

from freqaudit.data.sample import Sample
from freqaudit.engine.classes import Classes
from freqaudit.errors import listing
from freqaudit.request import Request


def notes(
    request: Request, sample: Sample, classes: Classes, template: str | None, skipped: dict[str, int]
) -> list[str]:
    split, match = sample.split, classes.match
    found = [match.note] if match and match.note else []
    if template is not None:
        borrowed = not split.class_names and request.model.class_names is None
        among = "ImageNet-1k's classes" if borrowed else f"{len(classes.groups):,} classes"
        found.append(f"The model was used zero-shot over {among}, with the prompt {template!r}.")
    if match is None and request.data.dataset is not None and not request.data.no_labels:
        found.append("No column of labels was found in the dataset.")
    if any(len(group) > 1 for group in classes.groups):
        found.append("A label map joins some of the model's classes, and a prediction of any of them counts as right.")
    if classes.left_out:
        found.append(f"The label map leaves out {listing(split.class_names[index] for index in classes.left_out)}.")
    if split.name and split.name.lower().startswith("train"):
        found.append("These images come from a training split, so the model may have seen them.")
    if split.partial:
        found.append(f"{split.partial}. The sample may not stand for the whole split{_coverage(sample)}.")
    if request.precision != "fp32":
        found.append(f"The model ran in {request.precision}, except for probes that require fp32.")
    if request.restrict_classes:
        found.append(f"Predictions were restricted to the dataset's {len(classes.groups):,} classes.")
    if any(skipped.values()):
        found.append(f"Images skipped: {', '.join(f'{count:,} {why}' for why, count in skipped.items() if count)}.")
    return found


def _coverage(sample: Sample) -> str:
    split = sample.split
    if split.classes is None:
        return ""
    covered = len(set(split.classes[sample.rows].tolist()))
    if split.numbered:
        return f"; it covers {covered:,} of the {len(split.class_names):,} classes"
    return f"; it covers {covered:,} classes, and the dataset does not say how many it has"
