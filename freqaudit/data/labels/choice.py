"""Takes a split's labels from the one obvious place, or refuses with the option for each place that they could be in.

A refusal costs the user ten seconds, and a wrong guess a retraction. So nothing is ranked: the only thing that settles
a doubt is that just one candidate has the model's class names.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from freqaudit.base.errors import InputError
from freqaudit.data.labels.labelling import Candidates, Labelling, Standing, Unread
from freqaudit.data.labels.names import Outputs, plain
from freqaudit.data.labels.spelling import tidied
from freqaudit.options import Options

_MOST_LISTED = 8
_NAMES_TO_JUDGE_BY = 2000


def choose_labels(candidates: Candidates, model: Outputs | None, *, has_label_map: bool) -> Labelling | None:
    """Return the split's labels, or None if nothing in it might hold any.

    `model` is None for a backbone or a zero-shot model, which have no class names of their own.
    """
    labellings = _without_repeats([labelling for labelling in candidates.labellings if _gives_labels(labelling)])
    if not labellings:
        refuse_unread(candidates)
        return None
    chosen = _the_obvious_one(labellings, candidates.unread, model)
    if chosen is None:
        raise _choice_refusal(labellings, candidates.unread)
    if chosen.flaw:
        raise InputError(chosen.flaw)
    return tidied(chosen, model, has_label_map=has_label_map)


def refuse_unread(candidates: Candidates) -> None:
    """Refuse a split without labels if it has something that might hold them."""
    if candidates.unread:
        raise InputError(
            f"No labels were read, but these might hold them: {unread_text(candidates.unread)}. Name a table with "
            "--labels FILE or a column with --label-column NAME, or pass --no-labels to audit without labels."
        )


def refuse_unmet_options(candidates: Candidates, request: Options, *, split_name: str | None) -> None:
    """Refuse a split without labels if the user named a table or a column for them."""
    if request.labels is None and request.label_column is None:
        return
    option = f"--labels {Path(request.labels).name}" if request.labels else f"--label-column {request.label_column}"
    where = f"the split {split_name}" if split_name else "the dataset"
    if candidates.unread:
        raise InputError(f"{option} labels no image of {where}: {unread_text(candidates.unread)}.")
    raise InputError(f"{option} labels no image of {where}. Name another table, column or --split.")


def unread_text(unread: list[Unread]) -> str:
    """Return the first few places that were not read, each with the reason, as a list within a sentence."""
    text = "; ".join(str(item) for item in unread[:_MOST_LISTED])
    if len(unread) > _MOST_LISTED:
        return f"{text}; and {len(unread) - _MOST_LISTED:,} more"
    return text


def _gives_labels(labelling: Labelling) -> bool:
    """Return whether it labels some image, or would but for a flaw that the user should hear of."""
    return labelling.flaw is not None or bool(labelling.labelled.any())


def _the_obvious_one(labellings: list[Labelling], unread: list[Unread], model: Outputs | None) -> Labelling | None:
    """Return the labelling that is plainly meant, or None if that is in doubt.

    If just one has the model's class names, it is meant, unless an obvious column of numbers groups the images
    otherwise. If none has them, an obvious one is meant if it has no rival.
    """
    contenders = [labelling for labelling in labellings if labelling.standing != Standing.UNLIKELY]
    has_unread_rival = any(item.is_rival for item in unread)
    stands_alone = len(contenders) == 1 and contenders[0].standing == Standing.OBVIOUS and not has_unread_rival
    if stands_alone and len(labellings) == 1:
        return contenders[0]
    with_model_names = [labelling for labelling in labellings if _has_model_names(labelling, model)]
    if not with_model_names:
        return contenders[0] if stands_alone else None
    if len(with_model_names) > 1:
        return None
    (named,) = with_model_names
    if any(_are_numbered_labels(other) and not _same_groups(named, other) for other in contenders):
        return None  # Beside a numbered `label`, a column of class names may well be predictions.
    return named


def _has_model_names(labelling: Labelling, model: Outputs | None) -> bool:
    """Return whether half of its names or more are the model's. Numbers don't count, since any column may hold them."""
    if model is None or model.are_numbers or not labelling.names:
        return False
    outputs_by_name = model.outputs_for_each(labelling.names[:_NAMES_TO_JUDGE_BY])
    return 2 * sum(bool(outputs) for outputs in outputs_by_name) >= len(outputs_by_name)


def _are_numbered_labels(labelling: Labelling) -> bool:
    """Return whether it is an obvious column, such as `label`, in which most classes are numbers."""
    is_obvious_column = labelling.standing == Standing.OBVIOUS and not labelling.in_folders
    return is_obvious_column and 2 * sum(name.isdecimal() for name in labelling.names) > len(labelling.names)


def _pairs_of_classes(first: Labelling, second: Labelling) -> list[tuple[int, int]]:
    """Return each distinct pair of an image's class in `first` and its class in `second`."""
    in_both = first.labelled & second.labelled
    # Each pair is coded as one number, which NumPy sorts far faster.
    codes = np.unique(first.classes[in_both] * len(second.names) + second.classes[in_both])
    return [divmod(code, len(second.names)) for code in codes.tolist()]


def _same_groups(first: Labelling, second: Labelling) -> bool:
    """Return whether they put the same images together, whatever they call the classes."""
    pairs = _pairs_of_classes(first, second)
    return len(pairs) == len({ours for ours, _ in pairs}) == len({theirs for _, theirs in pairs})


def _is_repeated_by(smaller: Labelling, larger: Labelling) -> bool:
    """Return whether `larger` gives every image that `smaller` labels a class of the same name."""
    if smaller.flaw or larger.flaw or (smaller.labelled & ~larger.labelled).any():
        return False
    pairs = _pairs_of_classes(smaller, larger)
    return all(plain(smaller.names[ours]) == plain(larger.names[theirs]) for ours, theirs in pairs)


def _without_repeats(labellings: list[Labelling]) -> list[Labelling]:
    """Return the labellings without those that only repeat another, as a table made from the class folders does.

    Of those that agree, the one that labels the most images is kept. It counts as obvious if any of them does.
    """
    distinct: list[Labelling] = []
    for labelling in sorted(labellings, key=lambda labelling: -labelling.labelled.sum()):
        twin = next((index for index, larger in enumerate(distinct) if _is_repeated_by(labelling, larger)), None)
        if twin is None:
            distinct.append(labelling)
        elif labelling.standing == Standing.OBVIOUS:
            distinct[twin] = replace(distinct[twin], standing=Standing.OBVIOUS)
    return distinct


def _choice_refusal(labellings: list[Labelling], unread: list[Unread]) -> InputError:
    """Return the error that lists each place where the labels could be, with the option that chooses it."""
    likeliest_first = sorted(labellings, key=lambda labelling: labelling.standing.value)
    lines = ["It is not plain where the labels are. Choose with one of these:"]
    for labelling in likeliest_first[:_MOST_LISTED]:
        examples = ", ".join(repr(name[:40]) for name in labelling.names[:3])
        if examples:
            lines.append(f"  {labelling.option}   for {labelling.source}: {examples}")
        else:
            lines.append(f"  {labelling.option}   for {labelling.source}")
    if len(labellings) > _MOST_LISTED:
        lines.append(f"  or the same for one of {len(labellings) - _MOST_LISTED:,} other places")
    if unread:
        lines.append("  --labels FILE   for another table")
    lines.append("  --no-labels   to measure agreement with the clean predictions")
    if unread:
        lines.append(f"Not read: {unread_text(unread)}.")
    return InputError("\n".join(lines))
