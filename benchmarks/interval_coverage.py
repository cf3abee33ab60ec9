"""How often the probes' 95% intervals hold the truth, on simulated rows whose truth is known.

Usage: python benchmarks/interval_coverage.py [REPEATS]

The rows go through each probe's own `summarize`. The tests run the same scenarios with fewer repeats.
"""

import sys
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from freqaudit import fourier, stats
from freqaudit.probes import BandImportance, FourierSensitivity, InterpolationSpectrum, RobustRatio
from freqaudit.probes.fourier_sensitivity.directions import random_schedule, range_of

SHAPE = (16, 16)
CLEAN_ACCURACY = 0.9
MSE = np.array([30, 7, 3, 2, 1, 0.5]) / 1000
PAIRED = {
    "accuracy": "clean accuracy",
    "max_drop": "largest drop",
    "centroid": "centroid",
    "high_to_low": "high to low",
}


def as_rows(columns, seed):
    rows = pd.DataFrame({"label": 0, "class_name": "only", "clean_correct": True} | columns)
    rows.attrs = {"labelled": True, "shape": SHAPE, "seed": seed, "classes": 10}
    return rows


def interval(source, name=None):
    return (source[f"{name}_low"], source[f"{name}_high"]) if name else (source.low, source.high)


def bands(rng, seed, images, loss_rates, gain_rate):
    """Images differ in fragility, which ties their bands together and goes with their contrast."""
    fragility = rng.uniform(0, 2, (images, 1))
    count = len(MSE)
    clean = rng.random((images, 1)) < CLEAN_ACCURACY
    luck = rng.random((images, count))
    correct = np.where(clean, luck >= fragility * loss_rates, luck < gain_rate)
    mse = MSE * (0.5 + fragility / 2) * rng.gamma(3, 1 / 3, (images, 1))
    band = np.tile(np.arange(1, count + 1), images)
    rows = as_rows(
        {"id": np.repeat(np.arange(images), count), "clean_correct": np.repeat(clean, count), "band": band}
        | {"r_min": band, "r_max": band, "energy_share": 1 / count, "correct": correct.ravel(), "mse": mse.ravel()}
        | {"margin_drop": (5 * fragility * loss_rates + rng.normal(0, 0.3, mse.shape)).ravel()},
        seed,
    )
    drops = CLEAN_ACCURACY * np.array(loss_rates) - (1 - CLEAN_ACCURACY) * gain_rate
    importance, ratio = BandImportance().summarize(rows), RobustRatio().summarize(rows)
    yield "clean accuracy", CLEAN_ACCURACY, interval(stats.rate(clean[:, 0]).metric())
    for index, (row, ratio_row) in enumerate(zip(importance.tables["bands"], ratio.tables["bands"], strict=True)):
        yield "band accuracy", CLEAN_ACCURACY - drops[index], interval(row, "accuracy")
        yield "drop", drops[index], interval(row, "drop")
        yield "margin drop", 5 * loss_rates[index], interval(row, "margin_drop")
        yield "ratio", drops[index] / MSE[index], interval(ratio_row, "ratio")
    weights = np.maximum(drops, 0) / np.maximum(drops, 0).sum()
    yield "centroid", weights @ np.linspace(0, 1, count), interval(importance.metrics["centroid"])
    yield "high share", weights[3:].sum(), interval(importance.metrics["high_share"])
    high_to_low = (drops[3:].sum() / MSE[3:].sum()) / (drops[:3].sum() / MSE[:3].sum())
    yield "high to low", high_to_low, interval(ratio.metrics["high_to_low"])
    yield "largest drop", drops.max(), interval(importance.metrics["max_drop"])
    yield "peak ratio", (drops / MSE).max(), interval(ratio.metrics["peak_ratio"])


def two_models(rng, seed, images, loss_rates, shared):
    """Paired differences. The second model loses more, in the opposite order. `shared` is how alike their luck is."""
    fragility, count = rng.uniform(0, 2, (images, 1)), len(MSE)
    common = rng.random((images, count + 1))
    mse = MSE * (0.5 + fragility / 2) * rng.gamma(3, 1 / 3, (images, 1))
    band = np.tile(np.arange(1, count + 1), images)
    found, truths = [], []
    for rates, accuracy in ((np.array(loss_rates), CLEAN_ACCURACY), (1.2 * np.array(loss_rates)[::-1], 0.88)):
        luck = np.where(rng.random(common.shape) < shared, common, rng.random(common.shape))
        clean = luck[:, :1] < accuracy
        rows = as_rows(
            {"id": np.repeat(np.arange(images), count), "clean_correct": np.repeat(clean, count), "band": band}
            | {"r_min": band, "r_max": band, "energy_share": 1 / count, "mse": mse.ravel(), "margin_drop": 1.0}
            | {"correct": (clean & (luck[:, 1:] >= fragility * rates)).ravel()},
            seed,
        )
        metrics = BandImportance().summarize(rows).metrics | RobustRatio().summarize(rows).metrics
        found.append(metrics | {"accuracy": stats.rate(clean[:, 0]).metric()})
        drops = accuracy * rates
        truths.append(
            {"accuracy": accuracy, "max_drop": drops.max(), "centroid": drops @ np.linspace(0, 1, count) / drops.sum()}
            | {"high_to_low": (drops[3:].sum() / MSE[3:].sum()) / (drops[:3].sum() / MSE[:3].sum())}
        )
    for name, label in PAIRED.items():
        if gap := stats.paired_difference(found[1][name], found[0][name]):
            yield label, truths[1][name] - truths[0][name], interval(gap)


