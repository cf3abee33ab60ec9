"""The first step of an audit: loads the model, and works out what identifies it."""

import os
from dataclasses import dataclass

from freqaudit.audits.checkpoints import named_checkpoint
from freqaudit.audits.migration import has_weights
from freqaudit.audits.request import Request
from freqaudit.base.errors import OtherWeightsError
from freqaudit.contract.loader import LoadedModel
from freqaudit.contract.results import LOCAL_PROCESSOR, Checkpoint
from freqaudit.engine.sweeps.keys import module_key
from freqaudit.models.loaders.load import ModelSource, load_model
from freqaudit.models.pipeline import Pipeline
from freqaudit.models.weights import named_weights_hash, weights_hash


@dataclass(frozen=True)
class OpenedModel:
    """A model as its loader gave it, before it is put on a device."""

    loaded: LoadedModel
    source: ModelSource
    pipeline: Pipeline
    """The model's preprocessing, as running its transform showed it to be."""
    checkpoint: Checkpoint | None
    weights_hash: str
    """The hash that is published, which does not depend on the names of layers."""
    computation: tuple[object, ...]
    """All that decides the module's outputs, for the keys of stored rows."""

    @property
    def recorded_processor(self) -> str | None:
        """What the record says of --processor: its Hub id, or a placeholder for a local folder."""
        processor = self.source.processor
        if processor is None:
            return None
        return str(processor) if processor.commit else LOCAL_PROCESSOR


def open_model(request: Request) -> OpenedModel:
    """Return the request's model. If an audit is being repeated, refuse other weights than it had."""
    loaded, source = load_model(request.for_the_loader(), request.plugins)
    pipeline = Pipeline(loaded.transform, loaded.geometry)
    module = loaded.module.float().eval()
    weights = weights_hash(module)
    if request.expected_weights and not has_weights(module, request.expected_weights):
        raise OtherWeightsError(f"{source.id} holds other weights than were audited: its hash is {weights[:23]}.")
    checkpoint = request.checkpoint
    if checkpoint is None and source.is_located:
        checkpoint = named_checkpoint(os.fspath(request.model))
    return OpenedModel(
        loaded=loaded,
        source=source,
        pipeline=pipeline,
        checkpoint=checkpoint,
        weights_hash=weights,
        computation=(named_weights_hash(module), module_key(module), pipeline.fingerprint),
    )


def holds_weights(request: Request, recorded_hash: str) -> bool:
    """Return whether the request's model has the weights that a run recorded."""
    loaded, _ = load_model(request.for_the_loader(weights_only=True), request.plugins)
    return has_weights(loaded.module.float(), recorded_hash)
