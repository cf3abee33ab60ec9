"""The schema of `results.json`. Released formats must stay readable: see docs/results.md."""

import math
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from freqaudit.base.digests import digest
from freqaudit.base.records import NAME_PATTERN, Record
from freqaudit.contract.notes import Note
from freqaudit.contract.section import Section
from freqaudit.options import Precision, RecordedOptions
from freqaudit.stats import Metric

Origin = Literal["hub", "local", "memory", "built-in"]
LabelMatching = Literal["name", "index", "map"]
Correction = Literal["logits", "input size", "prompts", "one logit"]
Assumption = Literal["base preprocessing", "stock class", "bounded logits"]
# Results get published, so these words stand in for the paths of a local processor and a local table of labels.
LOCAL_PROCESSOR, LOCAL_LABELS = "PROCESSOR_FOLDER", "LABELS_FILE"


class Checkpoint(Record):
    """A model's place in a training run."""

    training: str
    """The name of the Trainer's output folder, or of the Hub repository."""
    key: str
    """A short digest of the training's whole path or id, which tells trainings of the same name apart."""
    name: str
    step: int | None

    @classmethod
    def of(cls, training: str, name: str, step: int | None) -> Self:
        """Return the checkpoint `name` of `training`, which is a name, an id or a path.

        Only the last part of `training` is kept, since results get published.
        """
        return cls(training=PurePath(training).name, key=f"{digest(training) % 16**8:08x}", name=name, step=step)


class FewShotRecord(Record):
    """The head that was put on a backbone."""

    shots: int
    """The most images of one class that it was made from."""
    images: int
    """How many images it was made from in all. The two hashes are of these, as in `DatasetRecord`."""
    content_hash: str
    stored_hash: str | None = None


class BackboneRecord(Record):
    width: int
    """How many numbers an embedding has."""
    head: FewShotRecord | None
    """The few-shot head. If there is none, the probes measured the embedding's shift."""


class OutputFingerprint(Record):
    """A model's outputs for fixed inputs, reduced to a few numbers.

    It tells models apart whose weights can't be read, such as those in an ONNX session. It is no hash, since rounding
    differs from one device, or number of threads, to another.
    """

    kind: Literal["logits", "embedding"]
    input_shape: tuple[int, int, int]
    values: Annotated[list[float], Field(min_length=8, max_length=8)]

    def contradicts(self, other: Self | None) -> bool:
        """Return whether the two are clearly of different models. It allows for a model that rounds to 16 bits."""
        return other is not None and self._is_comparable(other) and not self._is_within(0.02, other)

    def repeats(self, other: Self) -> bool:
        """Return whether the two are equal but for float32's rounding, so that their rows can be mixed."""
        return self._is_comparable(other) and self._is_within(1e-4, other)

    def _is_comparable(self, other: Self) -> bool:
        return (self.kind, self.input_shape) == (other.kind, other.input_shape)

    def _is_within(self, share: float, other: Self) -> bool:
        return math.dist(self.values, other.values) <= share * math.hypot(*self.values) + 1e-6


class ModelRecord(Record):
    id: str
    """The Hub id. Of a folder only the name is kept, since results get published."""
    origin: Origin
    revision: str | None = None
    weights_hash: str
    outputs: OutputFingerprint | None = None
    """With `weights_hash`, it identifies the model. A zero-shot model has none, since prompts make its outputs."""
    library: str
    loader: str | None = None
    """The package and version that loaded it, unless it was in memory."""
    classes: int
    preprocessing: dict[str, Any]
    resizing_hash: str
    """A hash of the first few images after the model's resize and crop.

    It shows whether two models resize alike. `preprocessing` can't, since libraries word the same steps differently.
    """
    base: str | None = None
    """The model beneath an adapter."""
    template: str | None = None
    """The prompt of a zero-shot model."""
    checkpoint: Checkpoint | None = None
    corrections: list[Correction] = []
    """Where the model was not taken at its word, as its notes say."""
    assumptions: list[Assumption] = []
    """What the model does not say of itself and can't be measured, as its cautions say."""
    backbone: BackboneRecord | None = None

    @property
    def head(self) -> FewShotRecord | None:
        return self.backbone.head if self.backbone else None

    @property
    def head_images(self) -> int:
        return self.head.images if self.head else 0

    @property
    def shots_hash(self) -> str | None:
        return self.head.content_hash if self.head else None

    @property
    def shots_stored_hash(self) -> str | None:
        return self.head.stored_hash if self.head else None

    @property
    def has_classes(self) -> bool:
        return self.backbone is None or self.head is not None


