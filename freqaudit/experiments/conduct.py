"""`freqaudit.conduct`."""

import time
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from freqaudit.audits import lifecycle
from freqaudit.base.devices import true_fp32
from freqaudit.base.errors import AuditError, describe, unknown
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
    "config", "split", "limit", "image_column", "labels", "label_column", "label_folders", "pixel_range",
    "background", "resolution", "seed", "device", "processes", "out", "overwrite", "progress",
)  # fmt: skip


def conduct(
    experiment: Experiment, dataset: Any, *, train_split: str | None = None, train_limit: Limit = "all", **options: Any
) -> Report:
    """Carry out an experiment's trainings, each whole on one rank. `split` and `limit` are of the validation images.

    docs/plugin-api.md lists the options. Files are written, and an interrupted run resumed, only with `out`.
    """
    for name in sorted(options.keys() - _OPTIONS):
        raise unknown("option of an experiment", name, _OPTIONS)
    request = TrainingRequest.of(options | {"dataset": dataset}, train_split=train_split, train_limit=train_limit)
    return lifecycle.on_every_rank(partial(_conduct, experiment, request), request)


def _conduct(experiment: Experiment, request: TrainingRequest, ranks: Ranks) -> Report:
    started, progress = time.perf_counter(), ProgressBar(show=request.progress and ranks.is_main)
    data = read_training_data(request, ranks, progress)
    experiment = experiment.resolve(data)
    model, dataset, settings = (
        _architecture(experiment, data),
        data.validation.record,
        experiment.model_dump(mode="json"),
    )
    hashes = [images.record.content_hash for images in (data.training, data.validation)]
    code = experiment._source, experiment.version, lifecycle.recorded_versions()
    trainings = experiment.trainings(request.seed)
    keys = ranks.from_main([key_of(code, hashes, data.resolution, data.class_names, own) for own in trainings])
    identity = Identity.of(model, dataset, request.seed, "fp32", {experiment.name: (experiment.version, settings)})
    with lifecycle.holding_output(request, identity, ranks) as output:
        by_key = dict(zip(keys, trainings, strict=True))
        parts, passes = _train_all(by_key, experiment.passes(data), data, output.store, ranks, progress)
        published = lifecycle.for_publication(request, dataset)
        command = [*experiment.command(), *published.changed(resolution=data.resolution).words()]
        command += ["--train-split", split] if (split := data.training.record.split) else []
        command += ["--train-limit", str(request.train_limit), "--out", "DIR"]
        run = lifecycle.run_record(published, command, ranks, passes, time.perf_counter() - started)

        rows = experiment.collect([parts[key] for key in keys], data)
        section = experiment.summarize(rows.copy())
        record = ProbeRecord(
            **dict(section), error=None, precision="fp32", version=experiment.version, package=experiment.package,
            settings=settings, shared_settings=experiment.shared_settings(),
        )  # fmt: skip
        results = Results(
            model=model, dataset=dataset, run=run, notes=data.notes, probes={experiment.name: record},
            baseline=Baseline(accuracy=section.metrics["accuracy"], pipeline_agreement=None),
            experiment=ExperimentRecord(name=experiment.name, training=data.training.record),
        )  # fmt: skip
        files = probe_files(experiment.name, section, rows) if output.folder else {}
        return output.save(Report(results, {experiment.name: rows}), files, keys)


def _architecture(experiment: Experiment, data: TrainingData) -> ModelRecord:
    """Stands where an audit's record has its model."""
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
    trainings: dict[str, Training], each: int, data: TrainingData, store: Store, ranks: Ranks, progress: ProgressBar
) -> tuple[dict[str, pd.DataFrame], int]:
    """Every training's rows, on every rank, and the passes that this rank made."""
    stored = {key: part.table for key in trainings if ranks.is_main for part in store.parts(key)}
    waiting = ranks.from_main([key for key in trainings if key not in stored])
    mine, passes = [waiting[index] for index in ranks.share(len(waiting))], 0
    with ranks.together(), progress.showing("training", each * (len(mine) + len(stored))):
        progress.skip(each * len(stored))
        for key in mine:
            workspace = Workspace(ranks.device, store.folder / key, progress.advance)
            stored[key] = pa.Table.from_pandas(_train(trainings[key], data, workspace), preserve_index=False)
            store.add(key, Part([0], workspace.passes, stored[key]))
            workspace.clear()
            passes += workspace.passes
    gathered = ranks.gather(list(stored.items()))
    return {key: table.replace_schema_metadata().to_pandas() for key, table in gathered}, passes


def _train(training: Training, data: TrainingData, workspace: Workspace) -> pd.DataFrame:
    gpus = [workspace.device] if workspace.device.type == "cuda" else []
    try:
        with alone(), true_fp32(workspace.device), torch.enable_grad(), torch.random.fork_rng(devices=gpus):
            return training(data, workspace)
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(f"A training failed: {describe(error)}. The finished ones are stored.") from error
