"""What a checkpoint or a config says of a model is held against the model."""

import json

import numpy as np
import pytest
import timm
import torch
import transformers
from support import CLASSES, Logits, logits_of, recorded_logits, small_vit, textures
from timm.models._hub import save_for_hf
from torch import nn

import freqaudit
from freqaudit import InputError, ModelRequest, Preprocessing
from freqaudit.models.loaders import timm_loader
from freqaudit.models.loaders.load import load_model
from freqaudit.models.loaders.transformers_checks import is_from_unknown_class
from freqaudit.testing import audit_pixels, image_dataset
from freqaudit.testing.known_answers import SmallNetwork

IMAGES = image_dataset(textures(5))
PROCESSOR = transformers.ViTImageProcessor(size={"height": 64, "width": 64})
PREPROCESSING = Preprocessing(64, (0.4,) * 3, (0.2,) * 3)
NAMED = {"id2label": dict(enumerate(CLASSES))}


def saved(model, folder, **config):
    model.save_pretrained(folder)
    PROCESSOR.save_pretrained(folder)
    file = folder / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | config))
    return folder


class TestASubclass:
    @pytest.mark.parametrize("name", ["NeckForImageClassification", "ViTForImageClassification"])
    def test_with_more_layers_is_refused_and_they_are_named(self, name, tmp_path):
        model = small_vit()
        model.neck = nn.Linear(16, 16)
        with pytest.raises(InputError, match=rf"from a '{name}'.*'neck\.bias', 'neck\.weight'"):
            logits_of(saved(model, tmp_path, architectures=[name]), IMAGES)

    def test_with_a_head_of_another_name_is_no_backbone(self, tmp_path):
        model = small_vit()
        model.fc = model.classifier
        del model.classifier
        with pytest.raises(InputError, match=r"from a 'MyModel'.*'fc\.bias', 'fc\.weight'"):
            logits_of(saved(model, tmp_path, architectures=["MyModel"]), IMAGES)

    def test_without_more_layers_gets_a_caution(self, tmp_path):
        folder = saved(small_vit(), tmp_path, architectures=["WeightedForImageClassification"])
        (caution,) = freqaudit.audit(folder, IMAGES, probes=[Logits()]).results.cautions
        assert "a class whose code it does not hold" in caution

    def test_is_not_suspected_for_a_pooler_that_was_never_used(self, tmp_path):
        model = small_vit()
        expected = logits_of(model, IMAGES, processor=PROCESSOR)
        model.vit.pooler = transformers.models.vit.modeling_vit.ViTPooler(model.config)
        report = freqaudit.audit(saved(model, tmp_path), IMAGES, probes=[Logits()])
        np.testing.assert_allclose(recorded_logits(report), expected, atol=1e-5)
        assert report.results.cautions == []


class TestLabel2id:
    @pytest.mark.parametrize(
        ("names", "label2id", "expected"),
        [
            (["LABEL_0", "LABEL_1", "LABEL_2"], {"blue": 2, "red": 0, "green": 1}, CLASSES),
            (CLASSES, {"blue": "2", "red": "0", "green": "1"}, CLASSES),
            (CLASSES, {"LABEL_0": 0, "LABEL_1": 1, "LABEL_2": 2}, CLASSES),
            (CLASSES, {"blue": 0, "tench": 1, "goldfish": 2, "shark": 3}, CLASSES),
            (["crane", "crane", "hen"], {"crane": 1, "hen": 2}, ["crane", "crane", "hen"]),
        ],
        ids=["alone has names", "as text", "placeholders", "the base's", "a name twice"],
    )
    def test_gives_the_names(self, names, label2id, expected, tmp_path):
        folder = saved(small_vit(), tmp_path, id2label=dict(enumerate(names)), label2id=label2id)
        assert load_model(ModelRequest(folder))[0].class_names == expected

    def test_that_disagrees_is_refused_until_the_names_are_given(self, tmp_path):
        folder = saved(small_vit(**NAMED), tmp_path, label2id={"red": 0, "green": 2, "blue": 1})
        with pytest.raises(InputError, match="id2label and label2id disagree on 'green', 'blue'"):
            load_model(ModelRequest(folder))
        assert load_model(ModelRequest(folder, class_names=CLASSES))[0].class_names == CLASSES


