"""The weights beside a card are checked even if only a plugin can load them."""

import numpy as np
import pytest
from support import install_plugin, invoke

LOADER = """
import numpy as np
import torch
from freqaudit import ModelLoader, Preprocessing, hookimpl

class Matrix(ModelLoader):
    name = "matrix"
    files = ("matrix.bin", "matrix.raw")

    def load(self, location, request):
        values = np.fromfile(location.file("matrix.bin") or location.file("matrix.raw"), np.float32)
        module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 3, False))
        module[2].load_state_dict({"weight": torch.tensor(values[:9]).view(3, 3)})
        return Preprocessing(32, (0, 0, 0), (1, 1, 1)).applied_to(module, "matrix", ["red", "green", "blue"])

@hookimpl
def freqaudit_model_loaders():
    return [Matrix]
"""


def model_folder(folder, file, scale):
    folder.mkdir()
    np.r_[scale * np.eye(3).ravel(), np.zeros(500)].astype(np.float32).tofile(folder / file)
    return folder


@pytest.mark.parametrize(("file", "is_installed"), [("matrix.bin", False), ("matrix.raw", False), ("matrix.raw", True)])
@pytest.mark.slow
def test_other_weights_are_refused(file, is_installed, images_folder, tmp_path, monkeypatch):
    if is_installed:
        install_plugin(tmp_path / "site", "freqaudit-matrix", LOADER)
        monkeypatch.syspath_prepend(tmp_path / "site")
        plugin = []
    else:
        (tmp_path / "loader.py").write_text(LOADER)
        plugin = ["--plugin", tmp_path / "loader.py"]
    audited, other = model_folder(tmp_path / "audited", file, 5), model_folder(tmp_path / "other", file, 7)
    data = ["--dataset", images_folder]
    assert invoke("run", audited, *data, "--probe", "shortcuts", "--out", tmp_path / "run", *plugin).exit_code == 0

    refused = invoke("card", tmp_path / "run", "--into", other, *plugin)
    assert (refused.exit_code, "has other weights" in refused.output) == (2, True)
    assert not (other / "README.md").exists()
    if plugin:
        assert "name it with --plugin" in invoke("card", tmp_path / "run", "--into", other, "--dry-run").output

    assert invoke("card", tmp_path / "run", "--into", audited, *plugin).exit_code == 0
    verified = invoke("verify", audited, *data, *plugin)
    assert verified.exit_code == 0, verified.output
