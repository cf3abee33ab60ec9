"""The ways in which a new model could be worse than an old one, and which of them a `--measure` pattern chooses."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase

from freqaudit.comparison.interface import ComparisonLike
from freqaudit.contract.probe import Probe
from freqaudit.contract.section import Section
from freqaudit.report.summary import BASELINE, HeadlineMetric, headline_metrics
from freqaudit.stats import Better, Unit

_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class MetricCriterion:
    """The new model is worse if this metric has clearly moved the wrong way."""

    probe: str
    metric: str
    better: Better
    headline: HeadlineMetric | None
    """The metric's headline, if it has one in either run."""
    unmeasured_runs: list[str]
    """The runs that have no interval for it."""

    @property
    def name(self) -> str:
        """The name by which `--measure` knows it."""
        return self.metric if self.probe == BASELINE else f"{self.probe}.{self.metric}"

    @property
    def is_default(self) -> bool:
        """Whether it counts without being named."""
        return self.headline is not None and self.headline.judged

    @property
    def label(self) -> str:
        """Its headline's label, or "" if it has none."""
        return self.headline.label if self.headline else ""

    @property
    def unit(self) -> Unit:
        return self.headline.unit if self.headline else "number"

    @property
    def why_unmeasured(self) -> str:
        """A sentence that names the runs that did not measure it."""
        return f"{self.name} has no value with an interval for {' or '.join(self.unmeasured_runs)}."

    def is_chosen_by(self, pattern: str) -> bool:
        """Return whether the pattern matches its name, or names its probe while it counts by default."""
        return fnmatchcase(self.name, pattern) or (self.is_default and names_the_probe(pattern, self.probe))


@dataclass(frozen=True)
class WarningCriterion:
    """The new model is worse if this probe has a warning for it that is new."""

    probe: str
    unmeasured_runs: list[str]
    """The runs in which the probe could not test all that it looks for."""

    is_default = True

    @property
    def name(self) -> str:
        return f"the warnings of {self.probe}"

    @property
    def why_unmeasured(self) -> str:
        """A sentence that names the runs that did not measure it."""
        return f"{self.probe} was not tested in full for {' or '.join(self.unmeasured_runs)}."

    def is_chosen_by(self, pattern: str) -> bool:
        return names_the_probe(pattern, self.probe)


Criterion = MetricCriterion | WarningCriterion


def available_criteria(comparison: ComparisonLike) -> list[Criterion]:
    """Return every criterion that the runs offer, probe by probe."""
    criteria: list[Criterion] = [*_metric_criteria(comparison, BASELINE)]
    for probe in comparison.probes:
        criteria += _metric_criteria(comparison, probe)
        if _can_warn(comparison, probe):
            sections = {run: report.results.probes[probe] for run, report in comparison.reports.items()}
            untested = [run for run, section in sections.items() if _was_not_fully_tested(section)]
            criteria.append(WarningCriterion(probe, unmeasured_runs=untested))
    return criteria


def _metric_criteria(comparison: ComparisonLike, probe: str) -> list[MetricCriterion]:
    """Return a criterion for each of the probe's metrics that says, in either run, which way is better."""
    headlines: dict[str, HeadlineMetric] = {}
    directions: dict[str, Better] = {}
    for run, report in comparison.reports.items():
        headlines |= {row.name: row for row in headline_metrics(report.results) if row.probe == probe}
        directions |= {name: metric.better for name, metric in comparison.metrics(run, probe).items() if metric.better}
    criteria = []
    for name, better in directions.items():
        metrics = {run: comparison.metrics(run, probe).get(name) for run in comparison.reports}
        unmeasured = [run for run, metric in metrics.items() if metric is None or metric.low is None]
        criteria.append(
            MetricCriterion(
                probe=probe, metric=name, better=better, headline=headlines.get(name), unmeasured_runs=unmeasured
            )
        )
    return criteria


def _can_warn(comparison: ComparisonLike, probe: str) -> bool:
    """Return whether the probe looks for something to warn of, so that having no warning counts as passing a check."""
    probe_class = comparison.installed_probes.get(probe, Probe)
    judges_its_warnings = probe_class.new_warnings is not Probe.new_warnings
    has_warned = any(report.results.probes[probe].warnings for report in comparison.reports.values())
    return judges_its_warnings or has_warned


def _was_not_fully_tested(section: Section) -> bool:
    """Return whether the probe says that it is incomplete, or has no warning and only undefined metrics."""
    if section.is_incomplete:
        return True
    if section.warnings or not section.metrics:
        return False
    return all(metric.value is None for metric in section.metrics.values())


def names_the_probe(pattern: str, probe: str) -> bool:
    """Return whether the pattern stands for the whole probe, as "shortcuts", "short*" and "shortcuts.*" do."""
    return fnmatchcase(probe, pattern) or fnmatchcase(f"{probe}.*", pattern)


def may_match_a_metric_of(pattern: str, probe: str) -> bool:
    """Return whether the pattern could match a metric of a probe whose metrics are unknown, as when it failed."""
    if names_the_probe(pattern, probe) or pattern.startswith(f"{probe}."):
        return True
    # A wildcard may reach from within the probe's name into a metric's, so only the text before it has to match.
    wildcard = _WILDCARD.search(pattern)
    return wildcard is not None and probe.startswith(pattern[: wildcard.start()])
