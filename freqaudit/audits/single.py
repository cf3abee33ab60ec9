"""One audit from start to end."""

import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from freqaudit.audits import lifecycle
from freqaudit.audits.checks.baseline import measure_baseline
from freqaudit.audits.examples import pictures
from freqaudit.audits.failed_probes import FailedProbes
from freqaudit.audits.inputs import Inputs, opened_inputs
from freqaudit.audits.plan import CLEAN, Plan, can_run, plan
from freqaudit.audits.request import Request
from freqaudit.base import limits
from freqaudit.base.errors import AuditError, InputError, listing
from freqaudit.base.files import scratch_folder
from freqaudit.contract.probe import Probe, section_of
from freqaudit.contract.results import DatasetRecord, ModelRecord, ProbeRecord, Results, RunRecord
from freqaudit.contract.section import Section
from freqaudit.engine.ranks.group import Ranks, joined, launched_processes
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Store
from freqaudit.registry.selection import CORE_PROBES, Selection
from freqaudit.report.examples import Example
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, probe_files

_SHARES_WRITES = int(pd.__version__.partition(".")[0]) < 3  # Since then, a shallow copy is copied when written to.


def audit(request: Request) -> Report:
    return lifecycle.on_every_rank(partial(_audit, request), request)


def _audit(request: Request, ranks: Ranks) -> Report:
    selection, failed = request.selection(), FailedProbes(ranks)
    with opened_inputs(request, selection, ranks) as inputs:
        probes, passes = _resolve(selection, inputs, failed)
        with lifecycle.holding_output(request, _identity(request, inputs, probes), ranks) as output:
            model_outputs = ranks.from_main(output.folder.model_outputs if output.folder else None)
            run = inputs.start_run(output.store, model_outputs=model_outputs)
            clean = len(run) + inputs.model.head_images

            # The inner agreement tells the main rank of a refusal, and the outer waits while it tidies up.
            with ranks.together(), output.on_trial(), ranks.together(), inputs.progress.showing(CLEAN, clean):
                run = inputs.with_fitted_head(run)
                baseline, remarks = measure_baseline(run, inputs, request)

            rows = {name: pd.DataFrame() for name in probes if name not in passes}
            with inputs.progress.showing("", sum(passes.values())):
                for index, name in enumerate(passes):
                    inputs.progress.stage(name, remaining=sum(list(passes.values())[index:]))
                    with failed.isolating(name):
                        rows[name] = run.rows(probes[name])
            record = _run_record(request, inputs, selection, ranks)

            summaries = {}
            for name in [name for name in probes if name not in failed.errors]:
                with failed.isolating(name):
                    summarize = _summarize if name in passes else _needs_classes
                    summaries[name] = summarize(probes[name], rows[name], run, output, ranks)
            summaries = {name: own for name, own in summaries.items() if name not in failed.errors}

            records = {name: _probe_record(own, summaries.get(name), failed, run) for name, own in probes.items()}
            notes = inputs.notes + remarks
            results = Results(
                model=inputs.model, dataset=inputs.dataset, run=record, baseline=baseline, probes=records,
                notes=[note.text for note in notes], cautions=[note.text for note in notes if note.is_caution],
                note_records=notes,
            )  # fmt: skip
            examples = [example for own in summaries.values() for example in own.examples]
            report = Report(results, {name: rows[name] for name in summaries}, None, failed.errors, examples)
            files = {name: content for own in summaries.values() for name, content in own.files.items()}
            return output.save(report, files, run.sample.jobs.keys)


def dry_run(request: Request) -> Plan:
    with _ready(request) as (inputs, probes, passes):
        return plan(inputs, {name: probes[name] for name in passes}, passes, lifecycle.processes_for(request))


def check(request: Request) -> None:
    """Refuses whatever a dry run would, without the time that it takes."""
    with _ready(request):
        pass


@contextmanager
def _ready(request: Request) -> Iterator[tuple[Inputs, dict[str, Probe], dict[str, int]]]:
    with joined(request.device) as ranks:
        # Alone, since a probe that is timed is cut short, and would leave the other ranks waiting.
        selection, failed = request.selection(), FailedProbes(alone := Ranks(ranks.device))
        with opened_inputs(request, selection, alone) as inputs:
            probes, passes = _resolve(selection, inputs, failed)
            for name, error in failed.errors.items():
                raise AuditError(f"{name}: {error}") from error
            yield inputs, probes, passes


def try_inputs(request: Request) -> tuple[ModelRecord, DatasetRecord]:
    """Loads and matches the inputs, and so refuses whatever can be refused without a pass."""
    # A process that only starts the ranks stays off the GPUs, where it would hold memory that they need.
    device = "cpu" if lifecycle.processes_for(request) > launched_processes() else request.device
    with joined(device) as ranks, opened_inputs(request, request.selection(), ranks) as inputs:
        return inputs.model, inputs.dataset


