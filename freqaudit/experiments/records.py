"""An experiment's `results.json`."""

from freqaudit.engine.prepare import recorded_versions
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.recipe import pinned, pixel_options
from freqaudit.errors import AuditError
from freqaudit.experiments.data import TrainingData, TrainingRequest
from freqaudit.experiments.experiment import Experiment
from freqaudit.results import Baseline, ExperimentRecord, ModelRecord, Options, ProbeRecord, Results, RunRecord
from freqaudit.section import Section


def model(experiment: Experiment, data: TrainingData) -> ModelRecord:
    if experiment.architecture is None:
        raise AuditError(f"{experiment.name} does not name its architecture.")
    return ModelRecord(
        id=experiment.architecture,
        origin="memory",
        revision=None,
        weights_hash=f"trained:{experiment.architecture}:{data.training.record.content_hash}",
        library="torch",
        classes=len(data.class_names),
        preprocessing={"size": data.resolution, "interpolation": "bicubic", "crop": "centre"},
        resizing_hash=f"centre-square:{data.resolution}",
        base=None,
        template=None,
    )


def run(
    experiment: Experiment, request: TrainingRequest, data: TrainingData, place: Ranks, passes: int, seconds: float
) -> RunRecord:
    asked, dataset = request.validation, data.validation.record
    words = {
        "--dataset": pinned(dataset, "DATASET_FOLDER"),
        "--config": None if dataset.config == "default" else dataset.config,
        "--train-split": data.training.record.split,
        "--train-limit": request.train_limit,
        "--split": dataset.split,
        "--limit": asked.limit,
        "--image-column": asked.image_column,
        "--label-column": asked.label_column,
        **pixel_options(asked),
        "--resolution": data.resolution,
        "--seed": request.seed,
        "--out": "DIR",
    }
    options = Options(
        processor=None,
        trust_remote_code=False,
        class_names=None,
        streaming=False,
        limit=asked.limit,
        image_column=asked.image_column,
        label_column=asked.label_column,
        resolution=request.resolution,
        no_labels=False,
        restrict_classes=False,
        allow_chance=True,
        pixel_range=asked.pixel_range,
        background=asked.background,
    )
    return RunRecord(
        seed=request.seed,
        precision="fp32",
        device=place.device_name,
        processes=place.count,
        forward_passes=passes,
        seconds=seconds,
        versions=recorded_versions(),
        options=options,
        command=[*experiment.command(), *(str(w) for pair in words.items() if pair[1] is not None for w in pair)],
    )


def results(experiment: Experiment, data: TrainingData, run: RunRecord, section: Section) -> Results:
    probe = ProbeRecord(
        **dict(section),
        error=None,
        precision="fp32",
        version=experiment.version,
        package=experiment.package,
        settings=experiment.model_dump(mode="json"),
        shared_settings=experiment.shared_settings(),
    )
    return Results(
        model=model(experiment, data),
        dataset=data.validation.record,
        run=run,
        baseline=Baseline(accuracy=section.metrics["accuracy"], pipeline_agreement=None),
        notes=data.notes,
        probes={experiment.name: probe},
        experiment=ExperimentRecord(name=experiment.name, training=data.training.record),
    )
