"""Find which image frequencies a classifier depends on.

The names below, with `freqaudit.fourier`, `freqaudit.stats` and `freqaudit.testing`, are the public API.
They load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freqaudit.api import audit as audit
    from freqaudit.callback import FrequencyAuditCallback as FrequencyAuditCallback
    from freqaudit.cli.terminal import print_report as print_report
    from freqaudit.comparison.compare import compare as compare
    from freqaudit.comparison.comparison import Comparison as Comparison
    from freqaudit.engine.batch import Batch as Batch
    from freqaudit.engine.plan import Plan as Plan
    from freqaudit.engine.run import Run as Run
    from freqaudit.errors import AuditError as AuditError
    from freqaudit.errors import InputError as InputError
    from freqaudit.experiments.conduct import conduct as conduct
    from freqaudit.experiments.data import Images as Images
    from freqaudit.experiments.data import TrainingData as TrainingData
    from freqaudit.experiments.experiment import Experiment as Experiment
    from freqaudit.experiments.workspace import Workspace as Workspace
    from freqaudit.hookspecs import hookimpl as hookimpl
    from freqaudit.models.classifier import Classifier as Classifier
    from freqaudit.models.loaded import LoadedModel as LoadedModel
    from freqaudit.models.loader import ModelLoader as ModelLoader
    from freqaudit.models.location import Location as Location
    from freqaudit.models.preprocessing import Preprocessing as Preprocessing
    from freqaudit.perturbation import PerturbationProbe as PerturbationProbe
    from freqaudit.probe import Columns as Columns
    from freqaudit.probe import Probe as Probe
    from freqaudit.probe import SampleInfo as SampleInfo
    from freqaudit.report.report import Report as Report
    from freqaudit.request import ModelRequest as ModelRequest
    from freqaudit.section import Chart as Chart
    from freqaudit.section import Figure as Figure
    from freqaudit.section import Headline as Headline
    from freqaudit.section import Metric as Metric
    from freqaudit.section import Section as Section
    from freqaudit.section import Series as Series
    from freqaudit.section import SpectrumMap as SpectrumMap

_EXPORTS = {
    "api": ["audit"],
    "callback": ["FrequencyAuditCallback"],
    "cli.terminal": ["print_report"],
    "comparison.compare": ["compare"],
    "comparison.comparison": ["Comparison"],
    "engine.batch": ["Batch"],
    "engine.plan": ["Plan"],
    "engine.run": ["Run"],
    "errors": ["AuditError", "InputError"],
    "experiments.conduct": ["conduct"],
    "experiments.data": ["Images", "TrainingData"],
    "experiments.experiment": ["Experiment"],
    "experiments.workspace": ["Workspace"],
    "hookspecs": ["hookimpl"],
    "models.classifier": ["Classifier"],
    "models.loaded": ["LoadedModel"],
    "models.loader": ["ModelLoader"],
    "models.location": ["Location"],
    "models.preprocessing": ["Preprocessing"],
    "perturbation": ["PerturbationProbe"],
    "probe": ["Columns", "Probe", "SampleInfo"],
    "report.report": ["Report"],
    "request": ["ModelRequest"],
    "section": ["Chart", "Figure", "Headline", "Metric", "Section", "Series", "SpectrumMap"],
}
_HOME = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    if name not in _HOME:
        raise AttributeError(f"module 'freqaudit' has no attribute {name!r}")
    return getattr(import_module(f"freqaudit.{_HOME[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOME)
