"""The contract between an experiment and the engine."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict

from freqaudit.section import Section
from freqaudit.source_code import source_digest

if TYPE_CHECKING:
    from pandas import DataFrame

    from freqaudit.experiments.data import TrainingData
    from freqaudit.experiments.workspace import Workspace

Training = Callable[["TrainingData", "Workspace"], "DataFrame"]


class Experiment(BaseModel):
    """A measurement that trains networks of its own. Its fields are its settings."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    package: ClassVar[str | None] = None
    _source: ClassVar[str] = ""

    architecture: str | None = None
    """What is trained. `resolve` must leave it filled in."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        cls._source = source_digest(cls.__module__, whole_package=True)

    def resolve(self, data: "TrainingData") -> Self:
        """Fill in settings that depend on the images, or raise InputError."""
        return self

    def trainings(self, seed: int) -> Sequence[Training]:
        """Independent pieces of work, each a value that can be pickled. Equal ones must give equal rows."""
        raise NotImplementedError(f"{type(self).__name__} must define trainings")

    def passes(self, data: "TrainingData") -> int:
        """How many images one training sends through its network, for the progress bar."""
        raise NotImplementedError(f"{type(self).__name__} must define passes")

    def collect(self, parts: "list[DataFrame]", data: "TrainingData") -> "DataFrame":
        """The run's rows, from those of each training in order."""
        raise NotImplementedError(f"{type(self).__name__} must define collect")

    def summarize(self, rows: "DataFrame") -> Section:
        """Its metrics must include `accuracy`, which stands as the run's clean accuracy."""
        raise NotImplementedError(f"{type(self).__name__} must define summarize")

    def shared_settings(self) -> dict[str, Any]:
        """The settings that two runs must share to be compared."""
        return self.model_dump(mode="json", exclude={"architecture"})

    def command(self) -> list[str]:
        """The command that repeats it, without the options for the data and the seed."""
        raise NotImplementedError(f"{type(self).__name__} must define command")
