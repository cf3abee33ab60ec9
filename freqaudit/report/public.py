"""What may be published of a run: the names of its model, its dataset and their classes, and no other name.

A user's files, folders, tables and columns can be named for patients or customers. So the public record is put together
from the fields that are listed here, and a new field stays private until it is added.
"""

import re
from itertools import pairwise
from typing import Any, TypeVar

from pydantic import BaseModel

from freqaudit.base.public_names import public_name
from freqaudit.contract.results import (
    DatasetRecord,
    ExperimentRecord,
    ModelRecord,
    ProbeRecord,
    Reference,
    Results,
    RunRecord,
)
from freqaudit.contract.section import Section
from freqaudit.options import RecordedOptions, flag

RecordT = TypeVar("RecordT", bound=BaseModel)

_MODEL_FIELDS = (
    "id", "origin", "revision", "weights_hash", "outputs", "library", "classes", "resizing_hash", "base", "template",
    "checkpoint", "corrections", "assumptions", "backbone",
)  # fmt: skip
_DATASET_FIELDS = (
    "id", "origin", "revision", "content_hash", "stored_hash", "rows", "partial", "available", "images", "skipped",
    "labelled", "label_matching", "label_map", "resolution", "shape", "copies", "fingerprint",
)  # fmt: skip
_RUN_FIELDS = ("seed", "precision", "device", "processes", "forward_passes", "seconds", "versions")
_OPTION_FIELDS = (
    "processor", "backbone", "shots", "trust_remote_code", "class_names", "streaming", "pixel_range", "background",
    "limit", "resolution", "label_folders", "no_labels", "restrict_classes", "allow_chance",
)  # fmt: skip
_PROBE_FIELDS = (*Section.model_fields, "precision", "version", "needs_classes", "path_settings")

_OPTIONS_WITH_NAMES = ("labels", "label_column", "group_column", "image_column")
_FLAGS_WITHIN_A_DATASET = ("--config", "--split", "--train-split")
PRIVATE_PATH = "PATH"
# A text is plainly a path if it starts as one does (/, ~/, ./, ../ or a drive), or ends in a common file suffix.
_PLAINLY_A_PATH = re.compile(
    r"(~|\.\.?|[a-z]:)?[/\\].+|.+\.(csv|tsv|txt|jsonl?|ya?ml|np[yz]|pth?|pkl|parquet|safetensors|png|jpe?g|py|zip)",
    re.IGNORECASE,
)
# A plugin of one file is recorded as that file's name and digest, where a package has its name and version.
_PLUGIN_FILE = re.compile(r".*\.py (?P<digest>[0-9a-f]+)")
_FAILURE = "the cause is in the run's own results.json"
# Up to 0.3, these notes named files and columns.
_FORMER_PRIVATE_NOTES = re.compile(
    r"Seen and not used: |The labels are from the column |The labels are from the one-hot |The names in "
    r"|The sample has at most one image for each value of ['\"]|No column of labels .* Name one of "
)


def public_results(results: Results) -> Results:
    """Return the results with stand-ins for private names. Doing so twice changes nothing more."""
    return _copy(
        results,
        ("format", "baseline"),
        model=_public_model(results.model),
        dataset=public_dataset(results.dataset),
        run=_public_run(results),
        notes=_public_notes(results.notes),
        cautions=None if results.cautions is None else _public_notes(results.cautions),
        probes={name: _public_probe(probe) for name, probe in results.probes.items()},
        experiment=_public_experiment(results.experiment),
        beside=_public_reference(results.beside),
    )


def public_dataset(dataset: DatasetRecord) -> DatasetRecord:
    """Return the record with stand-ins for its files' names, and with numbers for those of unreadable files.

    A config and a split get stand-ins too, unless the dataset is on the Hub, where they are part of its public name.
    """
    is_on_hub = dataset.origin == "hub"
    return _copy(
        dataset,
        _DATASET_FIELDS,
        config=dataset.config if is_on_hub else _public_or_none(dataset.config),
        split=dataset.split if is_on_hub else _public_or_none(dataset.split),
        unreadable={str(number): cause for number, cause in enumerate(dataset.unreadable.values())},
        labels_file=_public_or_none(dataset.labels_file),
    )


