"""How often `compare --fail-if-worse` fails a model that is just as good, and one that is worse, in simulation.

Also how often a verdict names a winner among models that are all equally good.

Usage: python benchmarks/gate.py [REPEATS]
"""

import sys
from math import comb

import numpy as np
import pandas as pd

import freqaudit
from freqaudit import Report, stats
from freqaudit.probes import ImageQuality
from freqaudit.probes.image_quality.summary import KINDS
from freqaudit.testing import WaveDetector, audit_pixels, image_dataset

LEVELS = pd.DataFrame([(kind, float(level)) for kind in KINDS for level in getattr(ImageQuality(), kind)])


def simulated_report(like, name, ease, rng, clean=0.85, under_jpeg=0.7, own_luck=0.3):
    """With the rows of `image-quality`. An image is right by its `ease`, which models share, or else by luck."""
    luck = rng.random((len(ease), 1 + len(LEVELS)))
    right = np.where(rng.random(luck.shape) < own_luck, luck, ease[:, None])
    right = right < [clean, *np.where(LEVELS[0] == "jpeg", under_jpeg, 0.55)]
    image, level = np.indices(right[:, 1:].shape).reshape(2, -1)
    rows = pd.DataFrame({"id": image, "label": 0, "class_name": "only", "clean_correct": right[image, 0]})
    rows = rows.assign(
        kind=LEVELS[0].to_numpy()[level], level=LEVELS[1].to_numpy()[level], correct=right[:, 1:].ravel()
    )
    rows.attrs = {"labelled": True, "shape": (32, 32), "seed": 0, "classes": 10}
    probe = like.probes["image-quality"].model_copy(update=dict(ImageQuality().summarize(rows)))
    changes = {"model": like.model.model_copy(update={"id": name}), "probes": {"image-quality": probe}}
    changes["baseline"] = like.baseline.model_copy(update={"accuracy": stats.rate(right[:, 0]).metric()})
    return Report(like.model_copy(update=changes), {"image-quality": rows})


def share_failed(like, images, repeats, *, worse_by=0, own_luck=0.3, measures=()):
    rng, failed = np.random.default_rng(0), 0
    for _ in range(repeats):
        ease = rng.random(images)
        old = simulated_report(like, "old", ease, rng, own_luck=own_luck)
        new = simulated_report(like, "new", ease, rng, under_jpeg=0.7 - worse_by, own_luck=own_luck)
        failed += bool(freqaudit.compare([old, new]).regressions(measures))
    return failed / repeats


def share_with_a_false_winner(models, repeats, images=1000, measures=9):
    """With the verdict's own test and level. Only large leads are tried, which saves most of the draws."""
    rng, winners = np.random.default_rng(0), 0
    level = stats.simultaneous(measures * comb(models, 2))
    for _ in range(repeats):
        is_easy = rng.random((images, 1)) < 0.7
        right = is_easy ^ (rng.random((measures, images, models)) < 0.15)
        winners += any(_has_a_winner(outcomes, level) for outcomes in right)
    return winners / repeats


def _has_a_winner(right, level):
    """`right` is by image and model."""
    best = right.mean(axis=0).argmax()
    leads = right[:, [best]].astype(float) - right
    standard_errors = leads.std(axis=0) / len(right) ** 0.5
    for other in np.flatnonzero(leads.mean(axis=0) > 2.5 * standard_errors):  # A smaller lead is never clear.
        rates = stats.rate(right[:, [best, other]])
        if stats.paired_difference(rates.metric(0), rates.metric(1), level).above(0):
            return True
    return False


if __name__ == "__main__":
    repeats = int(sys.argv[1]) if sys.argv[1:] else 1000
    blank = image_dataset(np.zeros((1, 32, 32, 3)), [0])
    like = audit_pixels(WaveDetector(1, 1, 1), blank, probes=["image-quality"]).results
    cases = {
        "equal, 200 images": {"images": 200},
        "equal, 200 images, 26 measures": {"images": 200, "measures": ["*.*"]},
        "equal, 200 images, unrelated mistakes": {"images": 200, "own_luck": 1},
        "equal, 1,000 images": {"images": 1000},
        "5 points worse under JPEG, 1,000 images": {"images": 1000, "worse_by": 0.05},
    }
    for name, case in cases.items():
        print(f"{name:45}{share_failed(like, repeats=repeats, **case):7.1%}", flush=True)
    for models in (2, 8, 13, 24):
        name = f"a false winner among {models} models"
        print(f"{name:45}{share_with_a_false_winner(models, repeats):7.1%}", flush=True)