def _resolve(selection: Selection, inputs: Inputs, failed: FailedProbes) -> tuple[dict[str, Probe], dict[str, int]]:
    """The probes with their settings filled in, and the passes of each that can run. No folder is touched yet."""
    probes, passes = {}, {}

    def resolve_on(run: StoredRun) -> None:
        for name in selection.names:
            probes[name] = selection.configured[name]
            with failed.isolating(name, may_refuse=True):
                if can_run(probes[name], run):
                    probes[name] = probes[name].resolve(run)
                    passes[name] = probes[name].passes(run)

    with scratch_folder() as scratch:
        resolve_on(run := inputs.start_run(Store(scratch)))
        if inputs.model.head and run.sample.jobs.keys:  # A probe has measured something, so it needs the real head.
            resolve_on(inputs.with_fitted_head(inputs.start_run(Store(scratch / "fitted"))))
    passes = {name: count for name, count in passes.items() if name not in failed.errors}
    if not (passes or failed.errors):
        raise InputError(f"The model is a backbone without labels, and {listing(probes)} can't do without classes.")
    if sum(passes.values()) > limits.MOST_PASSES:
        largest = max(passes, key=passes.__getitem__)
        raise InputError(
            f"This audit needs {sum(passes.values()):,} forward passes, and the limit is {limits.MOST_PASSES:,}. "
            f"Lower --limit, or the settings of {largest}, which needs {passes[largest]:,}."
        )
    return probes, passes


def _identity(request: Request, inputs: Inputs, probes: dict[str, Probe]) -> Identity:
    settings = {name: (probe.version, probe.model_dump(mode="json")) for name, probe in probes.items()}
    return Identity.of(inputs.model, inputs.dataset, request.seed, request.precision, settings)


@dataclass(frozen=True)
class _Summary:
    section: Section
    shared_settings: dict[str, Any]
    files: dict[str, bytes]
    examples: list[Example]
    needs_classes: bool = False


def _needs_classes(probe: Probe, rows: pd.DataFrame, run: StoredRun, output: lifecycle.Output, _: Ranks) -> _Summary:
    section = Section(finding="Not measured: it needs classes, which a backbone has only with a labelled dataset.")
    return _Summary(section, {}, probe_files(probe.name, section, rows) if output.folder else {}, [], True)


def _summarize(probe: Probe, rows: pd.DataFrame, run: StoredRun, output: lifecycle.Output, ranks: Ranks) -> _Summary:
    own_rows = partial(rows.copy, deep=_SHARES_WRITES)
    section = section_of(probe, own_rows())
    files = probe_files(probe.name, section, rows) if output.folder else {}
    examples = pictures(probe, rows, section, run) if ranks.is_main else []  # A report can be saved later.
    return _Summary(section, probe.shared_settings(own_rows()), files, examples)


def _probe_record(probe: Probe, summary: _Summary | None, failed: FailedProbes, run: StoredRun) -> ProbeRecord:
    installed = run.sample.selection.installed.get(probe.name)
    return ProbeRecord(
        **dict(summary.section if summary else Section(finding="This probe failed, so it has no result.")),
        error=failed.for_publication(probe.name),
        precision=run.model.precision_for(probe),
        version=probe.version,
        package=str(installed.plugin) if installed and installed.item is type(probe) else None,
        settings=probe.model_dump(mode="json"),
        shared_settings=summary.shared_settings if summary else {},
        needs_classes=summary is not None and summary.needs_classes,
        path_settings=[name for name, value in probe.model_dump().items() if _names_a_local_path(value)],
    )


def _names_a_local_path(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_names_a_local_path, value))
    if isinstance(value, str):
        return os.sep in value and os.path.exists(os.path.expanduser(value))
    return isinstance(value, os.PathLike)


def _run_record(request: Request, inputs: Inputs, selection: Selection, ranks: Ranks) -> RunRecord:
    published = lifecycle.for_publication(request, inputs.dataset)
    published = published.changed(processor=inputs.processor, template=inputs.model.template, shots=inputs.shots)
    command = ["freqaudit", "run", lifecycle.pinned(inputs.model, "MODEL_FOLDER"), *published.words()]
    command += ["--plugin", "PLUGIN_FILE"] * len(request.plugins)
    if tuple(selection.names) != CORE_PROBES or request.plugins:
        command += [word for name in selection.names for word in ("--probe", name)]
    for name, probe in selection.configured.items():
        # The built-in sample changes the defaults, so there a default value may need saying.
        stated = probe.model_fields_set | (probe.demo_settings.keys() if request.dataset is None else set())
        for setting, value in probe.model_dump(mode="json", include=stated).items():
            text = value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))
            command += ["--set", f"{name}.{setting}={text}"]
    passes = inputs.classifier.network.passes
    return lifecycle.run_record(published, command, ranks, passes, time.perf_counter() - inputs.started)
