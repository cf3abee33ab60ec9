"""Turns each probe's rows into its part of the report."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd

from freqaudit.engine.failures import Failures
from freqaudit.engine.pictures import pictures
from freqaudit.engine.prepare import Prepared
from freqaudit.probe import Probe
from freqaudit.report.examples import Example
from freqaudit.report.report import probe_files
from freqaudit.section import Section

_SHARES_WRITES = int(pd.__version__.partition(".")[0]) < 3  # Since then, a shallow copy is copied when written to.


@dataclass(frozen=True)
class Outcome:
    section: Section
    shared_settings: dict[str, Any]
    files: dict[str, bytes]
    examples: list[Example]


def summarize(
    probes: dict[str, Probe], rows: dict[str, pd.DataFrame], failures: Failures, prepared: Prepared, *, with_files: bool
) -> dict[str, Outcome]:
    """Of the probes that have not failed."""
    outcomes = {}
    for name in [name for name in probes if name not in failures.errors]:
        probe, own_rows = probes[name], partial(rows[name].copy, deep=_SHARES_WRITES)
        with failures.isolating(name):
            section = Section.model_validate(probe.summarize(own_rows()))
            outcomes[name] = Outcome(
                section,
                probe.shared_settings(own_rows()),
                probe_files(name, section, rows[name]) if with_files else {},
                pictures(probe, rows[name], prepared.run, prepared.pixels) if with_files else [],
            )
    return {name: outcome for name, outcome in outcomes.items() if name not in failures.errors}
