"""One audit that was asked for, as a value that can be sent to each rank."""

from typing import Any

from freqaudit.base.records import Record
from freqaudit.contract.loader import ModelRequest
from freqaudit.contract.results import Checkpoint, ModelRecord
from freqaudit.options import Options
from freqaudit.registry.selection import Selection, select


class Trial(Record):
    """What opening a model with a few images showed. Models can be compared only if these agree."""

    model: ModelRecord
    shape: tuple[int, int]
    """The height and width at which the probes would work."""


class Request(Options):
    """The user's options for one model, and what freqaudit adds to them on the way."""

    model: Any = None
    checkpoint: Checkpoint | None = None
    """The model's place in a training, where its name does not tell."""
    half_trained: bool = False
    """Whether this is an early checkpoint, for which the matching of labels is not checked.

    Such a model may take one class for another, as if the labels were in the wrong order.
    """
    trial: Trial | None = None
    """Set once the inputs have been tried, so that the model is not loaded again for that."""
    sized_for_within: float | None = None
    """What --within asked for, once it has been turned into a limit."""
    expected_weights: str | None = None
    """The hash that the model must have, when an audit is repeated."""
    expected_content: tuple[str, ...] = ()
    """The hashes of the sample's pixels and of its files, when an audit is repeated. One of them must fit."""
    expected_shots: tuple[str, ...] = ()
    """The hashes of the pixels and of the files of a backbone's shots, when an audit is repeated. One must fit."""

    def for_the_loader(self, *, weights_only: bool = False) -> ModelRequest:
        """Return the options that a model's loader gets."""
        return ModelRequest(
            model=self.model,
            processor=self.processor,
            preprocessing=self.preprocessing,
            class_names=self.class_names,
            template=self.template,
            trust_remote_code=self.trust_remote_code,
            backbone=self.backbone,
            weights_only=weights_only,
        )

    def selection(self) -> Selection:
        """Return the probes to run, with their settings."""
        return select(self.probes, self.settings, demo=self.dataset is None, files=self.plugins)
