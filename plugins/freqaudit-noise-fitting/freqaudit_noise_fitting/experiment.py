"""noise-fitting: Fridovich-Keil, Gontijo-Lopes and Roelofs (2022), appendix A.3."""

import re
from importlib.metadata import version
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, ValidationError, field_serializer, field_validator

from freqaudit import Experiment, InputError, Section, TrainingData
from freqaudit_noise_fitting import networks
from freqaudit_noise_fitting.summary import summarize_waves
from freqaudit_noise_fitting.training import Schedule, WaveTraining
from freqaudit_noise_fitting.waves import Direction, Standardiser, Wave

_PAIR = re.compile(r"[(\[]?\s*([+-]?\d+)\s*[,; ]\s*([+-]?\d+)\s*[)\]]?")
_OPTIONS = {"architecture": "--model", "frequencies": "--frequency", "directions": "--direction"}
_MOST_WAVES = 24
_MOST_ROWS = 30_000_000


class NoiseFitting(Experiment):
    """How readily a network fits a wave that is laid over its training labels."""

    name = "noise-fitting"
    package = f"freqaudit-noise-fitting {version('freqaudit-noise-fitting')}"

    frequencies: tuple[Annotated[float, Field(gt=0)], ...] = Field(min_length=1)
    """In cycles per unit of distance between standardised images."""
    directions: tuple[Direction, ...] = Field((None,), min_length=1)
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
        return [_read_direction(own) if isinstance(own, str) else own for own in directions]

    @field_serializer("directions")
    def _as_texts(self, directions: tuple[Direction, ...]) -> list[str]:
        return ["{},{}".format(*own) if own else "radial" for own in directions]

    @field_validator("directions")
    @classmethod
    def _coarsest_first(cls, directions: tuple[Direction, ...]) -> tuple[Direction, ...]:
        """(u, v) and (-u, -v) are one image."""
        distinct = {own and max(own, (-own[0], -own[1])) for own in directions}
        return tuple(sorted(distinct, key=lambda own: (own[0] ** 2 + own[1] ** 2, own) if own else (-1, (0, 0))))

    @classmethod
    def of_options(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            option = _option_for(str(problem["loc"][0]))
            raise InputError(f"{option} {problem['input']} is refused: {problem['msg'].lower()}.") from error

    @property
    def waves(self) -> list[Wave]:
        return [Wave(f, direction, self.amplitude) for direction in self.directions for f in self.frequencies]

    def resolve(self, data: TrainingData) -> Self:
        if (count := len(self.frequencies) * len(self.directions)) > _MOST_WAVES:
            raise InputError(f"These frequencies and directions make {count} waves, and the limit is {_MOST_WAVES}.")
        if (rows := count * self.repeats * self.epochs * len(data.validation)) > _MOST_ROWS:
            raise InputError(
                f"Waves × repeats × epochs × validation images is {rows:,}, and the limit is {_MOST_ROWS:,}. Lower one."
            )
        for u, v in filter(None, self.directions):
            if max(abs(u), abs(v)) > data.resolution // 2:
                raise InputError(
                    f"--direction {u},{v} is finer than images of {data.resolution} pixels hold. "
                    f"Keep both within ±{data.resolution // 2}."
                )
        architecture = self.architecture or networks.default_architecture(data.resolution)
        networks.check_fits(architecture, len(data.class_names), data.resolution)
        return self.model_copy(update={"architecture": architecture})

    def trainings(self, seed: int) -> list[WaveTraining]:
        """For each repeat, the control and then each wave."""
        options = self.model_dump(include={"architecture", "epochs", "weight_decay", "learning_rate", "batch_size"})
        schedules = [Schedule(**options, seed=seed, repeat=repeat) for repeat in range(self.repeats)]
        return [WaveTraining(own, wave) for own in schedules for wave in (Wave(0, None, self.amplitude), *self.waves)]

    def passes(self, data: TrainingData) -> int:
        return self.epochs * (len(data.training) + len(data.validation))

    def collect(self, parts: list[pd.DataFrame], data: TrainingData) -> pd.DataFrame:
        standardise, images, tables = Standardiser.of(data.training.pixels), data.validation, []
        names = pd.CategoricalDtype([wave.name for wave in self.waves])
        places = {
            "epoch": np.arange(1, self.epochs + 1).repeat(len(images)),
            "id": images.ids * self.epochs,
            "label": np.tile(images.labels, self.epochs),
        }
        for number, wave in enumerate(self.waves, 1):
            smoothing = np.tile(wave.smoothing(data, standardise)[1], self.epochs)
            for repeat in range(self.repeats):
                first = repeat * (len(self.waves) + 1)
                own, control = (_against(parts[index], smoothing) for index in (first + number, first))
                about = pd.DataFrame({"wave": wave.name, "repeat": repeat, **places, "smoothing": smoothing})
                tables.append(pd.concat([about.astype({"wave": names}), own, control.add_prefix("control_")], axis=1))
        return pd.concat(tables, ignore_index=True)

    def summarize(self, rows: pd.DataFrame) -> Section:
        return summarize_waves(rows, self.waves)

    def shared_settings(self) -> dict[str, Any]:
        """How the networks were trained is what a comparison is for, and each wave's metrics bear its name."""
        return {"amplitude": self.amplitude}

    def command(self) -> list[str]:
        words = ["freqaudit", "fit-noise"]
        for name, value in self.model_dump().items():
            for each in value if isinstance(value, tuple | list) else [value]:
                words += [_option_for(name), str(each)]
        return words


def _option_for(setting: str) -> str:
    return _OPTIONS.get(setting, f"--{setting.replace('_', '-')}")


def _read_direction(text: str) -> Direction:
    if text.strip().lower() == "radial":
        return None
    if not (pair := _PAIR.fullmatch(text.strip())):
        raise InputError(f"--direction takes two whole numbers, such as 0,4, or 'radial', not {text!r}.")
    return int(pair[1]), int(pair[2])


def _against(part: pd.DataFrame, smoothing: Any) -> pd.DataFrame:
    """A network's rows, with its loss on targets of this smoothing."""
    noisy = (1 - smoothing) * part["clean_loss"] + smoothing * part["uniform_loss"]
    return part[["correct", "confidence", "clean_loss"]].assign(noisy_loss=noisy)
