"""Passes a second: freqaudit end to end, against the model's own limit and the usual ways. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/speed.py [MODEL ...] [--rounds N] [--device cuda] [--dataset D --split S]
"""

import argparse
import json
import multiprocessing
import os
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import baselines
import datasets
from inputs import data_folder, save_resnet18_for_32_pixels

import freqaudit
from freqaudit import Report

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["freqaudit.api", "baselines"])
BURST_SECONDS = 2
AUDIT_SECONDS = 10  # At the limit's speed. An audit is shorter if the dataset runs out.
PHOTOS, CIFAR = ("photos", "validation"), ("cifar10-lossless", "train")

CASES = {
    "resnet18": ("timm/resnet18.a1_in1k", PHOTOS),
    "vit-b-16": ("google/vit-base-patch16-224", PHOTOS),
    "mobilenetv3-small": ("timm/mobilenetv3_small_100.lamb_in1k", PHOTOS),
    "32-pixel": (None, CIFAR),
    "resnet50": ("timm/resnet50.a1_in1k", PHOTOS),
}


def runs(passes, groups):
    """Options that give each probe about this many passes. robust-ratio makes the sweep of band-importance.

    `groups` is a label map with classes large enough for `shortcuts`. The other probes need no labels.
    """
    pairs = max(1, passes // 160)
    fourier = ["--probe", "fourier-sensitivity", "--limit", passes // 16]
    bands = ["--probe", "band-importance", "--probe", "robust-ratio", "--limit", passes // 11]
    unlabelled = {
        "image-quality": ["--probe", "image-quality", "--limit", passes // 13],
        "band-importance, robust-ratio": bands,
        # Ten images for each pair of a kind.
        "interpolation-spectrum": [
            *("--probe", "interpolation-spectrum", "--set", f"interpolation-spectrum.pairs={pairs}"),
            *("--set", "interpolation-spectrum.always=true", "--limit", 10 * pairs),
        ],
        "fourier-sensitivity": fourier,
        "fourier-sensitivity in bf16": [*fourier, "--precision", "bf16"],
    }
    shortcuts = ["--probe", "shortcuts", "--limit", max(100, passes // 4), "--label-map", groups, "--allow-chance"]
    return {"shortcuts": shortcuts} | {label: [*options, "--no-labels"] for label, options in unlabelled.items()}


def _command(arguments):
    from freqaudit.cli import main

    sys.argv = ["freqaudit", *map(str, arguments)]
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere), redirect_stderr(nowhere), suppress(SystemExit):
        main()


def audit_rate(arguments):
    with TemporaryDirectory() as out, ProcessPoolExecutor(1, PROCESSES) as process:
        process.submit(_command, ["run", *arguments, "--out", out]).result()
        run = Report.load(out).results.run
    return run.forward_passes / run.seconds


def _audit(model, dataset, options):
    run = freqaudit.audit(model, dataset, probes=["fourier-sensitivity"], progress=False, **options).results.run
    return run.forward_passes / run.seconds


def python_rate(arguments):
    with ProcessPoolExecutor(1, PROCESSES) as process:
        return process.submit(_audit, *arguments).result()


def two_groups(file, dataset, split):
    """A label map that joins the first half of the classes, and the second."""
    count = datasets.load_dataset(dataset, split=split).features["label"].num_classes
    halves = [f"0-{count // 2 - 1}", f"{count // 2}-{count - 1}"]
    file.write_text(json.dumps({index: halves[2 * index >= count] for index in range(count)}))
    return file


def compare(name, model, dataset, split, groups, options):
    rates, of_limit = defaultdict(list), defaultdict(list)
    common = [model, "--dataset", dataset, "--split", split]
    common += ["--device", options.device, "--processes", 1]
    with ExitStack() as stack:
        loops = {
            kind: stack.enter_context(ProcessPoolExecutor(1, PROCESSES)) for kind in ("limit", "plain", "published")
        }
        forms = {
            kind: loop.submit(baselines.build, kind, model, dataset, split, options.device).result()
            for kind, loop in loops.items()
        }

        def burst(kind):
            return loops[kind].submit(baselines.burst, BURST_SECONDS).result()

        limits = [burst("limit")]
        passes = round(limits[0] * AUDIT_SECONDS)
        contenders = {f"{kind} ({forms[kind]})": (burst, kind) for kind in ("published", "plain")}
        contenders |= {label: (audit_rate, common + extra) for label, extra in runs(passes, groups).items()}
        in_python = {"split": split, "limit": passes // 16, "device": options.device, "no_labels": True}
        contenders["fourier-sensitivity from Python"] = python_rate, (model, dataset, in_python)
        for _ in range(options.rounds):
            for label, (measure, argument) in contenders.items():
                rates[label].append(measure(argument))
                limits.append(burst("limit"))  # Each is set against the limit just before and just after it.
                of_limit[label].append(2 * rates[label][-1] / sum(limits[-2:]))
    plain = median(of_limit[f"plain ({forms['plain']})"])
    print(f"\n{name:34}{'passes/s':>10}{'of limit':>10}{'range':>14}{'of plain':>10}")
    print(f"{'limit (' + forms['limit'] + ')':34}{median(limits):10.4g}")
    for label, shares in of_limit.items():
        spread = f"{min(shares):.2f}-{max(shares):.2f}"
        print(f"{label:34}{median(rates[label]):10.4g}{median(shares):10.2f}{spread:>14}{median(shares) / plain:10.2f}")
    sys.stdout.flush()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(CASES)[:4], help=", ".join(CASES))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--dataset", help="in place of the usual ones, which are too small to keep a GPU busy")
    parser.add_argument("--split")
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        for name in options.models:
            model, (dataset, split) = CASES[name]
            model = model or str(save_resnet18_for_32_pixels(Path(scratch, "model")))
            dataset, split = options.dataset or str(data_folder() / dataset), options.split or split
            compare(name, model, dataset, split, two_groups(Path(scratch, "map.json"), dataset, split), options)


if __name__ == "__main__":
    main()
