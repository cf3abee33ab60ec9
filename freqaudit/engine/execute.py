"""One audit from start to end, as each rank runs it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from freqaudit import limits
from freqaudit.engine import recipe
from freqaudit.engine.baseline import measure_baseline
from freqaudit.engine.cache import PixelCache
from freqaudit.engine.failures import Failures
from freqaudit.engine.outcomes import Outcome, summarize
from freqaudit.engine.plan import Plan, plan
from freqaudit.engine.prepare import Prepared, prepare, recorded_versions
from freqaudit.engine.progress import Bar, progress_bar
from freqaudit.engine.ranks import Ranks
from freqaudit.engine.run import Run
from freqaudit.engine.store import Store
from freqaudit.errors import AuditError, InputError
from freqaudit.models.classifier import true_fp32
from freqaudit.probe import Probe
from freqaudit.registry import Selection, select
from freqaudit.report.destination import Destination, refuse_if_in_use
from freqaudit.report.identity import Identity
from freqaudit.report.report import Report, summary_files
from freqaudit.request import Request
from freqaudit.results import Baseline, ProbeRecord, Results, RunRecord
from freqaudit.section import Section


def execute(request: Request, ranks: Ranks) -> Report:
    selection = select_probes(request)
    if isinstance(request.out, Path) and ranks.is_main:
        refuse_if_in_use(request.out)
    failures = Failures(ranks)
    with ExitStack() as stack:
        with _prepared(request, selection, ranks) as prepared:
            probes, estimates = _resolve(selection, prepared, failures)
            destination = _claim_folder(request, prepared, probes, ranks, stack)
            # The inner agreement tells the main rank of a refusal, and the outer waits while it tidies up.
            with (
                ranks.together(),
                destination.on_trial() if destination else nullcontext(),
                ranks.together(),
                _bar("clean predictions", len(prepared.run), request, prepared, ranks),
            ):
                baseline, remarks = measure_baseline(prepared, request)
            rows = {}
            with _bar("", sum(estimates.values()), request, prepared, ranks) as bar:
                for index, name in enumerate(estimates):
                    bar.stage(name, remaining=sum(list(estimates.values())[index:]))
                    with failures.isolating(name):
                        rows[name] = prepared.run.rows(probes[name])
            run_record = _run_record(request, prepared, selection, ranks)
            outcomes = summarize(probes, rows, failures, prepared, with_files=destination is not None)
        results = Results(
            model=prepared.model,
            dataset=prepared.dataset,
            run=run_record,
            baseline=baseline,
            notes=prepared.notes + remarks + _resolution_note(prepared, baseline),
            probes={
                name: _probe_record(probe, outcomes.get(name), failures, selection, prepared.run)
                for name, probe in probes.items()
            },
        )
        examples = [example for outcome in outcomes.values() for example in outcome.examples]
        report = Report(results, {name: rows[name] for name in outcomes}, failures=failures.errors, examples=examples)
        if destination is None:
            return report
        files = {name: content for outcome in outcomes.values() for name, content in outcome.files.items()}
        destination.save(files | summary_files(report), prepared.jobs.keys)
        return replace(report, folder=destination.folder)


def dry_run(request: Request, ranks: Ranks, processes: int) -> Plan:
    selection = select_probes(request)
    failures = Failures(ranks)
    with _prepared(request, selection, ranks) as prepared:
        probes, estimates = _resolve(selection, prepared, failures)
        for name, error in failures.errors.items():
            raise AuditError(f"{name}: {error}") from error
        return plan(prepared, probes, estimates, processes)


def working_shape(request: Request, ranks: Ranks) -> tuple[int, int]:
    """Loads and matches the inputs, and so refuses whatever can be refused without a pass."""
    selection = select_probes(request)
    with _prepared(request, selection, ranks) as prepared:
        return prepared.run.shape


def select_probes(request: Request) -> Selection:
    return select(request.probes, request.settings, demo=request.data.dataset is None, files=request.plugins)


@contextmanager
def _prepared(request: Request, selection: Selection, ranks: Ranks) -> Iterator[Prepared]:
    with (
        TemporaryDirectory(prefix="freqaudit-") as scratch,
        closing(PixelCache(ranks.count)) as cache,
        true_fp32(ranks.device),
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng(devices=[]),  # Building a model draws the weights that loading then replaces.
    ):
        yield prepare(request, selection, ranks, Store(Path(scratch)), cache)


def _resolve(selection: Selection, prepared: Prepared, failures: Failures) -> tuple[dict[str, Probe], dict[str, int]]:
    """The probes with their settings filled in, and the passes that each needs."""
    probes = {name: selection.configured[name] for name in selection.names}
    estimates = {}
    for name in selection.names:
        with failures.isolating(name, may_refuse=True):
            probes[name] = probes[name].resolve(prepared.run)
            passes = probes[name].passes(prepared.run)
        if name not in failures.errors:
            estimates[name] = passes
    if sum(estimates.values()) > limits.MOST_PASSES:
        largest = max(estimates, key=estimates.__getitem__)
        raise InputError(
            f"This audit needs {sum(estimates.values()):,} forward passes, and the limit is {limits.MOST_PASSES:,}. "
            f"Lower --limit, or the settings of {largest}, which needs {estimates[largest]:,}."
        )
    return probes, estimates


def _claim_folder(
    request: Request, prepared: Prepared, probes: dict[str, Probe], ranks: Ranks, stack: ExitStack
) -> Destination | None:
    """The main rank holds the folder, and every rank stores its rows there."""
    if request.out is None:
        return None
    destination = None
    with ranks.together():
        if ranks.is_main:
            settings = {name: (probe.version, probe.model_dump(mode="json")) for name, probe in probes.items()}
            identity = Identity.of(prepared.model, prepared.dataset, request.seed, request.precision, settings)
            identity = identity.also_known_by(prepared.named_weights, prepared.model)
            destination = stack.enter_context(closing(Destination(request.out, identity, overwrite=request.overwrite)))
        prepared.jobs.store = ranks.from_main(Store(destination.store) if destination else prepared.jobs.store)
    return destination


@contextmanager
def _bar(name: str, total: int, request: Request, prepared: Prepared, ranks: Ranks) -> Iterator[Bar]:
    with progress_bar(name, total, show=request.progress and ranks.is_main) as bar:
        prepared.run.model.on_passes = lambda count: bar.advance(count * ranks.count)
        prepared.jobs.on_reuse = bar.skip
        yield bar


def _run_record(request: Request, prepared: Prepared, selection: Selection, ranks: Ranks) -> RunRecord:
    return RunRecord(
        seed=request.seed,
        precision=request.precision,
        device=ranks.device_name,
        processes=ranks.count,
        forward_passes=sum(ranks.gather([prepared.run.model.passes])),
        seconds=time.perf_counter() - prepared.started,
        versions=recorded_versions(),
        options=recipe.recorded_options(request, prepared),
        command=recipe.command(request, prepared, selection),
    )


def _probe_record(
    probe: Probe, outcome: Outcome | None, failures: Failures, selection: Selection, run: Run
) -> ProbeRecord:
    installed = selection.installed.get(probe.name)
    return ProbeRecord(
        **dict(outcome.section if outcome else Section(finding="This probe failed, so it has no result.")),
        error=failures.for_publication(probe.name),
        precision=run.precision_of(probe),
        version=probe.version,
        package=str(installed.plugin) if installed and installed.item is type(probe) else None,
        settings=probe.model_dump(mode="json"),
        shared_settings=outcome.shared_settings if outcome else {},
    )


def _resolution_note(prepared: Prepared, baseline: Baseline) -> list[str]:
    if (agreement := baseline.pipeline_agreement) is None:
        return []
    height, width = prepared.dataset.shape
    return [
        f"The probes worked at {height}×{width} pixels, below the model's input size, and the images were then "
        f"enlarged with its own kernel and crop. The clean predictions equal those of its own pipeline on "
        f"{agreement.value_text('percent')} of {agreement.n} images."
    ]
