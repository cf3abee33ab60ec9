"""Every option of an audit, declared once.

The command line, the keywords of `audit`, the record in results.json, a card's recipe and the command that repeats an
audit all derive from `Options`.
"""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from PIL import ImageColor
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    create_model,
    field_validator,
    model_validator,
)

from freqaudit.base.errors import InputError, refusing, unknown_name_error
from freqaudit.base.limits import SMALLEST_RESOLUTION
from freqaudit.base.records import Record

Precision = Literal["fp32", "bf16", "fp16"]
Limit = Annotated[int, Field(ge=1)] | Literal["all"]

# A number and its unit, such as `90s` or `1.5 hours`.
_DURATION = r"(\d+(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?)"
_SECONDS_IN = {"s": 1, "m": 60, "h": 3600}


@dataclass(frozen=True)
class Option:
    """How the command line offers a field of `Options`. A field without this marker is for Python alone."""

    panel: str
    """The heading under which `--help` lists the option."""
    help: str
    metavar: str | None = None
    flag: str | None = None
    """The flag, if it is not the field's name with hyphens. One that can be repeated is singular, as `--probe` is."""
    takes: str | None = None
    """What a valid value is, in words that complete the refusal "--limit takes …"."""


@dataclass(frozen=True)
class Repeated:
    """Marks an option that can change a result, so the command that repeats an audit states it."""


@dataclass(frozen=True)
class Recorded(Repeated):
    """Marks an option that can change a result, and that no other part of results.json holds.

    Besides being `Repeated`, it goes into `run.options` and the recipe, and `verify` repeats it.
    """

    stored_as: Any = None
    """The type that the option has in those records, or None for the field's own type."""


REPEATED = Repeated()
RECORDED = Recorded()


class WithinDataset(str):
    """A path that a card's recipe gave. It is not trusted, so it is looked for only inside the dataset."""


