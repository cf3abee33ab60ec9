"""Check freqaudit against values from an independent NumPy implementation. docs/validation.md has the method.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/reference.py [--out DIR] [--processes N]

Exits with status 1 if a value is off. It takes about 25,000 passes of ResNet-18.
"""

import argparse
import sys
from pathlib import Path

from inputs import data_folder
from torch import nn

import freqaudit

MODEL = "timm/resnet18.a1_in1k"

PHOTO_ACCURACY = 0.9002
PHOTO_EDGES = [8, 18, 29, 41, 54, 69, 85, 103, 126, 224]
PHOTO_DROPS = [0.2129, 0.1752, 0.1220, 0.1020, 0.0776, 0.0909, 0.0643, 0.0399, 0.0200, 0.0067]
PHOTO_MSE = [37.68, 6.432, 2.971, 1.814, 1.255, 0.9520, 0.6718, 0.4746, 0.3233, 0.1942]
PHOTO_QUALITY = [0.8670, 0.7916, 0.4590, 0.8514, 0.7805, 0.4412, 0.8914, 0.7672, 0.4967, 0.896, 0.856, 0.765]
PHOTO_SAMPLED = {  # Value and standard error.
    ("interpolation-spectrum", "within_class"): (0.208, 0.016),
    ("interpolation-spectrum", "between_class"): (0.368, 0.005),
    ("interpolation-spectrum", "within_class_mirrored"): (0.136, 0.011),
    ("interpolation-spectrum", "between_class_mirrored"): (0.185, 0.009),
    ("fourier-sensitivity", "error_low"): (0.509, 0.019),
    ("fourier-sensitivity", "error_mid"): (0.489, 0.018),
    ("fourier-sensitivity", "error_high"): (0.387, 0.018),
}
CIFAR_EDGES = [3, 6, 9, 14, 32]
CIFAR_MSE = [30.50, 7.321, 3.226, 2.349, 0.8535]


def band_checks(name, results, edges, mse):
    """Each check is a name, our value, the reference and the largest difference allowed."""
    bands, ratios = (results.probes[probe].tables["bands"] for probe in ("band-importance", "robust-ratio"))
    for row, edge in zip(bands, edges, strict=True):
        yield f"{name} band {row['band']} last radius", row["r_max"], edge, 0
    for row, expected in zip(ratios, mse, strict=True):
        yield f"{name} band {row['band']} MSE × 1000", 1000 * row["mse"], expected, 0.001 * expected


def photo_checks(results):
    images = results.dataset.images
    yield "photos correct when clean", round(results.baseline.accuracy.value * images), round(PHOTO_ACCURACY * 451), 0
    yield from band_checks("photos", results, PHOTO_EDGES, PHOTO_MSE)
    for row, drop in zip(results.probes["band-importance"].tables["bands"], PHOTO_DROPS, strict=True):
        yield f"photos band {row['band']} drop, in images", round(row["drop"] * images), round(drop * 451), 1
    for row, accuracy in zip(results.probes["image-quality"].tables["levels"], PHOTO_QUALITY, strict=True):
        allowed = 14 if row["kind"] == "noise" else 1  # Noise rests on a random draw: 3 points.
        yield f"photos right with {row['label']}", round(row["accuracy"] * images), round(accuracy * 451), allowed
    for (probe, metric), (expected, standard_error) in PHOTO_SAMPLED.items():
        yield f"photos {metric}", results.probes[probe].metrics[metric].value, expected, 3 * standard_error


def count_failures(checks):
    failures = 0
    print(f"{'':40}{'ours':>10}{'reference':>11}{'allowed':>10}")
    for name, ours, expected, allowed in checks:
        holds = abs(ours - expected) <= allowed
        failures += not holds
        print(f"{name:40}{ours:10.5g}{expected:11.5g}{allowed:10.2g}  {'ok' if holds else 'OFF'}")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="keep the audit of the photos in this folder")
    parser.add_argument("--processes", type=int)
    options = parser.parse_args()
    data = data_folder()

    photos = freqaudit.audit(MODEL, data / "photos", out=options.out, processes=options.processes).results
    # Radii and MSE do not depend on the model, so a light one will do.
    size = freqaudit.Preprocessing(32, mean=(0.5,) * 3, std=(0.5,) * 3)
    cifar = freqaudit.audit(
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        data / "cifar10-lossless",
        preprocessing=size,
        no_labels=True,
        probes=["band-importance", "robust-ratio"],
    ).results

    failures = count_failures([*photo_checks(photos), *band_checks("CIFAR", cifar, CIFAR_EDGES, CIFAR_MSE)])
    print(f"{failures} values off; {photos.run.forward_passes:,} passes in {photos.run.seconds:.0f} s")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
