"""`freqaudit run`."""

import json
import os
from pathlib import Path
from typing import Annotated, Any

import typer

from freqaudit.cli.failures import fail_for_probes, reporting_errors
from freqaudit.errors import InputError, refusing


def _option(panel: str, text: str, metavar: str | None = None, name: str | None = None) -> Any:
    return typer.Option(*filter(None, [name]), help=text, metavar=metavar, rich_help_panel=panel)


def run(
    model: Annotated[str, typer.Argument(help="A timm or transformers classifier: Hub id, ID@REVISION or folder.")],
    processor: Annotated[
        str | None, _option("Model", "The image processor, for a checkpoint saved without one.", "ID_OR_PATH")
    ] = None,
    template: Annotated[
        str | None, _option("Model", "The prompt for CLIP or SigLIP, with {} for the class's name.", "TEXT")
    ] = None,
    trust_remote_code: Annotated[
        bool, _option("Model", "Run the code in the model's repository.", name="--trust-remote-code")
    ] = False,
    dataset: Annotated[
        str | None, _option("Data", "A Hub id or folder. Without it, a built-in demonstration.", "ID_OR_PATH")
    ] = None,
    config: Annotated[str | None, _option("Data", "The dataset's config.", "NAME")] = None,
    split: Annotated[str | None, _option("Data", "By default, a labelled validation or test split.", "NAME")] = None,
    streaming: Annotated[
        bool, _option("Data", "Sample from about 1 GB of the split, without downloading it all.", name="--streaming")
    ] = False,
    limit: Annotated[str, _option("Data", "The size of the random sample.", "N|all")] = "1000",
    seed: Annotated[int, _option("Data", "Seeds the sample and every random draw.", "N")] = 0,
    image_column: Annotated[str | None, _option("Data", "The column of images.", "NAME")] = None,
    resolution: Annotated[int | None, _option("Data", "The shorter side at which the probes work.", "N")] = None,
    label_column: Annotated[str | None, _option("Labels", "The column of labels.", "NAME")] = None,
    label_map: Annotated[
        Path | None, _option("Labels", "JSON, YAML or CSV: the model's classes for each of the dataset's.", "FILE")
    ] = None,
    no_labels: Annotated[
        bool, _option("Labels", "Measure agreement with the clean predictions.", name="--no-labels")
    ] = False,
    restrict_classes: Annotated[
        bool, _option("Labels", "Predict among the dataset's classes only.", name="--restrict-classes")
    ] = False,
    allow_chance: Annotated[
        bool, _option("Labels", "Go on even if accuracy is at chance level.", name="--allow-chance")
    ] = False,
    probe: Annotated[
        list[str] | None,
        _option("Probes", "Run this probe; repeat for more. By default, the core four.", "NAME"),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        _option("Probes", "Change a setting; repeat for more.", "PROBE.SETTING=VALUE", "--set"),
    ] = None,
    device: Annotated[
        str | None, _option("Compute", "cpu, cuda or cuda:N. By default, cuda if there is one.", "D")
    ] = None,
    processes: Annotated[int | None, _option("Compute", "By default, one for each visible GPU.", "N")] = None,
    batch_size: Annotated[
        int | None, _option("Compute", "By default, chosen for the device and image size.", "N")
    ] = None,
    precision: Annotated[
        str, _option("Compute", "Half precision is faster, and rounds more.", "fp32|bf16|fp16")
    ] = "fp32",
    out: Annotated[Path | None, _option("Output", "By default, a folder under freqaudit-runs/.", "DIR")] = None,
    overwrite: Annotated[
        bool, _option("Output", "Replace the audit of another model or dataset in that folder.", name="--overwrite")
    ] = False,
    dry_run: Annotated[
        bool, _option("Output", "Print the passes and a measured estimate of the time.", name="--dry-run")
    ] = False,
    debug: Annotated[bool, _option("Output", "Show the traceback of an error.", name="--debug")] = False,
) -> None:
    """Audit a classifier, and write a section for its model card. Run it again to go on after an interruption."""
    with reporting_errors(debug=debug):
        settings = parse_settings(assignments or [])
        if not (limit == "all" or limit.isdecimal()):
            raise InputError(f"--limit takes a number of images above 0, or 'all', not {limit!r}.")
        if not debug:
            os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")  # Our refusals say what its warnings would.

        from freqaudit.api import audit
        from freqaudit.cli.terminal import print_plan, print_summary
        from freqaudit.engine import ranks

        options: dict[str, Any] = dict(  # noqa: C408
            processor=processor,
            template=template,
            trust_remote_code=trust_remote_code,
            config=config,
            split=split,
            streaming=streaming,
            limit="all" if limit == "all" else int(limit),
            seed=seed,
            image_column=image_column,
            resolution=resolution,
            label_column=label_column,
            label_map=label_map,
            no_labels=no_labels,
            restrict_classes=restrict_classes,
            allow_chance=allow_chance,
            probes=probe or None,
            settings=settings,
            device=device,
            processes=processes,
            batch_size=batch_size,
            precision=precision,
            out=out or True,
            overwrite=overwrite,
        )
        outcome: Any = audit(model, dataset, **options, dry_run=dry_run)  # type: ignore[call-overload]
        ranks.leave()
        if os.environ.get("RANK", "0") != "0" and ranks.launched_processes() > 1:
            return
        if dry_run:
            print_plan(outcome)
        else:
            print_summary(outcome.results, outcome.folder)
            fail_for_probes(outcome.failures)


def parse_settings(assignments: list[str]) -> dict[str, dict[str, Any]]:
    """Values stay text, for the probe's field types to convert, except `none` and JSON lists or objects."""
    settings: dict[str, dict[str, Any]] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        probe, dot, setting = target.partition(".")
        if not (equals and dot):
            raise InputError(f"--set takes PROBE.SETTING=VALUE, such as band-importance.bands=8, not {assignment!r}.")
        with refusing(f"--set {assignment} is not valid JSON"):
            value = json.loads(text) if text.startswith(("[", "{")) else text
        settings.setdefault(probe, {})[setting] = None if text.lower() in ("none", "null") else value
    return settings
