"""The sampled heat map against the exhaustive one, and the peaks that it finds in a ViT. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/heat_map.py accuracy RUN_DIR
       FREQAUDIT_DATA=FOLDER python benchmarks/heat_map.py peaks RUN_DIR

`accuracy` keeps the exhaustive audit, of 635,000 passes, in RUN_DIR, and uses one that it finds there.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import data_folder

import freqaudit
from freqaudit import stats
from freqaudit.probes import FourierSensitivity
from freqaudit.probes.directions import Deal
from freqaudit.tuning import tune_process

NAME = FourierSensitivity.name
MOST_RMS = 0.03


def rms(differences):
    return np.sqrt(np.mean(np.square(differences)))


def accuracy(folder):
    def audit(directions, **options):
        probe = FourierSensitivity(window=31, directions=directions)
        model = "timm/mobilenetv3_small_100.lamb_in1k"
        return freqaudit.audit(model, data_folder() / "photos", limit=320, probes=[probe], **options)

    stored = folder / "rows" / f"{NAME}.parquet"
    rows = pd.read_parquet(stored) if stored.exists() else audit("all", out=folder).rows[NAME]
    errors = 1.0 - rows.pivot(index="id", columns=["u", "v"], values="correct").astype(float)
    exhaustive, sampled = errors.mean(), audit(48)
    assert set(sampled.rows[NAME]["id"]) == set(errors.index)
    result = sampled.results.probes[NAME]
    ours = pd.DataFrame(result.tables["map"]).set_index(["u", "v"]).loc[exhaustive.index]
    distance, passes = rms(ours["error"] - exhaustive), len(sampled.rows[NAME])
    print(f"48 directions an image: {passes:,} passes, RMS {distance:.4f} from the exhaustive map of {errors.size:,}")
    print(f"  {exhaustive.between(ours['error_low'], ours['error_high']).mean():.1%} of its cells lie in our intervals")
    print(f"  {result.figures[0].caption}\n  {result.method}")
    for peak in result.tables["peaks"]:
        print(f"  isolated: {peak}; exhaustive {exhaustive[peak['u'], peak['v']]:.3f}")

    # The mean of n images drawn without replacement has a known squared error.
    counts = np.arange(1, len(errors) + 1)
    expected = np.sqrt(errors.var().mean() / counts * (1 - counts / len(errors)))
    needed = counts[expected <= distance][0]
    saving = needed * errors.shape[1] / passes
    print(f"Every direction on fewer images comes as near with {needed} images: {saving:.1f} times the passes")
    return distance <= MOST_RMS


class Given(FourierSensitivity):
    """Tries these directions on every image."""

    cells: list[tuple[int, int]]

    def passes(self, run):
        return len(run) * len(self.cells)

    def collect(self, run):
        return self._play(run, Deal([np.array(self.cells)], [len(self.cells)]), "given")

    def summarize(self, rows):
        return freqaudit.Section(finding="Measured.")


def peaks(folder):
    """Each peak that the map shows is tried again, beside its neighbour, on images that the map did not see."""
    model, photos = "google/vit-base-patch16-224", data_folder() / "photos"
    options = {"precision": "bf16", "limit": 120}
    report = freqaudit.audit(model, photos, probes=[FourierSensitivity(window=31)], out=folder, **options)
    found = report.results.probes[NAME].tables["peaks"]
    if not found:
        print("No isolated direction was found.")
        return False
    pairs = [((peak["u"], peak["v"]), (peak["u"] + 2, peak["v"] + 2)) for peak in found]
    probe = Given(cells=[cell for pair in pairs for cell in pair])
    rows = freqaudit.audit(model, photos, probes=[probe], seed=1, **options).rows[NAME]
    correct = rows[~rows["id"].isin(report.rows[NAME]["id"])].pivot(index="id", columns=["u", "v"], values="correct")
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
    sys.exit(0 if {"accuracy": accuracy, "peaks": peaks}[arguments.check](arguments.folder) else 1)
