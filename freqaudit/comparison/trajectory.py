"""Runs that are checkpoints of one or more trainings, and the charts of their metrics against the step."""

import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from freqaudit.comparison.overlays import Overlay
from freqaudit.contract.results import Checkpoint, ModelRecord, Results
from freqaudit.contract.section import Chart, Figure, Panel, Series, Table
from freqaudit.report.summary import BASELINE, HeadlineMetric, headline_metrics
from freqaudit.stats import Metric

_MOST_ERROR_BARS = 30
_LABEL_WIDTH = 30
_CAPTION = (
    "Over training, with each checkpoint's own 95% interval. They share their images, so intervals may overlap "
    "where a paired difference is clear. A gap is a checkpoint where the metric has no meaning."
)


@dataclass(frozen=True)
class Trajectory:
    """Where each run of a comparison stands in its training."""

    checkpoints: dict[str, Checkpoint]
    """Each run's checkpoint, by the run's name."""
    by_step: bool
    """If False, the runs are revisions of one Hub model, in the order given."""

    @classmethod
    def of(cls, runs: Mapping[str, Results]) -> Self | None:
        """Return the trajectory of these runs, or None if they are to be compared as separate models.

        Every run must be a checkpoint, and at least two must be of the same training. Each needs a step that no other
        run of its training has, or else all must be different revisions of one model.
        """
        checkpoints = {}
        for run, results in runs.items():
            checkpoint = _checkpoint_of(results.model)
            if checkpoint is None:
                return None
            checkpoints[run] = checkpoint
        trainings = {checkpoint.key for checkpoint in checkpoints.values()}
        if len(trainings) == len(runs):  # No two runs share a training.
            return None
        steps = {
            (checkpoint.key, checkpoint.step) for checkpoint in checkpoints.values() if checkpoint.step is not None
        }
        if len(steps) == len(runs):
            return cls(checkpoints, by_step=True)
        revisions = {results.model.revision for results in runs.values()} - {None}
        if len(trainings) == 1 and len(revisions) == len(runs):
            return cls(checkpoints, by_step=False)
        return None

    @property
    def trainings(self) -> dict[str, list[str]]:
        """The runs of each training in order, by its name. Trainings that share a name get numbers too."""
        names = {checkpoint.key: checkpoint.training for checkpoint in self.checkpoints.values()}
        name_counts = Counter(names.values())
        ordered_runs = sorted(self.checkpoints, key=self.position)
        trainings = {}
        for number, (key, name) in enumerate(names.items(), 1):
            distinct_name = name if name_counts[name] == 1 else f"{name} ({number})"
            trainings[distinct_name] = [run for run in ordered_runs if self.checkpoints[run].key == key]
        return trainings

    def position(self, run: str) -> int:
        """Return where the run stands on a chart's horizontal axis: at its step, or else at its number in order."""
        if self.by_step:
            return self.checkpoints[run].step or 0
        return list(self.checkpoints).index(run) + 1

    def evenly_spread(self, most: int) -> set[str]:
        """Return about `most` runs: the first and last of each training, and others at even gaps between them."""
        trainings = self.trainings
        runs_per_training = most // len(trainings)
        gaps = max(1, runs_per_training - 1)
        chosen = set()
        for runs in trainings.values():
            last_index = len(runs) - 1
            chosen |= {runs[round(gap * last_index / gaps)] for gap in range(gaps + 1)}
        return chosen

    def charts(self, runs: Mapping[str, Results], probe: str) -> Overlay:
        """Return a figure with a chart for each of the probe's metrics that any checkpoint has a value for."""
        metrics_by_run = {run: _plotted_metrics(results, probe) for run, results in runs.items()}
        headlines: dict[str, HeadlineMetric] = {}
        defined_names = []
        for run, results in runs.items():
            headlines |= {row.name: row for row in headline_metrics(results) if row.probe == probe}
            defined_names += [name for name, metric in metrics_by_run[run].items() if metric.value is not None]

        tables = {}
        panels: list[Panel] = []
        for name in dict.fromkeys(defined_names):
            chart = self._chart(name, headlines.get(name))
            tables[chart.table] = self._table({run: metrics.get(name) for run, metrics in metrics_by_run.items()})
            panels.append(chart)
        if not panels:
            return Overlay(figures=[], tables={})
        return Overlay(figures=[Figure(name="over-training", caption=_CAPTION, panels=panels)], tables=tables)

    def _chart(self, metric: str, headline: HeadlineMetric | None) -> Chart:
        """Return the chart of one metric, with a curve for each training."""
        trainings = self.trainings
        needs_a_legend = len(trainings) > 1
        return Chart(
            table=f"steps of {metric}",
            x="x",
            series=[Series.of(f"y{number}", name if needs_a_legend else None) for number, name in enumerate(trainings)],
            title=metric,
            x_label="Step" if self.by_step else "Revision, in the order given",
            y_label=textwrap.fill(headline.label, _LABEL_WIDTH) if headline else "",
            y_unit=headline.unit if headline else "number",
            style="points" if len(self.checkpoints) <= _MOST_ERROR_BARS else "line",
            ticks=None if self.by_step else "name",
        )

    def _table(self, metric_by_run: dict[str, Metric | None]) -> Table:
        """Return the table that one metric's chart draws, with a row for each run.

        Each training has its own columns: y0, y0_low and y0_high for the first, and so on. A run fills only those of
        its training. The rows of one training stay together, since an empty cell among them would break its curve.
        """
        trainings = list(self.trainings.values())
        empty_cells = {f"y{number}{end}": None for number in range(len(trainings)) for end in ("", "_low", "_high")}
        rows: Table = []
        for number, runs in enumerate(trainings):
            for run in runs:
                metric = metric_by_run[run] or Metric.undefined("not reported", 0)
                cells = {f"y{number}": metric.value, f"y{number}_low": metric.low, f"y{number}_high": metric.high}
                rows.append({"x": self.position(run), "name": self.checkpoints[run].name, **empty_cells, **cells})
        return rows


def _checkpoint_of(model: ModelRecord) -> Checkpoint | None:
    """Return the model's place in a training. Any revision on the Hub counts as a checkpoint with no step."""
    if model.checkpoint:
        return model.checkpoint
    if model.revision:
        return Checkpoint.of(training=model.id, name=model.revision[:7], step=None)
    return None


def _plotted_metrics(results: Results, probe: str) -> dict[str, Metric]:
    """Return the probe's metrics without those of each band or level, or the clean accuracy for `BASELINE`."""
    if probe == BASELINE:
        return {"accuracy": results.baseline.accuracy}
    return results.probes[probe].metrics
