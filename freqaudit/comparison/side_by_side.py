"""The numbers of several audits of one sample, and their differences."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, pairwise
from pathlib import Path
from typing import Any, Self

import pandas as pd

from freqaudit.base.errors import InputError
from freqaudit.base.limits import MOST_CHECKPOINTS, MOST_MODELS
from freqaudit.comparison.comparable import caveats, comparable_probes, refuse_other_samples
from freqaudit.comparison.pairing import Difference, Measured, configured, measured, summarized_again
from freqaudit.comparison.trajectory import Trajectory
from freqaudit.contract.probe import Probe
from freqaudit.report.report import Report
from freqaudit.report.summary import BASELINE, Measure, measures, probe_title
from freqaudit.stats import LEVEL, Metric


@dataclass(frozen=True, repr=False)
class SideBySide:
    reports: dict[str, Report]
    """By a short name for each model. The first is the one that the others are set against."""
    probes: list[str]
    """Those that gave every model the same test."""
    left_out: dict[str, str]
    """For each other probe, a sentence that says why."""
    notes: list[str]
    _measured: dict[tuple[str, str], Measured]
    _installed: Mapping[str, type[Probe]]
    folder: Path | None = None
    trajectory: Trajectory | None = None
    """If the runs are checkpoints."""
    is_in_named_order: bool = True
    """False if the runs were found in a folder, and so stand in the order of their names."""

    @classmethod
    def of(cls, reports: Sequence[Report], installed: Mapping[str, type[Probe]]) -> Self:
        named = dict(zip(_names(reports), reports, strict=True))
        runs = {name: report.results for name, report in named.items()}
        trajectory = Trajectory.of(runs)
        check_count(len(runs), are_checkpoints=trajectory is not None)
        refuse_other_samples(runs)
        probes, left_out = comparable_probes(runs)
        named = {name: summarized_again(report, probes, installed) for name, report in named.items()}
        parts = [BASELINE, *probes] if reports[0].results.dataset.labelled else probes
        found = {(name, part): measured(report, part) for name, report in named.items() for part in parts}
        notes = [*left_out.values(), *caveats(runs)]
        return cls(named, probes, left_out, notes, found, installed, trajectory=trajectory)

    def __repr__(self) -> str:
        return f"<Comparison of {', '.join(self.reports)}>"

    @property
    def first(self) -> Report:
        return next(iter(self.reports.values()))

    @property
    def title(self) -> str:
        count, experiment = len(self.reports), self.first.results.experiment
        if self.trajectory:
            kind = "checkpoints" if self.trajectory.by_step else "revisions"
            return f"Frequency bias at {count} {kind} of {', '.join(self.trajectory.trainings)}"
        return f"{probe_title(experiment.name)} in {count} runs" if experiment else f"Frequency bias of {count} models"

    def shown(self, most: int) -> list[str]:
        """The runs that get a column and curves of their own. Of many checkpoints, a few that are evenly spread."""
        if self.trajectory is None or len(self.reports) <= most:
            return list(self.reports)
        trainings = self.trajectory.trainings.values()
        gaps = max(1, most // len(trainings) - 1)
        spread = {runs[round(gap * (len(runs) - 1) / gaps)] for runs in trainings for gap in range(gaps + 1)}
        return [name for index, name in enumerate(self.reports) if name in spread or index == 0]

    def difference(self, model: str, other: str, probe: str, metric: str, level: float = LEVEL) -> Difference:
        """`model` minus `other`. The clean accuracy is the metric "accuracy" of the probe ""."""
        return self._measured[model, probe].minus(self._measured[other, probe], metric, level)

    def metrics(self, model: str, probe: str) -> dict[str, Metric]:
        """With those of each band or level."""
        return self._measured[model, probe].metrics

    def can_warn(self, probe: str) -> bool:
        """Return whether the probe looks for something to warn of, so that its silence says something."""
        kind = self._installed.get(probe, Probe)
        if kind.new_warnings is not Probe.new_warnings:
            return True
        return any(report.results.probes[probe].warnings for report in self.reports.values())

    def new_warnings(self, old: str, new: str, probe: str) -> list[str]:
        """Return the warnings of `new` that `old` does not share, as the probe sees it."""
        earlier, later = (self.reports[name].results.probes[probe] for name in (old, new))
        judge = configured(probe, later, self._installed) or Probe()
        return [later.warnings[subject] for subject in judge.new_warnings(earlier, later)]

    def headlines(self) -> list[Measure]:
        """Those of any model, by probe."""
        every = [measure for report in self.reports.values() for measure in measures(report.results)]
        distinct = {(measure.probe, measure.name): measure for measure in reversed(every)}
        keys = dict.fromkeys((measure.probe, measure.name) for measure in every)
        return [distinct[key] for probe in [BASELINE, *self.probes] for key in keys if key[0] == probe]

    def to_frame(self) -> pd.DataFrame:
        """Every metric of every model, and its difference between every two."""
        frame = pd.DataFrame(self._records(), columns=_COLUMNS)
        if self.trajectory is None:
            return frame
        steps = {name: place.step for name, place in self.trajectory.places.items()}
        return frame.assign(step=frame["model"].map(steps).astype("Int64"))

    def _records(self) -> Iterator[dict[str, Any]]:
        keys = dict.fromkeys((probe, name) for (_, probe), own in self._measured.items() for name in own.metrics)
        first, *others = self.reports
        pairs = list(combinations(self.reports, 2))
        if len(self.reports) > MOST_MODELS:  # Too many for every two.
            pairs = [*((first, other) for other in others), *pairwise(others)]
        for probe, name in keys:
            about = {"probe": probe, "metric": name}
            for model in self.reports:
                if metric := self._measured[model, probe].metrics.get(name):
                    yield about | {"model": model} | dict(metric)
            for other, model in pairs:
                gap = self.difference(model, other, probe, name)
                yield about | {"model": model, "minus": other, "paired": gap.paired} | dict(gap.metric)


_COLUMNS = ["probe", "metric", "model", "minus", "value", "low", "high", "n", "paired", "reason", "better"]


def check_count(models: int, *, are_checkpoints: bool) -> None:
    if not 2 <= models <= (MOST_CHECKPOINTS if are_checkpoints else MOST_MODELS):
        raise InputError(
            f"A comparison takes 2 to {MOST_MODELS} models or {MOST_CHECKPOINTS} checkpoints, not {models}."
        )


def _names(reports: Sequence[Report]) -> list[str]:
    """The shortest kind of name that tells them all apart."""
    models = [report.results.model for report in reports]
    kinds = [
        [model.id.rpartition("/")[2] for model in models],
        [model.id for model in models],
        [f"{model.id}@{model.revision[:7]}" if model.revision else model.id for model in models],
        [report.folder.resolve().name if report.folder else "" for report in reports],
        [model.checkpoint.name if model.checkpoint else "" for model in models],
        [f"{model.checkpoint.training}/{model.checkpoint.name}" if model.checkpoint else "" for model in models],
        [f"{model.id} ({number})" for number, model in enumerate(models, 1)],
    ]
    return next(names for names in kinds if len(set(names) - {""}) == len(names))
