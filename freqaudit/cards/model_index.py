"""Our entries in a card's `model-index`. They are the metrics whose type begins with "freqaudit."."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import yaml

from freqaudit.base.digests import digest
from freqaudit.base.errors import InputError, describe
from freqaudit.cards.card import BOM, Card, DatasetKey
from freqaudit.cards.yaml_text import Editor, child, compose, is_null, items, scalar
from freqaudit.contract.results import ModelRecord, Results
from freqaudit.report.summary import measures
from freqaudit.stats import Metric

PREFIX = "freqaudit."
_FINGERPRINT = "images-"  # Begins the revision of a dataset that is not on the Hub.
_KEY = "model-index"
_DATASET_PARTS = ("type", "config", "split", "revision")
_DATASET_TYPE = re.compile(r"(?:[\w.-]+/)?[\w.-]+", re.ASCII)

log = logging.getLogger(__name__)


def metric_type(probe: str, metric: str) -> str:
    return PREFIX + ".".join(filter(None, [probe, metric]))


def with_entries(card: Card, results: Results, earlier: DatasetKey | None) -> str:
    """The card's text, with the headline metrics in place of those of the section that this one replaces."""
    text, _ = _front_matter(card)
    result = _result(results)
    # Neither a demonstration nor an experiment is an evaluation of the card's model.
    if not result["metrics"] or results.dataset.origin == "built-in" or results.experiment:
        return card.text
    key = DatasetKey.of(results)
    edited = None
    with suppress(yaml.YAMLError):
        edited = _put(
            Editor(text, card.newline), earlier or key, result, _one_line(results.model.id.rpartition("/")[2])
        )
        edited = edited if edited and list(_metrics(compose(edited), key)) else None
    if edited is None:
        log.warning("The card's model-index is not in a form that can take results, so it stays as it is.")
        return card.text
    if card.front_matter:
        return card.text[: card.front_matter[0]] + edited + card.text[card.front_matter[1] :]
    mark = BOM if card.text.startswith(BOM) else ""
    return f"{mark}---{card.newline}{edited}---{card.newline}{card.text.removeprefix(BOM)}"


def stated_values(card: Card, key: DatasetKey) -> Iterator[tuple[str, str, str]]:
    """Each of our metrics for this dataset: its type, which of its numbers, and that number as it is written."""
    for metric in _metrics(_front_matter(card)[1], key):
        limits = {part: child(child(metric, "args"), part) for part in ("low", "high")}
        for part, node in ({"value": child(metric, "value")} | limits).items():
            if node is not None and not is_null(node):
                yield str(scalar(child(metric, "type"))), part, str(scalar(node))


def _front_matter(card: Card) -> tuple[str, Any]:
    start, end = card.front_matter or (0, 0)
    text, above = card.text[start:end], card.text.count(card.newline[-1], 0, start)
    try:
        root = compose(text)
    except (yaml.YAMLError, RecursionError) as error:
        mark, place = getattr(error, "problem_mark", None), getattr(error, "position", 0)
        line = above + 1 + (mark.line if mark else text.count(card.newline[-1], 0, place))
        problem = getattr(error, "problem", None) or getattr(error, "reason", None) or describe(error)
        raise InputError(
            f"The card's front matter is not valid YAML, on line {line}: {problem}. Correct it."
        ) from error
    if root is not None and not isinstance(root, yaml.MappingNode):
        raise InputError(f"The card's front matter, from line {above + 1}, must be keys with values. Correct it.")
    return text, root


def _result(results: Results) -> dict[str, Any]:
    dataset = results.dataset
    _, config, split, fingerprint = DatasetKey.of(results)
    about = {"type": _dataset_type(dataset.id), "name": dataset.id, "config": config, "split": split}
    about["revision"] = _FINGERPRINT + fingerprint if fingerprint else dataset.revision
    metrics = [
        {
            "type": metric_type(measure.probe, measure.name),
            "name": _one_line(measure.label.removesuffix(" (points)")),  # Here, rates are fractions of 1.
            "value": _rounded(measure.metric.value),
            "args": _interval(measure.metric) | {"n": measure.metric.n},
        }
        for measure in measures(results)
        if measure.metric.value is not None
    ]
    return {
        "task": _task(results.model),
        "dataset": {name: _one_line(value) for name, value in about.items() if value},
        "metrics": metrics,
    }


def _task(model: ModelRecord) -> dict[str, str]:
    if not model.has_classes:
        return {"type": "image-feature-extraction", "name": "Image Feature Extraction"}
    shots = f" ({model.head.shots}-shot head)" if model.head else ""
    return {"type": "image-classification", "name": f"Image Classification{shots}"}


def _interval(metric: Metric) -> dict[str, float]:
    return {part: _rounded(limit) for part in ("low", "high") if (limit := getattr(metric, part)) is not None}


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _dataset_type(name: str) -> str:
    """The Hub takes only an id here, and a folder's name may be anything."""
    return name if _DATASET_TYPE.fullmatch(name) else f"dataset-{digest(name) % 16**8:08x}"


def _results(root: Any, key: DatasetKey) -> Iterator[Any]:
    wanted = [_dataset_type(key.id), *(part and _one_line(part) for part in (key.config, key.split))]
    for model in items(child(root, _KEY)):
        for result in items(child(model, "results")):
            *names, revision = (scalar(child(child(result, "dataset"), part)) for part in _DATASET_PARTS)
            _, is_ours, fingerprint = (revision or "").partition(_FINGERPRINT)
            if names == wanted and (fingerprint if is_ours else None) == key.fingerprint:
                yield result


def _metrics(root: Any, key: DatasetKey) -> Iterator[Any]:
    return (metric for result in _results(root, key) for metric in items(child(result, "metrics")) if _is_ours(metric))


def _is_ours(metric: Any) -> bool:
    return (scalar(child(metric, "type")) or "").startswith(PREFIX)


def _put(editor: Editor, key: DatasetKey, result: dict[str, Any], name: str) -> str | None:
    editor = _without_strays(editor, key)
    for own in _results(editor.root, key):
        if any(map(_is_ours, items(child(own, "metrics")))):
            return editor.replace(own, result)
    index = child(editor.root, _KEY)
    for model in items(index):
        if isinstance(model, yaml.MappingNode) and _takes_items(child(model, "results")):
            return editor.add_to_list(model, "results", result)
    return editor.add_to_list(editor.root, _KEY, {"name": name, "results": [result]}) if _takes_items(index) else None


def _without_strays(editor: Editor, key: DatasetKey) -> Editor:
    """`ModelCard.save` merges our result into the owner's for the same dataset. This takes ours out again."""
    for result in _results(editor.root, key):
        metrics = child(result, "metrics")
        ours = list(map(_is_ours, items(metrics)))
        if any(ours) and not all(ours):
            return _without_strays(Editor(editor.remove(metrics, ours.index(True)), editor.newline), key)
    return editor


def _takes_items(node: Any) -> bool:
    return node is None or is_null(node) or isinstance(node, yaml.SequenceNode)
