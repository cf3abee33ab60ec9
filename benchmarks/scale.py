"""Peak memory and time of a default audit on 5,000 images and on 50,000. docs/validation.md has the method.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/scale.py

Exits with status 1 if ten times the images take over 1.3 times the memory, or over 11 times the time.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from inputs import data_folder, save_small_model

from freqaudit import Report

SIZES = (5_000, 50_000)
MOST_MEMORY, MOST_TIME = 1.3, 11


def measure(model, dataset, images, out):
    """Peak resident megabytes, seconds in all, and seconds on the images, of the command in its own process."""
    options = ["--dataset", dataset, "--split", "train", "--limit", images, "--allow-chance", "--device", "cpu"]
    command = [sys.executable, "-m", "freqaudit", "run", model, *options, "--out", out]
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"The audit of {images:,} images failed.")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return megabytes, time.perf_counter() - started, Report.load(out).results.run.seconds


def main():
    dataset = data_folder() / "cifar10-jpeg"
    with TemporaryDirectory() as scratch:
        model = save_small_model(Path(scratch, "model"))
        measure(model, dataset, 10, Path(scratch, "warm-up"))  # So that neither size pays for converting the dataset.
        small, large = (measure(model, dataset, images, Path(scratch, str(images))) for images in SIZES)
    ratios = [after / before for before, after in zip(small, large, strict=True)]
    print(f"{'images':>8}{'peak MB':>10}{'seconds':>10}{'of them on images':>19}")
    for name, (memory, total, on_images) in zip([*SIZES, "ratio"], [small, large, ratios], strict=True):
        print(f"{name:>8}{memory:10.4g}{total:10.4g}{on_images:19.4g}")
    sys.exit(0 if ratios[0] <= MOST_MEMORY and max(ratios[1:]) <= MOST_TIME else 1)


if __name__ == "__main__":
    main()
