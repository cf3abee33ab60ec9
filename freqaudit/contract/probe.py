"""A probe, and the run that it gathers its rows from."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray
from pandas import DataFrame
from pydantic import BaseModel, ConfigDict

from freqaudit.base.digests import generator, source_digest
from freqaudit.base.errors import NeedsClassesError
from freqaudit.contract.rows import SampleInfo
from freqaudit.contract.section import Section

if TYPE_CHECKING:  # Opening a run's folder needs no torch.
    from torch import Tensor

    from freqaudit.contract.batch import Batch
    from freqaudit.contract.classifier import Classifier

Columns: TypeAlias = Mapping[str, Any]
"""Rows to record, by column: a tensor or array with one value for each image of the batch, or a scalar."""

P = TypeVar("P", bound="Probe")


class Measurement(BaseModel):
    """What probes and experiments share. The fields are the settings. Raise `version` when the numbers move."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    name: ClassVar[str]
    version: ClassVar[int] = 1
    _source: ClassVar[str] = ""
    """A digest of the source files of the subclass's package."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        # Read at import: by the time of the audit, the files may hold other code than is running.
        cls._source = source_digest(cls.__module__, whole_package=True)

    def summarize(self, rows: DataFrame) -> Section:
        """Turn the rows into a report, using nothing but them and the settings."""
        raise NotImplementedError(f"{type(self).__name__} must define summarize")


class Probe(Measurement):
    """One way to question a classifier. Most probes write `measure` and `summarize`."""

    cost: ClassVar[str] = "not stated"
    """How many passes it takes, in words, for `freqaudit probes`."""
    requires_fp32: ClassVar[bool] = False
    """Whether to measure in fp32 whatever --precision says."""
    prompts: ClassVar[Sequence[str]] = ()
    """Classes of its own that a zero-shot model should be ready to score, in `model.each(variants, classes)`."""
    demo_settings: ClassVar[Mapping[str, Any]] = {}
    """Lighter defaults for the built-in sample."""
    callback_settings: ClassVar[Mapping[str, Any]] = {}
    """Lighter defaults for the audits of `FrequencyAuditCallback`."""

    def resolve(self, run: "Run") -> Self:
        """Fill in settings that depend on the images, or raise InputError. Runs before any probe measures."""
        return self

    def passes(self, run: "Run") -> int:
        """Return about how many images `collect` will send through the model, for the progress bar and the limit."""
        return len(run)

    def rival_levels(self, run: "Run") -> int:
        """Return how many levels the probe's headline rate is the worst of, so that `--within` can size the sample.

        The worst of several rates has a wider interval. Return 1 if each headline is a plain rate, or 0 if none is one.
        """
        return 0

    def settings_for(self, images: int, effort: float) -> dict[str, Any]:
        """Return the settings for a sample whose size `--time` or `--within` chose.

        `effort` is 1, or more if the whole split leaves time to spare.
        """
        return {}

    def collect(self, run: "Run") -> DataFrame:
        """Gather the rows. Every rank runs this, and must make the same calls on `run`."""
        return run.sweep(self.measure)

    def measure(self, *args: Any, **kwargs: Any) -> Iterator[Columns]:
        """Yield columns for one batch. Called as `measure(batch, model, **arguments of the sweep)`."""
        raise NotImplementedError(f"{type(self).__name__} must define measure or collect")

    def summarize_embeddings(self, rows: DataFrame) -> Section:
        """Return the section for a backbone without labels. A probe that does not define this is not run on one."""
        raise NeedsClassesError

    def needs_classes(self, run: "Run") -> bool:
        """Return whether to leave this probe out for a backbone without labels."""
        return type(self).summarize_embeddings is Probe.summarize_embeddings

    def shared_settings(self, rows: DataFrame) -> dict[str, Any]:
        """Return the settings under which another model gets the same test, with any that the rows decided."""
        return self.model_dump(mode="json")

    def checkpoint_settings(self, rows: DataFrame) -> dict[str, Any]:
        """Return the settings, beyond the shared ones, with which a training's earlier checkpoints are audited.

        `rows` are those of its last checkpoint.
        """
        return {}

    def illustrate(self, batch: "Batch", rows: DataFrame) -> Iterator[tuple[str, "Tensor"]]:
        """Yield captioned CHW pictures, for report.html, of what the probe does to a batch of one image."""
        return iter(())

    def exhibits(self, run: "Run", rows: DataFrame, section: Section) -> Iterator[tuple[str, str, "Tensor"]]:
        """Yield pictures for report.html that back up the finding, each with its group's title and its caption.

        Only the main rank calls this, so of `run` it may use only `batch`.
        """
        return iter(())

    def new_warnings(self, earlier: Section, later: Section) -> list[str]:
        """Return the keys of the later model's warnings that should fail `compare --fail-if-worse`.

        A probe that defines this counts as checked even if it warned of neither model, unless its metrics are all
        undefined.
        """
        return [subject for subject in later.warnings if subject not in earlier.warnings]


def section_of(probe: Probe, rows: DataFrame) -> Section:
    """Return the probe's section, from whichever of its two summaries suits the rows."""
    summarize = probe.summarize if SampleInfo.of(rows).has_classes else probe.summarize_embeddings
    return Section.model_validate(summarize(rows))