class DatasetRecord(Record):
    id: str
    origin: Origin
    revision: str | None
    config: str | None
    split: str | None
    content_hash: str
    """A hash of the sampled images' ids, pixels and labels."""
    stored_hash: str | None = None
    """The same hash with the files' bytes in place of the pixels, so that it does not depend on the decoder."""
    rows: int
    """How many rows the split has."""
    partial: bool
    """Whether `rows` are only a part of the split, such as the start of a stream."""
    available: int
    """How many of `rows` could be sampled: those with a label, or all of them in an audit without labels."""
    images: int
    """How many images were measured."""
    skipped: int
    """How many were left out: rows without a usable label, skipped files, unreadable images and copies."""
    unreadable: dict[str, str]
    """The cause for each sampled image that could not be read, by its id."""
    labelled: bool
    label_matching: LabelMatching | None
    label_map: dict[str, list[str]] | None
    resolution: int
    """The shorter side of `shape`, the size at which the probes worked."""
    shape: tuple[int, int]
    copies: int = 0
    """Sampled images that were skipped, since they repeat another pixel for pixel."""
    fingerprint: str | None = None
    """Tells a folder, or a dataset in memory, from others of the same name."""
    labels_file: str | None = None
    """The table that --labels named, if it lies in the dataset."""

    @property
    def fingerprint_for_cards(self) -> str | None:
        """Return the fingerprint of a folder or of a dataset in memory, or None for any other dataset.

        A run from before 0.3 stored no fingerprint, so the end of its sample's hash stands in.
        """
        return (self.fingerprint or self.content_hash[-12:]) if self.origin in ("local", "memory") else None

    @property
    def sampled(self) -> int:
        """Return how many images were drawn, including those that were then skipped."""
        return self.images + len(self.unreadable) + self.copies


class RunRecord(Record):
    seed: int
    precision: Precision
    device: str
    processes: int
    forward_passes: int
    seconds: float
    versions: dict[str, str]
    options: RecordedOptions
    command: list[str]
    """The command that repeats the audit. Words in capitals stand for inputs that are not on the Hub."""


class Baseline(Record):
    accuracy: Metric
    pipeline_agreement: Metric | None
    """Below the model's input size: how often clean predictions equal those of its own pipeline."""


class ProbeRecord(Section):
    error: str | None
    precision: Precision
    version: int
    package: str | None
    settings: dict[str, Any]
    shared_settings: dict[str, Any]
    """Two audits are comparable if these are equal."""
    needs_classes: bool = False
    """Whether it measured nothing, since the model was a backbone without labels."""
    path_settings: list[str] = []
    """The settings that name a local file or folder. Their values are not published."""


class ExperimentRecord(Record):
    """What is added for a run that trained networks of its own. Its model is their architecture, without weights."""

    name: str
    training: DatasetRecord


class Reference(Record):
    """Another model's audit of the same sample, which a card shows in a column of its own."""

    results: "Results"
    """The other model's results, with only the probes that gave both models the same test, and without tables."""
    differences: dict[str, dict[str, Metric]]
    """This model minus that one, by probe and metric. All of their intervals hold together."""
    notes: list[str]


class Results(Record):
    format: Literal[1] = 1
    model: ModelRecord
    dataset: DatasetRecord
    run: RunRecord
    baseline: Baseline
    notes: list[str]
    """Assumptions and caveats that a reader of the numbers should see."""
    cautions: list[str] | None = None
    """Those notes without which the numbers would mislead. It is None for a run from before 0.3."""
    note_records: list[Note] | None = None
    """What `notes` were worded from, in the same order. An experiment, or a run from before 0.4, has none."""
    probes: dict[Annotated[str, Field(pattern=NAME_PATTERN)], ProbeRecord]
    experiment: ExperimentRecord | None = None
    beside: Reference | None = Field(None, exclude_if=lambda beside: beside is None)
    """The audit that this one is set beside. Only the results that `card --beside` publishes have one."""

    @property
    def essential_notes(self) -> list[str]:
        """Return the cautions, or every note if the run is too old to say which are cautions."""
        return self.notes if self.cautions is None else self.cautions
