"""The difference between two models' metrics, image by image.

A metric that `freqaudit.stats` made carries its bootstrap draws. Two that rest on the same images were drawn with the
same weight on each image, so the differences of their draws give a paired interval.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from pydantic import ValidationError

from freqaudit import stats
from freqaudit.base.errors import describe
from freqaudit.contract.probe import Probe, section_of
from freqaudit.contract.results import ProbeRecord
from freqaudit.report.report import Report
from freqaudit.stats import Metric

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    """One model's metric minus another's."""

    metric: Metric
    paired: bool
    """If False, the models are treated as measured on separate samples, which as a rule widens the interval."""

    @property
    def is_clear(self) -> bool:
        """Whether the interval leaves out zero."""
        return self.metric.above(0) or self.metric.below(0)


@dataclass(frozen=True)
class ProbeMetrics:
    """One probe's metrics for one model, with their draws where those can be had."""

    by_name: dict[str, Metric]
    units: pd.DataFrame
    """The ids of the images, or of the pairs of images, that the metrics rest on."""

    @classmethod
    def of_probe(cls, report: Report, probe: str) -> Self:
        """Return the probe's metrics, followed by those of each band or level."""
        record = report.results.probes[probe]
        metrics = dict(record.metrics)
        for name, metric in record.level_metrics.items():
            metrics.setdefault(name, metric)
        units = report.rows[probe].filter(["id", "partner_id"]).drop_duplicates(ignore_index=True)
        return cls(metrics, units)

    @classmethod
    def of_clean_images(cls, report: Report) -> Self:
        """Return the clean accuracy. It has draws only if some probe's rows have `clean_correct` for every image."""
        accuracy = report.results.baseline.accuracy
        for rows in report.rows.values():
            if {"id", "clean_correct"} <= set(rows.columns) and rows["id"].nunique() == accuracy.n:
                images = rows.drop_duplicates("id").sort_values("id", ignore_index=True)
                with_draws = stats.rate(images["clean_correct"]).metric(better="higher")
                return cls({"accuracy": with_draws}, units=images[["id"]])
        without_draws = Metric(**dict(accuracy) | {"better": "higher"})
        return cls({"accuracy": without_draws}, units=pd.DataFrame())

    def minus(self, other: Self, name: str, level: float) -> Difference:
        """Return this model's metric minus the other's. It is paired if both have draws, over the same units."""
        ours = self.by_name.get(name)
        theirs = other.by_name.get(name)
        if ours is None or theirs is None or ours.value is None or theirs.value is None:
            return Difference(Metric.undefined("not defined for both", 0), paired=False)
        if self.units.equals(other.units):
            paired = stats.paired_difference(ours, theirs, level)
            if paired is not None:
                return Difference(paired.model_copy(update={"better": ours.better}), paired=True)
        unpaired = stats.difference(_as_estimate(ours), _as_estimate(theirs)).widened(level).metric()
        reason = "no interval" if unpaired.low is None else None
        return Difference(unpaired.model_copy(update={"better": ours.better, "reason": reason}), paired=False)


def _as_estimate(metric: Metric) -> stats.Estimate:
    """Return the metric as an estimate without draws, with NaN for what is None."""
    value, low, high = np.array([metric.value, metric.low, metric.high], dtype=float)
    return stats.Estimate(value, low, high, metric.n)


def summarized_again(report: Report, probes: list[str], installed: Mapping[str, type[Probe]]) -> Report:
    """Return the report after these probes have summarised their rows again, which brings back their draws.

    A run's folder does not store the draws, and pairing needs them. An older run also gets this release's wording.
    """
    records = dict(report.results.probes)
    for name in probes:
        still_has_draws = any(metric._draws.values is not None for metric in records[name].metrics.values())
        if still_has_draws:
            continue
        probe = probe_that_made(name, records[name], installed)
        if probe is not None:
            records[name] = _with_fresh_summary(name, records[name], probe, report)
    return replace(report, results=report.results.model_copy(update={"probes": records}))


def _with_fresh_summary(name: str, stored: ProbeRecord, probe: Probe, report: Report) -> ProbeRecord:
    """Return the record with what the probe makes of its rows now, as far as that repeats the stored values.

    If every stored metric has the same value again, the whole fresh section is taken. If not, only the metrics that do
    are replaced, so that they have draws.
    """
    try:
        fresh = section_of(probe, report.rows[name].copy())
    except Exception as error:
        log.warning("%s can't summarise its stored rows, so its differences are not paired: %s.", name, describe(error))
        return stored
    repeated = {
        key: metric
        for key, metric in fresh.metrics.items()
        if key in stored.metrics and _have_the_same_value(stored.metrics[key], metric)
    }
    if len(repeated) == len(stored.metrics):
        return stored.model_copy(update=dict(fresh))
    return stored.model_copy(update={"metrics": stored.metrics | repeated})


def _have_the_same_value(stored: Metric, fresh: Metric) -> bool:
    """Return whether the two are equal but for rounding, or are both undefined."""
    if stored.value is None or fresh.value is None:
        return stored.value == fresh.value
    return bool(np.isclose(stored.value, fresh.value))


def probe_that_made(name: str, record: ProbeRecord, installed: Mapping[str, type[Probe]]) -> Probe | None:
    """Return the probe with the record's settings, or None if that version is not installed or refuses them."""
    probe_class = installed.get(name)
    if probe_class is None or probe_class.version != record.version:
        return None
    try:
        return probe_class(**record.settings)
    except ValidationError:
        return None