class TestPreprocessing:
    @pytest.mark.parametrize("library", ["transformers", "timm"])
    def test_replaces_only_the_transform(self, library):
        model = small_vit(**NAMED)
        if library == "timm":
            model = timm.create_model("test_resnet", num_classes=3, pretrained_cfg_overlay={"label_names": CLASSES})
        loaded, _ = load_model(ModelRequest(model, preprocessing=PREPROCESSING))
        assert (loaded.class_names, loaded.library, loaded.assumptions) == (CLASSES, library, ())
        assert loaded.preprocessing == PREPROCESSING.config()

    def test_is_used_beside_a_processor(self):
        loaded, _ = load_model(ModelRequest(small_vit(), processor=PROCESSOR, preprocessing=PREPROCESSING))
        assert loaded.preprocessing == PREPROCESSING.config()

    def test_does_not_let_a_multi_label_head_through(self):
        with pytest.raises(InputError, match="multi-label"):
            logits_of(small_vit(problem_type="multi_label_classification"), IMAGES, preprocessing=PREPROCESSING)


class TestTimm:
    @pytest.mark.slow
    def test_a_fine_tune_with_its_bases_config_gets_a_caution(self, tmp_path):
        model = timm.create_model("test_resnet.r160_in1k", num_classes=3)
        save_for_hf(model, tmp_path, safe_serialization=True)
        for source in (model, tmp_path):
            report = freqaudit.audit(source, IMAGES, probes=[Logits()])
            assert "size and normalisation are assumed" in report.results.cautions[0]
            assert "its own pipeline" not in report.section

    @pytest.mark.parametrize(
        "options", [{}, {"num_classes": 0}, {"num_classes": 3, "pretrained_cfg_overlay": {"input_size": (3, 64, 64)}}]
    )
    def test_a_config_of_the_models_own_gets_none(self, options):
        assert load_model(ModelRequest(timm.create_model("test_resnet", **options)))[0].assumptions == ()

    @pytest.mark.parametrize(("options", "side"), [({}, 392), ({"img_size": 224}, 224)])
    def test_a_model_of_flexible_size_runs_at_its_configs_unless_it_was_given_one(self, options, side):
        name = "deepseek_vit_412m_enc.deepseek_v4_flash_vision_exp"
        if name not in timm.list_pretrained():
            pytest.skip("this timm is older than the model")
        with torch.device("meta"):
            model = timm.create_model(name, **options)
        assert timm_loader.wrap(model, ModelRequest(model)).preprocessing["input_size"] == (3, side, side)


class TestAHiddenSigmoid:
    class Gradient(Logits):
        def measure(self, batch, model):
            pixels = batch.images.detach().requires_grad_()
            logits = model(pixels)
            (gradient,) = torch.autograd.grad(logits[:, 0].sum(), pixels)
            yield {"logit_0": logits[:, 0].detach(), "logit_slope": gradient[:, 0, 5, 5]}

    @pytest.mark.parametrize("form", ["traced", "scripted", "frozen", "already run", "wrapped"])
    def test_in_torchscript_is_taken_off(self, form):
        network = SmallNetwork().eval()
        network.head.weight.data *= 100
        with_sigmoid, example = nn.Sequential(network, nn.Sigmoid()).eval(), torch.zeros(1, 3, 32, 32)
        model = torch.jit.script(with_sigmoid) if form == "scripted" else torch.jit.trace(with_sigmoid, example)
        if form == "frozen":
            model = torch.jit.freeze(model)
        elif form == "wrapped":
            model = nn.Sequential(model)
        elif form == "already run":
            for _ in range(4):
                model(example)
        plain, report = (audit_pixels(m, IMAGES, probes=[self.Gradient()], batch_size=1) for m in (network, model))
        assert np.abs(recorded_logits(plain)).max() > 50
        np.testing.assert_allclose(recorded_logits(report), recorded_logits(plain), rtol=1e-3)
        assert (report.results.model.corrections, report.results.cautions) == (["logits"], [])

    def test_outside_torch_gets_a_caution(self):
        class Foreign(nn.Module):
            def forward(self, images):
                return torch.from_numpy(1 / (1 + np.exp(-images.mean(dim=(2, 3)).numpy())))

        (caution,) = audit_pixels(Foreign(), IMAGES, probes=[Logits()]).results.cautions
        assert "lie between 0 and 1" in caution


@pytest.mark.parametrize(
    ("auto_class", "is_unknown"), [("AutoConfig", True), ("AutoModelForImageClassification", False)]
)
def test_only_code_for_the_model_itself_makes_its_class_known(auto_class, is_unknown):
    config = transformers.ViTConfig(architectures=["Mine"], auto_map={auto_class: "mine.Mine"})
    assert is_from_unknown_class(config) == is_unknown
