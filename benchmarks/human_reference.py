"""Check shape-bias and human-filters against published values and an independent run. See docs/validation.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/human_reference.py [STIMULI]

STIMULI is a copy of rgeirhos/texture-vs-shape; without it the images are downloaded. Exits with status 1 if a value is
off. It takes about 23,000 passes, most of them of MobileNet.
"""

import sys

from freqaudit_human_reference import ShapeBias
from freqaudit_human_reference.categories import CATEGORIES, INDICES
from inputs import data_folder
from reference import count_failures

import freqaudit
from freqaudit.base.allocator import tune_process

MOBILENET = "timm/mobilenetv3_small_100.lamb_in1k"
SHAPE_BIASES = {
    "timm/resnet18.a1_in1k": 0.1917,
    "timm/resnet50.a1_in1k": 0.2099,
    "timm/resnet50.tv_in1k": 0.2146,
    MOBILENET: 0.2941,
}
ACCURACIES = {
    "low_pass": [0.885, 0.813, 0.538, 0.291, 0.162, 0.086],
    "high_pass": [0.885, 0.540, 0.379, 0.304, 0.215, 0.125],
}


def checks(stimuli):
    for model, expected in SHAPE_BIASES.items():
        result = freqaudit.audit(model, probes=[ShapeBias(stimuli=stimuli)]).results.probes["shape-bias"]
        print(result.finding)
        yield f"{model.removeprefix('timm/')} shape bias", result.metrics["shape_bias"].value, expected, 0.005
    label_map = dict(zip(CATEGORIES, INDICES, strict=True))
    report = freqaudit.audit(
        MOBILENET, data_folder() / "grey16", limit="all", label_map=label_map, probes="human-filters"
    )
    print(report.results.probes["human-filters"].finding)
    for name, values in ACCURACIES.items():
        for row, expected in zip(report.results.probes["human-filters"].tables[name], values, strict=False):
            yield f"{name} {row['label']}", row["accuracy"], expected, 0.005


if __name__ == "__main__":
    tune_process()
    sys.exit(1 if count_failures(list(checks(next(iter(sys.argv[1:]), None)))) else 0)
