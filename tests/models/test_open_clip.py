"""Repositories in open_clip's format: the real library, with a small model of random weights."""

import json
import sys

import numpy as np
import open_clip
import pytest
import torch
from safetensors.torch import save_file
from support import invoke, logits_of, textures, write_folder

import freqaudit
from freqaudit import InputError
from freqaudit.testing import image_dataset

IMAGES = image_dataset(textures(6, (70, 95)), ["fox", "tea cup", "blue"] * 2)
CONFIG = {
    "embed_dim": 8,
    "vision_cfg": {"image_size": 64, "layers": 1, "width": 16, "head_width": 8, "patch_size": 16},
    "text_cfg": {"context_length": 16, "vocab_size": 49408, "width": 8, "heads": 2, "layers": 1},
}


@pytest.fixture
def folder(tmp_path):
    torch.manual_seed(0)
    (folder := tmp_path / "small-clip").mkdir()
    settings = {"model_cfg": CONFIG, "preprocess_cfg": {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.2]}}
    (folder / "open_clip_config.json").write_text(json.dumps(settings))
    save_file(open_clip.CLIP(**CONFIG).state_dict(), folder / "open_clip_model.safetensors")
    return folder


@pytest.mark.slow
def test_logits_equal_the_librarys(folder):
    model, transform = open_clip.create_model_from_pretrained(f"local-dir:{folder}")
    texts = open_clip.get_tokenizer(f"local-dir:{folder}")(["a blue.", "a fox.", "a tea cup."])
    expected, _ = model.eval().get_logits(torch.stack(list(map(transform, IMAGES["image"]))), texts)
    for name in (folder, f"open-clip:{folder}"):
        np.testing.assert_allclose(
            logits_of(name, IMAGES, template="a {}.", allow_chance=True), expected.detach(), atol=1e-4
        )


@pytest.mark.slow
def test_its_image_tower_is_a_backbone_whose_card_verifies(folder, tmp_path):
    data = write_folder(tmp_path / "data", textures(4, (64, 64)), [""] * 4)
    report = freqaudit.audit(folder, data, backbone=True, probes=["image-quality"], out=tmp_path / "run")
    assert (report.results.model.backbone.width, report.results.model.template) == (8, None)
    assert invoke("card", tmp_path / "run", "--into", folder).exit_code == 0
    assert invoke("verify", folder, "--dataset", data).exit_code == 0


def test_missing_weights_are_refused(folder):
    (folder / "open_clip_model.safetensors").unlink()
    with pytest.raises(InputError, match="weights"):
        freqaudit.audit(folder, IMAGES)


def test_without_the_extra_it_says_what_to_install(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "open_clip", None)
    with pytest.raises(InputError, match="pip install open_clip_torch"):
        freqaudit.audit(folder, IMAGES)
