"""The experiment noise-fitting, after Fridovich-Keil, Gontijo-Lopes and Roelofs (2022), appendix A.3."""

import re
from importlib.metadata import version
from itertools import product
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, field_serializer, field_validator

from freqaudit import Experiment, InputError, Section, TrainingData, stats
from freqaudit_noise_fitting import networks
from freqaudit_noise_fitting.summary import summarize_waves
from freqaudit_noise_fitting.training import Schedule, WaveTraining
from freqaudit_noise_fitting.waves import RADIAL, Direction, Standardiser, Wave

_TWO_NUMBERS = re.compile(r"[(\[]?\s*([+-]?\d+)\s*[,; ]\s*([+-]?\d+)\s*[)\]]?")
_OPTIONS_WITH_OTHER_NAMES = {"architecture": "--model", "frequencies": "--frequency", "directions": "--direction"}
_MOST_WAVES = 24
_MOST_ROWS = 30_000_000


class NoiseFitting(Experiment):
    """How readily a network fits a wave that is laid over its training labels."""

    name = "noise-fitting"
    package = f"freqaudit-noise-fitting {version('freqaudit-noise-fitting')}"

    frequencies: tuple[Annotated[float, Field(gt=0)], ...] = Field(min_length=1)
    """In cycles per unit of distance between standardised images."""
    directions: tuple[Direction, ...] = Field((RADIAL,), min_length=1)
    """Each frequency runs along each of these: a Fourier image's (u, v), or "radial"."""
    amplitude: float = Field(0.5, gt=0, le=0.5)
    epochs: int = Field(20, ge=1)
    weight_decay: float = Field(5e-4, ge=0)
    learning_rate: float = Field(0.1, gt=0)
    batch_size: int = Field(128, ge=2)
    repeats: int = Field(3, ge=1)

    @field_validator("architecture")
    @classmethod
    def _check_architecture(cls, name: str | None) -> str | None:
        if name is not None:
            networks.check_name(name)
        return name

    @field_validator("frequencies")
    @classmethod
    def _slowest_first(cls, frequencies: tuple[float, ...]) -> tuple[float, ...]:
        return tuple(sorted(set(frequencies)))

    @field_validator("directions", mode="before")
    @classmethod
    def _read_texts(cls, directions: Any) -> Any:
        return [_parse_direction(given) if isinstance(given, str) else given for given in directions]

    @field_serializer("directions")
    def _as_texts(self, directions: tuple[Direction, ...]) -> list[str]:
        return [_direction_text(direction) for direction in directions]

    @field_validator("directions")
    @classmethod
    def _coarsest_first(cls, directions: tuple[Direction, ...]) -> tuple[Direction, ...]:
        """Return each direction once: the radial one, and then the others by radius. (−u, −v) counts as (u, v)."""
        pairs = {max((u, v), (-u, -v)) for u, v in _fourier_directions(directions)}
        by_radius = sorted(pairs, key=lambda pair: (pair[0] ** 2 + pair[1] ** 2, pair))
        if RADIAL in directions:
            return (RADIAL, *by_radius)
        return tuple(by_radius)

    @classmethod
    def of_options(cls, **options: Any) -> Self:
        """Return the experiment with these settings, or refuse the first bad one by the name of its option."""
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            option = _option_for(str(problem["loc"][0]))
            raise InputError(f"{option} {problem['input']} is refused: {problem['msg'].lower()}.") from error

    @property
    def waves(self) -> list[Wave]:
        """Return a wave for each direction and frequency, without the control."""
        return [
            Wave(frequency=frequency, direction=direction, amplitude=self.amplitude)
            for direction, frequency in product(self.directions, self.frequencies)
        ]

    def resolve(self, data: TrainingData) -> Self:
        self.check_limits(data)
        architecture = self.architecture or networks.default_architecture(data.resolution)
        networks.check_fits(architecture, len(data.class_names), data.resolution)
        return self.model_copy(update={"architecture": architecture})

    def check_limits(self, data: TrainingData) -> None:
        """Refuse too many waves or rows, and a direction that is too fine for the images."""
        waves = len(self.frequencies) * len(self.directions)
        if waves > _MOST_WAVES:
            raise InputError(f"These frequencies and directions make {waves} waves, and the limit is {_MOST_WAVES}.")
        rows = waves * self.repeats * self.epochs * len(data.validation)
        if rows > _MOST_ROWS:
            raise InputError(
                f"Waves × repeats × epochs × validation images is {rows:,}, and the limit is {_MOST_ROWS:,}. Lower one."
            )
        finest = data.resolution // 2
        for u, v in _fourier_directions(self.directions):
            if max(abs(u), abs(v)) > finest:
                raise InputError(
                    f"--direction {u},{v} is finer than images of {data.resolution} pixels hold. "
                    f"Keep both within ±{finest}."
                )

    def trainings(self, seed: int) -> list[WaveTraining]:
        """Return, for each repeat in turn, the control's training and then each wave's."""
        options = self.model_dump(include={"architecture", "epochs", "weight_decay", "learning_rate", "batch_size"})
        schedules = [Schedule(**options, seed=seed, repeat=repeat) for repeat in range(self.repeats)]
        control = Wave(frequency=0, direction=RADIAL, amplitude=self.amplitude)
        return [WaveTraining(schedule, wave) for schedule, wave in product(schedules, [control, *self.waves])]

    def passes(self, data: TrainingData) -> int:
        return self.epochs * (len(data.training) + len(data.validation))

    def collect(self, parts: list[pd.DataFrame], data: TrainingData) -> pd.DataFrame:
        """Return a row for each wave, repeat, epoch and validation image, with the control's results beside it.

        `parts` holds the rows of each training, in the order of `trainings`.
        """
        standardise = Standardiser.of(data.training.pixels)
        images = data.validation
        wave_names = pd.CategoricalDtype([wave.name for wave in self.waves])
        epochs_and_images = {
            "epoch": np.arange(1, self.epochs + 1).repeat(len(images)),
            "id": images.ids * self.epochs,
            "label": np.tile(images.labels, self.epochs),
        }
        trainings_a_repeat = 1 + len(self.waves)
        tables = []
        for wave_number, wave in enumerate(self.waves, start=1):
            smoothing = np.tile(wave.smoothing(data, standardise).validation, self.epochs)
            for repeat in range(self.repeats):
                control_index = repeat * trainings_a_repeat
                control = _with_noisy_loss(parts[control_index], smoothing).add_prefix("control_")
                network = _with_noisy_loss(parts[control_index + wave_number], smoothing)
                keys = pd.DataFrame({"wave": wave.name, "repeat": repeat, **epochs_and_images, "smoothing": smoothing})
                tables.append(pd.concat([keys.astype({"wave": wave_names}), network, control], axis=1))
        return pd.concat(tables, ignore_index=True)

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.waves)

    def shared_settings(self) -> dict[str, Any]:
        """Return the amplitude alone.

        How the networks were trained is what a comparison is for, and each wave's metrics bear its name.
        """
        return {"amplitude": self.amplitude}

    def command(self) -> list[str]:
        words = ["freqaudit", "fit-noise"]
        for setting, given in self.model_dump().items():
            values = given if isinstance(given, tuple | list) else [given]
            for value in values:
                words += [_option_for(setting), str(value)]
        return words


