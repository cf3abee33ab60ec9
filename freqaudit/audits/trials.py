"""Opens a model with a few images, to size its audit or to see that it can be compared with others."""

from collections.abc import Iterator
from contextlib import contextmanager

from freqaudit.audits import lifecycle
from freqaudit.audits.inputs import Inputs, opened_inputs
from freqaudit.audits.request import Request, Trial
from freqaudit.engine.ranks.group import Ranks, joined, launched_processes

TRIAL_IMAGES = 128
_IMAGES_TO_COMPARE_BY = 50


@contextmanager
def on_trial(request: Request, ranks: Ranks, images: int = TRIAL_IMAGES) -> Iterator[Inputs]:
    """Yield the request's inputs with a small sample. That refuses whatever can be refused without a pass."""
    with opened_inputs(request.changed(limit=images, check_sample=False, progress=False), ranks) as inputs:
        yield inputs


def trial_of(inputs: Inputs) -> Trial:
    """Return what these inputs show of whether their model can be compared with others."""
    return Trial(model=inputs.model, shape=inputs.dataset.shape)


def tried(request: Request) -> Trial:
    """Return the request's trial, which is made now unless choosing the sample's size has made it."""
    if request.trial is not None:
        return request.trial
    images = _IMAGES_TO_COMPARE_BY if request.limit == "all" else min(request.limit, _IMAGES_TO_COMPARE_BY)
    # A process that only starts the ranks stays off the GPUs, where it would hold memory that they need.
    only_starts_ranks = lifecycle.processes_for(request) > launched_processes()
    device = "cpu" if only_starts_ranks else request.device
    with joined(device) as ranks, on_trial(request, ranks, images) as inputs:
        return trial_of(inputs)
