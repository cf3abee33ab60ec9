"""`freqaudit.conduct`, which runs an experiment that trains networks of its own."""

import time
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from freqaudit.audits import lifecycle
from freqaudit.audits.request import Request
from freqaudit.base.devices import true_fp32
from freqaudit.base.errors import AuditError, describe, unknown_name_error
from freqaudit.contract.experiment import Experiment, Training, TrainingData, Workspace
from freqaudit.contract.results import Baseline, ExperimentRecord, ModelRecord, ProbeRecord, Results
from freqaudit.engine.progress import ProgressBar
from freqaudit.engine.ranks.group import Ranks, alone
from freqaudit.engine.sweeps.keys import key_of
from freqaudit.engine.sweeps.store import Part, Store
from freqaudit.experiments.data import TrainingRequest, read_training_data
from freqaudit.options import Limit
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, probe_files

_OPTIONS = (
    "config",
    "split",
    "limit",
    "image_column",
    "labels",
    "label_column",
    "label_folders",
    "pixel_range",
    "background",
    "resolution",
    "seed",
    "device",
    "processes",
    "out",
    "overwrite",
    "progress",
)


def conduct(
    experiment: Experiment, dataset: Any, *, train_split: str | None = None, train_limit: Limit = "all", **options: Any
) -> Report:
    """Carry out an experiment's trainings, each whole on one rank. `split` and `limit` are of the validation images.

    docs/plugin-api.md lists the options. Files are written, and an interrupted run resumed, only with `out`.
    """
    unknown_options = options.keys() - _OPTIONS
    if unknown_options:
        raise unknown_name_error("option of an experiment", min(unknown_options), _OPTIONS)
    request = TrainingRequest.of(options | {"dataset": dataset}, train_split=train_split, train_limit=train_limit)
    return lifecycle.on_every_rank(partial(_conduct, experiment, request), request)


def _conduct(experiment: Experiment, request: TrainingRequest, ranks: Ranks) -> Report:
    started = time.perf_counter()
    progress = ProgressBar(show=request.progress and ranks.is_main)
    data = read_training_data(request, ranks, progress)
    experiment = experiment.resolve(data)
    model = _architecture(experiment, data)
    dataset = data.validation.record
    settings = experiment.model_dump(mode="json")
    trainings = experiment.trainings(request.seed)
    keys = ranks.from_main([_key_of_training(training, experiment, data) for training in trainings])
    identity = Identity.of(model, dataset, request.seed, "fp32", {experiment.name: (experiment.version, settings)})

    with lifecycle.holding_output(request, identity, ranks) as output:
        output.claim()
        rows_by_key, passes = _train_all(
            dict(zip(keys, trainings, strict=True)),
            data,
            passes_a_training=experiment.passes(data),
            store=output.store,
            ranks=ranks,
            progress=progress,
        )
        published = lifecycle.for_publication(request, dataset)
        how_it_ran = lifecycle.run_record(
            published,
            command=_command_that_repeats(experiment, published, request.train_limit, data),
            ranks=ranks,
            passes_on_this_rank=passes,
            seconds=time.perf_counter() - started,
        )

        rows = experiment.collect([rows_by_key[key] for key in keys], data)
        section = experiment.summarize(rows.copy())
        record = ProbeRecord(
            **dict(section),
            error=None,
            precision="fp32",
            version=experiment.version,
            package=experiment.package,
            settings=settings,
            shared_settings=experiment.shared_settings(),
        )
        results = Results(
            model=model,
            dataset=dataset,
            run=how_it_ran,
            notes=data.notes,
            probes={experiment.name: record},
            baseline=Baseline(accuracy=section.metrics["accuracy"], pipeline_agreement=None),
            experiment=ExperimentRecord(name=experiment.name, training=data.training.record),
        )
        files = probe_files(experiment.name, section, rows) if output.folder else {}
        return output.save(Report(results, {experiment.name: rows}), files, used_keys=keys)


def _key_of_training(training: Training, experiment: Experiment, data: TrainingData) -> str:
    """Return a key of all that could change the training's rows."""
    code = (experiment._source, experiment.version, lifecycle.recorded_versions())
    images = (data.training.record.content_hash, data.validation.record.content_hash)
    return key_of(code, images, data.resolution, data.class_names, training)


def _command_that_repeats(
    experiment: Experiment, published: Request, train_limit: Limit, data: TrainingData
) -> list[str]:
    command = [*experiment.command(), *published.changed(resolution=data.resolution).words()]
    if data.training.record.split:
        command += ["--train-split", data.training.record.split]
    return [*command, "--train-limit", str(train_limit), "--out", "DIR"]


def _architecture(experiment: Experiment, data: TrainingData) -> ModelRecord:
    """Return the record of the architecture that is trained, which takes the place of an audit's model."""
    if experiment.architecture is None:
        raise AuditError(f"{experiment.name} does not name its architecture.")
    return ModelRecord(
        id=experiment.architecture,
        origin="memory",
        weights_hash=f"trained:{experiment.architecture}:{data.training.record.content_hash}",
        library="torch",
        classes=len(data.class_names),
        preprocessing={"size": data.resolution, "interpolation": "bicubic", "crop": "centre"},
        resizing_hash=f"centre-square:{data.resolution}",
    )


def _train_all(
    trainings: dict[str, Training],
    data: TrainingData,
    *,
    passes_a_training: int,
    store: Store,
    ranks: Ranks,
    progress: ProgressBar,
) -> tuple[dict[str, pd.DataFrame], int]:
    """Share the trainings that are not stored among the ranks, and carry them out.

    Return every training's rows by its key, and the passes that this rank made.
    """
    tables = {}
    if ranks.is_main:
        for key in trainings:
            for part in store.parts(key):
                tables[key] = part.table
    waiting = ranks.from_main([key for key in trainings if key not in tables])
    this_ranks_keys = [waiting[index] for index in ranks.share(len(waiting))]

    passes = 0
    with ranks.together(), progress.showing("training", passes_a_training * (len(this_ranks_keys) + len(tables))):
        progress.skip(passes_a_training * len(tables))
        for key in this_ranks_keys:
            workspace = Workspace(ranks.device, store.folder / key, progress.advance)
            tables[key] = pa.Table.from_pandas(_train(trainings[key], data, workspace), preserve_index=False)
            # To the store, a training is a job with a single item.
            store.add(key, Part([0], workspace.passes, tables[key]))
            workspace.clear()
            passes += workspace.passes
    of_every_rank = ranks.gather(list(tables.items()))
    return {key: table.replace_schema_metadata().to_pandas() for key, table in of_every_rank}, passes


def _train(training: Training, data: TrainingData, workspace: Workspace) -> pd.DataFrame:
    """Carry out one training on this rank alone, and return its rows."""
    gpus = [workspace.device] if workspace.device.type == "cuda" else []
    try:
        with alone(), true_fp32(workspace.device), torch.enable_grad(), torch.random.fork_rng(devices=gpus):
            return training(data, workspace)
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(f"A training failed: {describe(error)}. The finished ones are stored.") from error
