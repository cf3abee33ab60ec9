import io

import datasets
import numpy as np
from stand_in_hub import COMMIT, serve_dataset
from support import CLASSES, run_module, textures

from freqaudit import Report
from freqaudit.testing import image_dataset

CARD = """---
configs:
- config_name: other
  data_files:
  - {split: test, path: other/test-*}
- config_name: colours
  data_files:
  - {split: train, path: colours/train-*}
  - {split: test, path: colours/test-*}
---
"""


def parquet(count):
    colours = np.arange(count) % 3
    table = image_dataset(textures(count) + 0.1 * np.eye(3)[colours][:, None, None], (2 - colours).tolist())
    buffer = io.BytesIO()
    table.cast_column("label", datasets.ClassLabel(names=CLASSES[::-1])).to_parquet(buffer)
    return buffer.getvalue()


def test_a_hub_dataset_is_pinned_and_only_its_chosen_split_downloaded(timm_folder, tmp_path):
    sizes = {"other/test-0.parquet": 3, "colours/train-0.parquet": 5, "colours/test-0.parquet": 11}
    files = {"README.md": CARD.encode()} | {name: parquet(count) for name, count in sizes.items()}
    with serve_dataset("owner/pictures", files) as (endpoint, downloads):
        env = {"HF_ENDPOINT": endpoint, "HF_HOME": str(tmp_path / "cache"), "HF_UPDATE_DOWNLOAD_COUNTS": "0"}
        options = ["--dataset", "owner/pictures", "--config", "colours", "--probe", "band-importance"]
        done = run_module("freqaudit", "run", timm_folder, *options, "--out", tmp_path / "run", env=env)
    assert done.returncode == 0, done.stderr
    assert {name for name in downloads if name.endswith(".parquet")} == {"colours/test-0.parquet"}
    report = Report.load(tmp_path / "run")
    dataset = report.results.dataset
    assert (dataset.id, dataset.revision, dataset.split, dataset.images) == ("owner/pictures", COMMIT, "test", 11)
    assert report.results.baseline.accuracy.value == 1
    assert f"--dataset owner/pictures@{COMMIT}" in report.section
