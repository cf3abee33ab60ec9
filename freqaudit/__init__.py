"""Find which image frequencies a classifier depends on.

The names below, with `freqaudit.fourier`, `freqaudit.stats` and `freqaudit.testing`, are the public API.
They load on first use, so that importing the package does not import torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from freqaudit.api import audit as audit
    from freqaudit.audits.plan import Plan as Plan
    from freqaudit.base.errors import AuditError as AuditError, InputError as InputError
    from freqaudit.callback import FrequencyAuditCallback as FrequencyAuditCallback
    from freqaudit.cli.terminal import print_report as print_report
    from freqaudit.comparison.comparison import Comparison as Comparison, compare as compare
    from freqaudit.contract.batch import Batch as Batch
    from freqaudit.contract.classifier import Classifier as Classifier
    from freqaudit.contract.experiment import (
        Experiment as Experiment,
        Images as Images,
        TrainingData as TrainingData,
        Workspace as Workspace,
    )
    from freqaudit.contract.hookspecs import hookimpl as hookimpl
    from freqaudit.contract.loader import (
        LoadedModel as LoadedModel,
        ModelLoader as ModelLoader,
        ModelRequest as ModelRequest,
    )
    from freqaudit.contract.location import Location as Location
    from freqaudit.contract.outcome import Outcome as Outcome
    from freqaudit.contract.perturbation import PerturbationProbe as PerturbationProbe
    from freqaudit.contract.preprocessing import Preprocessing as Preprocessing
    from freqaudit.contract.probe import Columns as Columns, Probe as Probe, Run as Run
    from freqaudit.contract.rows import (
        RowsByImage as RowsByImage,
        SampleInfo as SampleInfo,
        verdicts as verdicts,
        with_sampling_noise as with_sampling_noise,
    )
    from freqaudit.contract.section import (
        Chart as Chart,
        Figure as Figure,
        Grid as Grid,
        Headline as Headline,
        Section as Section,
        Series as Series,
        SpectrumMap as SpectrumMap,
    )
    from freqaudit.experiments.conduct import conduct as conduct
    from freqaudit.report.report import Report as Report
    from freqaudit.stats import Metric as Metric

_EXPORTS = {
    "api": ["audit"],
    "audits.plan": ["Plan"],
    "base.errors": ["AuditError", "InputError"],
    "callback": ["FrequencyAuditCallback"],
    "cli.terminal": ["print_report"],
    "comparison.comparison": ["Comparison", "compare"],
    "contract.batch": ["Batch"],
    "contract.classifier": ["Classifier"],
    "contract.experiment": ["Experiment", "Images", "TrainingData", "Workspace"],
    "contract.hookspecs": ["hookimpl"],
    "contract.loader": ["LoadedModel", "ModelLoader", "ModelRequest"],
    "contract.location": ["Location"],
    "contract.outcome": ["Outcome"],
    "contract.perturbation": ["PerturbationProbe"],
    "contract.preprocessing": ["Preprocessing"],
    "contract.probe": ["Columns", "Probe", "Run"],
    "contract.rows": ["RowsByImage", "SampleInfo", "verdicts", "with_sampling_noise"],
    "contract.section": ["Chart", "Figure", "Grid", "Headline", "Section", "Series", "SpectrumMap"],
    "experiments.conduct": ["conduct"],
    "report.report": ["Report"],
    "stats": ["Metric"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> Any:
    """Import a public name when it is first used."""
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'freqaudit' has no attribute {name!r}")
    return getattr(import_module(f"freqaudit.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
