"""For a probe's tests: the conformance check, models whose answer is known, and small datasets."""

from freqaudit.testing.conformance import check_probe
from freqaudit.testing.gpu import pretend_gpu
from freqaudit.testing.known_answers import Oscillator, WaveDetector, audit_pixels, image_dataset

__all__ = ["Oscillator", "WaveDetector", "audit_pixels", "check_probe", "image_dataset", "pretend_gpu"]
