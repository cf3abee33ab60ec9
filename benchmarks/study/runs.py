"""Reads the runs' rows as measures: values by seed and by subset of the images, which give paired intervals."""

import numpy as np
from freqaudit_noise_fitting.experiment import NoiseFitting
from freqaudit_noise_fitting.measures import Measure, WaveMeasures, means
from recipes import Recipes


def waves_of(report):
    experiment = NoiseFitting(**report.results.probes[NoiseFitting.name].settings)
    return {wave: WaveMeasures.of(report.rows[experiment.name], wave.name) for wave in experiment.waves}


def recipes_of(report):
    return list(report.results.probes[Recipes.name].settings["recipes"])


def control(wave):
    """The lowest noise fitting, on the wave's targets, of a network that never saw it."""
    return Measure(wave.by_epoch["control_noise_fitting"].values.min(axis=2))


def fall_and_rise(wave, curve="noise_fitting"):
    """From the first epoch to the lowest point of the wave's noise fitting, and from there to the last epoch.

    Each seed's lowest point is where the other seeds have theirs. Its own would turn any jitter into a rise.
    """
    whole = wave.by_epoch["noise_fitting"].values[0]
    values, lowest = wave.by_epoch[curve].values, (whole.sum(axis=0) - whole).argmin(axis=1)
    dip = values[:, np.arange(len(lowest)), lowest]
    return Measure(values[:, :, 0] - dip), Measure(values[:, :, -1] - dip)


def distance(first, second):
    """Between two shapes: the share of the lost accuracy that would have to move to other bands."""
    return Measure(np.abs((first - second).values).sum(axis=-1) / 2)


def mean_of(measures):
    return Measure(np.mean([own.values for own in measures], axis=0))


def of_next_seed(measure):
    return Measure(np.roll(measure.values, 1, axis=1))


def stacked(measures):
    return Measure(np.stack([own.values for own in measures], axis=-1))


class Audits:
    """The audits of one recipe's repeats, after one epoch: by default, its last."""

    def __init__(self, report, recipe, epoch=None):
        rows = report.rows[Recipes.name]
        rows = rows[rows["recipe"] == recipe]
        self.epochs = sorted(rows["epoch"].unique())
        self.rows = rows[rows["epoch"] == (epoch or self.epochs[-1])]
        self.bands = [name.split()[1] for name in self.rows["measure"].unique() if name.startswith("drop")]
        self.class_names = report.results.probes[Recipes.name].settings["class_names"]

    def values(self, name):
        """By repeat, and then by image or path."""
        own = self.rows[self.rows["measure"] == name]
        return own["value"].to_numpy().reshape(own["repeat"].nunique(), -1)

    def mean(self, name, among=None):
        values = self.values(name)
        among = np.broadcast_to(True if among is None else among, values.shape)
        return Measure(means(values * among) / means(among))

    def separation(self, variant):
        return self.mean(f"between_class{variant}") - self.mean(f"within_class{variant}")

    def roughness_of(self, classes, variant):
        labels = [self.class_names.index(name) for name in classes]
        return self.mean(f"within_class{variant}", np.isin(self.values("within_class label"), labels))

    def ratio(self, bands):
        drop, mse = (np.sum([self.mean(f"{name} {band}").values for band in bands], axis=0) for name in ("drop", "mse"))
        return Measure(drop / mse)

    def drops(self, among=None):
        return stacked(self.mean(f"drop {band}", among) for band in self.bands)

    def shape(self, among=None):
        """Each band's share of the accuracy that is lost by removing them in turn."""
        drops = self.drops(among).values
        return Measure(drops / drops.sum(axis=-1, keepdims=True))

    def chance(self):
        """The accuracy of always naming the commonest class."""
        labels = self.values("label")
        return Measure(means(labels == np.bincount(labels[0].astype(int)).argmax()))