def _option_for(setting: str) -> str:
    """Return the option of `fit-noise` that gives a setting."""
    return _OPTIONS_WITH_OTHER_NAMES.get(setting, f"--{setting.replace('_', '-')}")


def _parse_direction(text: str) -> Direction:
    if text.strip().lower() == "radial":
        return RADIAL
    numbers = _TWO_NUMBERS.fullmatch(text.strip())
    if not numbers:
        raise InputError(f"--direction takes two whole numbers, such as 0,4, or 'radial', not {text!r}.")
    return int(numbers[1]), int(numbers[2])


def _direction_text(direction: Direction) -> str:
    """Return the direction as `--direction` takes it."""
    if direction is RADIAL:
        return "radial"
    u, v = direction
    return f"{u},{v}"


def _fourier_directions(directions: tuple[Direction, ...]) -> list[tuple[int, int]]:
    """Return the directions other than the radial one."""
    return [direction for direction in directions if direction is not RADIAL]


def _with_noisy_loss(part: pd.DataFrame, smoothing: stats.Floats) -> pd.DataFrame:
    """Return a training's rows, with its loss on targets of smoothing S: (1 − S) clean loss + S uniform loss."""
    noisy_loss = (1 - smoothing) * part["clean_loss"] + smoothing * part["uniform_loss"]
    return part[["correct", "confidence", "clean_loss"]].assign(noisy_loss=noisy_loss)
