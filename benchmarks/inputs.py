"""The data and the small model that the benchmarks share."""

import json
import os
import sys
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def data_folder():
    if "FREQAUDIT_DATA" not in os.environ:
        sys.exit("Skipped: FREQAUDIT_DATA is not set (see docs/development.md).")
    return Path(os.environ["FREQAUDIT_DATA"])


def save_small_model(folder):
    """An untrained timm test_resnet. Its 1,000 outputs make logits as large as ImageNet's."""
    torch.manual_seed(0)
    names = CIFAR_CLASSES + [f"other {index}" for index in range(990)]
    return _save_for_32_pixels(timm.create_model("test_resnet", num_classes=1000), folder, label_names=names)


def save_resnet18_for_32_pixels(folder):
    return _save_for_32_pixels(timm.create_model("resnet18.a1_in1k", pretrained=True), folder)


def _save_for_32_pixels(module, folder, **config):
    folder.mkdir()
    save_file(module.state_dict(), folder / "model.safetensors")
    preprocessing = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 1.0}
    config |= {"architecture": module.pretrained_cfg["architecture"], "num_classes": 1000}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": preprocessing}))
    return folder
