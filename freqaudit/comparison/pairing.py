"""The difference between two models' metrics, image by image."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pydantic import ValidationError

from freqaudit import stats
from freqaudit.base.errors import describe
from freqaudit.contract.probe import Probe, section_of
from freqaudit.contract.results import ProbeRecord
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

    def minus(self, other: "Measured", name: str, level: float) -> Difference:
        first, second = (side.metrics.get(name) for side in (self, other))
        if first is None or second is None or first.value is None or second.value is None:
            return Difference(Metric.undefined("not defined for both", 0), paired=False)
        way = {"better": first.better}
        if self.units.equals(other.units) and (paired := stats.paired_difference(first, second, level)):
            return Difference(paired.model_copy(update=way), paired=True)
        unpaired = stats.difference(_estimate(first), _estimate(second)).widened(level).metric()
        return Difference(unpaired.model_copy(update=way | {"reason": _why_no_interval(unpaired)}), paired=False)


def measured(report: Report, name: str) -> Measured:
    if name == BASELINE:
        return _clean_accuracy(report)
    probe, units = report.results.probes[name], report.rows[name].filter(["id", "partner_id"])
    every = probe.metrics | {key: own for key, own in probe.level_metrics.items() if key not in probe.metrics}
    return Measured(every, units.drop_duplicates(ignore_index=True))


def summarized_again(report: Report, names: list[str], installed: Mapping[str, type[Probe]]) -> Report:
    """Draws are not stored, so these probes make them anew. It also puts an older run in today's words."""
    probes = dict(report.results.probes)
    for name in names:
        stored = probes[name]
        never_left_memory = any(metric._draws.values is not None for metric in stored.metrics.values())
        if never_left_memory or (probe := configured(name, stored, installed)) is None:
            continue
        try:
            again = section_of(probe, report.rows[name].copy())
        except Exception as error:
            log.warning(
                "%s can't summarise its stored rows, so its differences are not paired: %s.", name, describe(error)
            )
            continue
        same = {key: own for key, own in again.metrics.items() if _agree(stored.metrics.get(key), own)}
        update = dict(again) if len(same) == len(stored.metrics) else {"metrics": stored.metrics | same}
        probes[name] = stored.model_copy(update=update)
    return replace(report, results=report.results.model_copy(update={"probes": probes}))


def configured(name: str, stored: ProbeRecord, installed: Mapping[str, type[Probe]]) -> Probe | None:
    """The probe that made this record, if it is installed."""
    with suppress(ValidationError):
        return kind(**stored.settings) if (kind := installed.get(name)) and kind.version == stored.version else None
    return None


def _clean_accuracy(report: Report) -> Measured:
    accuracy = report.results.baseline.accuracy
    for rows in report.rows.values():
        if {"id", "clean_correct"} <= set(rows.columns) and rows["id"].nunique() == accuracy.n:
            images = rows.drop_duplicates("id").sort_values("id", ignore_index=True)
            return Measured({"accuracy": stats.rate(images["clean_correct"]).metric(better="higher")}, images[["id"]])
    return Measured({"accuracy": Metric(**dict(accuracy) | {"better": "higher"})}, pd.DataFrame())


def _agree(stored: Metric | None, again: Metric) -> bool:
    if stored is None or stored.value is None or again.value is None:
        return stored is not None and stored.value == again.value
    return bool(np.isclose(stored.value, again.value))


def _estimate(metric: Metric) -> stats.Estimate:
    value, low, high = np.array([metric.value, metric.low, metric.high], dtype=float)
    return stats.Estimate(value, low, high, metric.n)


def _why_no_interval(metric: Metric) -> str | None:
    return "no interval" if metric.low is None else None