# fmt: off
class Options(BaseModel):
    """Every option of an audit. What stands beside a field's type says where else it goes."""

    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True)

    checkpoints: Annotated[bool, Option("Model", "Audit a Trainer folder's checkpoints, not its final model.")] = False
    processor: Annotated[Any, Recorded(str | None), Option(
        "Model", "The image processor, for a checkpoint saved without one.", "ID_OR_PATH")] = None
    template: Annotated[str | None, REPEATED, Option(
        "Model", "The prompt for CLIP or SigLIP, with {} for the class's name.", "TEXT")] = None
    backbone: Annotated[bool, RECORDED, Option(
        "Model", "Audit the embedding, even if the model has a classifier or is zero-shot.")] = False
    shots: Annotated[int | None, RECORDED, Option(
        "Model", "Labelled images a class to make a backbone's head from: 10 by default.", "N",
        takes="a number of images above 0")] = Field(None, ge=1)
    trust_remote_code: Annotated[bool, RECORDED, Option("Model", "Run the code in the model's repository.")] = False
    class_names: Annotated[list[str] | None, RECORDED] = None
    preprocessing: Any = None
    step: int | None = None
    training: str | Path = "training"
    """The name of the training in which `step` places the model."""

    dataset: Annotated[Any, REPEATED, Option(
        "Data", "A Hub id, folder or archive. Without it, a built-in demonstration.", "ID_OR_PATH")] = None
    config: Annotated[str | None, REPEATED, Option("Data", "The dataset's config.", "NAME")] = None
    split: Annotated[str | None, REPEATED, Option(
        "Data", "By default, a labelled validation or test split.", "NAME")] = None
    streaming: Annotated[bool, RECORDED, Option(
        "Data", "Sample from about 1 GB of the split, without downloading it all.")] = False
    image_column: Annotated[str | None, RECORDED, Option("Data", "The column of images.", "NAME")] = None
    group_column: Annotated[str | None, RECORDED, Option(
        "Data", "Take one image for each value of this column: a patient, video or scene.", "NAME")] = None
    pixel_range: Annotated[tuple[float, float] | None, RECORDED, Option(
        "Data", "The values of black and white, such as 0,4095 for 12-bit scans.", "LOW,HIGH",
        takes="LOW,HIGH with LOW the smaller, such as 0,4095")] = None
    background: Annotated[str | None, RECORDED, Option(
        "Data", "The colour to put behind transparent images.", "COLOUR")] = None
    limit: Annotated[Limit, RECORDED, Option(
        "Data", "The size of the random sample: 1000 by default.", "N|all",
        takes="a number of images above 0, or 'all'")] = 1000
    time: Annotated[float | None, Option(
        "Data", "Choose the sample and settings that fit this time, start-up included.", "DURATION",
        takes="a duration such as 90s, 5m or 1.5h")] = Field(None, gt=0, allow_inf_nan=False)
    since: float | None = None
    """When the command began, by `time.time()`. The budget of --time is counted from then."""
    within: Annotated[float | None, Option(
        "Data", "Take enough images for the headline rates and drops to be within this many points.", "POINTS",
        takes="percentage points above 0, such as 2")] = Field(None, gt=0, lt=100)
    seed: Annotated[int, REPEATED, Option("Data", "Seeds the sample and every random draw.", "N")] = 0
    resolution: Annotated[int | None, RECORDED, Option(
        "Data", "The shorter side at which the probes work.", "N")] = Field(None, ge=SMALLEST_RESOLUTION)
    check_sample: bool = True
    """False skips the checks of the sample and keeps copies of an image, as tests on made-up images need."""

    labels: Annotated[Any, Recorded(str | None), Option(
        "Labels", "A table that gives each image file its label.", "FILE")] = None
    label_column: Annotated[str | None, RECORDED, Option("Labels", "The column of labels.", "NAME")] = None
    label_folders: Annotated[int | None, RECORDED, Option(
        "Labels", "The level of the folders that are the classes, from 1.", "LEVEL",
        takes="a level of folders, from 1")] = Field(None, ge=1)
    label_map: Annotated[Any, REPEATED, Option(
        "Labels", "JSON, YAML or CSV: the model's classes for each of the dataset's.", "FILE")] = None
    no_labels: Annotated[bool, RECORDED, Option("Labels", "Measure agreement with the clean predictions.")] = False
    restrict_classes: Annotated[bool, RECORDED, Option("Labels", "Predict among the dataset's classes only.")] = False
    allow_chance: Annotated[bool, RECORDED, Option("Labels", "Go on even if accuracy is at chance level.")] = False

    probes: Annotated[list[Any] | None, Option(
        "Probes", "Run this probe, or `all`; repeat for more. By default, the built-in six.", "NAME", "--probe")] = None
    settings: Annotated[dict[str, dict[str, Any]], Option(
        "Probes", "Change a setting; repeat for more.", "PROBE.SETTING=VALUE", "--set")] = {}
    plugins: Annotated[list[Path], Option(
        "Probes", "Load the probes in this Python file; repeat for more.", "FILE.py", "--plugin")] = []

    device: Annotated[str | None, Option("Compute", "cpu, cuda or cuda:N. By default, cuda if any.", "D")] = None
    processes: Annotated[int | None, Option(
        "Compute", "By default, one for each visible GPU.", "N")] = Field(None, ge=1)
    batch_size: Annotated[int | None, Option(
        "Compute", "By default, chosen for the device and image size.", "N")] = Field(None, ge=1)
    precision: Annotated[Precision, REPEATED, Option(
        "Compute", "Half precision is faster, and rounds more.", "fp32|bf16|fp16", takes="fp32, bf16 or fp16")] = "fp32"

    out: Annotated[Path | Literal[True] | None, Option(
        "Output", "By default, a folder under freqaudit-runs/.", "DIR")] = None
    overwrite: Annotated[bool, Option(
        "Output", "Replace the audit of another model or dataset in that folder.")] = False
    dry_run: Annotated[bool, Option("Output", "Print the passes and a measured estimate of the time.")] = False
    progress: bool = True
    # fmt: on

    @classmethod
    def of(cls, given: Mapping[str, Any], **context: Any) -> Self:
        """Return the options that the user has `given`, or refuse them. `context` are fields that a subclass adds."""
        unknown_names = given.keys() - Options.model_fields.keys()
        if unknown_names:
            raise unknown_name_error("option", min(unknown_names), Options.model_fields)
        try:
            return cls(**given, **context)
        except ValidationError as error:
            problem = error.errors()[0]
            name = str(problem["loc"][0])
            option = mark(name, Option)
            if option is not None and option.takes:
                raise InputError(f"{flag(name)} takes {option.takes}, not {given[name]!r}.") from error
            requirement = problem["msg"].removeprefix("Input ")  # Pydantic's "Input should be a valid list".
            raise InputError(f"{flag(name)} {requirement}, not {given[name]!r}.") from error

    def changed(self, **changes: Any) -> Self:
        """Return a copy with these values, which are not validated."""
        return self.model_copy(update=changes)

    def recorded(self) -> "RecordedOptions":
        """Return the options that go into results.json and a card's recipe."""
        return RecordedOptions(**{name: getattr(self, name) for name in RecordedOptions.model_fields})

    def words(self) -> list[str]:
        """Return the options that can change a result, as words of a command line."""
        words = []
        for name, field in Options.model_fields.items():
            if mark(name, Repeated) is None or mark(name, Option) is None:
                continue
            value = getattr(self, name)
            # The limit and the seed are stated even at their defaults. `isinstance` would take a bool for an int.
            is_an_integer = type(value) is int
            if value == field.default and not is_an_integer:
                continue
            words.append(flag(name))
            if isinstance(value, tuple):
                words.append(",".join(repr(number).removesuffix(".0") for number in value))
            elif value is not True:
                words.append(str(value))
        return words

    @field_validator("probes", "plugins", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | os.PathLike | BaseModel) else given

    @field_validator("settings", mode="before")
    @classmethod
    def _none_is_empty(cls, given: Any) -> Any:
        return given or {}

    @field_validator("device", mode="before")
    @classmethod
    def _as_text(cls, given: Any) -> Any:
        return None if given is None else str(given)

    @field_validator("time", mode="before")
    @classmethod
    def _in_seconds(cls, given: Any) -> Any:
        if isinstance(given, timedelta):
            return given.total_seconds()
        if not isinstance(given, str):
            return given
        text = given.lower()
        if not re.fullmatch(rf"(\s*{_DURATION})+\s*", text):  # A bare 5 could be seconds or minutes.
            raise ValueError
        return sum(float(number) * _SECONDS_IN[unit[0]] for number, unit in re.findall(_DURATION, text))

    @field_validator("out")
    @classmethod
    def _from_home(cls, given: Any) -> Any:
        return given.expanduser() if isinstance(given, Path) else given

    @field_validator("pixel_range", mode="before")
    @classmethod
    def _black_and_white(cls, given: Any) -> Any:
        if given is None:
            return None
        black, white = TypeAdapter(tuple[float, float]).validate_python(
            given.split(",") if isinstance(given, str) else given
        )
        if not -math.inf < black < white < math.inf:
            raise ValueError
        return black, white

    @model_validator(mode="after")
    def _check(self) -> Self:
        """Refuse options that contradict each other, or that their type can't check."""
        if self.template is not None and self.template.count("{}") != 1:
            raise InputError(f"--template needs one {{}} for the class's name, but is {self.template!r}.")
        given = [name for name in _NEED_A_DATASET if getattr(self, name) not in (None, False)]
        if given and self.dataset is None:
            raise InputError("The options for splits, columns, labels and pixels need a --dataset.")
        about_labels = [name for name in given if name.startswith("label")]
        if self.no_labels and about_labels:
            raise InputError(f"{flag(about_labels[0])} and --no-labels contradict each other. Leave one out.")
        if self.label_folders and (self.labels is not None or self.label_column is not None):
            other = "--labels" if self.labels is not None else "--label-column"
            raise InputError(f"--label-folders and {other} both say where the labels are. Leave one out.")
        if self.within and (self.time or "limit" in self.model_fields_set):
            other = "--time" if self.time else "--limit"
            raise InputError(f"--within and {other} both set the sample's size. Leave one out.")
        if self.background is not None:
            with refusing("--background takes a colour, such as white or #808080"):
                colour = ImageColor.getrgb(self.background)
                has_alpha = len(colour) == 4
                if has_alpha and colour[-1] != 255:
                    raise ValueError("this one is not opaque")
        return self


