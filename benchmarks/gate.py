"""How often `compare --fail-if-worse` fails a model that is just as good, and one that is worse, in simulation.

Usage: python benchmarks/gate.py [REPEATS]
"""

import sys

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


if __name__ == "__main__":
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
        print(
            f"{name:45}{share_failed(like, repeats=int(sys.argv[1]) if sys.argv[1:] else 1000, **case):7.1%}",
            flush=True,
        )
