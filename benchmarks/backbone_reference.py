"""Check DINOv2's shifts and few-shot accuracy against an independent implementation. See docs/validation.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/backbone_reference.py

Exits with status 1 if a value is off. It takes about 2,000 passes.
"""

import math
import sys

import datasets
from inputs import data_folder
from reference import count_failures

import freqaudit
from freqaudit.base.allocator import tune_process

MODEL = "facebook/dinov2-small"
EDGES = [8, 18, 29, 41, 54, 69, 85, 103, 126]
SHIFTS = {"1–8": 0.2238, "9–18": 0.1910, "30–41": 0.1166, "55–69": 0.0830, "86–103": 0.0557, "127–224": 0.0135}
ACCURACY, IMAGES = 0.93, 200


def checks():
    photos = datasets.load_dataset(str(data_folder() / "photos"), split="validation").select(range(64))
    settings = {"band-importance": {"edges": EDGES}}
    report = freqaudit.audit(MODEL, photos, no_labels=True, probes=["band-importance"], settings=settings)
    for row in report.results.probes["band-importance"].tables["bands"]:
        if expected := SHIFTS.get(row["radii"]):
            yield f"shift without {row['radii']}", row["shift"], expected, 0.01 * expected
    report = freqaudit.audit(MODEL, data_folder() / "cifar10-lossless", limit=IMAGES, probes=["band-importance"])
    # The reference drew other images, for the head and for the sample.
    allowed = 2 * math.sqrt(2 * ACCURACY * (1 - ACCURACY) / IMAGES)
    yield "10-shot accuracy on CIFAR-10", report.results.baseline.accuracy.value, ACCURACY, allowed


if __name__ == "__main__":
    tune_process()
    sys.exit(1 if count_failures(list(checks())) else 0)
