"""`freqaudit.compare`, and the `Comparison` that it returns."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd

from freqaudit.base.limits import MOST_MODELS
from freqaudit.comparison.caveats import caveats, merged_notes
from freqaudit.comparison.folder import (
    MARKDOWN,
    check_folder,
    comparison_files,
    default_folder,
    folder_names,
    write_comparison,
)
from freqaudit.comparison.gate import run_gate
from freqaudit.comparison.pairing import Difference, ProbeMetrics, summarized_again
from freqaudit.comparison.requirements import check_count, comparable_probes, refuse_other_samples
from freqaudit.comparison.trajectory import Trajectory
from freqaudit.comparison.verdict import verdict_on
from freqaudit.contract.probe import Probe
from freqaudit.registry.selection import probe_classes
from freqaudit.report.layout import RESULTS
from freqaudit.report.notebook import for_notebook
from freqaudit.report.report import Report
from freqaudit.report.subject import subject_of
from freqaudit.report.summary import BASELINE, HeadlineMetric, headline_metrics
from freqaudit.stats import LEVEL, Metric

_CSV_COLUMNS = ["probe", "metric", "model", "minus", "value", "low", "high", "n", "paired", "reason", "better"]


@dataclass(frozen=True, repr=False)
class Comparison:
    """Several runs on one sample: their metrics, and the differences between them."""

    reports: dict[str, Report]
    """Each run, by a short name for its model. The others are set against the first."""
    probes: list[str]
    """The probes that gave every model the same test."""
    left_out: dict[str, str]
    """For each other probe, a sentence that says why it is left out."""
    notes: list[str]
    """The sentences of `left_out`, and then the caveats."""
    installed_probes: Mapping[str, type[Probe]]
    """The class of every probe that is installed, by name."""
    _metrics: dict[tuple[str, str], ProbeMetrics]
    """The metrics, by model and probe."""
    folder: Path | None = None
    """Where it was written, if anywhere."""
    trajectory: Trajectory | None = None
    """Each run's place in its training, if the runs are checkpoints."""
    is_in_named_order: bool = True
    """False if the runs were found in a folder, and so stand in the order of their names."""

    @classmethod
    def of(cls, reports: Sequence[Report], installed: Mapping[str, type[Probe]]) -> Self:
        """Return the comparison of these runs. Raises `InputError` if they can't be compared."""
        by_name = dict(zip(_short_names(reports), reports, strict=True))
        runs = {name: report.results for name, report in by_name.items()}
        trajectory = Trajectory.of(runs)
        check_count(len(runs), are_checkpoints=trajectory is not None)
        refuse_other_samples(runs)
        probes, left_out = comparable_probes(runs)

        by_name = {name: summarized_again(report, probes, installed) for name, report in by_name.items()}
        metrics = {}
        for name, report in by_name.items():
            if report.results.dataset.labelled:
                metrics[name, BASELINE] = ProbeMetrics.of_clean_images(report)
            for probe in probes:
                metrics[name, probe] = ProbeMetrics.of_probe(report, probe)
        return cls(
            reports=by_name,
            probes=probes,
            left_out=left_out,
            notes=[*left_out.values(), *caveats(runs, merged_notes(runs))],
            installed_probes=installed,
            _metrics=metrics,
            trajectory=trajectory,
        )

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.reports)}>"

    def _repr_html_(self) -> str:
        """Return comparison.md with its figures, for a notebook to show."""
        files = comparison_files(self, only_markdown=True)
        return for_notebook(files[MARKDOWN].decode(), files)

    @property
    def first(self) -> Report:
        """The run that the others are set against."""
        return next(iter(self.reports.values()))

    @property
    def title(self) -> str:
        """The heading of the comparison's files and of its summary."""
        count = len(self.reports)
        if self.trajectory is None:
            return subject_of(self.first.results).comparison_title(count)
        trainings = ", ".join(self.trajectory.trainings)
        if self.trajectory.by_step:
            return f"Frequency bias at {count} checkpoints of {trainings}"
        return f"Frequency bias at {count} revisions of {trainings}"

    @property
    def verdict(self) -> str:
        """Which model is better at what, and what the sample can't tell."""
        return str(verdict_on(self))

    def regressions(self, measures: Sequence[str] = (), margin: float = 0) -> list[str]:
        """Return where the second of two models is clearly worse than the first, by more than `margin` points.

        `measures` are names or patterns, such as "accuracy" or "image-quality.accuracy_jpeg_*". Raises `InputError`
        if nothing is worse, but something that was asked for was not measured in both.
        """
        patterns = [measures] if isinstance(measures, str) else measures
        return run_gate(self, patterns, margin).regressions

    def metrics(self, model: str, probe: str) -> dict[str, Metric]:
        """Return a probe's metrics for one model by name, with those of each band or level."""
        return self._metrics[model, probe].by_name

    def difference(self, model: str, other: str, probe: str, metric: str, level: float = LEVEL) -> Difference:
        """Return `model`'s metric minus `other`'s. The clean accuracy is the metric "accuracy" of the probe ""."""
        return self._metrics[model, probe].minus(self._metrics[other, probe], metric, level)

    def headlines(self) -> list[HeadlineMetric]:
        """Return each headline that any model has, probe by probe, as the first model that has it gives it."""
        distinct: dict[tuple[str, str], HeadlineMetric] = {}
        for report in self.reports.values():
            for headline in headline_metrics(report.results):
                distinct.setdefault((headline.probe, headline.name), headline)
        order = [BASELINE, *self.probes]
        comparable = [headline for headline in distinct.values() if headline.probe in order]
        return sorted(comparable, key=lambda headline: order.index(headline.probe))

    def shown(self, most: int) -> list[str]:
        """Return the runs that get a column and curves of their own.

        That is all of them, unless they are more than `most` checkpoints. Then it is the first run, and about `most`
        that are evenly spread over the trainings.
        """
        if self.trajectory is None or len(self.reports) <= most:
            return list(self.reports)
        chosen = {next(iter(self.reports)), *self.trajectory.evenly_spread(most)}
        return [name for name in self.reports if name in chosen]

    def to_frame(self) -> pd.DataFrame:
        """Return the rows of comparison.csv: every metric of every model, and its difference between every two."""
        frame = pd.DataFrame(self._csv_rows(), columns=_CSV_COLUMNS)
        if self.trajectory is None:
            return frame
        steps = {name: checkpoint.step for name, checkpoint in self.trajectory.checkpoints.items()}
        return frame.assign(step=frame["model"].map(steps).astype("Int64"))

    def _csv_rows(self) -> Iterator[dict[str, Any]]:
        """Yield, for one metric after another, a row for each model that has it and a row for each difference."""
        keys = [(probe, name) for (_, probe), metrics in self._metrics.items() for name in metrics.by_name]
        pairs = _pairs_to_subtract(list(self.reports))
        for probe, name in dict.fromkeys(keys):
            row = {"probe": probe, "metric": name}
            for model in self.reports:
                metric = self.metrics(model, probe).get(name)
                if metric is not None:
                    yield row | {"model": model} | dict(metric)
            for earlier, later in pairs:
                difference = self.difference(later, earlier, probe, name)
                yield row | {"model": later, "minus": earlier, "paired": difference.paired} | dict(difference.metric)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Self:
        """Write the comparison's folder, as `compare(out=folder)` would have, and return a copy with `folder` set.

        Each run that has no folder of its own yet is saved within it.
        """
        path = Path(folder).expanduser()
        check_folder(path, overwrite=overwrite)
        reports = dict(self.reports)
        for name, subfolder in zip(self.reports, folder_names(list(self.reports)), strict=True):
            if reports[name].folder is None:
                reports[name] = reports[name].save(path / subfolder, overwrite=overwrite)
        write_comparison(self, path, overwrite=overwrite)
        return replace(self, reports=reports, folder=path)


