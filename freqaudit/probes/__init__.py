"""The built-in probes. They are a plugin like any other, registered by an entry point in pyproject.toml."""

from freqaudit import Probe, hookimpl
from freqaudit.probes.band_importance import BandImportance
from freqaudit.probes.fourier_sensitivity import FourierSensitivity
from freqaudit.probes.image_quality import ImageQuality
from freqaudit.probes.interpolation_spectrum import InterpolationSpectrum
from freqaudit.probes.robust_ratio import RobustRatio
from freqaudit.probes.shortcuts import Shortcuts

__all__ = ["BandImportance", "FourierSensitivity", "ImageQuality", "InterpolationSpectrum", "RobustRatio", "Shortcuts"]


@hookimpl
def freqaudit_probes() -> list[type[Probe]]:
    return [Shortcuts, ImageQuality, BandImportance, FourierSensitivity, RobustRatio, InterpolationSpectrum]
