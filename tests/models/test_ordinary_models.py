"""Models as people wrap, alter and save them give the logits of the plain model."""

import json
import shutil

import numpy as np
import peft
import pytest
import timm
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import logits_of, small_vit, textures
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.testing import image_dataset

IMAGES = image_dataset(textures(4, (64, 64)))
PROCESSOR = transformers.ViTImageProcessor(size=64)
SIZE = freqaudit.Preprocessing(32, (0.5,) * 3, (0.25,) * 3)


def assert_same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.fixture
def net(timm_folder):
    return timm.create_model(f"local-dir:{timm_folder}", pretrained=True).eval()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("wrapping", ["parallel", "compiled", "both", "a part", "in place", "traced", "scripted"])
def test_a_wrapped_module_gives_the_whole_audit_of_the_plain_one(net, wrapping):
    options = {"probes": ["band-importance", "gradient-spectrum"]}
    expected = freqaudit.audit(net, IMAGES, **options)
    if wrapping == "a part":
        net.layer1 = torch.compile(net.layer1, backend="eager")
    if wrapping == "in place":
        net.compile(backend="eager")
    wrapped = {
        "parallel": nn.DataParallel,
        "compiled": torch.compile,
        "both": lambda module: torch.compile(nn.DataParallel(module)),
        "traced": lambda module: torch.jit.trace(module, torch.zeros(1, 3, 32, 32)),
        "scripted": torch.jit.script,
    }.get(wrapping, lambda module: module)(net)
    report = freqaudit.audit(
        wrapped, IMAGES, preprocessing=SIZE if wrapping in ("traced", "scripted") else None, **options
    )
    assert not report.failures
    assert (report.results.model.id, report.results.model.weights_hash) == (
        "ResNet",
        expected.results.model.weights_hash,
    )
    assert_same(*(own.rows["band-importance"]["margin_drop"] for own in (report, expected)))


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_weights_that_were_saved_while_compiled(library, timm_folder, tmp_path):
    if library == "timm":
        shutil.copytree(timm_folder, tmp_path, dirs_exist_ok=True)
    else:
        small_vit().save_pretrained(tmp_path)
        PROCESSOR.save_pretrained(tmp_path)
    expected, weights = logits_of(tmp_path, IMAGES), load_file(tmp_path / "model.safetensors")
    save_file(
        {f"_orig_mod.{name}": own.clone() for name, own in weights.items()},
        tmp_path / "model.safetensors",
        {"format": "pt"},
    )
    assert_same(logits_of(tmp_path, IMAGES), expected)


class TestATimmFineTune:
    def test_with_a_head_of_its_own(self, net):
        expected, head = logits_of(net, IMAGES), net.fc
        net.reset_classifier(0)
        assert freqaudit.audit(net, IMAGES, probes=["image-quality"], no_labels=True).results.model.backbone
        net.fc = nn.Sequential(nn.Dropout(), head)
        assert_same(logits_of(net, IMAGES), expected)

    def test_with_the_names_of_the_model_before_it(self, net):
        net.reset_classifier(5)
        assert logits_of(net, IMAGES).shape == (4, 5)

    def test_of_one_channel_is_refused_with_lines_that_work(self):
        model = timm.create_model("test_resnet", in_chans=1, num_classes=3)
        with pytest.raises(InputError, match="one channel") as refusal:
            logits_of(model, IMAGES)
        names = {"freqaudit": freqaudit, "MEAN": 0.5, "STD": 0.2}
        exec(str(refusal.value).splitlines()[1], names)
        assert logits_of(model, IMAGES, preprocessing=names["preprocessing"]).shape == (4, 3)

    @pytest.mark.parametrize("name", ["", "model_best.pth.tar"])
    def test_from_its_training_script_is_refused_with_lines_that_work(self, net, tmp_path, name):
        for file in ("checkpoint-9", "last", "model_best"):
            torch.save({"epoch": 1, "state_dict": net.state_dict()}, tmp_path / f"{file}.pth.tar")
        (tmp_path / "args.yaml").write_text("model: test_resnet\nnum_classes: 3\n")
        with pytest.raises(InputError, match=r"model_best\.pth\.tar holds only weights") as refusal:
            logits_of(tmp_path / name, IMAGES)
        exec(str(refusal.value).splitlines()[1], names := {"timm": timm})
        assert_same(logits_of(names["model"], IMAGES, preprocessing=SIZE), logits_of(net, IMAGES))


def test_an_adapter_that_was_saved_under_transformers_4(tmp_path):
    (base := small_vit()).save_pretrained(tmp_path / "base")
    PROCESSOR.save_pretrained(tmp_path / "base")
    settings = peft.LoraConfig(
        r=2, target_modules=["q_proj", "v_proj", "fc2"], init_lora_weights=False, modules_to_save=["classifier"]
    )
    (adapted := peft.get_peft_model(base, settings)).save_pretrained(folder := tmp_path / "adapter")
    former = {
        "layers.": "encoder.layer.",
        "q_proj": "attention.query",
        "v_proj": "attention.value",
        "mlp.fc2": "output.dense",
    }
    weights = {name: own.clone() for name, own in load_file(folder / "adapter_model.safetensors").items()}
    for new, old in former.items():
        weights = {name.replace(new, old): own for name, own in weights.items()}
    save_file(weights, folder / "adapter_model.safetensors")
    changes = {
        "target_modules": ["query", "value", "0.output.dense"],
        "base_model_name_or_path": str(tmp_path / "base"),
    }
    (folder / "adapter_config.json").write_text(
        json.dumps(json.loads((folder / "adapter_config.json").read_text()) | changes)
    )
    expected = adapted.eval()(**PROCESSOR(list(IMAGES["image"]), return_tensors="pt")).logits
    assert_same(logits_of(folder, IMAGES), expected.detach())


def test_pp_lcnet_which_misnames_its_logits():
    model = transformers.PPLCNetForImageClassification(transformers.PPLCNetConfig(num_labels=3, scale=0.25)).eval()
    nn.init.normal_(model.head.bias)
    expected = model(**PROCESSOR(list(IMAGES["image"]), return_tensors="pt")).last_hidden_state
    assert_same(logits_of(model, IMAGES, processor=PROCESSOR), expected.detach())


@pytest.mark.slow
@pytest.mark.parametrize("side", [16, 27])
@pytest.mark.parametrize("kind", ["Perceiver crops first", "VOLO pads"])
def test_small_images_for_a_model_that(kind, side):
    options = {"processor": transformers.PerceiverImageProcessor(size=64, crop_size=74)}
    model, images = small_vit(), image_dataset(textures(4, (side, side)))
    if kind == "VOLO pads":
        options = {"preprocessing": freqaudit.Preprocessing(64, (0.5,) * 3, (0.5,) * 3, crop_pct=1.15)}
    np.testing.assert_allclose(
        logits_of(model, images, **options), logits_of(model, images, resolution=64, **options), atol=0.03
    )
