"""One audit from start to end, as each rank runs it."""

import platform
import time
from importlib.metadata import version

import pandas as pd
import torch

from freqaudit import stats
from freqaudit.engine import checks, recipe
from freqaudit.engine.prepare import Prepared, prepare
from freqaudit.engine.progress import Bar, progress_bar
from freqaudit.engine.ranks import Ranks
from freqaudit.errors import AuditError, describe
from freqaudit.models.classifier import true_fp32
from freqaudit.probe import Probe
from freqaudit.registry import Selection, select
from freqaudit.report.destination import Destination, Identity
from freqaudit.report.report import Report
from freqaudit.request import Request
from freqaudit.results import Baseline, ProbeRecord, Results, RunRecord
from freqaudit.section import Metric

_RECORDED_PACKAGES = (
    "freqaudit",
    "torch",
    "torchvision",
    "timm",
    "transformers",
    "datasets",
    "numpy",
    "pillow",
)


def execute(request: Request, ranks: Ranks) -> Report:
    selection = select(request.probes, request.settings, demo=request.data.dataset is None)
    with true_fp32(ranks.device), torch.inference_mode(False), torch.enable_grad():
        prepared = prepare(request, selection, ranks)
        probes = [selection.configured[name].resolve(prepared.run) for name in selection.names]
        destination = None
        if request.out is not None and ranks.is_main:
            settings = {probe.name: (probe.version, probe.model_dump(mode="json")) for probe in probes}
            identity = Identity.of(prepared.model, prepared.dataset, request.seed, settings)
            destination = Destination(request.out, identity, overwrite=request.overwrite)
        baseline = _measure_baseline(request, prepared, ranks)
        rows = _collect(probes, prepared, ranks, show=request.progress and ranks.is_main)

    gpu = ranks.device.type == "cuda"
    run_record = RunRecord(
        seed=request.seed,
        precision="fp32",
        device=f"cuda ({torch.cuda.get_device_name(ranks.device)})" if gpu else "cpu",
        processes=ranks.count,
        forward_passes=sum(ranks.gather([prepared.run.model.passes])),
        seconds=time.perf_counter() - prepared.started,
        versions={"python": platform.python_version()} | {name: version(name) for name in _RECORDED_PACKAGES},
        command=recipe.command(request, prepared, selection),
    )
    results = Results(
        model=prepared.model,
        dataset=prepared.dataset,
        run=run_record,
        baseline=baseline,
        notes=prepared.notes + _resolution_note(prepared, baseline),
        probes={probe.name: _summarize(probe, rows[probe.name], selection) for probe in probes},
    )
    report = Report(results, rows)
    return destination.save(report) if destination else report


def _follow(bar: Bar, prepared: Prepared, ranks: Ranks) -> None:
    prepared.run.model.on_passes = lambda count: bar.advance(count * ranks.count)


def _measure_baseline(request: Request, prepared: Prepared, ranks: Ranks) -> Baseline:
    run, match, pixels = prepared.run, prepared.match, prepared.pixels
    with progress_bar("clean predictions", len(run), show=request.progress and ranks.is_main) as bar:
        _follow(bar, prepared, ranks)
        try:
            correct = run.predictions == run.labels
        except AuditError as error:
            raise AuditError(f"On the clean images, {error}.") from error
        if match and match.by_index:
            split = pixels.sample.split
            classes = [pixels.sample.dataset_class(position) or 0 for position in range(len(run))]
            names = {int(label): split.class_names[c] for label, c in zip(run.labels, classes, strict=True)}
            checks.check_class_order(run.labels, run.predictions, names)
        if match and not request.allow_chance:
            checks.check_above_chance(correct, len(run.model.class_names))
        agreement = checks.pipeline_agreement(run, pixels, ranks) if pixels.enlargement else None
    # With no labels this is 1 by definition, not an estimate.
    exact = Metric(value=1.0, low=1.0, high=1.0, n=len(run))
    return Baseline(accuracy=stats.rate(correct).metric() if match else exact, pipeline_agreement=agreement)


def _collect(probes: list[Probe], prepared: Prepared, ranks: Ranks, *, show: bool) -> dict[str, pd.DataFrame]:
    estimates = [probe.passes(prepared.run) for probe in probes]
    rows = {}
    with progress_bar("", sum(estimates), show=show) as bar:
        _follow(bar, prepared, ranks)
        for index, probe in enumerate(probes):
            bar.stage(probe.name, remaining=sum(estimates[index:]))
            rows[probe.name] = prepared.run.rows(probe)
    return rows


def _summarize(probe: Probe, rows: pd.DataFrame, selection: Selection) -> ProbeRecord:
    try:
        section = probe.summarize(rows.copy())
    except Exception as error:
        raise AuditError(f"{probe.name} could not summarise its rows: {describe(error)}.") from error
    installed = selection.installed.get(probe.name)
    return ProbeRecord(
        **dict(section),
        version=probe.version,
        package=f"{installed.package} {installed.version}" if installed and installed.probe is type(probe) else None,
        settings=probe.model_dump(mode="json"),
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