class Run(ABC):
    """The whole sample. Every rank sees every result, and work that an earlier run stored is not done again."""

    model: "Classifier"
    info: SampleInfo

    @abstractmethod
    def __len__(self) -> int: ...

    @property
    def shape(self) -> tuple[int, int]:
        """Return the images' height and width."""
        return self.info.shape

    @property
    @abstractmethod
    def predictions(self) -> NDArray[np.int64]:
        """Return the clean prediction for each position in the sample."""

    @property
    @abstractmethod
    def labels(self) -> NDArray[np.int64]:
        """Return the label for each position in the sample or, with no labels, the clean prediction."""

    def generator(self, tag: str) -> np.random.Generator:
        """Return a random generator for draws over the whole sample. It is the same on every rank."""
        return generator(self.info.seed, tag)

    @abstractmethod
    def sweep(
        self,
        measure: Callable[..., Iterator[Columns]],
        pairs: Sequence[tuple[int, int]] | None = None,
        **arguments: Any,
    ) -> DataFrame:
        """Call `measure(batch, model, **arguments)` over the sample, or over pairs of its positions."""

    @abstractmethod
    def sweep_files(self, measure: Callable[..., Iterator[Columns]], files: Mapping[str, Path]) -> DataFrame:
        """Call `measure(images, model)` over image files of the probe's own, each resized whole to the model's input.

        Each row's `id` is its file's key.
        """

    @abstractmethod
    def mean(self, name: str, per_image: Callable[["Tensor"], "Tensor"]) -> NDArray[np.float64]:
        """Return the sample's mean of `per_image(images)`. Probes that give the same name and function share it."""

    @abstractmethod
    def total(
        self, measure: Callable[..., "Tensor"], pairs: Sequence[tuple[int, int]], **arguments: Any
    ) -> NDArray[np.float64]:
        """Return the sum of `measure(batch, model, **arguments)` over batches of pairs.

        Use it in place of `sweep` where a row for each pair would be too large to store.
        """

    @abstractmethod
    def rows(self, probe: Probe) -> DataFrame:
        """Return a probe's rows, which are measured once however often they are asked for."""

    @abstractmethod
    def configured(self, kind: type[P]) -> P:
        """Return a probe of this class, with the user's settings for it."""

    @abstractmethod
    def reports(self, probe: Probe) -> bool:
        """Return whether this audit reports on `probe` anyway, so that its rows cost nothing more."""

    @abstractmethod
    def batch(self, positions: list[int]) -> "Batch":
        """Return some of the sample, outside a sweep."""

    @abstractmethod
    def blank_batch(self) -> "Batch":
        """Return one grey image, to try code on before any pass is made."""
