"""The words and the table that the terminal and the section share."""

from collections.abc import Iterator

from freqaudit.results import Results

_LONGEST_LABEL_MAP = 1000
DEMONSTRATION = (
    "This is a demonstration on a few unlabelled views of 8 photographs, with lighter settings. The views overlap, "
    "so the intervals are too narrow. For numbers to publish, name a dataset:"
)


def real_audit_command(results: Results) -> list[str]:
    model = results.model.id if results.model.origin == "hub" else "MODEL_FOLDER"
    return ["freqaudit", "run", model, "--dataset", "HUB_ID_OR_FOLDER"]


def sample_text(results: Results) -> str:
    dataset = results.dataset
    count = f"{dataset.images:,} image{'s' * (dataset.images != 1)}"
    if dataset.images + len(dataset.unreadable) < dataset.available:
        count = f"a random {dataset.images:,} of the {dataset.available:,} images"
    name = dataset.id if dataset.origin in ("hub", "local") else f"the {dataset.id}"
    parts = [part for part in (dataset.config, dataset.split) if part not in (None, "default")]
    where = f" ({', '.join(map(str, parts))})" if parts else ""
    height, width = dataset.shape
    return f"{count} {'read from' if dataset.partial else 'of'} {name}{where}, at {height}×{width} pixels"


def label_map_text(label_map: dict[str, list[str]]) -> str:
    text = "; ".join(f"{name} → {' | '.join(targets)}" for name, targets in label_map.items())
    return f"{text}." if len(text) <= _LONGEST_LABEL_MAP else f"{len(label_map):,} classes, listed in results.json."


def table_rows(results: Results) -> Iterator[tuple[str, str, str]]:
    """The headline metrics as label, value and interval."""
    if results.dataset.labelled:
        accuracy = results.baseline.accuracy
        yield "Clean accuracy", accuracy.value_text("percent"), accuracy.interval_text("percent")
    for probe in results.probes.values():
        for headline in probe.headlines:
            metric = probe.metrics[headline.metric]
            yield headline.label, metric.value_text(headline.unit), metric.interval_text(headline.unit)
