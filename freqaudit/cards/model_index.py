"""Our entries in a card's `model-index`. They are the metrics whose type begins with "freqaudit.".

`model-index` is a list of models. Each has a list of results, and a result has a task, a dataset and a list of metrics.
"""

import logging
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml
from yaml import MappingNode, Node, SequenceNode

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, describe
from freqaudit.cards.card import BOM, Card, DatasetKey
from freqaudit.cards.yaml_text import Editor, child, compose, is_null, items, scalar
from freqaudit.contract.results import ModelRecord, Results
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import HeadlineMetric, headline_metrics

_MODEL_INDEX = "model-index"
_TYPE_PREFIX = "freqaudit."
_FINGERPRINT_PREFIX = "images-"  # It begins the revision of a dataset that is not on the Hub.
_DATASET_TYPE = re.compile(r"(?:[\w.-]+/)?[\w.-]+", re.ASCII)

log = logging.getLogger(__name__)


class StatedValue(NamedTuple):
    """One number of one of our entries."""

    metric_type: str
    part: str
    """Which of the metric's numbers it is: "value", "low" or "high"."""
    text: str
    """The number as it is written."""


def metric_type(probe: str, metric: str) -> str:
    """Return a metric's type, such as freqaudit.band-importance.centroid. That of the baseline names no probe."""
    return _TYPE_PREFIX + ".".join(name for name in (probe, metric) if name)


def with_entries(card: Card, results: Results, replaced_dataset: DatasetKey | None) -> str:
    """Return the card's text with the run's headline metrics in `model-index`, in place of our earlier ones.

    `replaced_dataset` is the dataset of the section that the run replaces, if there is one. The text is unchanged if
    the run is no evaluation of the model, or if `model-index` can't take the metrics.
    """
    front_matter, _ = _read_front_matter(card)
    new_result = _new_result(results)
    # A demonstration is no evaluation of the card's model, and nor is a run that did not measure its weights.
    is_an_evaluation = subject_of(results).has_weights and results.dataset.origin != "built-in"
    if not is_an_evaluation or not new_result["metrics"]:
        return card.text

    dataset = DatasetKey.of(results)
    model_name = _one_line(results.model.id.rpartition("/")[2])
    editor = Editor(front_matter, card.newline)
    try:
        edited = _put_result(editor, new_result, replaced_dataset or dataset, model_name)
        # The edited text is parsed again, to make sure that it is valid and that our metrics can be found in it.
        if edited is not None and _our_metrics(compose(edited), dataset):
            return _with_front_matter(card, edited)
    except yaml.YAMLError:
        pass  # The edit would break the front matter.
    log.warning("The card's model-index is not in a form that can take results, so it stays as it is.")
    return card.text


def stated_values(card: Card, dataset: DatasetKey) -> Iterator[StatedValue]:
    """Yield the value and the limits of each of our metrics for this dataset."""
    _, root = _read_front_matter(card)
    for metric in _our_metrics(root, dataset):
        stated_type = str(scalar(child(metric, "type")))
        args = child(metric, "args")
        nodes = {"value": child(metric, "value"), "low": child(args, "low"), "high": child(args, "high")}
        for part, node in nodes.items():
            if node is not None and not is_null(node):
                yield StatedValue(stated_type, part, str(scalar(node)))


def _read_front_matter(card: Card) -> tuple[str, Node | None]:
    """Return the text of the card's front matter and its root node. Raise `InputError` unless it is a mapping."""
    start, end = card.front_matter or (0, 0)
    text = card.text[start:end]
    line_end = card.newline[-1]  # Lines are counted by the last character of their break, so "\r\n" counts once.
    first_line = 1 + card.text.count(line_end, 0, start)
    try:
        root = compose(text)
    except (yaml.YAMLError, RecursionError) as error:
        line = first_line + _lines_before_error(error, text, line_end)
        raise InputError(
            f"The card's front matter is not valid YAML, on line {line}: {_yaml_problem(error)}. Correct it."
        ) from error
    if root is not None and not isinstance(root, MappingNode):
        raise InputError(f"The card's front matter, from line {first_line}, must be keys with values. Correct it.")
    return text, root


def _lines_before_error(error: Exception, text: str, line_end: str) -> int:
    """Return how many lines of the YAML precede an error.

    PyYAML gives an error of syntax a mark with its line, and a forbidden character only its position in the text.
    """
    mark = getattr(error, "problem_mark", None)
    if mark:
        return mark.line
    return text.count(line_end, 0, getattr(error, "position", 0))


def _yaml_problem(error: Exception) -> str:
    """Return what is wrong, from whichever attribute this kind of error keeps it in."""
    for attribute in ("problem", "reason"):
        problem = getattr(error, attribute, None)
        if problem:
            return problem
    return describe(error)


def _with_front_matter(card: Card, front_matter: str) -> str:
    """Return the card's text with this front matter, in place of any that it has."""
    if card.front_matter:
        start, end = card.front_matter
        return card.text[:start] + front_matter + card.text[end:]
    bom = BOM if card.text.startswith(BOM) else ""
    return f"{bom}---{card.newline}{front_matter}---{card.newline}{card.text.removeprefix(BOM)}"


