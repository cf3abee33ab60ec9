"""The sampled heat map against the exhaustive one, and a check of its isolated directions. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/heat_map.py accuracy RUN_DIR
       FREQAUDIT_DATA=FOLDER python benchmarks/heat_map.py peaks RUN_DIR

`accuracy` keeps the exhaustive audit, of 635,000 passes, in RUN_DIR, and uses one that it finds there.
`peaks` takes a finished audit of the photos.
"""

import argparse
import sys
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from inputs import data_folder

import freqaudit
from freqaudit import stats
from freqaudit.base.allocator import tune_process
from freqaudit.probes import FourierSensitivity
from freqaudit.probes.fourier_sensitivity.directions import Schedule

NAME = FourierSensitivity.name
MOST_RMS = 0.03
SEEDS = 8


def rms(differences):
    return np.sqrt(np.mean(np.square(differences)))


def accuracy(folder):
    """One design is a lottery, so the same images are audited with several seeds."""
    model, photos = "timm/mobilenetv3_small_100.lamb_in1k", data_folder() / "photos"
    stored = folder / "rows" / f"{NAME}.parquet"
    if not stored.exists():
        freqaudit.audit(model, photos, limit=320, probes=[FourierSensitivity(window=31, directions="all")], out=folder)
    errors = 1.0 - pd.read_parquet(stored).pivot(index="id", columns=["u", "v"], values="correct").astype(float)
    exhaustive = errors.mean()
    same_images = datasets.load_dataset(str(photos), split="validation").select(errors.index)
    # The mean of n images drawn without replacement has a known squared error.
    counts = np.arange(1, len(errors) + 1)
    expected = np.sqrt(errors.var().mean() / counts * (1 - counts / len(errors)))

    found = []
    for seed in range(SEEDS):
        sampled = freqaudit.audit(model, same_images, probes=[FourierSensitivity(window=31, directions=48)], seed=seed)
        tables = sampled.results.probes[NAME].tables
        ours = pd.DataFrame(tables["map"]).set_index(["u", "v"]).loc[exhaustive.index]
        distance = rms(ours["error"] - exhaustive)
        found.append(
            {
                "RMS": distance,
                "cells in our intervals": exhaustive.between(ours["error_low"], ours["error_high"]).mean(),
            }
            | {"times the passes": counts[expected <= distance][0] * errors.shape[1] / len(sampled.rows[NAME])}
            | {"isolated directions": len(tables["peaks"])}
        )
    table = pd.DataFrame(found).rename_axis("seed")
    print(f"{len(sampled.rows[NAME]):,} passes, against the exhaustive map's {errors.size:,}.")
    print("'times the passes' is what every direction on fewer images needs to come as near.")
    print(pd.concat([table, table.agg(["mean"])]).round(4).to_string())
    return table["RMS"].mean() <= MOST_RMS


class Given(FourierSensitivity):
    """Tries these directions on every image."""

    cells: list[tuple[int, int]]

    def passes(self, run):
        return len(run) * len(self.cells)

    def collect(self, run):
        return self._try(run, Schedule([np.array(self.cells)], [len(self.cells)]), "given")

    def summarize(self, rows):
        return freqaudit.Section(finding="Measured.")


def peaks(folder):
    """Each isolated direction in a run's map is tried again, beside a neighbour, on photos that the run did not see."""
    report = freqaudit.Report.load(folder)
    found, norm = report.results.probes[NAME].tables["peaks"], report.results.probes[NAME].settings["norm"]
    if not found:
        print("No isolated direction was found.")
        return False
    pairs = [((peak["u"], peak["v"]), (peak["u"] - 3, peak["v"] - 3)) for peak in found]
    probe = Given(norm=norm, cells=[cell for pair in pairs for cell in pair])
    photos = datasets.load_dataset(str(data_folder() / "photos"), split="validation")
    unseen = photos.select(sorted(set(range(len(photos))) - set(report.rows[NAME]["id"])))
    rows = freqaudit.audit(report.results.model.id, unseen, probes=[probe], limit=120, precision="bf16").rows[NAME]
    correct = rows.pivot(index="id", columns=["u", "v"], values="correct")
    print(f"{'u':>4}{'v':>4}{'in the map':>12}{'around it':>11}   on {len(correct)} other images: there, and beside it")
    holds = []
    for peak, (cell, neighbour) in zip(found, pairs, strict=True):
        gap = stats.drop(correct[neighbour], correct[cell]).metric()
        holds.append(gap.above(0) if peak["error"] > peak["surroundings"] else gap.below(0))
        again = f"{1 - correct[cell].mean():.2f}  {1 - correct[neighbour].mean():.2f}  ({gap.interval_text('points')})"
        print(f"{cell[0]:4}{cell[1]:4}{peak['error']:12.2f}{peak['surroundings']:11.2f}   {again}")
    return all(holds)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("check", choices=["accuracy", "peaks"])
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    tune_process()
    holds = accuracy(arguments.folder) if arguments.check == "accuracy" else peaks(arguments.folder)
    sys.exit(0 if holds else 1)
