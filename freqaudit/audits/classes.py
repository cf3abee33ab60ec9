"""Settles the classes of an audit: which outputs the probes see, and which of them each image should get."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from freqaudit.audits.request import Request
from freqaudit.base.errors import InputError
from freqaudit.contract.results import LabelMatching
from freqaudit.data.labels.label_map import LabelMap, read_label_map
from freqaudit.data.labels.matching import Group, LabelMatch, is_left_out, match_labels, names_a_class
from freqaudit.data.labels.names import Outputs, without_filing
from freqaudit.data.labels.prompts import match_prompts, prompted_classes
from freqaudit.data.sample import Sample
from freqaudit.data.split import Split


@dataclass(frozen=True)
class Classes:
    groups: list[Group]
    """For each class that the probes see, the model's outputs that make it."""
    names: list[str]
    match: LabelMatch | None
    label_map: dict[str, list[str]] | None

    @property
    def left_out(self) -> list[int]:
        return [index for index, group in self.match.outputs.items() if not group] if self.match else []

    @property
    def matched_by(self) -> LabelMatching | None:
        return None if self.match is None else "map" if self.label_map else "index" if self.match.by_index else "name"

    def labels(self, sample: Sample) -> NDArray[np.int64] | None:
        if self.match is None or sample.split.classes is None:
            return None
        place = {group: index for index, group in enumerate(self.groups)}
        return np.array([place[self.match.outputs[index]] for index in sample.split.classes[sample.rows].tolist()])


def match_classes(request: Request, split: Split, model: Outputs) -> Classes:
    label_map, match = _label_map(request, split, model), None
    if split.labelling and split.classes is not None:
        in_order = split.labelling.numbered or split.labelling.in_folders
        try:
            match = match_labels(split.class_names, split.used_classes, model, label_map, in_order=in_order)
        except InputError as error:
            if label_map or request.labels or request.label_column or request.label_folders:
                raise
            raise InputError(
                f"{error} The labels were taken from {split.labelling.source}; --labels or --label-column can name "
                "others."
            ) from error
    return _settle(request, split, model.readable, match, label_map)


def prompt_classes(request: Request, split: Split) -> tuple[list[str], Classes]:
    """For a zero-shot model, whose outputs are made to measure: their names, and the audit's classes."""
    if (chosen := request.class_names) is not None:
        return list(chosen), match_classes(request, split, Outputs(list(chosen)))
    label_map = _label_map(request, split, None)
    names, by_class = prompted_classes(split.class_names, label_map)
    match = None if split.classes is None else match_prompts(names, by_class, split.used_classes)
    return names, _settle(request, split, names, match, label_map)


def backbone_classes(request: Request, split: Split, too_small: Collection[int]) -> Classes:
    """For a few-shot head: the dataset's own. A label map may rename, join or leave out some."""
    label_map = _label_map(request, split, None)
    if split.classes is None:
        if request.restrict_classes:
            raise InputError("--restrict-classes needs labels, without which a backbone has no classes.")
        return Classes([], [], None, None)
    wanted = {index: label_map.get(index, [split.class_names[index]]) for index in split.used_classes}
    named = {
        index: ", ".join(own)
        for index, own in wanted.items()
        if index not in too_small and not (index in label_map and is_left_out(own))
    }
    places = {name: place for place, name in enumerate(dict.fromkeys(named.values()))}
    match = LabelMatch({index: (places[named[index]],) if index in named else () for index in wanted})
    return _settle(request, split, list(places), match, label_map)


def rewords_names(request: Request, split: Split, classes: Classes) -> bool:
    """Whether a zero-shot model's prompts differ from the dataset's names by more than their punctuation."""
    is_own = request.class_names is None and len(classes.label_map or {}) < len(split.class_names)
    return is_own and without_filing(split.class_names) != split.class_names


def _label_map(request: Request, split: Split, model: Outputs | None) -> LabelMap:
    if request.label_map is None:
        return {}
    if split.labelling is None:
        raise InputError(f"--label-map needs labels. {split.candidates.absence}")
    is_model_class = partial(names_a_class, model=model) if model else lambda text: False
    return read_label_map(request.label_map, split.labelling, is_model_class)


def _settle(request: Request, split: Split, names: list[str], match: LabelMatch | None, label_map: LabelMap) -> Classes:
    owners = {group: split.class_names[index] for index, group in match.outputs.items() if group} if match else {}
    if match and not owners:
        raise InputError("The label map leaves out every class.")
    if request.restrict_classes and len(owners) < 2:
        raise InputError("--restrict-classes needs a labelled dataset with two or more classes.")
    claimed = {output for group in owners for output in group}
    others = [] if request.restrict_classes else [(output,) for output in range(len(names)) if output not in claimed]
    groups = sorted([*owners, *others])
    if len(groups) < 2:
        raise InputError("The label map puts all of the model's classes in one, so no prediction could be wrong.")
    return Classes(
        groups,
        [names[group[0]] if len(group) == 1 else owners[group] for group in groups],
        match,
        {split.class_names[index]: targets for index, targets in sorted(label_map.items())} or None,
    )
