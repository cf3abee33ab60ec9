"""What the records of earlier releases need, so that they still open and a true one is never called false."""

import re
from typing import Any

from torch import nn

from freqaudit import fourier
from freqaudit.base.errors import InputError
from freqaudit.contract.results import Results
from freqaudit.models.weights import hash_with_names, named_weights_hash, weights_hash
from freqaudit.report.recipe import Recipe

_BEFORE_THE_CORRECTIONS = ("0.1.", "0.2.")
_SIZE = re.compile(r"at\s+([1-9]\d{0,2}|[12]\d{3})×([1-9]\d{0,2}|[12]\d{3})\s+pixels")
_MISREAD = {
    "logits": "took the model's probabilities for logits",
    "input size": "ran the model at another size than it was built for",
    "prompts": "gave the model other prompts",
}


def has_weights(module: nn.Module, recorded: str) -> bool:
    """Up to 0.2 a record's hash covered the tensors' names, and in 0.1 also the head that an adapter replaces."""
    if recorded.startswith("values:"):
        return weights_hash(module) == recorded
    return recorded in (named_weights_hash(module), hash_with_names(module.state_dict()))


def predates_corrections(recipe: Recipe) -> bool:
    return recipe.freqaudit.startswith(_BEFORE_THE_CORRECTIONS)


def todays_settings(recipe: Recipe, probe: str, body: str) -> dict[str, Any]:
    """Those under which a probe does what it did then."""
    settings = recipe.probes[probe].settings
    if not predates_corrections(recipe):
        return settings
    if probe == "interpolation-spectrum":
        return settings | {"always": True}
    count, window, size = settings.get("directions"), settings.get("window"), _SIZE.search(body)
    if probe != "fourier-sensitivity" or not isinstance(count, int) or not isinstance(window, int | None) or not size:
        return settings
    # Of 16 directions or more, but not all, an eighth went to a search that did not enter the rates.
    u, v = fourier.directions(shape := (int(size[1]), int(size[2]))).T
    available = (fourier.radius(u, v, shape, "max") <= (window or max(shape))).sum()
    return settings | {"directions": count - count // 8} if 16 <= count < available else settings


def refuse_if_misread(recipe: Recipe, fresh: Results) -> None:
    if predates_corrections(recipe) and (corrections := fresh.model.corrections):
        raise InputError(
            f"It is from a freqaudit before 0.3, which {' and '.join(_MISREAD[own] for own in corrections)}. Its "
            "numbers can't be repeated, and the audit should be run again."
        )


def may_have_read_the_model_otherwise(recipe: Recipe, body: str, fresh: Results) -> bool:
    """Return whether 0.3 may have measured something else: it missed some sigmoids, and resized some timm models."""
    if not recipe.freqaudit.startswith("0.3."):
        return False
    size = _SIZE.search(body)
    has_another_size = size is not None and (int(size[1]), int(size[2])) != fresh.dataset.shape
    return has_another_size or "logits" in fresh.model.corrections


def probes_with_wider_intervals(recipe: Recipe, fresh: Results) -> set[str]:
    """Before 0.3, the interval of a maximum was too narrow, unless the probe had asked for simultaneous ones."""
    return {
        name
        for name, probe in (fresh.probes.items() if predates_corrections(recipe) else ())
        if any((rivals := metric._draws.largest_of) and rivals.were_widened for metric in probe.metrics.values())
    }


def with_former_table(recipe: Recipe, fresh: Results) -> Results:
    """Before 0.3, the table had other labels and fewer rows. A card is checked against the table of its time."""
    if not predates_corrections(recipe):
        return fresh
    labels, probes = _former_labels(fresh), dict(fresh.probes)
    for name in {probe for probe, _ in labels} & probes.keys():
        headlines = [
            headline.model_copy(update={"label": labels[name, headline.metric]})
            for headline in probes[name].headlines
            if (name, headline.metric) in labels
        ]
        probes[name] = probes[name].model_copy(update={"headlines": headlines})
    return fresh.model_copy(update={"probes": probes})


def knows_former_table(recipe: Recipe, fresh: Results) -> bool:
    """A plugin's rows may have changed since, and a probe that was not repeated has none here."""
    own = {probe for probe, _ in _former_labels(fresh)}
    return recipe.freqaudit.startswith("0.2.") and recipe.probes.keys() <= own & fresh.probes.keys()


def _former_labels(results: Results) -> dict[tuple[str, str], str]:
    score, error = ("accuracy", "Error") if results.dataset.labelled else ("agreement", "Disagreement")
    ranges = {"low": "low", "mid": "middle", "high": "high"}
    return {
        ("band-importance", "max_drop"): f"Largest {score} drop from removing one band (points)",
        ("band-importance", "max_accuracy"): f"Best {score} from one band alone",
        ("band-importance", "centroid"): f"Centre of the {score} lost (0 = lowest band, 1 = highest)",
        ("band-importance", "margin_centroid"): "Centre of the confidence lost (0 = lowest band, 1 = highest)",
        ("robust-ratio", "high_to_low"): "Drop per unit of distortion, higher over lower bands",
        ("interpolation-spectrum", "within_class_mirrored"): "Roughness of paths within a class",
        ("interpolation-spectrum", "between_class_mirrored"): "Roughness of paths between classes",
    } | {
        ("fourier-sensitivity", f"error_{key}"): f"{error} with a {word}-frequency wave" for key, word in ranges.items()
    }
