"""The contract between a probe and the engine."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias

from pydantic import BaseModel, ConfigDict

from freqaudit.section import Section
from freqaudit.source_code import source_digest

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from freqaudit.engine.batch import Batch
    from freqaudit.engine.run import Run

Columns: TypeAlias = Mapping[str, Any]
"""Rows to record, by column: a tensor or array with one value for each image of the batch, or a scalar."""


@dataclass(frozen=True)
class SampleInfo:
    """What `summarize` may know beyond its rows. It is stored with them."""

    labelled: bool
    shape: tuple[int, int]
    seed: int
    classes: int
    """How many the model chooses among."""

    @classmethod
    def of(cls, rows: "DataFrame") -> Self:
        height, width = rows.attrs["shape"]
        return cls(rows.attrs["labelled"], (height, width), rows.attrs["seed"], rows.attrs["classes"])

    @property
    def score(self) -> str:
        """The right word for the share of correct predictions."""
        return "accuracy" if self.labelled else "agreement"


class Probe(BaseModel):
    """One way to question a classifier. Its fields are its settings.

    Most probes write `measure` and `summarize`. Raise `version` when a change moves the numbers.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    cost: ClassVar[str] = "not stated"
    requires_fp32: ClassVar[bool] = False
    """Measure in fp32 whatever --precision says."""
    demo_settings: ClassVar[Mapping[str, Any]] = {}
    """Lighter defaults for the built-in sample."""
    _source: ClassVar[str] = ""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Read at import: by the time of the audit, the files may hold other code than is running.
        cls._source = source_digest(cls.__module__, whole_package=True)

    def resolve(self, run: "Run") -> Self:
        """Fill in settings that depend on the images, or raise InputError. Runs before any probe measures."""
        return self

    def passes(self, run: "Run") -> int:
        """About how many images `collect` will send through the model, for the progress bar and the limit."""
        return len(run)

    def collect(self, run: "Run") -> "DataFrame":
        """Gather the rows. Every rank runs this, and must make the same calls on `run`."""
        return run.sweep(self.measure)

    def measure(self, *args: Any, **kwargs: Any) -> Iterator[Columns]:
        """Yield columns for one batch. Called as `measure(batch, model, **arguments of the sweep)`."""
        raise NotImplementedError(f"{type(self).__name__} must define measure or collect")

    def summarize(self, rows: "DataFrame") -> Section:
        """Turn the rows into a report, using nothing but them and the settings."""
        raise NotImplementedError(f"{type(self).__name__} must define summarize")

    def shared_settings(self, rows: "DataFrame") -> dict[str, Any]:
        """The settings under which another model gets the same test. Fill in any that the rows decided."""
        return self.model_dump(mode="json")

    def checkpoint_settings(self, rows: "DataFrame") -> dict[str, Any]:
        """From the rows of a training's last checkpoint: settings for the earlier ones, beyond the shared ones."""
        return {}

    def illustrate(self, batch: "Batch", rows: "DataFrame") -> Iterator[tuple[str, "Tensor"]]:
        """For report.html: captioned CHW pictures of what the probe does to a batch of one image, given its rows."""
        return iter(())
