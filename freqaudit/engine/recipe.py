"""The options and the command that repeat an audit. They pin Hub revisions and name no local path."""

import json

from freqaudit.engine.prepare import Prepared
from freqaudit.registry import CORE_PROBES, Selection
from freqaudit.request import DataRequest, Request
from freqaudit.results import LOCAL_PROCESSOR, DatasetRecord, ModelRecord, Options


def recorded_options(request: Request, prepared: Prepared) -> Options:
    data, processor, names = request.data, prepared.model_source.processor, request.model.class_names
    return Options(
        processor=None if processor is None else str(processor) if processor.commit else LOCAL_PROCESSOR,
        trust_remote_code=request.model.trust_remote_code,
        class_names=None if names is None else [str(name) for name in names],
        streaming=data.streaming,
        limit=data.limit,
        image_column=data.image_column,
        label_column=data.label_column,
        resolution=request.resolution,
        no_labels=data.no_labels,
        restrict_classes=request.restrict_classes,
        allow_chance=request.allow_chance,
        group_column=data.group_column,
        pixel_range=data.pixel_range,
        background=data.background,
    )


def command(request: Request, prepared: Prepared, selection: Selection) -> list[str]:
    dataset, data = prepared.dataset, request.data
    demo = dataset.origin == "built-in"
    options = {
        "--processor": recorded_options(request, prepared).processor,
        "--template": prepared.model.template,
        "--dataset": None if demo else pinned(dataset, "DATASET_FOLDER"),
        "--config": None if dataset.config == "default" else dataset.config,
        "--split": dataset.split,
        "--image-column": data.image_column,
        "--label-column": data.label_column,
        "--group-column": data.group_column,
        **pixel_options(data),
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
    words = ["freqaudit", "run", pinned(prepared.model, "MODEL_FOLDER")]
    words += [word for option, value in options.items() if value is not None for word in (option, str(value))]
    words += ["--plugin", "PLUGIN_FILE"] * len(request.plugins)
    words += [flag for flag, given in flags.items() if given]
    if tuple(selection.names) != CORE_PROBES or request.plugins:
        words += [word for name in selection.names for word in ("--probe", name)]
    for name, probe in selection.configured.items():
        # The built-in sample changes the defaults, so there a default value may need saying.
        stated = probe.model_fields_set | (probe.demo_settings.keys() if demo else set())
        for setting, value in probe.model_dump(mode="json", include=stated).items():
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            words += ["--set", f"{name}.{setting}={text}"]
    return words


def pixel_options(data: DataRequest) -> dict[str, str | None]:
    values = data.pixel_range and ",".join(repr(value).removesuffix(".0") for value in data.pixel_range)
    return {"--pixel-range": values, "--background": data.background}


def pinned(record: ModelRecord | DatasetRecord, placeholder: str) -> str:
    return f"{record.id}@{record.revision}" if record.origin == "hub" else placeholder