def compare(
    runs: Sequence[Report | str | os.PathLike[str]],
    *,
    out: str | os.PathLike[str] | Literal[True] | None = None,
    overwrite: bool = False,
    plugins: Sequence[str | os.PathLike[str]] = (),
) -> Comparison:
    """Set audits of one sample side by side. Each run is a `Report`, a run's folder or a folder of those.

    Files are written only with `out`: a folder, or True for the default one. Raises `InputError` if the runs
    can't be compared.
    """
    single_runs: list[Report | Path] = []
    for run in runs:
        if isinstance(run, Report):
            single_runs.append(run)
        else:
            single_runs += _run_folders_in(Path(run))

    # What can be refused is refused before the runs are read. It is not yet known whether they are checkpoints, so
    # they get the higher limit here, and `Comparison.of` checks their number again.
    check_count(len(single_runs), are_checkpoints=True)
    named_folder = None
    if out is not None and out is not True:
        named_folder = Path(out).expanduser()
        check_folder(named_folder, overwrite=overwrite)

    reports = [run if isinstance(run, Report) else Report.load(run) for run in single_runs]
    comparison = Comparison.of(reports, probe_classes(plugins))
    is_each_run_named = len(single_runs) == len(runs)  # A folder of several runs makes the first list the longer.
    comparison = replace(comparison, is_in_named_order=is_each_run_named)
    if out is None:
        return comparison
    folder = named_folder or default_folder(comparison)
    write_comparison(comparison, folder, overwrite=overwrite)
    return replace(comparison, folder=folder)


def _run_folders_in(folder: Path) -> list[Path]:
    """Return the folders of the runs within a folder, sorted by name, but with step-20 before step-100.

    A run's own folder is returned alone. So is a folder that holds no run, for `Report.load` to refuse.
    """
    if (folder / RESULTS).exists():
        return [folder]
    inner_runs = [file.parent for file in folder.glob(f"*/{RESULTS}")]
    if not inner_runs:
        return [folder]
    # Padding each number with zeros makes the names sort by their numbers' values.
    return sorted(inner_runs, key=lambda run: re.sub(r"\d+", lambda number: number[0].zfill(20), run.name))


def _short_names(reports: Sequence[Report]) -> list[str]:
    """Return a name for each run, of the first kind that they all have and that tells them all apart."""
    models = [report.results.model for report in reports]
    checkpoints = [model.checkpoint for model in models]
    kinds_of_name = [
        [model.id.rpartition("/")[2] for model in models],
        [model.id for model in models],
        [f"{model.id}@{model.revision[:7]}" if model.revision else model.id for model in models],
        [report.folder.resolve().name if report.folder else "" for report in reports],
        [checkpoint.name if checkpoint else "" for checkpoint in checkpoints],
        [f"{checkpoint.training}/{checkpoint.name}" if checkpoint else "" for checkpoint in checkpoints],
    ]
    for names in kinds_of_name:
        if all(names) and len(set(names)) == len(names):
            return names
    return [f"{model.id} ({number})" for number, model in enumerate(models, 1)]


def _pairs_to_subtract(runs: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of runs whose differences the CSV lists, each as (earlier, later).

    That is every pair, up to `MOST_MODELS` runs. Beyond that, each run is paired with the first and the one before it.
    """
    if len(runs) <= MOST_MODELS:
        return list(combinations(runs, 2))
    first, *others = runs
    return [(first, other) for other in others] + list(pairwise(others))
