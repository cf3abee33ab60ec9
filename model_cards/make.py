"""Audits the gallery's models, and writes their folders and this folder's README.

Usage: FREQAUDIT_DATA=FOLDER python model_cards/make.py [STIMULI]

STIMULI is a copy of rgeirhos/texture-vs-shape; without it, shape-bias downloads its images. The audits go to
freqaudit-runs/gallery, and resume there. What holds dataset images stays there.
"""

import io
import os
import sys
from pathlib import Path

from gallery_index import BACKBONE, CLASSIFIERS, index_files, short
from PIL import Image
from PIL.PngImagePlugin import PngInfo

import freqaudit
from freqaudit.base.allocator import tune_process
from freqaudit.cards.published import published_results
from freqaudit.comparison.folder import CSV, comparison_files
from freqaudit.comparison.reference import with_reference
from freqaudit.registry.selection import probe_classes
from freqaudit.report.layout import RESULTS, SECTION
from freqaudit.report.report import Report, figure_files, probe_files

HERE, RUNS = Path(__file__).parent, Path("freqaudit-runs/gallery")
SETTINGS = {
    "image-quality": {"jpeg": [30], "shrink": [2], "blur": [1], "noise": [10]},
    "band-importance": {"edges": [8, 18, 29, 41, 54, 69, 85, 103, 126]},  # ResNet-18's own, so that all get the same.
    "fourier-sensitivity": {"directions": 3},
    "interpolation-spectrum": {"pairs": 10},
}
WHOLE_RUNS = ("resnet18.a1_in1k", "resnet50.a1_in1k")  # The first is the second's reference.


def audit_all(photos, stimuli):
    """By short name: the default audits, and those beside people."""
    audits, people = {}, {}
    for model in CLASSIFIERS:
        name = short(model)
        audits[name] = freqaudit.audit(model, photos, settings=SETTINGS, out=RUNS / name)
        own = {"probes": ["shape-bias", "human-filters"], "settings": {"shape-bias": {"stimuli": stimuli}}}
        people[name] = freqaudit.audit(model, photos, out=RUNS / f"{name}-people", **own)
    # A head would take half of the photos out of the sample.
    backbone = freqaudit.audit(BACKBONE, photos, no_labels=True, settings=SETTINGS, out=RUNS / short(BACKBONE))
    return audits, people, backbone


def section_files(report, folder):
    files = {SECTION: report.section.encode(), RESULTS: published_results(report.results)}
    for probe, record in report.results.probes.items():
        files |= figure_files(probe, record)
        if folder in WHOLE_RUNS:
            files |= probe_files(probe, record, report.rows[probe])
    if folder in WHOLE_RUNS:
        files[RESULTS] = report.results.model_dump_json().encode()
    return {f"{folder}/{name}": content for name, content in files.items()}


def smaller(png):
    """A figure has few colours."""
    image, about = Image.open(io.BytesIO(png)), PngInfo()
    about.add_text("Software", image.info["Software"])
    image.convert("RGB").quantize(dither=Image.Dither.NONE).save(
        file := io.BytesIO(), "PNG", pnginfo=about, optimize=True
    )
    return file.getvalue()


def publish(audits, people, backbone):
    comparison, reference, larger = freqaudit.compare(list(audits.values())), *(audits[name] for name in WHOLE_RUNS)
    files = index_files(comparison, freqaudit.compare(list(people.values())), backbone)
    files[CSV] = comparison.to_frame().round(4).to_csv(index=False).encode()
    for name, report in (audits | {short(BACKBONE): backbone}).items():
        files |= section_files(report, name)
    for name, report in people.items():
        files |= section_files(report, f"{name}/people")
    beside, _ = with_reference(larger, reference, probe_classes())
    files[f"{WHOLE_RUNS[1]}/beside.md"] = Report(beside, {}).section.encode()
    pair = comparison_files(freqaudit.compare([reference, larger]), only_markdown=True)
    for name, content in (files | {f"two-resnets/{name}": own for name, own in pair.items()}).items():
        (HERE / name).parent.mkdir(parents=True, exist_ok=True)
        (HERE / name).write_bytes(smaller(content) if name.endswith(".png") else content)


if __name__ == "__main__":
    tune_process()
    publish(*audit_all(Path(os.environ["FREQAUDIT_DATA"], "photos"), next(iter(sys.argv[1:]), None)))
