"""`freqaudit run`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from freqaudit.cli.failures import fail_for_probes, reporting_errors
from freqaudit.cli.options import (
    Assignments,
    BatchSize,
    Debug,
    Device,
    Plugins,
    Processes,
    Processor,
    TrustRemoteCode,
    option,
    parse_settings,
    quieten_transformers,
)
from freqaudit.errors import InputError


def run(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="A Hub id, ID@REVISION, a folder, or a Trainer's output folder. Several are compared.",
        ),
    ],
    checkpoints: Annotated[
        bool, option("Model", "Audit a Trainer folder's checkpoints, and not its final model.", name="--checkpoints")
    ] = False,
    processor: Processor = None,
    template: Annotated[
        str | None, option("Model", "The prompt for CLIP or SigLIP, with {} for the class's name.", "TEXT")
    ] = None,
    trust_remote_code: TrustRemoteCode = False,
    dataset: Annotated[
        str | None, option("Data", "A Hub id or folder. Without it, a built-in demonstration.", "ID_OR_PATH")
    ] = None,
    config: Annotated[str | None, option("Data", "The dataset's config.", "NAME")] = None,
    split: Annotated[str | None, option("Data", "By default, a labelled validation or test split.", "NAME")] = None,
    streaming: Annotated[
        bool, option("Data", "Sample from about 1 GB of the split, without downloading it all.", name="--streaming")
    ] = False,
    limit: Annotated[str, option("Data", "The size of the random sample.", "N|all")] = "1000",
    seed: Annotated[int, option("Data", "Seeds the sample and every random draw.", "N")] = 0,
    image_column: Annotated[str | None, option("Data", "The column of images.", "NAME")] = None,
    group_column: Annotated[
        str | None, option("Data", "Take one image for each value of this column: a patient, video or scene.", "NAME")
    ] = None,
    pixel_range: Annotated[
        str | None, option("Data", "The values of black and white, such as 0,4095 for 12-bit scans.", "LOW,HIGH")
    ] = None,
    background: Annotated[str | None, option("Data", "The colour to put behind transparent images.", "COLOUR")] = None,
    resolution: Annotated[int | None, option("Data", "The shorter side at which the probes work.", "N")] = None,
    label_column: Annotated[str | None, option("Labels", "The column of labels.", "NAME")] = None,
    label_map: Annotated[
        Path | None, option("Labels", "JSON, YAML or CSV: the model's classes for each of the dataset's.", "FILE")
    ] = None,
    no_labels: Annotated[
        bool, option("Labels", "Measure agreement with the clean predictions.", name="--no-labels")
    ] = False,
    restrict_classes: Annotated[
        bool, option("Labels", "Predict among the dataset's classes only.", name="--restrict-classes")
    ] = False,
    allow_chance: Annotated[
        bool, option("Labels", "Go on even if accuracy is at chance level.", name="--allow-chance")
    ] = False,
    probe: Annotated[
        list[str] | None,
        option("Probes", "Run this probe, or `all`; repeat for more. By default, the core four.", "NAME"),
    ] = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
    device: Device = None,
    processes: Processes = None,
    batch_size: BatchSize = None,
    precision: Annotated[
        str, option("Compute", "Half precision is faster, and rounds more.", "fp32|bf16|fp16")
    ] = "fp32",
    out: Annotated[Path | None, option("Output", "By default, a folder under freqaudit-runs/.", "DIR")] = None,
    overwrite: Annotated[
        bool, option("Output", "Replace the audit of another model or dataset in that folder.", name="--overwrite")
    ] = False,
    dry_run: Annotated[
        bool, option("Output", "Print the passes and a measured estimate of the time.", name="--dry-run")
    ] = False,
    debug: Debug = False,
) -> None:
    """Audit a classifier, and write a section for its model card. Run it again to go on after an interruption."""
    with reporting_errors(debug=debug):
        settings = parse_settings(assignments or [])
        if not (limit == "all" or limit.isdecimal()):
            raise InputError(f"--limit takes a number of images above 0, or 'all', not {limit!r}.")
        quieten_transformers(debug=debug)

        from freqaudit.api import audit
        from freqaudit.cli.terminal import print_comparison, print_plan, print_report
        from freqaudit.engine import ranks
        from freqaudit.report.report import Report
        from freqaudit.trainings import models_in

        options: dict[str, Any] = dict(  # noqa: C408
            checkpoints=checkpoints,
            processor=processor,
            template=template,
            trust_remote_code=trust_remote_code,
            config=config,
            split=split,
            streaming=streaming,
            limit="all" if limit == "all" else int(limit),
            seed=seed,
            image_column=image_column,
            group_column=group_column,
            pixel_range=pixel_range,
            background=background,
            resolution=resolution,
            label_column=label_column,
            label_map=label_map,
            no_labels=no_labels,
            restrict_classes=restrict_classes,
            allow_chance=allow_chance,
            probes=probe or None,
            settings=settings,
            plugins=plugins or (),
            device=device,
            processes=processes,
            batch_size=batch_size,
            precision=precision,
            out=out or True,
            overwrite=overwrite,
        )
        model = models if models[1:] else models[0]
        outcome: Any = audit(model, dataset, **options, dry_run=dry_run)  # type: ignore[call-overload]
        if not ranks.is_main():
            return
        if dry_run:
            names = [own for name in models for own in models_in(name, plugins or (), checkpoints=checkpoints)]
            for name, plan in zip(names, outcome if names[1:] else [outcome], strict=True):
                print_plan(str(name), plan)
        elif not isinstance(outcome, Report):
            print_comparison(outcome)
            reports = outcome.reports.items()
            fail_for_probes(
                {f"{probe} on {name}": error for name, own in reports for probe, error in own.failures.items()}
            )
        else:
            print_report(outcome)
            fail_for_probes(outcome.failures)
