"""The probe contract and the registry, as a plugin author meets them."""

import re
from pathlib import Path

import numpy as np
import pytest
import torch
from support import Logits, brightest_channel, install_plugin, textures
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.registry import CORE_PROBES, discover, select
from freqaudit.testing import audit_pixels, image_dataset

MANUAL = (Path(__file__).parents[1] / "docs" / "plugins.md").read_text()
EXAMPLE = re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL).group(1)


@pytest.fixture
def site(tmp_path, monkeypatch):
    (tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "site")
    return tmp_path / "site"


def test_the_core_probes_come_through_the_entry_point():
    assert {name: discover()[name].package for name in CORE_PROBES} == dict.fromkeys(CORE_PROBES, "freqaudit")


def test_the_manuals_plugin_is_found_and_reported(site, timm_folder, images_folder):
    install_plugin(site, "freqaudit-blur", EXAMPLE)
    report = freqaudit.audit(timm_folder, images_folder, probes=["blur"], settings={"blur": {"radius": 2}}, processes=1)
    result = report.results.probes["blur"]
    assert (result.package, result.settings, result.metrics["drop"].n) == ("freqaudit-blur 1.2", {"radius": 2}, 23)
    assert result.finding in report.section
    assert select(None, {}, demo=False).names == list(CORE_PROBES)


@pytest.mark.parametrize(
    ("package", "source", "cause"),
    [
        ("a-broken", "import no_such_module", "no_such_module"),
        ("a-misspelt", EXAMPLE.replace("freqaudit_probes", "freqaudit_probe"), "unknown hook"),
        ("a-usurper", EXAMPLE.replace('"blur"', '"robust-ratio"'), "freqaudit has that name"),
    ],
)
def test_a_faulty_plugin_is_named_and_the_others_work(site, caplog, package, source, cause):
    install_plugin(site, package, source)
    assert {name: discover()[name].package for name in CORE_PROBES} == dict.fromkeys(CORE_PROBES, "freqaudit")
    assert package in caplog.text
    assert cause in caplog.text


def test_a_probe_can_take_gradients_and_activations_while_the_weights_stay_frozen():
    class Gradient(Logits):
        def measure(self, batch, model):
            images = batch.images.clone().requires_grad_()
            with model.capture("0") as activations:
                logits = model(images)
            (gradient,) = torch.autograd.grad(batch.margin(logits).sum(), images)
            assert not any(weight.requires_grad for weight in model.module.parameters())
            assert not model(batch.images).requires_grad
            yield {"length": gradient.flatten(1).norm(dim=1), "first": torch.cat(activations)[:, 0]}

    module, pixels = nn.Sequential(nn.Flatten(), nn.Linear(3 * 8 * 8, 2)), np.round(textures(5, (8, 8)) * 255) / 255
    with torch.inference_mode():
        rows = audit_pixels(module, image_dataset(pixels), probes=[Gradient()], batch_size=2).rows["logits"]
    assert rows["length"].tolist() == pytest.approx([module[1].weight.diff(dim=0).norm().item()] * 5, rel=1e-5)
    assert rows["first"].tolist() == pytest.approx(pixels[:, 0, 0, 0], abs=1e-6)


@pytest.mark.parametrize(("columns", "cause"), [({"wide": np.zeros((3, 2))}, "shape"), ({"label": 1}, "added by")])
def test_bad_columns_are_explained(columns, cause):
    class Faulty(Logits):
        def measure(self, batch, model):
            yield columns

    report = audit_pixels(brightest_channel(), image_dataset(textures(3)), probes=[Faulty()])
    assert cause in str(report.failures["logits"])


def test_bad_settings_are_refused_before_any_probe_measures():
    class MustNotRun(Logits):
        def measure(self, batch, model):
            pytest.fail("measured")

    options = {"probes": [MustNotRun(), "band-importance"], "settings": {"band-importance": {"bands": 99}}}
    with pytest.raises(InputError, match="only 32 radii"):
        audit_pixels(brightest_channel(), image_dataset(textures(3)), **options)


def test_an_audit_leaves_the_callers_module_and_process_as_they_were():
    class Precision(Logits):
        def measure(self, batch, model):
            yield {"conv": torch.backends.cudnn.conv.fp32_precision, "dtype": str(model(batch.images).dtype)}

    module = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), *brightest_channel())
    images, state = image_dataset(textures(3)), torch.get_rng_state()
    with torch.autocast("cpu"):
        rows = audit_pixels(module, images, probes=[Precision()]).rows["logits"]
    assert rows[["conv", "dtype"]].iloc[0].tolist() == ["ieee", "torch.float32"]
    assert torch.backends.cudnn.allow_tf32
    assert module.training
    assert module[0].weight.requires_grad
    assert module[1].num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())
