"""Two probes that set a model beside people, with the experiments of Geirhos et al. (2018, 2019)."""

from freqaudit import Probe, hookimpl
from freqaudit_human_reference.filters import HumanFilters
from freqaudit_human_reference.shape_bias import ShapeBias

__all__ = ["HumanFilters", "ShapeBias"]


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [ShapeBias, HumanFilters]
