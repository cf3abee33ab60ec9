"""Times what more GPUs do not shorten in an audit of 50,000 images, and projects 8 GPUs from it. See docs/speed.md.

Usage: FREQAUDIT_DATA=FOLDER python benchmarks/serial.py

The rows are simulated, at ImageNet's sizes: 224 pixels and 1,000 classes. Exits with status 1 if summarising
them takes 30 s or more.
"""

import pickle
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from inputs import data_folder

from freqaudit import fourier
from freqaudit.base.allocator import tune_process
from freqaudit.engine.sweeps.columns import ITEM, join_tables
from freqaudit.engine.sweeps.store import Part, Store
from freqaudit.probes import BandImportance, FourierSensitivity, InterpolationSpectrum, RobustRatio
from freqaudit.probes.fourier_sensitivity.directions import random_schedule
from freqaudit.report.report import probe_files

IMAGES, SHAPE, GPUS = 50_000, (224, 224), 8
PASSES = IMAGES * (1 + 12 + 10 + 15) + 7_500
ASSUMED_PASSES_A_SECOND = (1000, 3000)
MOST_SUMMARY_SECONDS = 30
LOADING = """
import sys, freqaudit.api
from freqaudit.data.sample import draw_sample
from freqaudit.data.sources.find import open_dataset
from freqaudit.models.loaders.load import load_model
from freqaudit.models.weights import weights_hash
from freqaudit.options import Options
weights_hash(load_model(freqaudit.ModelRequest("timm/resnet50.a1_in1k"))[0].module)
draw_sample(open_dataset(Options(dataset=sys.argv[1], split="train"))[0], "all", 0)
"""


def simulated_rows(rng):
    labels, clean = np.arange(IMAGES) % 1000, rng.random(IMAGES) < 0.8

    def table(ids, **columns):
        about = {"id": ids, "label": labels[ids], "class_name": labels[ids].astype(str), "clean_correct": clean[ids]}
        rows = pd.DataFrame(about | columns)
        rows.attrs = {"labelled": True, "shape": SHAPE, "seed": 0, "classes": 1000}
        return rows

    ids, band = np.repeat(np.arange(IMAGES), 10), np.tile(np.arange(1, 11), IMAGES)
    correct = clean[ids] & (rng.random(len(ids)) > 0.2 / band)
    bands = table(
        ids, band=band, r_min=band, r_max=band, energy_share=0.1, correct=correct,
        margin_drop=rng.normal(1 / band), mse=rng.gamma(3, 0.01 / band),
    )  # fmt: skip
    tried = random_schedule(SHAPE, None, 15, rng).directions(range(IMAGES), range(15))
    u, v = tried.transpose(2, 1, 0).reshape(2, -1).astype(np.int16)
    ids = np.repeat(np.arange(IMAGES), 15)
    lead = rng.normal(2 * clean[ids] - 1.5)
    waves = table(ids, u=u, v=v, correct=lead > 0, lead=lead, colour=rng.integers(4, size=len(ids)))
    pair, line = np.divmod(np.arange(200 * 2 * 60), 2 * 60)
    paths = table(
        pair, kind=np.where(pair % 2, "within_class", "between_class"), mirrored=line >= 60,
        frequency=line % 60 / 118, share=rng.dirichlet(np.ones(60), 400).ravel(),
    )  # fmt: skip
    return {BandImportance(): bands, RobustRatio(): bands, InterpolationSpectrum(): paths, FourierSensitivity(): waves}


def gather(rows, store):
    """As the main rank does: unpickle every rank's rows, sort them, store them as one part, and make a DataFrame."""
    whole = pa.Table.from_pandas(rows.rename(columns={"id": ITEM}), preserve_index=False)
    shares = [pickle.dumps(whole.take(np.arange(rank, len(whole), GPUS))) for rank in range(GPUS)]
    joined = join_tables([pickle.loads(share) for share in shares])
    store.add("key", Part(list(range(IMAGES)), 0, joined))
    joined.to_pandas()


def main():
    tune_process()
    rows, seconds = simulated_rows(np.random.default_rng(0)), {}

    @contextmanager
    def timing(step):
        started = time.perf_counter()
        yield
        seconds[step] = time.perf_counter() - started
        print(f"{step:50}{seconds[step]:7.1f} s", flush=True)

    with timing("importing, loading ResNet-50 and listing the split"):
        subprocess.run([sys.executable, "-c", LOADING, data_folder() / "cifar10-jpeg"], check=True)
    with TemporaryDirectory() as folder, timing("gathering and storing the rows"):
        for probe in (BandImportance(), InterpolationSpectrum(), FourierSensitivity()):
            gather(rows[probe], Store(Path(folder)))
    with timing("summarising: bootstraps, tables and the map"):
        sections = {probe: probe.summarize(own) for probe, own in rows.items()}
    with timing("figures and Parquet files"):
        for probe, section in sections.items():
            probe_files(probe.name, section, rows[probe])
    serial, summary = sum(seconds.values()), sum(list(seconds.values())[-2:])
    images = torch.rand(25, 3, *SHAPE)
    with timing("the spectrum of 1,000 images, which ranks share"):
        for _ in range(40):
            fourier.power(fourier.half_spectrum(images)).sqrt().mean(dim=1).sum(dim=0)
    print(f"Serial in all: {serial:.0f} s. Projected for {PASSES:,} passes:")
    for rate in ASSUMED_PASSES_A_SECOND:
        one, several = (serial + PASSES / rate / count for count in (1, GPUS))
        efficiency = one / several / GPUS
        print(f"  at {rate:,} a second: {one:.0f} s on 1 GPU, {several:.0f} s on {GPUS}; {efficiency:.0%} efficient")
    sys.exit(0 if summary < MOST_SUMMARY_SECONDS else 1)


if __name__ == "__main__":
    main()
