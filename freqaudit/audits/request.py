"""One audit that was asked for, as a value that can be sent to each rank."""

from dataclasses import fields
from typing import Any

from freqaudit.contract.loader import ModelRequest
from freqaudit.contract.results import Checkpoint
from freqaudit.options import Options
from freqaudit.registry.selection import Selection, select


class Request(Options):
    model: Any = None
    checkpoint: Checkpoint | None = None
    """Where the model's name does not tell."""
    half_trained: bool = False
    """An early checkpoint may take one class for another, as if the labels were in the wrong order."""
    expected_weights: str | None = None
    """The hash that the model must have, when an audit is repeated."""
    expected_content: tuple[str, ...] = ()
    expected_shots: tuple[str, ...] = ()
    """The same for the sample and for a head's images: of their pixels and of their files. One of them must fit."""

    def for_the_loader(self, *, weights_only: bool = False) -> ModelRequest:
        own = {field.name: getattr(self, field.name) for field in fields(ModelRequest) if field.name != "weights_only"}
        return ModelRequest(**own, weights_only=weights_only)

    def selection(self) -> Selection:
        return select(self.probes, self.settings, demo=self.dataset is None, files=self.plugins)
