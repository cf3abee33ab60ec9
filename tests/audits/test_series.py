"""Several models in one command."""

import pytest
import torch
from support import brightest_channel, files_in
from torch import nn

import freqaudit
from freqaudit import InputError


@pytest.mark.slow
def test_a_later_models_folder_is_refused_before_an_earlier_ones_results_are_replaced(images_folder, tmp_path):
    def scaled(factor):
        head = nn.Linear(3, 3, bias=False)
        head.weight.data = factor * torch.eye(3)
        return nn.Sequential(brightest_channel(), head)

    options = {
        "preprocessing": freqaudit.Preprocessing(32, (0,) * 3, (1,) * 3),
        "class_names": ["red", "green", "blue"],
        "probes": ["band-importance"],
        "out": tmp_path,
    }
    freqaudit.audit([scaled(1), scaled(2)], images_folder, **options)
    before = files_in(tmp_path)
    with pytest.raises(InputError, match="model-2 holds an audit of another model"):
        freqaudit.audit([scaled(1), scaled(3)], images_folder, limit=12, **options)
    assert files_in(tmp_path) == before
