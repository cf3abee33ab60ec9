"""Of the places where a split's labels could be, chooses the one that fits the model's classes."""

import re
from dataclasses import replace
from enum import IntEnum

from freqaudit.audits.classes import match_classes, prompt_classes
from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError
from freqaudit.data.labelling import Labelling
from freqaudit.data.labels.names import Outputs
from freqaudit.data.split import Split


class _Fit(IntEnum):
    NONE = 0
    POSSIBLE = 1
    """Such as numbers that could be some of the model's outputs."""
    BY_COUNT = 2
    BY_NAME = 3


def with_chosen_labels(request: Request, split: Split, model: Outputs | None) -> Split:
    """`model` is None for a zero-shot model. Where nothing fits, the likeliest stays, for matching to refuse."""
    options, tied = split.labellings.options, split.labellings.tied
    if split.labelling is None or (split.ignores_labels and model) or not (options[1:] or options[0].is_guess):
        return split
    fits: list[_Fit] = []
    for option in options:
        fit = _fit(request, replace(split, labelling=option), option, model)
        fits.append(fit if len(fits) < tied or fit > _Fit.POSSIBLE else _Fit.NONE)
        if len(fits) >= tied and _Fit.BY_NAME in fits:
            break
    best = [index for index, fit in enumerate(fits) if fit == max(fits)]
    is_asked_for = request.labels is not None or request.label_map is not None
    if max(fits) == _Fit.NONE and model and not is_asked_for and not any(_may_be_meant(own, model) for own in options):
        absence = (
            f"The names in {options[0].source} are none of the model's classes. If they are the labels, pass "
            "--label-map; or name others with --labels or --label-column."
        )
        return replace(split, labelling=None, labellings=replace(split.labellings, absence=absence))
    rivals = [options[index] for index in best if index < tied]
    replace(split.labellings, options=rivals, tied=len(rivals)).refuse_a_tie()
    return replace(split, labelling=options[best[0]])


def _fit(request: Request, split: Split, labelling: Labelling, model: Outputs | None) -> _Fit:
    try:
        match = (match_classes(request, split, model) if model else prompt_classes(request, split)[1]).match
    except InputError:
        return _Fit.NONE
    if model is None:  # Any words can be prompts, but not letters, nor `part_1` and `part_2`.
        words = {re.sub(r"[\W\d_]", "", name) for name in labelling.names}
        are_words = max(map(len, words), default=0) > 1 and (len(words) > 1 or words == {"n"})
        return _Fit.BY_NAME if are_words or words == {"n"} or request.label_map else _Fit.POSSIBLE
    if match is None or not match.by_index:
        return _Fit.BY_NAME
    return _Fit.BY_COUNT if len(labelling.names) == len(model) else _Fit.POSSIBLE


def _may_be_meant(labelling: Labelling, model: Outputs) -> bool:
    return not labelling.is_guess or any(map(model.options, labelling.names))
