"""`freqaudit fit-noise`. `--help` imports this module, so torch is imported only when the command runs."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

import freqaudit


def _option(panel: str, text: str, metavar: str | None = None, *names: str) -> Any:
    """Return an option that `--help` lists under the heading `panel`. By default it is named as its parameter is."""
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel)


def fit_noise(
    dataset: Annotated[str, _option("Data", "A Hub id or folder, with labels.", "ID_OR_PATH")],
    frequency: Annotated[
        list[float],
        _option("Waves", "Cycles per unit of standardised distance; repeat for more. The paper's: 0.035 to 0.04.", "F"),
    ],
    out: Annotated[Path, _option("Output", "The run's folder.", "DIR")],
    direction: Annotated[
        list[str] | None,
        _option("Waves", "Along this Fourier image, or `radial` (the default); repeat for more.", "U,V"),
    ] = None,
    amplitude: Annotated[float, _option("Waves", "The mean smoothing, up to 0.5.", "A")] = 0.5,
    model: Annotated[
        str | None, _option("Training", "A timm architecture. By default, a small one that suits the images.", "ARCH")
    ] = None,
    epochs: Annotated[int, _option("Training", "For each network.", "N")] = 20,
    weight_decay: Annotated[float, _option("Training", "SGD's.", "W")] = 5e-4,
    learning_rate: Annotated[float, _option("Training", "At the peak of a cosine schedule.", "R")] = 0.1,
    batch_size: Annotated[int, _option("Training", "It changes the results.", "N")] = 128,
    repeats: Annotated[int, _option("Training", "Seeds for each wave. Intervals need two or more.", "N")] = 3,
    seed: Annotated[int, _option("Training", "Seeds the samples, the first weights and the order.", "N")] = 0,
    config: Annotated[str | None, _option("Data", "The dataset's config.", "NAME")] = None,
    train_split: Annotated[str | None, _option("Data", "By default, the training split.", "NAME")] = None,
    train_limit: Annotated[str, _option("Data", "How many images to train on.", "N|all")] = "all",
    split: Annotated[str | None, _option("Data", "By default, a labelled validation or test split.", "NAME")] = None,
    limit: Annotated[str, _option("Data", "How many images to validate on.", "N|all")] = "1000",
    image_column: Annotated[str | None, _option("Data", "The column of images.", "NAME")] = None,
    labels: Annotated[str | None, _option("Data", "A table that gives each image file its label.", "FILE")] = None,
    label_column: Annotated[str | None, _option("Data", "The column of labels.", "NAME")] = None,
    label_folders: Annotated[int | None, _option("Data", "The level of the class folders, from 1.", "LEVEL")] = None,
    pixel_range: Annotated[str | None, _option("Data", "The values of black and white.", "LOW,HIGH")] = None,
    background: Annotated[str | None, _option("Data", "The colour behind transparent images.", "COLOUR")] = None,
    resolution: Annotated[int | None, _option("Data", "By default, the images' own, up to 224.", "N")] = None,
    device: Annotated[str | None, _option("Compute", "cpu, cuda or cuda:N. By default, cuda if any.", "D")] = None,
    processes: Annotated[int | None, _option("Compute", "By default, one for each visible GPU.", "N")] = None,
    overwrite: Annotated[
        bool, _option("Output", "Replace the run of another model or dataset in that folder.", None, "--overwrite")
    ] = False,
) -> None:
    """Train networks on labels that carry a wave, and measure how readily each wave is fitted. It resumes."""
    from freqaudit_noise_fitting.experiment import NoiseFitting

    experiment = NoiseFitting.of_options(
        architecture=model,
        frequencies=frequency,
        directions=direction or ["radial"],
        amplitude=amplitude,
        epochs=epochs,
        weight_decay=weight_decay,
        learning_rate=learning_rate,
        batch_size=batch_size,
        repeats=repeats,
    )
    report = freqaudit.conduct(
        experiment,
        dataset,
        config=config,
        split=split,
        limit=_number_or_text(limit),
        train_split=train_split,
        train_limit=_number_or_text(train_limit),
        image_column=image_column,
        labels=labels,
        label_column=label_column,
        label_folders=label_folders,
        pixel_range=pixel_range,
        background=background,
        resolution=resolution,
        seed=seed,
        device=device,
        processes=processes,
        out=out,
        overwrite=overwrite,
    )
    if report.folder:  # Under a launcher, only the main rank has it.
        freqaudit.print_report(report)


def _number_or_text(text: str) -> Any:
    """Return a limit as a number if it is one. `conduct` takes "all", and refuses any other text."""
    return int(text) if text.isdecimal() else text


@freqaudit.hookimpl
def freqaudit_commands() -> list[Callable[..., None]]:
    return [fit_noise]