def public_package(package: str | None) -> str | None:
    """Return a package's name and version as they are. A plugin of one file gets a stand-in for that file's name."""
    plugin_file = _PLUGIN_FILE.fullmatch(package or "")
    return f"PLUGIN_FILE {plugin_file['digest']}" if plugin_file else package


def _copy(record: RecordT, unchanged: tuple[str, ...], **replaced: Any) -> RecordT:
    """Return a record of the same kind with only the `unchanged` and `replaced` fields. Others have their defaults."""
    return type(record).model_construct(**{name: getattr(record, name) for name in unchanged}, **replaced)


def _public_or_none(name: str | None) -> str | None:
    return None if name is None else public_name(name)


def _public_model(model: ModelRecord) -> ModelRecord:
    return _copy(
        model, _MODEL_FIELDS, loader=public_package(model.loader), preprocessing=_without_paths(model.preprocessing)
    )


def _public_experiment(experiment: ExperimentRecord | None) -> ExperimentRecord | None:
    if experiment is None:
        return None
    return _copy(experiment, ("name",), training=public_dataset(experiment.training))


def _public_reference(reference: Reference | None) -> Reference | None:
    if reference is None:
        return None
    return _copy(
        reference, ("differences",), results=public_results(reference.results), notes=_public_notes(reference.notes)
    )


def _public_probe(probe: ProbeRecord) -> ProbeRecord:
    """Return the probe's record without the paths among its settings, and without the cause of any failure."""
    settings = probe.settings | dict.fromkeys(probe.path_settings, PRIVATE_PATH)
    shared_settings = {
        name: PRIVATE_PATH if name in probe.path_settings else value for name, value in probe.shared_settings.items()
    }
    return _copy(
        probe,
        _PROBE_FIELDS,
        error=None if probe.error is None else _FAILURE,
        package=public_package(probe.package),
        settings=_without_paths(settings),
        shared_settings=_without_paths(shared_settings),
    )


def _public_run(results: Results) -> RunRecord:
    """Return the record of the run, with stand-ins for the names in its options and its command."""
    run = results.run
    stand_ins = {option: _public_or_none(getattr(run.options, option)) for option in _OPTIONS_WITH_NAMES}
    options: RecordedOptions = _copy(run.options, _OPTION_FIELDS, **stand_ins)
    return _copy(run, _RUN_FIELDS, options=options, command=_public_command(results))


def _public_command(results: Results) -> list[str]:
    """Return the command that repeats the run, with stand-ins for private names and for the paths given to --set."""
    flags_with_names = [flag(option) for option in _OPTIONS_WITH_NAMES]
    if results.dataset.origin != "hub":
        flags_with_names += _FLAGS_WITHIN_A_DATASET
    path_settings = {f"{name}.{setting}" for name, probe in results.probes.items() for setting in probe.path_settings}
    public_words = []
    for previous, word in pairwise(["", *results.run.command]):
        setting, _, value = word.partition("=")
        if previous in flags_with_names:
            public_words.append(public_name(word))
        elif previous == "--set" and (setting in path_settings or _holds_a_path(value)):
            public_words.append(f"{setting}={PRIVATE_PATH}")
        else:
            public_words.append(word)
    return public_words


def _holds_a_path(setting_text: str) -> bool:
    """Return whether a setting's text is a path, or is JSON with one among its strings."""
    quoted_strings = re.findall(r'"([^"]*)"', setting_text)
    return any(_PLAINLY_A_PATH.fullmatch(text) for text in [setting_text, *quoted_strings])


def _without_paths(value: Any) -> Any:
    """Return the value with a stand-in for each string within it that is plainly a path.

    Paths must be told by their looks, since a run from before 0.4 does not say which of its settings are paths.
    """
    if isinstance(value, dict):
        return {key: _without_paths(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_paths(item) for item in value]
    if isinstance(value, str) and _PLAINLY_A_PATH.fullmatch(value):
        return PRIVATE_PATH
    return value


def _public_notes(notes: list[str]) -> list[str]:
    """Return the notes without those in which a release up to 0.3 named files and columns."""
    return [note for note in notes if not _FORMER_PRIVATE_NOTES.match(note)]
