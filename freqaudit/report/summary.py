"""The words and the table that the terminal and the section share."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from freqaudit.contract.results import DatasetRecord, Results
from freqaudit.stats import Metric, Unit

BASELINE = ""
"""Stands for the probe's name where a metric is of the clean images."""
_LONGEST_LABEL_MAP = 1000
ABOUT_FREQUENCIES = "Low frequencies carry broad shapes and colour; high frequencies carry fine detail and texture."
ABOUT_SEEDS = "Intervals are 95%, and reflect both the seeds of the trainings and the choice of validation images."
DEMONSTRATION = (
    "This is a demonstration on a few unlabelled photographs, with lighter settings. For numbers to publish, name a "
    "dataset:"
)
ABOUT_SHIFT = (
    "This is a backbone, without labels. “Shift” is how far a change moves its embedding: 100% is as far as different "
    "images are apart."
)


def real_audit_command(results: Results) -> list[str]:
    model = results.model.id if results.model.origin == "hub" else "MODEL_FOLDER"
    return ["freqaudit", "run", model, "--dataset", "HUB_ID_OR_FOLDER"]


def title(results: Results) -> str:
    return f"{probe_title(results.experiment.name) if results.experiment else 'Frequency bias'} of {results.model.id}"


def sample_text(results: Results) -> str:
    height, width = results.dataset.shape
    return f"{images_text(results.dataset)}, at {height}×{width} pixels"


def training_text(results: Results) -> str:
    assert results.experiment is not None
    return f"The {results.model.id} networks were trained from scratch on {images_text(results.experiment.training)}."


def images_text(dataset: DatasetRecord) -> str:
    count = f"{dataset.images:,} image{'s' * (dataset.images != 1)}"
    if dataset.sampled < dataset.available:
        count = f"a random {dataset.images:,} of the {dataset.available:,} images"
    name = dataset.id if dataset.origin in ("hub", "local") else f"the {dataset.id}"
    parts = [part for part in (dataset.config, dataset.split) if part not in (None, "default")]
    where = f" ({', '.join(map(str, parts))})" if parts else ""
    return f"{count} {'read from' if dataset.partial else 'of'} {name}{where}"


def label_map_text(label_map: dict[str, list[str]]) -> str:
    text = "; ".join(f"{name} → {' | '.join(targets)}" for name, targets in label_map.items())
    return f"{text}." if len(text) <= _LONGEST_LABEL_MAP else f"{len(label_map):,} classes, listed in results.json."


@dataclass(frozen=True)
class Measure:
    """A row of the summary table."""

    probe: str
    name: str
    label: str
    unit: Unit
    metric: Metric
    judged: bool = True

    @property
    def cells(self) -> tuple[str, str, str]:
        return self.label, self.metric.value_text(self.unit), self.metric.interval_text(self.unit)


def measures(results: Results) -> Iterator[Measure]:
    if results.dataset.labelled:
        accuracy = results.baseline.accuracy.model_copy(update={"better": "higher"})
        yield Measure(BASELINE, "accuracy", "Clean accuracy", "percent", accuracy)
    for name, probe in results.probes.items():
        for headline in probe.headlines:
            yield Measure(
                name, headline.metric, headline.label, headline.unit, probe.metrics[headline.metric], headline.judged
            )


def warnings(results: Results) -> list[str]:
    return [text for probe in results.probes.values() for text in probe.warnings.values()]


def probe_title(name: str) -> str:
    return name.replace("-", " ").capitalize()


def settings_text(settings: dict[str, Any]) -> str:
    return ", ".join(f"{name} = {setting_text(value)}" for name, value in settings.items() if value is not None)


def setting_text(value: Any) -> str:
    if isinstance(value, dict):
        return f"({settings_text(value)})"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(setting_text, value))})"
    return f"{value:.4g}" if isinstance(value, float) else value if isinstance(value, str) else json.dumps(value)
