"""The words and the table of headline metrics that the terminal, the section and the page share."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from freqaudit.contract.results import DatasetRecord, ProbeRecord, Results
from freqaudit.stats import Metric, Unit

BASELINE = ""
"""Stands for the probe's name where a metric is of the clean images."""
_LONGEST_LABEL_MAP = 1000
ABOUT_FREQUENCIES = "Low frequencies carry broad shapes and colour; high frequencies carry fine detail and texture."
DEMONSTRATION = (
    "This is a demonstration on a few unlabelled photographs, with lighter settings. For numbers to publish, name a "
    "dataset:"
)
ABOUT_SHIFT = (
    "This is a backbone, without labels. “Shift” is how far a change moves its embedding: 100% is as far as different "
    "images are apart."
)


@dataclass(frozen=True)
class HeadlineMetric:
    """A row of the summary table: the clean accuracy, or a metric that its probe names as a headline."""

    probe: str
    """The probe's name, or `BASELINE` for the clean accuracy."""
    name: str
    """The metric's key among those of its probe."""
    label: str
    unit: Unit
    metric: Metric
    judged: bool = True
    """False if the probe asks that no verdict count it."""

    @property
    def cells(self) -> tuple[str, str, str]:
        """The label, the value and the interval, as the table shows them."""
        return self.label, self.metric.value_text(self.unit), self.metric.interval_text(self.unit)


def headline_metrics(results: Results) -> Iterator[HeadlineMetric]:
    """Yield the rows of the summary table. The clean accuracy comes first, if there are labels."""
    if results.dataset.labelled:
        accuracy = results.baseline.accuracy.model_copy(update={"better": "higher"})
        yield HeadlineMetric(probe=BASELINE, name="accuracy", label="Clean accuracy", unit="percent", metric=accuracy)
    for name, probe in results.probes.items():
        for headline in probe.headlines:
            yield HeadlineMetric(
                probe=name,
                name=headline.metric,
                label=headline.label,
                unit=headline.unit,
                metric=probe.metrics[headline.metric],
                judged=headline.judged,
            )


def warnings(results: Results) -> list[str]:
    """Return the text of every warning of every probe."""
    return [text for probe in results.probes.values() for text in probe.warnings.values()]


def is_built_in(probe: ProbeRecord) -> bool:
    """Return whether the probe came with freqaudit, and not from a plugin."""
    return (probe.package or "").startswith("freqaudit ")


def probe_title(name: str) -> str:
    """Return a probe's name as a heading: "Band importance" for "band-importance"."""
    return name.replace("-", " ").capitalize()


def real_audit_command(results: Results) -> list[str]:
    """Return the command that a demonstration suggests, which audits the same model on a real dataset."""
    model = results.model.id if results.model.origin == "hub" else "MODEL_FOLDER"
    return ["freqaudit", "run", model, "--dataset", "HUB_ID_OR_FOLDER"]


def sample_text(results: Results) -> str:
    """Return what was measured, as in "500 images of beans (test), at 224×224 pixels"."""
    height, width = results.dataset.shape
    return f"{images_text(results.dataset)}, at {height}×{width} pixels"


def images_text(dataset: DatasetRecord) -> str:
    """Return how many images were used and of what, as in "a random 500 of the 1,034 images of beans (train)"."""
    if dataset.sampled < dataset.available:
        images = f"a random {dataset.images:,} of the {dataset.available:,} images"
    elif dataset.images == 1:
        images = "1 image"
    else:
        images = f"{dataset.images:,} images"
    if dataset.partial:
        return f"{images} read from {_dataset_name(dataset)}"
    return f"{images} of {_dataset_name(dataset)}"


def _dataset_name(dataset: DatasetRecord) -> str:
    """Return the dataset's name as it stands in a sentence, with any config and split in brackets."""
    name = dataset.id if dataset.origin in ("hub", "local") else f"the {dataset.id}"
    config_and_split = [part for part in (dataset.config, dataset.split) if part is not None and part != "default"]
    if config_and_split:
        return f"{name} ({', '.join(config_and_split)})"
    return name


def label_map_text(label_map: dict[str, list[str]]) -> str:
    """Return the label map written out or, if that would be too long, where to find it."""
    text = "; ".join(f"{name} → {' | '.join(targets)}" for name, targets in label_map.items())
    if len(text) > _LONGEST_LABEL_MAP:
        return f"{len(label_map):,} classes, listed in results.json."
    return f"{text}."


def settings_text(settings: dict[str, Any]) -> str:
    """Return the settings as in "bands = 10, radius = l1", without those that are None."""
    return ", ".join(f"{name} = {setting_text(value)}" for name, value in settings.items() if value is not None)


def setting_text(value: Any) -> str:
    """Return one setting's value for a reader: a float has four digits, and a list or dict is in round brackets."""
    if isinstance(value, dict):
        return f"({settings_text(value)})"
    if isinstance(value, list | tuple):
        return f"({', '.join(map(setting_text, value))})"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str):
        return value
    return json.dumps(value)