def paths(rng, seed, pairs):
    """Skewed fractions, with about the means and spreads of ResNet-18's."""
    shapes = {"within_class": (2, 13), "between_class": (5.5, 24)}
    parts = []
    for kind, shape in shapes.items():
        high = rng.beta(*shape, pairs)
        for mirrored in (False, True):
            for frequency, share in ((0.0, 1 - high), (0.5, high)):
                columns = {"id": np.arange(pairs), "kind": kind, "points": 2, "mirrored": mirrored}
                parts.append(as_rows(columns | {"frequency": frequency, "share": share}, seed))
    metrics = InterpolationSpectrum().summarize(pd.concat(parts, ignore_index=True)).metrics
    truth = {kind: a / (a + b) for kind, (a, b) in shapes.items()}
    for kind in shapes:
        yield "path fraction", truth[kind], interval(metrics[f"{kind}_mirrored"])
    yield "separation", truth["between_class"] - truth["within_class"], interval(metrics["separation_mirrored"])


def waves(rng, seed, images, error_rate, fragile_share):
    """Only some images are fragile, and directions differ within each range."""

    def chance(u, v):
        return error_rate * (1.4 - fourier.radius(u, v, SHAPE) / 12) * np.where(u % 2, 1.2, 0.8)

    schedule = random_schedule(SHAPE, None, 12, rng)
    u, v = schedule.directions(range(images), range(12)).transpose(2, 1, 0).reshape(2, -1)
    image = np.repeat(np.arange(images), 12)
    fragile = rng.random(images) < fragile_share
    wrong = fragile[image] & (rng.random(len(u)) < chance(u, v) / fragile_share)
    columns = {"id": image, "u": u, "v": v, "correct": ~wrong}
    section = FourierSensitivity().summarize(as_rows(columns, seed))
    metrics = section.metrics
    every_u, every_v = fourier.directions(SHAPE).T
    for index, name in enumerate(("low", "mid", "high")):
        truth = chance(every_u, every_v)[range_of(every_u, every_v, SHAPE) == index].mean()
        yield "Fourier error", truth, interval(metrics[f"error_{name}"])


SCENARIOS = {
    "bands, many flips": partial(bands, images=199, loss_rates=[0.3, 0.2, 0.15, 0.1, 0.08, 0.05], gain_rate=0.1),
    "bands, few flips": partial(bands, images=199, loss_rates=[0.1, 0.03, 0.015, 0.01, 0.005, 0.002], gain_rate=0.01),
    "bands, 29 images": partial(bands, images=29, loss_rates=[0.5, 0.4, 0.3, 0.2, 0.1, 0.05], gain_rate=0.1),
    "two models, unlike": partial(two_models, images=199, loss_rates=[0.3, 0.2, 0.15, 0.1, 0.15, 0.2], shared=0.6),
    "two models, alike": partial(two_models, images=199, loss_rates=[0.08, 0.05, 0.02, 0.02, 0.05, 0.08], shared=0.98),
    "paths, 60 pairs": partial(paths, pairs=60),
    "paths, 7 pairs": partial(paths, pairs=7),
    "waves, many flips": partial(waves, images=101, error_rate=0.35, fragile_share=0.6),
    "waves, few flips": partial(waves, images=101, error_rate=0.015, fragile_share=0.04),
}


def coverage(scenario, repeats):
    """For each kind of interval, whether it held the truth, each time that it was defined."""
    rng, held = np.random.default_rng(0), defaultdict(list)
    for seed in range(repeats):
        for name, truth, (low, high) in SCENARIOS[scenario](rng, seed):
            if low is not None:
                held[name].append(low <= truth <= high)
    return held


if __name__ == "__main__":
    for scenario in SCENARIOS:
        for name, held in coverage(scenario, int(sys.argv[1]) if sys.argv[1:] else 1000).items():
            print(f"{scenario:20}{name:16}{np.mean(held):7.1%} of {len(held):,}", flush=True)
