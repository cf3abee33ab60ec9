"""Writes model_cards/planted-stripes: the section of one of the networks that `shortcuts.py` tests, for the README.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/planted_example.py FOLDER_OF_NETWORKS
"""

import sys
from pathlib import Path

from planted import MEAN, STD, Case

import freqaudit
from freqaudit.report.markdown import render_body
from freqaudit.report.report import figure_files
from freqaudit.testing import image_dataset

OUT = Path(__file__).parents[1] / "model_cards" / "planted-stripes"

case = Case(64, "stripes on the grid", 1, 1012)
pixels, labels = case.images("test")
images = image_dataset(pixels / 255, [case.classes[label] for label in labels])
preprocessing = freqaudit.Preprocessing(case.side, (MEAN,) * 3, (STD,) * 3)
network = case.trained(Path(sys.argv[1]))
results = freqaudit.audit(network, images, preprocessing=preprocessing, class_names=case.classes).results
results = results.model_copy(update={"model": results.model.model_copy(update={"id": "a network that cheats"})})
files = {"section.md": render_body(results).encode()}
for name, probe in results.probes.items():
    files |= figure_files(name, probe)
(OUT / "figures").mkdir(parents=True, exist_ok=True)
for name, content in files.items():
    (OUT / name).write_bytes(content)
