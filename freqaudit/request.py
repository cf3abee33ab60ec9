"""Everything that the user asked for, as one value that can be sent to each rank."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

from PIL import ImageColor

from freqaudit.errors import InputError, refusing
from freqaudit.limits import SMALLEST_RESOLUTION
from freqaudit.probe import Probe
from freqaudit.results import Checkpoint, Precision

DEFAULT_LIMIT = 1000


@dataclass(frozen=True)
class ModelRequest:
    model: Any
    processor: Any = None
    preprocessing: Any = None
    class_names: Sequence[str] | None = None
    template: str | None = None
    trust_remote_code: bool = False
    weights_only: bool = False
    """The model is loaded only to hash its weights, so it needs no processor."""

    def __post_init__(self) -> None:
        if self.template is not None and self.template.count("{}") != 1:
            raise InputError(f"--template needs one {{}} for the class's name, but is {self.template!r}.")


@dataclass(frozen=True)
class DataRequest:
    dataset: Any = None
    config: str | None = None
    split: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    no_labels: bool = False
    limit: int | Literal["all"] = DEFAULT_LIMIT
    streaming: bool = False
    label_map: Any = None
    group_column: str | None = None
    pixel_range: Any = None
    """Two numbers, or the text "LOW,HIGH". It is kept as a pair of floats."""
    background: str | None = None
    check_sample: bool = True
    """False takes the images as they are, copies included: made-up ones, or too few to judge a dataset by."""

    def __post_init__(self) -> None:
        if self.limit != "all" and not (isinstance(self.limit, int) and self.limit >= 1):
            raise InputError(f"--limit takes a number of images above 0, or 'all', not {self.limit!r}.")
        if self.no_labels and self.label_column:
            raise InputError("--label-column and --no-labels contradict each other. Leave one out.")
        if self.no_labels and self.label_map is not None:
            raise InputError("--label-map and --no-labels contradict each other. Leave one out.")
        options = (self.config, self.split, self.image_column, self.label_column, self.label_map, self.streaming)
        if self.dataset is None and any((*options, self.group_column, self.pixel_range, self.background)):
            raise InputError("The options for splits, columns, labels and pixels need a --dataset.")
        if self.pixel_range is not None:
            object.__setattr__(self, "pixel_range", _black_and_white(self.pixel_range))
        if self.background is not None:
            with refusing("--background takes a colour, such as white or #808080"):
                if ImageColor.getrgb(self.background)[3:] not in ((), (255,)):
                    raise ValueError("this one is not opaque")


def _black_and_white(given: Any) -> tuple[float, float]:
    try:
        black, white = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        black = white = math.nan
    if not -math.inf < black < white < math.inf:
        raise InputError(f"--pixel-range takes LOW,HIGH with LOW the smaller, such as 0,4095, not {given!r}.")
    return black, white


@dataclass(frozen=True)
class Request:
    model: ModelRequest
    data: DataRequest
    probes: Sequence[str | Probe] | None
    settings: Mapping[str, Mapping[str, Any]]
    seed: int
    resolution: int | None
    restrict_classes: bool
    allow_chance: bool
    device: str | None
    processes: int | None
    batch_size: int | None
    precision: Precision
    out: Path | Literal["auto"] | None
    overwrite: bool
    progress: bool
    plugins: Sequence[Path] = ()
    checkpoint: Checkpoint | None = None
    """Where the model's name does not tell."""
    half_trained: bool = False
    """An early checkpoint may take one class for another, as if the labels were in the wrong order."""
    expected_weights: str | None = None
    expected_content: str | None = None
    """Hashes that the model and the sample must have, when an audit is repeated."""

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise InputError(f"--precision takes fp32, bf16 or fp16, not {self.precision!r}.")
        for option, value, least in [
            ("--resolution", self.resolution, SMALLEST_RESOLUTION),
            ("--processes", self.processes, 1),
            ("--batch-size", self.batch_size, 1),
        ]:
            if value is not None and value < least:
                raise InputError(f"{option} must be at least {least}, not {value}.")
