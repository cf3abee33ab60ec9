"""Check the plugins against values from an independent NumPy implementation. docs/validation.md has the method.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/plugin_reference.py [--out DIR]

Exits with status 1 if a value is off. It takes about 19,000 passes of ResNet-18.
"""

import argparse
import math
import sys
from pathlib import Path

import datasets
from inputs import data_folder
from reference import MODEL, count_failures

import freqaudit
from freqaudit.base.allocator import tune_process

LOW_PASS = {0.1: 0.067, 0.2: 0.315, 0.3: 0.534, 0.4: 0.781, 0.5: 0.862}
HIGH_PASS = {0.1: 0.005, 0.3: 0.015, 0.5: 0.069}
LOW_FREQUENCY_BIAS = 0.512
ONE_IMAGE = 1 / 406 + 0.0005  # Of those that are right when clean, and the reference's rounding.
NOISE_FREE_ACCURACY = 0.73
IN_NOISE = [0.91, 0.84, 0.62, 0.29, 0.21, 0.19, 0.39]


def filter_checks(results):
    def uncorrected(score):
        """The reference leaves the chance level in."""
        chance = 1 / results.model.classes / results.baseline.accuracy.value
        return score * (1 - chance) + chance

    probe = results.probes["filter-curves"]
    curves = {row["cutoff"]: row for row in probe.tables["curves"]}
    for column, expected in (("low_pass", LOW_PASS), ("high_pass", HIGH_PASS)):
        for cutoff, value in expected.items():
            yield f"{column} at {cutoff}", uncorrected(curves[cutoff][column]), value, ONE_IMAGE
    yield "low_frequency_bias", uncorrected(probe.metrics["low_frequency_bias"].value), LOW_FREQUENCY_BIAS, ONE_IMAGE


def noise_checks(results):
    probe = results.probes["critical-band"]
    yield "noise-free accuracy", probe.metrics["noise_free_accuracy"].value, NOISE_FREE_ACCURACY, 0.0101
    for row, value in zip(probe.tables["octaves"], IN_NOISE, strict=True):
        standard_error = math.sqrt(value * (1 - value) / (200 * NOISE_FREE_ACCURACY))  # The noise is another draw.
        yield f"in noise at {row['label']} cycles", row["relative_accuracy"], value, 3 * standard_error


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, help="keep the audits in this folder")
    out = parser.parse_args().out
    tune_process()
    photos = data_folder() / "photos"
    every = freqaudit.audit(MODEL, photos, probes=["filter-curves", "gradient-spectrum"], out=out and out / "all")
    first = datasets.load_dataset(str(photos), split="validation").select(range(200))
    noisy = freqaudit.audit(MODEL, first, probes=["critical-band"], out=out and out / "first-200")
    failures = count_failures([*filter_checks(every.results), *noise_checks(noisy.results)])
    for report in (every, noisy):
        print(*(probe.finding for probe in report.results.probes.values()), sep="\n")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
