"""Times each way in that is not mostly forward passes, against a baseline in the same run. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/interfaces.py
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
from inputs import data_folder, save_resnet18_for_32_pixels
from PIL import Image
from timm.models._hub import save_for_hf

GALLERY = Path(__file__).parents[1] / "model_cards"
MOBILENET, RESNET = "timm/mobilenetv3_small_100.lamb_in1k", "timm/resnet18.a1_in1k"


def measured(*arguments):
    """Seconds, and the peak memory in GB."""
    started = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    messages, (_, status, usage) = process.stderr.read(), os.wait4(process.pid, 0)
    assert status == 0, messages.decode()
    return time.perf_counter() - started, usage.ru_maxrss / 1e6


def tiny_model(folder, side, classes):
    model = timm.create_model("test_resnet", num_classes=classes)
    model.pretrained_cfg |= {"input_size": (3, side, side), "crop_pct": 1.0}
    save_for_hf(model, folder, safe_serialization=True)
    return folder


def main(scratch):
    def command(label, *arguments, out=True):
        before = measured("-c", "import torch")[0]
        folder = scratch / f"out {label}"
        seconds, memory = measured("-m", "freqaudit", *arguments, *["--out", folder] * out)
        line = f"{label:42}{seconds:6.1f} s{seconds / before:6.1f} × importing torch{memory:5.1f} GB"
        if (results := folder / "results.json").exists():
            found = json.loads(results.read_text())
            line += (
                f"; {found['dataset']['images']:,} images, {seconds - found['run']['seconds']:.1f} s outside the passes"
            )
        print(line, flush=True)

    (large := scratch / "large").mkdir()
    for number in range(20):
        Image.fromarray(np.random.default_rng(number).integers(0, 256, (1024, 1024, 3), np.uint8)).save(
            large / f"{number}.bmp"
        )
    photos, cifar = data_folder() / "photos", data_folder() / "cifar10-lossless"
    unlabelled = ["--no-labels", "--allow-chance"]
    command("probes", "probes", out=False)
    command("compare", "compare", GALLERY / "resnet18.a1_in1k", GALLERY / "resnet50.a1_in1k")
    command("card", "card", GALLERY / "resnet18.a1_in1k", out=False)
    command("card --beside", "card", GALLERY / "resnet50.a1_in1k", "--beside", GALLERY / "resnet18.a1_in1k", out=False)
    command("the demonstration, on a backbone", "run", "facebook/dinov2-small")
    command("the demonstration", "run", RESNET)
    command(
        "20 images at 1,024 pixels",
        "run",
        tiny_model(scratch / "wide", 1024, 10),
        "--dataset",
        large,
        *unlabelled,
        "--set",
        "interpolation-spectrum.pairs=1",
    )
    command(
        "21,843 classes at 32 pixels",
        "run",
        tiny_model(scratch / "many", 32, 21843),
        "--dataset",
        cifar,
        *unlabelled,
        "--set",
        "interpolation-spectrum.always=true",
    )
    small = save_resnet18_for_32_pixels(scratch / "small")
    command(
        "--time 30s, 32 pixels", "run", small, "--dataset", data_folder() / "cifar10-jpeg", *unlabelled, "--time", "30s"
    )
    command("--time 45s, MobileNet", "run", MOBILENET, "--dataset", photos, "--time", "45s")
    command("--time 60s, ResNet-18", "run", RESNET, "--dataset", photos, "--time", "60s")


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        main(Path(name))
