"""The sampled heat map against the exhaustive one, in accuracy and in time. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/heat_map.py FOLDER

FOLDER keeps the networks and the exhaustive audits, of 1,450,000 passes. The estimator was tuned on MobileNet and on
two other small networks than these.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import baselines
import datasets
import numpy as np
import pandas as pd
from inputs import data_folder
from planted import MEAN, STD, Case

import freqaudit
from freqaudit.probes import FourierSensitivity
from freqaudit.testing import image_dataset

NAME, MOBILENET = FourierSensitivity.name, "timm/mobilenetv3_small_100.lamb_in1k"
IMAGES, DIRECTIONS, SEEDS = 320, 16, 8


def cases(folder):
    photos = datasets.load_dataset(str(data_folder() / "photos"), split="validation")
    yield "mobilenet", MOBILENET, photos, {}, 31
    for name, case in {
        "32-pixel": Case(32, None, 1, 1052),
        "striped": Case(64, "stripes on the grid", 1, 1036),
    }.items():
        pixels, labels = case.images("test")
        preprocessing = freqaudit.Preprocessing(case.side, (MEAN,) * 3, (STD,) * 3)
        images = image_dataset(pixels / 255, [case.classes[label] for label in labels])
        yield name, case.trained(folder), images, {"preprocessing": preprocessing, "class_names": case.classes}, None


def accuracy(folder, model, images, options, window):
    """One design is a lottery, so the same images are audited with several seeds."""
    if not (stored := folder / "rows" / f"{NAME}.parquet").exists():
        every = FourierSensitivity(window=window, directions="all")
        freqaudit.audit(model, images, limit=IMAGES, probes=[every], out=folder, **options)
    errors = 1.0 - pd.read_parquet(stored).pivot(index="id", columns=["u", "v"], values="correct").astype(float)
    exhaustive, found = errors.mean(), []
    probes = [FourierSensitivity(window=window, directions=DIRECTIONS)]
    for seed in range(SEEDS):
        sampled = freqaudit.audit(
            model, images.select(errors.index), probes=probes, seed=seed, progress=False, **options
        )
        ours = pd.DataFrame(sampled.results.probes[NAME].tables["map"]).set_index(["u", "v"]).loc[exhaustive.index]
        distance = np.sqrt(np.mean((ours["error"] - exhaustive) ** 2))
        rows = sampled.rows[NAME]
        theirs = errors.to_numpy()[rows["id"], errors.columns.get_indexer(pd.MultiIndex.from_frame(rows[["u", "v"]]))]
        inside = exhaustive.between(ours["error_low"], ours["error_high"]).mean()
        found.append([distance, inside, np.mean(theirs == rows["correct"]) / 2])
    distances, covered, from_signs = np.array(found).T
    # The squared error of every direction on n of these images. Like ours, such a run draws its own signs.
    counts = np.arange(1, len(errors) + 1)
    between = (errors.var().mean() - from_signs.mean()) / counts * (1 - counts / len(errors))
    expected = np.sqrt(between + from_signs.mean() * (1 / counts + 1 / len(errors)))
    mirrored = exhaustive.reindex([(u, -v) for u, v in exhaustive.index]).to_numpy()
    return {
        "RMS": distances.mean(),
        "worst seed": distances.max(),
        "cells covered": covered.mean(),
        "map's SD": exhaustive.std(),
        "RMS from its mirror": np.sqrt(np.nanmean((exhaustive.to_numpy() - mirrored) ** 2)),
        "passes": len(sampled.rows[NAME]),
        "by every direction": counts[expected <= max(distances.mean(), expected[-1])][0] * errors.shape[1],
    }


def times_sooner(passes):
    """The whole command, against the published loop's measured speed on the passes that it would need."""
    photos = str(data_folder() / "photos")
    baselines.build("published", MOBILENET, photos, "validation", "cpu")
    theirs = passes / baselines.burst(10)
    command = [sys.executable, "-m", "freqaudit", "run", MOBILENET, "--dataset", photos, "--limit", str(IMAGES)]
    command += ["--probe", NAME, "--set", f"{NAME}.window=31", "--set", f"{NAME}.directions={DIRECTIONS}"]
    with TemporaryDirectory() as out:
        started = time.perf_counter()
        subprocess.run([*command, "--out", out], check=True, capture_output=True)
        ours = time.perf_counter() - started
    print(
        f"MobileNet: the command takes {ours:.1f} s, and the published loop {theirs:.0f} s: {theirs / ours:.0f} times."
    )


if __name__ == "__main__":
    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({name: accuracy(folder / name, *case) for name, *case in cases(folder)})
    print(table.round(4).to_string(), flush=True)
    times_sooner(table.loc["by every direction", "mobilenet"])
    sys.exit(0 if table.loc["RMS", "mobilenet"] <= 0.03 and table.loc["cells covered"].min() >= 0.93 else 1)
