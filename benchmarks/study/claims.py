"""Each claim as a difference that it says is above zero."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from design import EPOCHS, Plain
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.measures import Measure, WaveMeasures, means

PATHS = ("periodic", "mirrored")


@dataclass(frozen=True)
class Test:
    label: str
    difference: Measure
    unit: str
    in_controls: Measure | None = None

    @property
    def metric(self):
        return self.difference.estimate().metric()

    @property
    def verdict(self):
        if self.metric.above(0) and self.in_controls and (self.difference - self.in_controls).estimate().low <= 0:
            return "No more than in the controls"
        return "Holds" if self.metric.above(0) else "Reversed" if self.metric.below(0) else "Can't be told from noise"


def waves_of(report):
    experiment = NoiseFitting(**report.results.probes[NoiseFitting.name].settings)
    return {wave: WaveMeasures.of(report.rows[experiment.name], wave.name) for wave in experiment.waves}


class Audits:
    """The audits of one plain training's repeats, after one epoch: by default, its last."""

    def __init__(self, report, epoch=None):
        rows = report.rows[Plain.name]
        self.rows = rows[rows["epoch"] == (epoch or rows["epoch"].max())]
        self.bands = [name.split()[1] for name in self.rows["measure"].unique() if name.startswith("drop")]

    def mean(self, name):
        own = self.rows[self.rows["measure"] == name]
        return Measure(means(own["value"].to_numpy().reshape(own["repeat"].nunique(), -1)))

    def separation(self, paths):
        return self.mean(f"between_class {paths}") - self.mean(f"within_class {paths}")

    def ratio(self, bands):
        drop, mse = (np.sum([self.mean(f"{name} {band}").values for band in bands], axis=0) for name in ("drop", "mse"))
        return Measure(drop / mse)


def _wave_tests(pairs):
    def gap(first, second, name):
        return first.overall()[name] - second.overall()[name]

    return [
        *(
            Test(f"Lowest noise fitting: {label}", gap(a, b, "min_noise_fitting"), "number", control(a) - control(b))
            for label, a, b in pairs
        ),
        *(Test(f"Mean fit: {label}", gap(a, b, "mean_fit"), "points") for label, a, b in pairs),
    ]


def control(wave):
    """The lowest noise fitting, on the wave's targets, of a network that never saw it."""
    return Measure(wave.by_epoch["control_noise_fitting"].values.min(axis=2))


def _neighbours(report):
    return [(f"{a.label} − {b.label}", ours, theirs) for (a, ours), (b, theirs) in pairwise(waves_of(report).items())]


def _separation_tests(label, first, second):
    return [
        Test(f"{own.capitalize()}: {label}", first.separation(own) - second.separation(own), "points") for own in PATHS
    ]


def _band_tests(source, audits):
    middle = audits.ratio(audits.bands[1:-1])
    ends = {"lowest": audits.bands[0], "highest": audits.bands[-1]}
    return [Test(f"{source}: middle − {end}", middle - audits.ratio([band]), "number") for end, band in ends.items()]


def claims(reports):
    light, heavy = waves_of(reports["radial"]), waves_of(reports["weight-decay"])
    plain = Audits(reports["plain"])
    return {
        "Higher label frequencies are fitted later": _wave_tests(_neighbours(reports["radial"])),
        "Low image-frequency directions are fitted more readily": _wave_tests(_neighbours(reports["directions"])),
        "Weight decay delays high frequencies": _wave_tests(
            [(f"light − heavy decay, {wave.label}", light[wave], heavy[wave]) for wave in heavy]
        ),
        "Separation grows with training": _separation_tests(f"epoch {EPOCHS} − 1", plain, Audits(reports["plain"], 1)),
        "Separation grows with more data": _separation_tests("many − few images", plain, Audits(reports["few-images"])),
        "Separation grows with augmentation": _separation_tests("with − without", Audits(reports["augmented"]), plain),
        "The middle bands matter out of proportion": [
            *_band_tests("Trained on JPEG", plain),
            *_band_tests("Trained on lossless", Audits(reports["lossless"])),
        ],
    }
