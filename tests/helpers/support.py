"""Inputs and comparisons that several test files use."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from PIL import Image
from scipy.ndimage import gaussian_filter
from torch import nn
from typer.testing import CliRunner

import freqaudit
from freqaudit import Probe, Report, Section
from freqaudit.cli import app

PROJECT = Path(__file__).parents[2]
HELPERS = PROJECT / "tests" / "helpers"
FORMATS = PROJECT / "tests" / "formats"
CLASSES = ["red", "green", "blue"]  # Not in alphabetical order, as folders are.
LIGHT = {"interpolation-spectrum": {"pairs": 3}, "fourier-sensitivity": {"directions": 6}}
LIGHT_OPTIONS = ["--set", "interpolation-spectrum.pairs=3", "--set", "fourier-sensitivity.directions=6"]


def textures(count, shape=(32, 32), seed=0):
    """NHWC noise around mid-grey, stronger at low frequencies as photographs are."""
    noise = np.random.default_rng(seed).normal(size=(count, *shape, 3))
    return 0.5 + 0.03 * noise + 0.4 * gaussian_filter(noise, (0, 2, 2, 0), mode="wrap")


def cosine(u, v, shape):
    y, x = np.indices(shape)
    return np.cos(2 * np.pi * (u * y / shape[0] + v * x / shape[1]))[:, :, None]


def save_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.round(np.clip(pixels, 0, 1) * 255).astype(np.uint8)).save(path)


def write_folder(root, pixels, classes):
    for index, (image, name) in enumerate(zip(pixels, classes, strict=True)):
        save_image(root / name / f"{index:02}.png", image)
    return root


def brightest_channel():
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Logits(Probe):
    """Records the clean logits, as every probe gets them."""

    name = "logits"

    def measure(self, batch, model):
        logits = batch.clean_logits
        yield {f"logit_{index}": logits[:, index] for index in range(logits.shape[1])}

    def summarize(self, rows):
        return Section(finding="Recorded.")


class Embeddings(Probe):
    """The same for a backbone without labels."""

    name = "embeddings"

    def measure(self, batch, model):
        yield {f"value_{index}": column for index, column in enumerate(batch.clean_outputs.T)}

    def summarize_embeddings(self, rows):
        return Section(finding="Recorded.")


def coloured_images(count, seed=0):
    """Return 8×8 images and their classes, which `brightest_channel` always gets right."""
    labels = np.arange(count) % 3
    pixels = 0.5 * textures(count, (8, 8), seed) + 0.3 * np.eye(3)[labels][:, None, None, :]
    return pixels, [CLASSES[label] for label in labels]


def audit_colours(dataset, **options):
    usual = {"class_names": CLASSES, "probes": [Logits()], "progress": False}
    preprocessing = freqaudit.Preprocessing(8, (0,) * 3, (1,) * 3)
    return freqaudit.audit(brightest_channel(), dataset, preprocessing=preprocessing, **usual | options)


def recorded_logits(report):
    return report.rows["logits"].filter(like="logit_").to_numpy()


def small_vit(kind=None, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    config = transformers.ViTConfig(
        image_size=64, patch_size=16, initializer_range=0.2, **sizes, **{"num_labels": 3} | options
    )
    return (kind or transformers.ViTForImageClassification)(config).eval()


def logits_of(model, images, **options):
    return recorded_logits(freqaudit.audit(model, images, probes=[Logits()], progress=False, **options))


def workers_of(parent):
    return [child for child in parent.children() if "freqaudit.engine.ranks.worker" in child.cmdline()]


def invoke(*arguments):
    """Run the command in this process."""
    return CliRunner().invoke(app, list(map(str, arguments)))


def files_in(folder):
    """Without the rows that are kept for resuming."""
    files = (file for file in folder.rglob("*") if file.is_file() and "_resume" not in file.parts)
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def run_module(*arguments, cwd=None, env=None, timeout=300):
    """Run `python -m ...` in a process of its own."""
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=os.environ | (env or {}), capture_output=True, text=True, timeout=timeout
    )


def install_plugin(site, package, source, entry_point="probes"):
    """Lay out an installed package with an entry point, as pip would."""
    module = package.replace("-", "_")
    info = Path(site) / f"{module}-1.2.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
    (info / "entry_points.txt").write_text(f"[freqaudit]\n{entry_point} = {module}\n")
    (Path(site) / f"{module}.py").write_text(source)


def leaves(value, path=""):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, f"{path}/{key}")
    else:
        yield path, value


def assert_same_audit(first: Report, second: Report):
    """Equal but for float rounding, which depends on how a batch's sums are ordered."""
    assert first.rows.keys() == second.rows.keys()
    for name in first.rows:
        pd.testing.assert_frame_equal(first.rows[name], second.rows[name], rtol=1e-4, atol=1e-5)
    ours, theirs = (dict(leaves(json.loads(r.results.model_dump_json(exclude={"run"})))) for r in (first, second))
    assert ours == {k: pytest.approx(v, rel=1e-3, abs=1e-5) if isinstance(v, float) else v for k, v in theirs.items()}
