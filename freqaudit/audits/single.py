"""One audit from start to end."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pandas as pd

from freqaudit.audits import lifecycle
from freqaudit.audits.checks.baseline import measure_baseline
from freqaudit.audits.failed_probes import FailedProbes
from freqaudit.audits.inputs import Inputs, opened_inputs
from freqaudit.audits.plan import CLEAN, Plan, can_run, plan
from freqaudit.audits.records import probe_record, run_record
from freqaudit.audits.request import Request
from freqaudit.audits.sizing.by_precision import warn_of_wider_intervals
from freqaudit.audits.summaries import Summary, summarize, summary_without_classes
from freqaudit.base import limits
from freqaudit.base.errors import AuditError, InputError, listing
from freqaudit.base.files import scratch_folder
from freqaudit.contract.probe import Probe
from freqaudit.contract.results import Results
from freqaudit.engine.ranks.group import Ranks, is_main, joined
from freqaudit.engine.sweeps.run import StoredRun
from freqaudit.engine.sweeps.store import Store
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report


@dataclass(frozen=True)
class _Probes:
    """The probes of one audit, with their settings filled in."""

    by_name: dict[str, Probe]
    passes: dict[str, int]
    """How many forward passes each will need. One that failed here, or needs classes that are lacking, has no entry."""
    failed: FailedProbes


def audit(request: Request) -> Report:
    """Carry out the audit, on as many processes as it asks for, and return its report."""
    report = lifecycle.on_every_rank(partial(_audit, request), request)
    if request.sized_for_within is not None and is_main():
        warn_of_wider_intervals(report.results, request.sized_for_within)
    return report


def _audit(request: Request, ranks: Ranks) -> Report:
    with opened_inputs(request, ranks) as inputs:
        probes = _resolve_probes(inputs)
        with lifecycle.holding_output(request, _identity(inputs, probes), ranks) as output:
            run = inputs.start_run(output.store, model_outputs=output.model_outputs)
            with ranks.together(), inputs.progress.showing(CLEAN, len(run) + inputs.model.head_images):
                run = inputs.with_fitted_head(run)
                baseline, notes_on_the_baseline = measure_baseline(run, inputs, request)
            output.claim()

            rows = _measure(probes, run, inputs)
            how_it_ran = run_record(inputs)
            summaries = _summarize(probes, rows, run, with_files=output.folder is not None, with_pictures=ranks.is_main)

            notes = inputs.notes + notes_on_the_baseline
            results = Results(
                model=inputs.model,
                dataset=inputs.dataset,
                run=how_it_ran,
                baseline=baseline,
                probes={
                    name: probe_record(probe, summaries.get(name), probes.failed, inputs)
                    for name, probe in probes.by_name.items()
                },
                notes=[note.text for note in notes],
                cautions=[note.text for note in notes if note.is_caution],
                note_records=notes,
            )
            examples = []
            files: dict[str, bytes] = {}
            for summary in summaries.values():
                examples += summary.examples
                files |= summary.files
            kept_rows = {name: rows[name] for name in summaries}
            report = Report(results, kept_rows, failures=probes.failed.errors, examples=examples)
            return output.save(report, files, used_keys=run.context.jobs.keys)


def dry_run(request: Request) -> Plan:
    """Return what the audit would cost, without carrying it out."""
    with _ready_to_measure(request) as (inputs, probes):
        runnable = {name: probes.by_name[name] for name in probes.passes}
        return plan(inputs, runnable, probes.passes, lifecycle.processes_for(request))


def check(request: Request) -> None:
    """Refuse whatever a dry run would, without the time that it takes."""
    with _ready_to_measure(request):
        pass


@contextmanager
def _ready_to_measure(request: Request) -> Iterator[tuple[Inputs, _Probes]]:
    """Yield the inputs and the resolved probes, opened as if this were the only rank. Raise if a probe has failed.

    A dry run cuts each probe short once it has timed it, which would leave any other ranks waiting.
    """
    with joined(request.device) as ranks, opened_inputs(request, Ranks(ranks.device)) as inputs:
        probes = _resolve_probes(inputs)
        if probes.failed.errors:
            name, error = next(iter(probes.failed.errors.items()))
            raise AuditError(f"{name}: {error}") from error
        yield inputs, probes


def _resolve_probes(inputs: Inputs) -> _Probes:
    """Let each probe fill in its settings and count its passes, or refuse the audit. No folder is touched yet."""
    failed = FailedProbes(inputs.ranks)
    with scratch_folder() as scratch:
        run = inputs.start_run(Store(scratch))
        probes = _resolve_on(run, inputs, failed)
        has_measured_something = bool(run.context.jobs.keys)
        # A backbone's head is still random. A probe that chose its settings from outputs must see the fitted one's.
        if inputs.head is not None and has_measured_something:
            fitted_run = inputs.with_fitted_head(inputs.start_run(Store(scratch / "fitted")))
            probes = _resolve_on(fitted_run, inputs, failed)

    passes = probes.passes
    if not passes and not failed.errors:
        names = listing(probes.by_name)
        raise InputError(f"The model is a backbone without labels, and {names} can't do without classes.")
    total = sum(passes.values())
    if total > limits.MOST_PASSES:
        costliest = max(passes, key=lambda name: passes[name])
        raise InputError(
            f"This audit needs {total:,} forward passes, and the limit is {limits.MOST_PASSES:,}. "
            f"Lower --limit, or the settings of {costliest}, which needs {passes[costliest]:,}."
        )
    return probes


def _resolve_on(run: StoredRun, inputs: Inputs, failed: FailedProbes) -> _Probes:
    """Return the probes as they resolve on this run, with their passes. Any that fails is recorded in `failed`."""
    by_name, passes = {}, {}
    for name in inputs.selection.names:
        by_name[name] = inputs.selection.configured[name]
        with failed.isolating(name, may_refuse=True):
            if can_run(by_name[name], run):
                by_name[name] = by_name[name].resolve(run)
                passes[name] = by_name[name].passes(run)
        if name in failed.errors:  # It may have failed on another rank, after succeeding on this one.
            passes.pop(name, None)
    return _Probes(by_name, passes, failed)


def _identity(inputs: Inputs, probes: _Probes) -> Identity:
    settings = {name: (probe.version, probe.model_dump(mode="json")) for name, probe in probes.by_name.items()}
    return Identity.of(inputs.model, inputs.dataset, inputs.request.seed, inputs.request.precision, settings)


def _measure(probes: _Probes, run: StoredRun, inputs: Inputs) -> dict[str, pd.DataFrame]:
    """Return each probe's rows. One that is not run gets an empty table, and one that fails here has no entry."""
    rows = {name: pd.DataFrame() for name in probes.by_name if name not in probes.passes}
    remaining = sum(probes.passes.values())
    with inputs.progress.showing("", remaining):
        for name, passes in probes.passes.items():
            inputs.progress.stage(name, remaining=remaining)
            with probes.failed.isolating(name):
                rows[name] = run.rows(probes.by_name[name])
            remaining -= passes
    return rows


def _summarize(
    probes: _Probes, rows: dict[str, pd.DataFrame], run: StoredRun, *, with_files: bool, with_pictures: bool
) -> dict[str, Summary]:
    """Return the summary of each probe that has not failed, before or in this step."""
    summaries = {}
    for name, probe in probes.by_name.items():
        if name in probes.failed.errors:
            continue
        with probes.failed.isolating(name):
            if name in probes.passes:
                summaries[name] = summarize(probe, rows[name], run, with_files=with_files, with_pictures=with_pictures)
            else:
                summaries[name] = summary_without_classes(probe, rows[name], with_files=with_files)
        if name in probes.failed.errors:  # It may have failed on another rank, after succeeding on this one.
            summaries.pop(name, None)
    return summaries
