"""Settles the classes of an audit: which outputs the probes see, and which of them each image should get."""

from collections.abc import Collection
from dataclasses import dataclass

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
    """The classes that the probes see, and how the dataset's classes map onto them."""

    groups: list[Group]
    """For each class that the probes see, the model's outputs that make it."""
    names: list[str]
    match: LabelMatch | None
    """The outputs of each of the dataset's classes, or None without labels."""
    label_map: dict[str, list[str]] | None
    """The user's label map, as results.json records it."""

    @property
    def left_out(self) -> list[int]:
        """The dataset's classes that have no output, and whose images are therefore not audited."""
        if self.match is None:
            return []
        return [index for index, group in self.match.outputs.items() if not group]

    @property
    def matched_by(self) -> LabelMatching | None:
        if self.match is None:
            return None
        if self.label_map:
            return "map"
        return "index" if self.match.by_index else "name"

    def labels(self, sample: Sample) -> NDArray[np.int64] | None:
        """Return each image's class as an index into `groups`, or None without labels."""
        if self.match is None or sample.split.classes is None:
            return None
        index_of_group = {group: index for index, group in enumerate(self.groups)}
        dataset_classes = sample.split.classes[sample.rows].tolist()
        return np.array([index_of_group[self.match.outputs[index]] for index in dataset_classes])


def match_classes(request: Request, split: Split, model: Outputs) -> Classes:
    """Return the classes for a model that has outputs of its own."""
    label_map = _read_label_map(request, split, model)
    match = None
    if split.labelling and split.classes is not None:
        in_order = split.labelling.numbered or split.labelling.in_folders
        try:
            match = match_labels(split.class_names, split.used_classes, model, label_map, in_order=in_order)
        except InputError as error:
            # A user who has given a map or named the labels needs no hint about where they came from.
            if label_map or request.labels or request.label_column or request.label_folders:
                raise
            raise InputError(
                f"{error} The labels were taken from {split.labelling.source}; --labels or --label-column can name "
                "others."
            ) from error
    return _group_outputs(request, split, model.readable, match, label_map)


def prompt_classes(request: Request, split: Split) -> tuple[list[str], Classes]:
    """Return the names that a zero-shot model is to be prompted with, and the classes that they give."""
    if request.class_names is not None:
        names = list(request.class_names)
        return names, match_classes(request, split, Outputs(names))
    label_map = _read_label_map(request, split, None)
    names, prompts_by_class = prompted_classes(split.class_names, label_map)
    match = None
    if split.classes is not None:
        match = match_prompts(names, prompts_by_class, split.used_classes)
    return names, _group_outputs(request, split, names, match, label_map)


def backbone_classes(request: Request, split: Split, too_small: Collection[int]) -> Classes:
    """Return the classes of a few-shot head: the dataset's, which a label map may rename, join or leave out."""
    label_map = _read_label_map(request, split, None)
    if split.classes is None:
        if request.restrict_classes:
            raise InputError("--restrict-classes needs labels, without which a backbone has no classes.")
        return Classes(groups=[], names=[], match=None, label_map=None)

    output_of_name: dict[str, int] = {}
    outputs: dict[int, Group] = {}
    for index in split.used_classes:
        if index in too_small or (index in label_map and is_left_out(label_map[index])):
            outputs[index] = ()
            continue
        # Classes that the map gives the same name share one output, and each new name gets the next.
        name = ", ".join(label_map.get(index, [split.class_names[index]]))
        outputs[index] = (output_of_name.setdefault(name, len(output_of_name)),)
    return _group_outputs(request, split, list(output_of_name), LabelMatch(outputs), label_map)


def rewords_names(request: Request, split: Split, classes: Classes) -> bool:
    """Return whether a zero-shot model's prompts differ from the dataset's names by more than their punctuation."""
    maps_every_class = len(classes.label_map or {}) >= len(split.class_names)
    if request.class_names is not None or maps_every_class:
        return False  # The words are the user's.
    return without_filing(split.class_names) != split.class_names


def _read_label_map(request: Request, split: Split, model: Outputs | None) -> LabelMap:
    """Return the user's label map, which is empty if there is none. `model` is None if it has no classes yet."""
    if request.label_map is None:
        return {}
    if split.labelling is None:
        raise InputError(f"--label-map needs labels. {split.candidates.absence}")

    def is_model_class(text: str) -> bool:
        return model is not None and names_a_class(text, model=model)

    return read_label_map(request.label_map, split.labelling, is_model_class)


def _group_outputs(
    request: Request, split: Split, output_names: list[str], match: LabelMatch | None, label_map: LabelMap
) -> Classes:
    """Return the classes that the probes see: one for each group of outputs that a dataset's class was matched to.

    Without --restrict-classes, each of the model's other outputs is a class too.
    """
    label_of_group = {}
    if match is not None:
        label_of_group = {group: split.class_names[index] for index, group in match.outputs.items() if group}
        if not label_of_group:
            raise InputError("The label map leaves out every class.")
    if request.restrict_classes and len(label_of_group) < 2:
        raise InputError("--restrict-classes needs a labelled dataset with two or more classes.")

    groups = list(label_of_group)
    if not request.restrict_classes:
        grouped = {output for group in groups for output in group}
        groups += [(output,) for output in range(len(output_names)) if output not in grouped]
    groups.sort()
    if len(groups) < 2:
        raise InputError("The label map puts all of the model's classes in one, so no prediction could be wrong.")

    names = [output_names[group[0]] if len(group) == 1 else label_of_group[group] for group in groups]
    recorded_map = {split.class_names[index]: targets for index, targets in sorted(label_map.items())}
    return Classes(groups=groups, names=names, match=match, label_map=recorded_map or None)