def mark(name: str, kind: type) -> Any:
    """Return the `Option`, `Repeated` or `Recorded` that stands beside an option's type, or None if it has none."""
    return next((marker for marker in Options.model_fields[name].metadata if isinstance(marker, kind)), None)


def flag(name: str) -> str:
    """Return an option as the user types it: `--label-map`, or `class_names=` for one that only Python has."""
    option = mark(name, Option)
    if option is None:
        return f"{name}="
    return option.flag or f"--{name.replace('_', '-')}"


def _options_that_need_a_dataset() -> list[str]:
    """Return the options about data and labels, but for those that also apply to the built-in demonstration."""
    for_any_sample = {"dataset", "limit", "time", "within", "seed", "resolution"}
    for_any_labels = {"no_labels", "restrict_classes", "allow_chance"}
    names = []
    for name in Options.model_fields:
        option = mark(name, Option)
        if option is not None and option.panel in ("Data", "Labels") and name not in for_any_sample | for_any_labels:
            names.append(name)
    return names


def _recorded_fields() -> dict[str, Any]:
    """Return the type and the default of each option that is marked `Recorded`."""
    fields = {}
    for name, field in Options.model_fields.items():
        recorded = mark(name, Recorded)
        if recorded is not None:
            fields[name] = (recorded.stored_as or field.annotation, field.default)
    return fields


_NEED_A_DATASET = _options_that_need_a_dataset()
if TYPE_CHECKING:  # A type checker can't see the fields of a model that is made at run time.
    RecordedOptions = Options
else:
    RecordedOptions = create_model("RecordedOptions", __base__=Record, __module__=__name__, **_recorded_fields())
