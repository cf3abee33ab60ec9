"""What the verdict, the gate, the tables and the files read of a `Comparison`.

`Comparison` calls those modules, and imports run one way, so they can't import it. Each member is described there.
"""

from collections.abc import Mapping
from typing import Protocol

import pandas as pd

from freqaudit.comparison.pairing import Difference
from freqaudit.comparison.trajectory import Trajectory
from freqaudit.contract.probe import Probe
from freqaudit.report.report import Report
from freqaudit.report.summary import HeadlineMetric
from freqaudit.stats import Metric


class ComparisonLike(Protocol):
    """The type of a `Comparison`, for the modules beneath it."""

    @property
    def reports(self) -> dict[str, Report]: ...
    @property
    def first(self) -> Report: ...
    @property
    def probes(self) -> list[str]: ...
    @property
    def left_out(self) -> dict[str, str]: ...
    @property
    def installed_probes(self) -> Mapping[str, type[Probe]]: ...
    @property
    def trajectory(self) -> Trajectory | None: ...
    @property
    def is_in_named_order(self) -> bool: ...
    def shown(self, most: int) -> list[str]: ...
    def headlines(self) -> list[HeadlineMetric]: ...
    def metrics(self, model: str, probe: str) -> dict[str, Metric]: ...
    def difference(self, model: str, other: str, probe: str, metric: str, level: float = ...) -> Difference: ...
    def to_frame(self) -> pd.DataFrame: ...
