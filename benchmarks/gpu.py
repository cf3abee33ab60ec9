"""A first check on a GPU: its results against the CPU's, two ranks against one, and its speed. See docs/speed.md.

Usage:
    FREQAUDIT_DATA=FOLDER python benchmarks/gpu.py prepare INPUTS    with a network
    python benchmarks/gpu.py run INPUTS [--device cuda:0]            without one

Exits with status 1 if a result differs. Each step has a fixed size or a fixed time.
"""

import argparse
import io
import os
import sys
import time
from pathlib import Path

MODEL = "timm/mobilenetv3_small_100.lamb_in1k"
PHOTOS = 128
CHECKED_PHOTOS = 47
LIGHT = {"interpolation-spectrum": {"pairs": 5}, "critical-band": {"steps": 1}}
LOOP_SECONDS, AUDIT_SECONDS = 3, 10
MOST_TIMED_IMAGES = 6000
TOLERANCE = 0.1  # Of an interval's width, as in `freqaudit verify`.


def prepare(inputs):
    import datasets
    from huggingface_hub import hf_hub_download
    from inputs import data_folder

    for name in ("config.json", "model.safetensors"):
        hf_hub_download(MODEL, name, local_dir=inputs / "model")
    photos = datasets.load_dataset(str(data_folder() / "photos"), split="validation")
    # By class, so that there are pairs within a class.
    photos.sort("label").select(range(PHOTOS)).flatten_indices().to_parquet(inputs / "photos" / "validation.parquet")
    print(f"{inputs} holds {sum(file.stat().st_size for file in inputs.rglob('*')) / 1e6:.0f} MB. Take it to the GPU.")


def agreement(title, first, second):
    """Prints a line for each probe. Returns whether every metric of `second` is near enough to that of `first`."""
    print(f"\n{title:34}{'flips':>14}{'largest gap, of an interval':>30}")
    all_hold = not (first.failures or second.failures)
    for name, error in (first.failures | second.failures).items():
        print(f"{name:34}FAILED: {error}")
    for name in [name for name in first.rows if name in second.rows]:
        ours, theirs = first.rows[name], second.rows[name]
        is_aligned = "correct" in ours and len(ours) == len(theirs)
        flips = f"{(ours['correct'] != theirs['correct']).sum()} of {len(ours):,}" if is_aligned else "-"
        metrics = first.results.probes[name].metrics, second.results.probes[name].metrics
        gaps = {key: _gap(metric, metrics[1][key]) for key, metric in metrics[0].items()}
        worst = max(gaps, key=gaps.get)
        all_hold &= gaps[worst] <= TOLERANCE
        print(f"{name:34}{flips:>14}{gaps[worst]:30.3f}  {'ok' if gaps[worst] <= TOLERANCE else f'OFF: {worst}'}")
    return all_hold


def _gap(first, second):
    if first.value is None or second.value is None:
        return float(first.value != second.value)
    width = 0 if first.low is None else first.high - first.low
    return abs(first.value - second.value) / max(width, 1e-3 * abs(first.value), 1e-9)


def shifted_photos(photos, count):
    """Enough JPEG files to keep a GPU busy. They must differ, since copies count once."""
    import datasets
    import numpy as np
    from PIL import Image

    pixels = [np.asarray(image.convert("RGB")) for image in photos["image"]]
    files = []
    for index in range(count):
        shift, photo = divmod(index, len(pixels))
        Image.fromarray(np.roll(pixels[photo], shift, axis=1)).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append({"bytes": file.getvalue(), "path": None})
    labels = np.resize(photos["label"], count).tolist()
    return datasets.Dataset.from_dict({"image": files, "label": labels}, features=photos.features)


def speed(inputs, device):
    import baselines
    import datasets

    import freqaudit

    model, folder = str(inputs / "model"), str(inputs / "photos")
    form = baselines.build("eager", model, folder, "validation", device)
    rates = [baselines.burst(LOOP_SECONDS)]
    passes = round(rates[0] * AUDIT_SECONDS)
    images = shifted_photos(datasets.load_dataset(folder, split="validation"), min(passes // 11, MOST_TIMED_IMAGES))
    runs = {
        "band-importance": {},
        "interpolation-spectrum": {"settings": {"interpolation-spectrum": {"pairs": max(1, passes // 160)}}},
        "fourier-sensitivity": {"limit": max(1, passes // 16)},
    }
    print(f"\n{'Speed':34}{'passes/s':>14}{'of the model alone':>30}")
    print(f"{f'the model alone ({form})':34}{rates[0]:14,.0f}")
    for name, options in runs.items():
        options = {"limit": "all", "allow_chance": True, "progress": False} | options
        run = freqaudit.audit(model, images, probes=[name], device=device, **options).results.run
        rates.append(baselines.burst(LOOP_SECONDS))  # Each is set against the loop just before and just after it.
        rate = run.forward_passes / run.seconds
        print(f"{name:34}{rate:14,.0f}{2 * rate / sum(rates[-2:]):30.2f}", flush=True)


def run(inputs, device):
    os.environ["HF_HUB_OFFLINE"] = "1"
    import torch

    import freqaudit
    from freqaudit.base.allocator import tune_process
    from freqaudit.registry.selection import discover

    tune_process()
    started = time.monotonic()
    offline = [name for name in discover() if name != "shape-bias"]  # That one downloads its images.

    def audit(**options):
        common = {"limit": CHECKED_PHOTOS, "probes": offline, "settings": LIGHT, "progress": False}
        return freqaudit.audit(inputs / "model", inputs / "photos", **common | options)

    one = audit(device=device, processes=1)
    print(f"{one.results.run.device}; torch {torch.__version__}; {os.cpu_count()} cores")
    holds = agreement(f"{device} against the CPU", audit(device="cpu", processes=1), one)
    both = "cuda" if device != "cpu" and torch.cuda.device_count() > 1 else device  # One GPU is shared.
    holds &= agreement(f"Two ranks against one, on {both}", one, audit(device=both, processes=2))
    speed(inputs, device)
    print(f"\n{'Every result holds' if holds else 'SOME RESULTS ARE OFF'}; {time.monotonic() - started:.0f} s in all.")
    return holds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("step", choices=["prepare", "run"])
    parser.add_argument("inputs", type=Path)
    parser.add_argument("--device", default="cuda:0")
    arguments = parser.parse_args()
    if arguments.step == "prepare":
        prepare(arguments.inputs)
    else:
        sys.exit(0 if run(arguments.inputs.resolve(), arguments.device) else 1)
