"""The difference between two models' metrics, image by image."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from freqaudit import stats
from freqaudit.base.errors import describe
from freqaudit.contract.probe import Probe
from freqaudit.report.report import Report
from freqaudit.report.summary import BASELINE
from freqaudit.stats import Metric

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Difference:
    metric: Metric
    paired: bool
    """If not, the models are treated as measured on separate samples, which as a rule widens the interval."""

    @property
    def is_clear(self) -> bool:
        return self.metric.above(0) or self.metric.below(0)


@dataclass(frozen=True)
class Measured:
    """One probe's metrics for one model, with their draws where those can be had."""

    metrics: dict[str, Metric]
    units: pd.DataFrame
    """The images, or the pairs, that they rest on."""

    def minus(self, other: "Measured", name: str) -> Difference:
        first, second = (side.metrics.get(name) for side in (self, other))
        if first is None or second is None or first.value is None or second.value is None:
            return Difference(Metric.undefined("not defined for both", 0), paired=False)
        if self.units.equals(other.units) and (paired := stats.paired_difference(first, second)):
            return Difference(paired, paired=True)
        unpaired = stats.difference(_estimate(first), _estimate(second)).metric()
        return Difference(unpaired.model_copy(update={"reason": _why_no_interval(unpaired)}), paired=False)


def measured(report: Report, name: str, probes: Mapping[str, type[Probe]]) -> Measured:
    if name == BASELINE:
        return _clean_accuracy(report)
    rows, stored = report.rows[name], report.results.probes[name]
    units = rows.filter(["id", "partner_id"]).drop_duplicates(ignore_index=True)
    kind = probes.get(name)
    if any(metric._draws.values is not None for metric in stored.metrics.values()):  # It never left memory.
        return Measured(stored.metrics, units)
    if kind is None or kind.version != stored.version:
        return Measured(stored.metrics, units)
    try:
        again = kind(**stored.settings).summarize(rows.copy()).metrics
    except Exception as error:
        log.warning("%s can't summarise its stored rows, so its differences are not paired: %s.", name, describe(error))
        return Measured(stored.metrics, units)
    same = {key: again[key] for key, metric in stored.metrics.items() if key in again and _agree(metric, again[key])}
    return Measured(stored.metrics | same, units)


def _clean_accuracy(report: Report) -> Measured:
    accuracy = report.results.baseline.accuracy
    for rows in report.rows.values():
        if {"id", "clean_correct"} <= set(rows.columns) and rows["id"].nunique() == accuracy.n:
            images = rows.drop_duplicates("id").sort_values("id", ignore_index=True)
            return Measured({"accuracy": stats.rate(images["clean_correct"]).metric()}, images[["id"]])
    return Measured({"accuracy": Metric(**dict(accuracy))}, pd.DataFrame())


def _agree(stored: Metric, again: Metric) -> bool:
    return stored.value is not None and again.value is not None and bool(np.isclose(stored.value, again.value))


def _estimate(metric: Metric) -> stats.Estimate:
    value, low, high = np.array([metric.value, metric.low, metric.high], dtype=float)
    return stats.Estimate(value, low, high, metric.n)


def _why_no_interval(metric: Metric) -> str | None:
    return "no interval" if metric.low is None else None
