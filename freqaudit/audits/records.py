"""What results.json says of how an audit ran, and of each of its probes."""

import json
import os
import time
from typing import Any

from freqaudit.audits import lifecycle
from freqaudit.audits.failed_probes import FailedProbes
from freqaudit.audits.inputs import Inputs
from freqaudit.audits.request import Request
from freqaudit.audits.summaries import Summary
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import ProbeRecord, RunRecord
from freqaudit.contract.section import Section
from freqaudit.registry.selection import CORE_PROBES


def run_record(inputs: Inputs) -> RunRecord:
    """Return the record of the work so far, with the command that repeats it. Every rank must ask together."""
    published = lifecycle.for_publication(inputs.request, inputs.dataset).changed(
        processor=inputs.recorded_processor, template=inputs.model.template, shots=inputs.shots
    )
    return lifecycle.run_record(
        published,
        command=_command_that_repeats(published, inputs),
        ranks=inputs.ranks,
        passes_on_this_rank=inputs.classifier.network.passes,
        seconds=time.perf_counter() - inputs.started,
    )


def _command_that_repeats(published: Request, inputs: Inputs) -> list[str]:
    request, selection = inputs.request, inputs.selection
    command = ["freqaudit", "run", lifecycle.pinned(inputs.model, "MODEL_FOLDER"), *published.words()]
    for _ in request.plugins:
        command += ["--plugin", "PLUGIN_FILE"]
    if tuple(selection.names) != CORE_PROBES or request.plugins:
        for name in selection.names:
            command += ["--probe", name]
    for name, probe in selection.configured.items():
        stated = set(probe.model_fields_set)
        if request.dataset is None:  # The built-in sample changes the defaults, so a default value may need saying.
            stated.update(probe.demo_settings)
        for setting, value in probe.model_dump(mode="json", include=stated).items():
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            command += ["--set", f"{name}.{setting}={text}"]
    return command


def probe_record(probe: Probe, summary: Summary | None, failed: FailedProbes, inputs: Inputs) -> ProbeRecord:
    """Return a probe's section together with its settings. One that failed has no `summary`."""
    if summary is None:
        section = Section(finding="This probe failed, so it has no result.")
        summary = Summary(section, shared_settings={}, files={}, examples=[])
    installed = inputs.selection.installed.get(probe.name)
    package = None
    # A probe that was passed as an object may bear an installed one's name without being from its package.
    if installed is not None and installed.item is type(probe):
        package = str(installed.plugin)
    return ProbeRecord(
        **dict(summary.section),
        error=failed.error_without_folders(probe.name),
        precision=inputs.classifier.precision_for(probe),
        version=probe.version,
        package=package,
        settings=probe.model_dump(mode="json"),
        shared_settings=summary.shared_settings,
        needs_classes=summary.needs_classes,
        path_settings=[name for name, value in probe.model_dump().items() if _names_a_local_path(value)],
    )


def _names_a_local_path(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_names_a_local_path, value))
    if isinstance(value, str):
        return os.sep in value and os.path.exists(os.path.expanduser(value))
    return isinstance(value, os.PathLike)