def _new_result(results: Results) -> dict[str, Any]:
    """Return the run as a result in `model-index`."""
    measured = [headline for headline in headline_metrics(results) if headline.metric.value is not None]
    return {
        "task": _task_entry(results.model),
        "dataset": _dataset_entry(results),
        "metrics": [_metric_entry(headline) for headline in measured],
    }


def _task_entry(model: ModelRecord) -> dict[str, str]:
    if not model.has_classes:
        return {"type": "image-feature-extraction", "name": "Image Feature Extraction"}
    if model.head:
        return {"type": "image-classification", "name": f"Image Classification ({model.head.shots}-shot head)"}
    return {"type": "image-classification", "name": "Image Classification"}


def _dataset_entry(results: Results) -> dict[str, str]:
    key = DatasetKey.of(results)
    entry = {
        "type": _dataset_type(results.dataset.id),
        "name": results.dataset.id,
        "config": key.config,
        "split": key.split,
        "revision": _FINGERPRINT_PREFIX + key.fingerprint if key.fingerprint else results.dataset.revision,
    }
    return {name: _one_line(value) for name, value in entry.items() if value}


def _metric_entry(headline: HeadlineMetric) -> dict[str, Any]:
    metric = headline.metric
    assert metric.value is not None
    limits = {"low": metric.low, "high": metric.high}
    interval = {name: _to_four_digits(limit) for name, limit in limits.items() if limit is not None}
    return {
        "type": metric_type(headline.probe, headline.name),
        # The value is a fraction of 1, so its name must not say that it is in points.
        "name": _one_line(headline.label.removesuffix(" (points)")),
        "value": _to_four_digits(metric.value),
        "args": interval | {"n": metric.n},
    }


def _to_four_digits(value: float) -> float:
    return float(f"{value:.4g}")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _dataset_type(name: str) -> str:
    """Return the name if it could be a Hub id, and else a hash of it: the Hub takes only an id as a dataset's type."""
    return name if _DATASET_TYPE.fullmatch(name) else f"dataset-{digest(name) % 16**8:08x}"


def _results_on(root: Node | None, dataset: DatasetKey) -> Iterator[Node]:
    """Yield each result in `model-index` that is on this dataset, whoever wrote it."""
    for model in items(child(root, _MODEL_INDEX)):
        for result in items(child(model, "results")):
            if _describes_dataset(child(result, "dataset"), dataset):
                yield result


def _describes_dataset(entry: Node | None, dataset: DatasetKey) -> bool:
    """Return whether a result's `dataset` entry names this dataset, in the form that `_dataset_entry` writes."""
    revision = scalar(child(entry, "revision")) or ""
    fingerprint = revision.partition(_FINGERPRINT_PREFIX)[2] if _FINGERPRINT_PREFIX in revision else None
    config = _one_line(dataset.config) if dataset.config else dataset.config
    split = _one_line(dataset.split) if dataset.split else dataset.split
    return (
        scalar(child(entry, "type")) == _dataset_type(dataset.id)
        and scalar(child(entry, "config")) == config
        and scalar(child(entry, "split")) == split
        and fingerprint == dataset.fingerprint
    )


def _our_metrics(root: Node | None, dataset: DatasetKey) -> list[Node]:
    """Return our metrics on this dataset, from whichever results hold them."""
    metrics: list[Node] = []
    for result in _results_on(root, dataset):
        metrics.extend(filter(_is_ours, items(child(result, "metrics"))))
    return metrics


def _is_ours(metric: Node) -> bool:
    stated_type = scalar(child(metric, "type")) or ""
    return stated_type.startswith(_TYPE_PREFIX)


def _put_result(editor: Editor, new_result: dict[str, Any], dataset: DatasetKey, model_name: str) -> str | None:
    """Return the front matter with the new result, or None if `model-index` is not a list.

    It takes the place of our result on `dataset`. Failing that it goes to the first model, or else to a new one.
    """
    editor = _without_merged_metrics(editor, dataset)
    for result in _results_on(editor.root, dataset):
        if any(_is_ours(metric) for metric in items(child(result, "metrics"))):
            return editor.replace(result, new_result)
    models = child(editor.root, _MODEL_INDEX)
    for model in items(models):
        if isinstance(model, MappingNode) and _is_list_or_absent(child(model, "results")):
            return editor.add_to_list(model, "results", new_result)
    if _is_list_or_absent(models):
        return editor.add_to_list(editor.root, _MODEL_INDEX, {"name": model_name, "results": [new_result]})
    return None


def _without_merged_metrics(editor: Editor, dataset: DatasetKey) -> Editor:
    """Return an editor of the text without those of our metrics that lie in one of the owner's results.

    They get there when the owner calls huggingface_hub's `ModelCard.save`, which merges the results on one dataset.
    """
    for result in _results_on(editor.root, dataset):
        metrics = child(result, "metrics")
        are_ours = [_is_ours(metric) for metric in items(metrics)]
        if any(are_ours) and not all(are_ours):
            # A removal moves the nodes after it, so the text is parsed again for the next.
            shorter_text = editor.remove(metrics, are_ours.index(True))
            return _without_merged_metrics(Editor(shorter_text, editor.newline), dataset)
    return editor


def _is_list_or_absent(node: Node | None) -> bool:
    return node is None or is_null(node) or isinstance(node, SequenceNode)
