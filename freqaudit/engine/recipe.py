"""The command that repeats an audit. It pins Hub revisions and names no local path."""

import json

from freqaudit.engine.prepare import Prepared
from freqaudit.registry import CORE_PROBES, Selection
from freqaudit.request import Request
from freqaudit.results import DatasetRecord, ModelRecord


def command(request: Request, prepared: Prepared, selection: Selection) -> list[str]:
    dataset, data, processor = prepared.dataset, request.data, prepared.model_source.processor
    demo = dataset.origin == "built-in"
    options = {
        "--processor": processor and (processor if processor.commit else "PROCESSOR_FOLDER"),
        "--template": prepared.model.template,
        "--dataset": None if demo else _pinned(dataset, "DATASET_FOLDER"),
        "--config": None if dataset.config == "default" else dataset.config,
        "--split": dataset.split,
        "--image-column": data.image_column,
        "--label-column": data.label_column,
        "--label-map": dataset.label_map and "LABEL_MAP_FILE",
        "--limit": data.limit,
        "--seed": request.seed,
        "--resolution": request.resolution,
        "--precision": None if request.precision == "fp32" else request.precision,
    }
    flags = {
        "--trust-remote-code": request.model.trust_remote_code,
        "--streaming": data.streaming,
        "--no-labels": data.no_labels,
        "--restrict-classes": request.restrict_classes,
        "--allow-chance": request.allow_chance,
    }
    words = ["freqaudit", "run", _pinned(prepared.model, "MODEL_FOLDER")]
    words += [word for option, value in options.items() if value is not None for word in (option, str(value))]
    words += [flag for flag, given in flags.items() if given]
    if tuple(selection.names) != CORE_PROBES:
        words += [word for name in selection.names for word in ("--probe", name)]
    for name, probe in selection.configured.items():
        # The built-in sample changes the defaults, so there a default value may need saying.
        stated = probe.model_fields_set | (probe.demo_settings.keys() if demo else set())
        for setting, value in probe.model_dump(mode="json", include=stated).items():
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            words += ["--set", f"{name}.{setting}={text}"]
    return words


def _pinned(record: ModelRecord | DatasetRecord, placeholder: str) -> str:
    return f"{record.id}@{record.revision}" if record.origin == "hub" else placeholder
