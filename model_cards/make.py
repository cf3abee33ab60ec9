"""Audits the gallery's models, and writes their folders and this folder's README.

Usage: FREQAUDIT_DATA=FOLDER python model_cards/make.py

The audits go to freqaudit-runs/gallery, and resume there. What holds dataset images stays there.
"""

import os
from pathlib import Path

import numpy as np

import freqaudit
from freqaudit import stats
from freqaudit.base.allocator import tune_process
from freqaudit.comparison.folder import comparison_files
from freqaudit.probes.band_importance.summary import Bands
from freqaudit.report.layout import EXAMPLES, PAGE, RESULTS
from freqaudit.report.report import probe_files, summary_files

HERE = Path(__file__).parent
IMAGES = 200
SETTINGS = {"interpolation-spectrum": {"pairs": 20}}  # The default would take far longer.
R18, R50, TV, MOBILE, VIT = MODELS = (
    "timm/resnet18.a1_in1k",
    "timm/resnet50.a1_in1k",
    "timm/resnet50.tv_in1k",
    "timm/mobilenetv3_small_100.lamb_in1k",
    "google/vit-base-patch16-224",
)
QUESTIONS = {
    "Depth": ([(R50, R18)], "The two share a recipe and resize alike."),
    "Training recipe": (
        [(R50, TV)],
        "The two share an architecture. They also resize differently: a1 is bicubic and keeps 95% of the shorter "
        "side, and tv is bilinear and keeps 87.5%. So a difference can't be put down to the recipe alone.",
    ),
    "Architecture": (
        [(VIT, R50), (MOBILE, R50)],
        "These also differ in size, recipe and resizing, and the ViT was first trained on ImageNet-21k. So a "
        "difference is between these checkpoints, and need not hold for their families.",
    ),
}
THIRDS = np.eye(3)[[0, 0, 0, 1, 1, 1, 1, 2, 2, 2]]

INDEX = """\
# Model cards

Real audits of five models, on the same {images} [reference photos](../docs/development.md#real-data), with 20 paths of
each kind. Each link is a section as `freqaudit run` writes it. [The comparison](comparison.md) has every
table and curve, also as [CSV](comparison.csv).

{links}

## Which is better at what

{verdict}

![The accuracy that each model has left under JPEG, shrinking, blur and noise](figures/image-quality_levels.png)

The photos have too few images of any class for `shortcuts`.
[This section](planted-stripes/section.md) shows what it finds.

## What the intervals support

Differences are paired image by image, and those of percentages are in points. Each interval is 95% alone, so one
in twenty may leave out zero by chance. They reflect the choice of images. Each model is one training run.

{answers}
### The mid-frequency peak

Abello et al. found that the accuracy lost for each unit of distortion peaks in the middle bands. A peak needs a rise
from the lowest three bands to the middle four, and then a fall to the highest three. Each group's ratio is its total
drop over its total mean squared error.

| Model | Highest band, and those that could be | Rise | Fall | The intervals show |
|:--|:--|--:|--:|:--|
{peaks}

So on this sample, the intervals show that peak for {peaked} of the five models.

![The drop per unit of distortion for each model](figures/robust-ratio_ratios.png)

## To make it again

```sh
FREQAUDIT_DATA=FOLDER python model_cards/make.py
```

It writes this page too. The photos are part of the development set of the NIPS 2017 adversarial competition (Kurakin
et al.), labelled by its organisers and licensed CC BY 2.0 by their photographers. None of them is stored here.
"""


def short(model):
    return model.rpartition("/")[2]


def with_interval(metric, unit="number"):
    return f"{metric.value_text(unit)} ({metric.interval_text(unit)})"


def answer(comparison, model, other):
    clear, unclear = [], []
    for measure in (row for row in comparison.headlines() if row.metric.value is not None):
        gap = comparison.difference(short(model), short(other), measure.probe, measure.name)
        shown = with_interval(gap.metric, "points" if measure.unit == "percent" else measure.unit)
        label = measure.label.removesuffix(" (points)")
        if gap.is_clear:
            clear.append(f"- {label}: **{'higher' if gap.metric.value > 0 else 'lower'}**, {shown}.")
        else:
            unclear.append(label[0].lower() + label[1:].partition(", from 0")[0])
    rest = [f"- Not told apart: {'; '.join(unclear)}."] if unclear else []
    return "\n".join([f"{short(model)}, against {short(other)}:", "", *clear, *rest, ""])


def peak_row(name, report):
    bands = Bands(report.rows["robust-ratio"])
    values = np.stack([bands.lost @ THIRDS, bands["mse"] @ THIRDS], axis=1)
    extremes = [np.stack([sign * flip, values[:, 1].mean(axis=0)]) for flip in np.eye(3) for sign in (1, -1)]

    def rise_and_fall(means):
        ratios = means[:, 0] / means[:, 1]
        return ratios[:, [1]] - ratios[:, [0, 2]]

    estimate = stats.bootstrap(values, rise_and_fall, seed=0, extremes=extremes)
    rise, fall = estimate.metric(0), estimate.metric(1)
    if not rise.above(0):
        verdict = "no clear rise"
    elif fall.above(0):
        verdict = "a peak"
    else:
        verdict = "a rise that goes on: no peak" if fall.below(0) else "a rise, but no clear fall"
    highest = with_interval(report.results.probes["robust-ratio"].metrics["peak_band"], "integer")
    return f"| {name} | {highest} | {with_interval(rise)} | {with_interval(fall)} | {verdict} |"


def index(comparison):
    answers = [
        "\n".join([f"### {question}", "", context, "", *(answer(comparison, *pair) for pair in pairs)])
        for question, (pairs, context) in QUESTIONS.items()
    ]
    peaks = [peak_row(name, report) for name, report in comparison.reports.items()]
    return INDEX.format(
        images=IMAGES,
        verdict="\n".join(f"- {line}" for line in comparison.verdict.splitlines()),
        links="\n".join(f"- [{model}]({short(model)}/section.md)" for model in MODELS),
        answers="\n".join(answers),
        peaks="\n".join(peaks),
        peaked=sum(row.endswith("| a peak |") for row in peaks) or "none",
    )


def publish(comparison):
    files = comparison_files(comparison) | {"README.md": index(comparison).encode()}
    for name, report in comparison.reports.items():
        own = summary_files(report) | {RESULTS: report.results.model_dump_json().encode()}  # At half the size.
        for probe, rows in report.rows.items():
            own |= probe_files(probe, report.results.probes[probe], rows)
        files |= {f"{name}/{file}": content for file, content in own.items()}
    for name, content in files.items():
        if Path(name).name not in (PAGE, EXAMPLES):
            (HERE / name).parent.mkdir(parents=True, exist_ok=True)
            (HERE / name).write_bytes(content)


if __name__ == "__main__":
    tune_process()
    photos = Path(os.environ["FREQAUDIT_DATA"], "photos")
    publish(freqaudit.audit(MODELS, photos, limit=IMAGES, settings=SETTINGS, out="freqaudit-runs/gallery"))
