"""`freqaudit.conduct`."""

import os
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import pyarrow as pa
import torch

from freqaudit.engine import ranks
from freqaudit.engine.keys import key_of
from freqaudit.engine.launch import launch
from freqaudit.engine.prepare import recorded_versions
from freqaudit.engine.progress import progress_bar
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.store import Part, Store
from freqaudit.errors import AuditError, InputError, describe
from freqaudit.experiments import records
from freqaudit.experiments.data import Limit, TrainingData, TrainingRequest, read_training_data
from freqaudit.experiments.experiment import Experiment, Training
from freqaudit.experiments.workspace import Workspace
from freqaudit.models.classifier import true_fp32
from freqaudit.report.destination import Destination, refuse_if_in_use
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, probe_files, summary_files
from freqaudit.request import DEFAULT_LIMIT, DataRequest


def conduct(
    experiment: Experiment,
    dataset: Any,
    *,
    config: str | None = None,
    split: str | None = None,
    limit: Limit = DEFAULT_LIMIT,
    train_split: str | None = None,
    train_limit: Limit = "all",
    image_column: str | None = None,
    label_column: str | None = None,
    pixel_range: tuple[float, float] | str | None = None,
    background: str | None = None,
    resolution: int | None = None,
    seed: int = 0,
    device: str | None = None,
    processes: int | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Report:
    """Carry out an experiment's trainings, each whole on one rank. `split` and `limit` are of the validation images.

    Files are written, and an interrupted run resumed, only with `out`.
    """
    if processes is not None and processes < 1:
        raise InputError(f"--processes must be at least 1, not {processes}.")
    validation = DataRequest(dataset, config, split, image_column, label_column, limit=limit)
    validation = replace(validation, pixel_range=pixel_range, background=background)
    request = TrainingRequest(validation, train_split, train_limit, resolution, seed)
    job = _Job(experiment, request, None if out is None else Path(out).expanduser(), overwrite, progress)
    with ranks.joined(device) as here:
        if (count := ranks.count_processes(processes, ranks.choose_device(device))) > here.count:
            return launch(partial(_execute, job), device, count)
        return _execute(job, here)


@dataclass(frozen=True)
class _Job:
    experiment: Experiment
    request: TrainingRequest
    out: Path | None
    overwrite: bool
    progress: bool


def _execute(job: _Job, place: Ranks) -> Report:
    show, seed = job.progress and place.is_main, job.request.seed
    if job.out and place.is_main:
        refuse_if_in_use(job.out)
    started = time.perf_counter()
    data = read_training_data(job.request, place, progress=show)
    experiment = job.experiment.resolve(data)
    hashes = [images.record.content_hash for images in (data.training, data.validation)]
    inputs = experiment._source, experiment.version, hashes, data.resolution, data.class_names, recorded_versions()
    keys = place.from_main([key_of(inputs, training) for training in experiment.trainings(seed)])
    with ExitStack() as stack:
        destination = None
        with place.together():
            if job.out and place.is_main:
                settings = {experiment.name: (experiment.version, experiment.model_dump(mode="json"))}
                identity = Identity.of(records.model(experiment, data), data.validation.record, seed, "fp32", settings)
                destination = stack.enter_context(closing(Destination(job.out, identity, overwrite=job.overwrite)))
        store = Store(Path(stack.enter_context(TemporaryDirectory(prefix="freqaudit-"))))
        if job.out:
            store = place.from_main(Store(destination.store) if destination else store)
        trainings = dict(zip(keys, experiment.trainings(seed), strict=True))
        parts, passes = _train_all(trainings, experiment.passes(data), data, store, place, show=show)
        run = records.run(experiment, job.request, data, place, passes, time.perf_counter() - started)
        rows = experiment.collect([parts[key] for key in keys], data)
        section = experiment.summarize(rows.copy())
        report = Report(records.results(experiment, data, run, section), {experiment.name: rows})
        if destination is None:
            return report
        destination.save(probe_files(experiment.name, section, rows) | summary_files(report), keys)
        return replace(report, folder=destination.folder)


def _train_all(
    trainings: dict[str, Training], each: int, data: TrainingData, store: Store, place: Ranks, *, show: bool
) -> tuple[dict[str, pd.DataFrame], int]:
    """Every training's rows, on every rank, and the passes that this run made."""
    stored = {key: part.table for key in trainings if place.is_main for part in store.parts(key)}
    waiting = place.from_main([key for key in trainings if key not in stored])
    mine, passes = [waiting[index] for index in place.share(len(waiting))], 0
    with place.together(), progress_bar("training", each * (len(mine) + len(stored)), show=show) as bar:
        bar.skip(each * len(stored))
        for key in mine:
            workspace = Workspace(place.device, store.folder / key, bar.advance)
            stored[key] = pa.Table.from_pandas(_train(trainings[key], data, workspace), preserve_index=False)
            store.add(key, Part([0], workspace.passes, stored[key]))
            workspace.clear()
            passes += workspace.passes
    parts = {key: table.replace_schema_metadata().to_pandas() for key, table in place.gather(list(stored.items()))}
    return parts, sum(place.gather([passes]))


def _train(training: Training, data: TrainingData, workspace: Workspace) -> pd.DataFrame:
    gpus = [workspace.device] if workspace.device.type == "cuda" else []
    try:
        with true_fp32(workspace.device), torch.enable_grad(), torch.random.fork_rng(devices=gpus):
            return training(data, workspace)
    except AuditError:
        raise
    except Exception as error:
        raise AuditError(f"A training failed: {describe(error)}. The finished ones are stored.") from error
