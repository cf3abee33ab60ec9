"""The data and the small model that the benchmarks share."""

import json
import os
import sys
from pathlib import Path

CIFAR_CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]


def data_folder():
    if "FREQAUDIT_DATA" not in os.environ:
        sys.exit("Skipped: FREQAUDIT_DATA is not set (see docs/development.md).")
    return Path(os.environ["FREQAUDIT_DATA"])


def save_small_model(folder):
    """An untrained timm test_resnet at 32 pixels. Its 1,000 outputs make logits as large as ImageNet's."""
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    folder.mkdir()
    save_file(timm.create_model("test_resnet", num_classes=1000).state_dict(), folder / "model.safetensors")
    config = {
        "architecture": "test_resnet",
        "num_classes": 1000,
        "label_names": CIFAR_CLASSES + [f"other {index}" for index in range(990)],
        "pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.25] * 3, "crop_pct": 1.0},
    }
    (folder / "config.json").write_text(json.dumps(config))
    return folder
