"""Runs that are checkpoints of one or more trainings, and the charts of their metrics against the step."""

import textwrap
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from freqaudit.comparison.overlays import Overlay
from freqaudit.contract.results import Checkpoint, Results
from freqaudit.contract.section import Chart, Figure, Series, Table
from freqaudit.report.summary import BASELINE, measures
from freqaudit.stats import Metric

_MOST_ERROR_BARS = 30
_LABEL_WIDTH = 30


@dataclass(frozen=True)
class Trajectory:
    places: dict[str, Checkpoint]
    """By the run's name."""
    by_step: bool
    """If not, they are revisions of one Hub model, in the order given."""

    @classmethod
    def of(cls, runs: Mapping[str, Results]) -> Self | None:
        places = {name: place for name, results in runs.items() if (place := _place(results))}
        trainings = {place.key for place in places.values()}
        if len(places) < len(runs) or len(trainings) == len(runs):
            return None
        steps = {(place.key, place.step) for place in places.values() if place.step is not None}
        revisions = {results.model.revision for results in runs.values()} - {None}
        if len(steps) == len(runs) or (len(trainings) == 1 and len(revisions) == len(runs)):
            return cls(places, by_step=len(steps) == len(runs))
        return None

    @property
    def trainings(self) -> dict[str, list[str]]:
        """The runs of each, in order, by a name that tells it from the others."""
        names = {place.key: place.training for place in self.places.values()}
        counts = Counter(names.values())
        ordered = sorted(self.places, key=self.position)
        return {
            name if counts[name] == 1 else f"{name} ({number})": [run for run in ordered if self.places[run].key == key]
            for number, (key, name) in enumerate(names.items(), 1)
        }

    def position(self, run: str) -> int:
        return self.places[run].step or 0 if self.by_step else list(self.places).index(run) + 1

    def charts(self, runs: Mapping[str, Results], probe: str) -> Overlay:
        """A panel for each of the probe's metrics that any checkpoint has."""
        metrics = {
            run: {"accuracy": results.baseline.accuracy} if probe == BASELINE else results.probes[probe].metrics
            for run, results in runs.items()
        }
        headlines = {own.name: own for results in runs.values() for own in measures(results) if own.probe == probe}
        defined = (name for own in metrics.values() for name, metric in own.items() if metric.value is not None)
        several = len(self.trainings) > 1
        tables, panels = {}, []
        for name in dict.fromkeys(defined):
            tables[f"steps of {name}"] = self._table({run: own.get(name) for run, own in metrics.items()})
            chart = Chart(
                table=f"steps of {name}",
                x="x",
                series=[Series.of(f"y{n}", label if several else None) for n, label in enumerate(self.trainings)],
                title=name,
                x_label="Step" if self.by_step else "Revision, in the order given",
                y_label=textwrap.fill(headlines[name].label, _LABEL_WIDTH) if name in headlines else "",
                y_unit=headlines[name].unit if name in headlines else "number",
                style="points" if len(runs) <= _MOST_ERROR_BARS else "line",
                ticks=None if self.by_step else "name",
            )
            panels.append(chart)
        caption = (
            "Over training, with each checkpoint's own 95% interval. They share their images, so intervals may overlap "
            "where a paired difference is clear. A gap is a checkpoint where the metric has no meaning."
        )
        return Overlay([Figure(name="over-training", caption=caption, panels=[*panels])] if panels else [], tables)

    def _table(self, metrics: dict[str, Metric | None]) -> Table:
        """One training after another, so that no curve is broken by another's steps."""
        trainings = self.trainings.values()
        empty = {f"y{number}{part}": None for number in range(len(trainings)) for part in ("", "_low", "_high")}
        rows: Table = []
        for number, runs in enumerate(trainings):
            for run in runs:
                metric = metrics[run] or Metric.undefined("not reported", 0)
                own = {f"y{number}": metric.value, f"y{number}_low": metric.low, f"y{number}_high": metric.high}
                rows.append({"x": self.position(run), "name": self.places[run].name, **empty, **own})
        return rows


def _place(results: Results) -> Checkpoint | None:
    model = results.model
    return model.checkpoint or (Checkpoint.of(model.id, model.revision[:7], None) if model.revision else None)
