"""The size of an audit, and the probes' settings that go with it."""

from dataclasses import dataclass
from typing import Any

from freqaudit.audits.plan import can_run
from freqaudit.audits.request import Request, Trial
from freqaudit.base.records import Record
from freqaudit.contract.probe import Probe
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.registry.selection import Selection

FEWEST_IMAGES = 10


class Size(Record):
    """How large an audit is."""

    images: int
    effort: float = 1
    """How much more than usual each probe does with an image. It grows only once the split has no more images."""


@dataclass(frozen=True)
class Sizing:
    """A size that was chosen, with what was learnt of the models on the way."""

    size: Size
    trials: dict[int, Trial]
    """The trial of each model that was opened, by its place among the requests."""


def settings_at(size: Size, request: Request, selection: Selection) -> dict[str, dict[str, Any]]:
    """Return the settings that each probe wants at this size, without those that the user gave."""
    settings = {}
    for name in selection.names:
        probe = selection.configured[name]
        given = set(probe.model_fields_set)
        if request.dataset is None:  # The demonstration's lighter settings count as set, but are not the user's.
            given = set(request.settings.get(name, {}))
        wanted = probe.settings_for(size.images, size.effort)
        settings[name] = {setting: value for setting, value in wanted.items() if setting not in given}
    return settings


def probes_at(size: Size, request: Request, selection: Selection, run: StoredRun) -> dict[str, Probe]:
    """Return the probes that can run, as they would be set at this size."""
    probes = {}
    for name, settings in settings_at(size, request, selection).items():
        probe = selection.configured[name].model_copy(update=settings)
        if can_run(probe, run):
            probes[name] = probe.resolve(run)
    return probes
