import json
import math
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from hypothesis import settings
from safetensors.torch import save_file
from support import CLASSES, LIGHT, textures, write_folder

import freqaudit

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


def pytest_configure():
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")  # Else the workers' idle threads spin on each other's cores.


@pytest.fixture(scope="session", autouse=True)
def _brief_dry_runs():
    """No test reads the times that they estimate."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("freqaudit.audits.plan.SECONDS_TO_TIME", 0.01)
        yield


@pytest.fixture(scope="session")
def real_data():
    if "FREQAUDIT_DATA" not in os.environ:
        pytest.skip("FREQAUDIT_DATA is not set (see docs/development.md)")
    return Path(os.environ["FREQAUDIT_DATA"])


@pytest.fixture(scope="session")
def images_folder(tmp_path_factory):
    """23 images (a prime) of three classes, which differ in colour."""
    labels = [index % 3 for index in range(23)]
    pixels = textures(23) + 0.08 * np.eye(3)[labels][:, None, None, :]
    return write_folder(tmp_path_factory.mktemp("data") / "colours", pixels, [CLASSES[label] for label in labels])


@pytest.fixture(scope="session")
def timm_folder(tmp_path_factory):
    """A small timm network, trained on images like those of `images_folder`."""
    return _train(tmp_path_factory.mktemp("models") / "tiny-resnet", seed=0, crop=1.0)


@pytest.fixture(scope="session")
def cropping_folder(tmp_path_factory):
    """Another, which resizes differently."""
    return _train(tmp_path_factory.mktemp("models") / "cropping-resnet", seed=1, crop=0.6)


@pytest.fixture(scope="session")
def finished_run(timm_folder, images_folder, tmp_path_factory):
    """For tests that only read it."""
    return freqaudit.audit(timm_folder, images_folder, settings=LIGHT, out=tmp_path_factory.mktemp("finished"))


@pytest.fixture
def one_write_a_sweep(monkeypatch):
    """Rows are otherwise fetched about once a second, however many batches that is."""
    monkeypatch.setattr("freqaudit.engine.sweeps.jobs._SECONDS_BETWEEN_WRITES", math.inf)


def _train(folder, seed, crop):
    torch.manual_seed(seed)
    module = timm.create_model("test_resnet", num_classes=3)
    optimiser = torch.optim.Adam(module.parameters(), 3e-3)
    labels = torch.arange(48) % 3
    for step in range(40):
        pixels = torch.tensor(textures(48, seed=step + 1)).float() + 0.08 * torch.eye(3)[labels][:, None, None, :]
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module((pixels.permute(0, 3, 1, 2) - 0.5) / 0.25), labels).backward()
        optimiser.step()
    folder.mkdir()
    preprocessing = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": crop}
    config = {"architecture": "test_resnet", "num_classes": 3, "label_names": CLASSES, "pretrained_cfg": preprocessing}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(module.state_dict(), folder / "model.safetensors")
    return folder
