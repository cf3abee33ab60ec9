"""Everything that the user asked for, as one value that can be sent to each rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from freqaudit.errors import InputError
from freqaudit.probe import Probe

DEFAULT_LIMIT = 1000
SMALLEST_RESOLUTION = 8


@dataclass(frozen=True)
class ModelRequest:
    model: Any
    processor: Any = None
    preprocessing: Any = None
    class_names: Sequence[str] | None = None


@dataclass(frozen=True)
class DataRequest:
    dataset: Any = None
    config: str | None = None
    split: str | None = None
    image_column: str | None = None
    label_column: str | None = None
    no_labels: bool = False
    limit: int | Literal["all"] = DEFAULT_LIMIT

    def __post_init__(self) -> None:
        if self.limit != "all" and not (isinstance(self.limit, int) and self.limit >= 1):
            raise InputError(f"--limit takes a number of images above 0, or 'all', not {self.limit!r}.")
        if self.no_labels and self.label_column:
            raise InputError("--label-column and --no-labels contradict each other. Leave one out.")
        if self.dataset is None and (self.config or self.split or self.image_column or self.label_column):
            raise InputError("--config, --split, --image-column and --label-column need a --dataset.")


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
    out: Path | Literal["auto"] | None
    overwrite: bool
    progress: bool

    def __post_init__(self) -> None:
        for option, value, least in [
            ("--resolution", self.resolution, SMALLEST_RESOLUTION),
            ("--processes", self.processes, 1),
            ("--batch-size", self.batch_size, 1),
        ]:
            if value is not None and value < least:
                raise InputError(f"{option} must be at least {least}, not {value}.")
