"""What a run is about: a model that was audited, or an experiment that trained networks of its own.

All that reports, cards and comparisons do differently for each kind is here. A new kind is one more class.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from freqaudit.contract.results import ExperimentRecord, Results
from freqaudit.report.summary import ABOUT_FREQUENCIES, images_text, probe_title, sample_text


@dataclass(frozen=True)
class Subject(ABC):
    """The facts and the words that depend on the kind of run. The defaults are for a kind with nothing to add."""

    results: Results

    noun: ClassVar[str]
    """What such a run is called, as in "this audit"."""
    has_weights: ClassVar[bool]
    """Whether the run measured a model's own weights, so that it is an evaluation of that model and of no other."""
    is_paired: ClassVar[bool]
    """Whether the differences between two such runs are, as a rule, paired image by image."""
    dataset_paths: ClassVar[tuple[tuple[str, ...], ...]] = (("dataset",),)
    """For each dataset that the run used, the keys that lead to its record in results.json."""
    section_template: ClassVar[str]
    """The name of the template for its model-card section."""
    front_template: ClassVar[str | None] = None
    """The template for the part of that section that is not folded, if that part must be kept short."""
    about_intervals: ClassVar[str]
    """A sentence that says what the intervals reflect."""
    background: ClassVar[str | None] = None
    """A sentence that a page opens with, for a reader who is new to the matter."""
    how_to_make_comparable: ClassVar[str]
    """A sentence of advice, for runs that can't be compared since their samples differ."""

    @property
    @abstractmethod
    def kind(self) -> str:
        """The kind of run, in words. Only runs of one kind can be compared."""

    @property
    @abstractmethod
    def title(self) -> str:
        """The heading of the run's section, page and summary."""

    @property
    def experiment_name(self) -> str | None:
        """The name of the experiment, as a card's recipe states it, or None if the run is not an experiment."""
        return None

    @property
    def about_training(self) -> str | None:
        """A sentence that says what the run trained, or None if it trained nothing."""
        return None

    @property
    def training_terms(self) -> dict[str, Any]:
        """How the run trained its networks, by name. A comparison points out where these differ."""
        return {}

    @property
    @abstractmethod
    def pull_request_title(self) -> str:
        """The title of the pull request that adds the run's section to a card, on one line and of any length."""

    @property
    @abstractmethod
    def pull_request_description(self) -> str:
        """The sentences that open the description of that pull request."""

    @abstractmethod
    def comparison_title(self, count: int) -> str:
        """Return the heading of a comparison of so many runs of this kind."""


@dataclass(frozen=True)
class AuditedModel(Subject):
    """A model whose weights were given, and measured as they are."""

    noun = "audit"
    has_weights = True
    is_paired = True
    section_template = "section"
    front_template = "front"
    about_intervals = "Intervals are 95%, and reflect the choice of images, not the model's training."
    background = ABOUT_FREQUENCIES
    how_to_make_comparable = "Audit the models in one command: freqaudit run A B."

    @property
    def kind(self) -> str:
        return "an audit"

    @property
    def title(self) -> str:
        return f"Frequency bias of {self.results.model.id}"

    @property
    def pull_request_title(self) -> str:
        return f"Add a frequency-bias audit on {_sample_on_one_line(self.results)}"

    @property
    def pull_request_description(self) -> str:
        return (
            "This adds a section on the image frequencies that the model depends on, with its figures, its results and "
            "entries in `model-index`. The rest of the card is unchanged. `freqaudit verify` repeats the audit."
        )

    def comparison_title(self, count: int) -> str:
        return f"Frequency bias of {count} models"


@dataclass(frozen=True)
class TrainingExperiment(Subject):
    """An experiment that trained networks from scratch. The run's model is their architecture."""

    record: ExperimentRecord

    noun = "experiment"
    has_weights = False
    is_paired = False
    dataset_paths = (("dataset",), ("experiment", "training"))
    section_template = "experiment"
    about_intervals = (
        "Intervals are 95%, and reflect both the seeds of the trainings and the choice of validation images."
    )
    how_to_make_comparable = "Give them the same data options and seed."

    @property
    def kind(self) -> str:
        return self.record.name

    @property
    def title(self) -> str:
        return f"{probe_title(self.record.name)} of {self.results.model.id}"

    @property
    def experiment_name(self) -> str:
        return self.record.name

    @property
    def about_training(self) -> str:
        return f"The {self.results.model.id} networks were trained from scratch on {images_text(self.record.training)}."

    @property
    def training_terms(self) -> dict[str, Any]:
        training = self.record.training
        settings = self.results.probes[self.record.name].settings
        return settings | {"training images": f"{training.images:,}, content {training.content_hash[:15]}"}

    @property
    def pull_request_title(self) -> str:
        return f"Add a {self.record.name} experiment on {_sample_on_one_line(self.results)}"

    @property
    def pull_request_description(self) -> str:
        return f"This adds a section with its figures and results. {self.about_training} No weights were audited."

    def comparison_title(self, count: int) -> str:
        return f"{probe_title(self.record.name)} in {count} runs"


def subject_of(results: Results) -> Subject:
    """Return what the run is about. For words that get published, pass it the run's `public_results`."""
    if results.experiment:
        return TrainingExperiment(results, results.experiment)
    return AuditedModel(results)


def _sample_on_one_line(results: Results) -> str:
    return " ".join(sample_text(results).split())
