"""Models that can't be taken at their word: probabilities, embeddings, stale sizes and device maps."""

import copy

import accelerate
import numpy as np
import pytest
import timm
import torch
import transformers
from support import LIGHT, Logits, logits_of, recorded_logits, small_vit, textures
from timm.models._hub import save_for_hf
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.audits.migration import has_weights
from freqaudit.models.weights import named_weights_hash, weights_hash
from freqaudit.testing import audit_pixels, image_dataset
from freqaudit.testing.known_answers import SmallNetwork

IMAGES = image_dataset(textures(7))
PROCESSOR = transformers.ViTImageProcessor(size={"height": 64, "width": 64})


class Ending(nn.Module):
    def __init__(self, end, gain=1):
        super().__init__()
        self.network, self.end, self.gain = SmallNetwork(), end, gain

    def forward(self, images):
        return self.end(self.gain * self.network(images))


@pytest.mark.slow
@pytest.mark.parametrize(
    "end",
    [nn.Softmax(1), nn.Sigmoid(), lambda z: z.softmax(dim=-1).clone(), torch.sigmoid_, torch.special.expit],
    ids=["Softmax", "Sigmoid", "softmax", "sigmoid_", "expit"],
)
def test_a_final_activation_is_taken_off_even_where_it_has_rounded_to_0_or_1(end):
    plain, report = (audit_pixels(Ending(own, gain=100), IMAGES, probes=[Logits()]) for own in (nn.Identity(), end))
    assert np.abs(recorded_logits(plain)).max() > 150
    np.testing.assert_array_equal(recorded_logits(report), recorded_logits(plain))
    assert (plain.results.model.corrections, report.results.model.corrections) == ([], ["logits"])


@pytest.mark.slow
@pytest.mark.parametrize("end", [nn.Softmax(1), lambda z: (z.softmax(1) + z.exp() / z.exp().sum(1, keepdim=True)) / 2])
def test_probabilities_give_the_results_of_their_logits(end):
    options = {"probes": ["all"], "settings": LIGHT | {"critical-band": {"steps": 0}}}
    plain, report = (audit_pixels(Ending(own), IMAGES, **options) for own in (nn.Identity(), end))
    assert not report.failures
    for name, probe in plain.results.probes.items():
        for key, metric in probe.metrics.items():
            found = report.results.probes[name].metrics[key].value
            assert found == (metric.value and pytest.approx(metric.value, rel=1e-3, abs=1e-5))


@pytest.mark.slow
def test_a_clip_tower_is_a_backbone_unless_its_outputs_are_named(tmp_path):
    tower = timm.create_model("vit_base_patch32_clip_224.openai", depth=1)
    save_for_hf(tower, tmp_path, model_args={"depth": 1}, safe_serialization=True)
    for model in (tower, tmp_path):
        report = freqaudit.audit(model, IMAGES, probes=["band-importance"], settings={"band-importance": {"bands": 2}})
        assert report.results.model.backbone.width == 512
    tower.pretrained_cfg["label_names"] = [f"class {index}" for index in range(512)]
    assert logits_of(tower, IMAGES).shape == (7, 512)
    assert logits_of(timm.create_model("test_resnet", num_classes=512), IMAGES).shape == (7, 512)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"img_size": 64}, {"img_size": (48, 64), "dynamic_img_size": True}])
def test_a_timm_model_is_audited_at_the_size_that_it_was_built_for(options, tmp_path):
    module, images = (
        timm.create_model("test_vit", num_classes=3, **options).eval(),
        image_dataset(textures(3, (90, 90))),
    )
    size = module.patch_embed.img_size
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module) | {"input_size": (3, *size)})
    expected = module(torch.stack([transform(image) for image in images["image"]])).detach()
    save_for_hf(module, tmp_path, model_args=options, safe_serialization=True)
    for model in (module, tmp_path):
        report = freqaudit.audit(model, images, probes=[Logits()])
        assert (report.results.dataset.shape, report.results.model.corrections) == (size, ["input size"])
        np.testing.assert_allclose(recorded_logits(report), expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("offloaded", [False, True])
def test_a_model_with_a_device_map_is_left_as_it_was(offloaded, tmp_path):
    model = small_vit().to(torch.bfloat16)
    expected = logits_of(copy.deepcopy(model), IMAGES, processor=PROCESSOR)
    places = {"vit": "cpu", "classifier": "disk" if offloaded else "cpu"}
    accelerate.dispatch_model(model.train(), places, offload_dir=tmp_path, force_hooks=True)

    def state():
        return [(layer.training, sorted(vars(layer))) for layer in model.modules()], [
            (weight.dtype, weight.device, weight.requires_grad) for weight in model.parameters()
        ]

    before = state()
    np.testing.assert_allclose(logits_of(model, IMAGES, processor=PROCESSOR), expected, atol=1e-5)
    assert state() == before
    assert model(torch.zeros(1, 3, 64, 64, dtype=torch.bfloat16)).logits.shape == (1, 3)


def test_a_forward_that_would_run_the_callers_own_module_is_refused():
    module = SmallNetwork()
    forward = module.forward
    module.forward = lambda images: forward(images)
    with pytest.raises(InputError, match="replaced by a function that can't be copied"):
        audit_pixels(module, IMAGES)


def test_the_weights_hash_depends_on_their_values_and_not_their_names():
    module = SmallNetwork()
    renamed = nn.ModuleDict({"z": module.features, "a": module.head})
    renamed.register_buffer("position_ids", torch.arange(5))
    assert weights_hash(renamed) == weights_hash(module)
    assert has_weights(module, named_weights_hash(module))
    reordered = copy.deepcopy(module)
    reordered.head.weight.data = reordered.head.weight.flip(0)
    assert not has_weights(reordered, weights_hash(module))


@pytest.mark.parametrize("asked", ["default", "older flags", "newer flags"])
def test_torchs_older_tf32_flags_work_within_an_audit_and_all_are_put_back(asked, request):
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

    class UsesFlags(Logits):
        def measure(self, batch, model):
            with cudnn.flags(enabled=False, allow_tf32=False):
                pass
            older = cudnn.allow_tf32, matmul.allow_tf32, torch.get_float32_matmul_precision() != "highest"
            yield {"tf32": any(older) or "tf32" in (cudnn.conv.fp32_precision, matmul.fp32_precision)}

    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    if asked == "older flags":
        matmul.allow_tf32 = True
    elif asked == "newer flags":
        matmul.fp32_precision = "tf32"

    def flags():
        return [own.fp32_precision for own in (torch.backends, cudnn, cudnn.conv, cudnn.rnn, matmul)], cudnn.allow_tf32

    before = flags()
    assert not audit_pixels(SmallNetwork(), IMAGES, probes=[UsesFlags()]).rows["logits"]["tf32"].any()
    assert flags() == before
    assert asked != "older flags" or matmul.allow_tf32
