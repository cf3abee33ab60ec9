"""Real weights from the Hub, on real photographs."""

import json
from pathlib import Path

import datasets
import numpy as np
import open_clip
import pytest
import timm
import torch
import transformers
from huggingface_hub import hf_hub_download
from PIL import Image
from support import Embeddings, Logits, recorded_logits
from timm.data import create_transform, resolve_model_data_config

import freqaudit
from freqaudit.contract.loader import ModelRequest
from freqaudit.data.sources.find import DEMO_FOLDER
from freqaudit.models.loaders.load import load_model
from freqaudit.models.network import Network
from freqaudit.models.pipeline import Pipeline

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def photos():
    sizes = {"cat": (300, 451), "coffee": (401, 263), "astronaut": (256, 256)}
    return [Image.open(DEMO_FOLDER / f"{name}.webp").resize(size) for name, size in sizes.items()]


def timm_logits(name, photos):
    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = create_transform(**resolve_model_data_config(model))
    return model(torch.stack([transform(photo) for photo in photos]))


def transformers_logits(name, photos):
    pipeline = transformers.pipeline("image-classification", name, device="cpu")
    return torch.cat([pipeline.forward(pipeline.preprocess(photo)).logits for photo in photos])


@pytest.mark.parametrize(
    ("name", "own_logits"),
    [
        ("microsoft/resnet-50", transformers_logits),
        ("google/vit-base-patch16-224", transformers_logits),
        ("timm/resnet50.a1_in1k", timm_logits),
    ],
)
def test_clean_logits_equal_the_librarys_own(name, own_logits, photos):
    report = freqaudit.audit(name, datasets.Dataset.from_dict({"image": photos}), probes=[Logits()], processes=1)
    with torch.no_grad():
        np.testing.assert_allclose(recorded_logits(report), own_logits(name, photos), atol=1e-4)
    assert report.results.run.command[2] == f"{name}@{report.results.model.revision}"
    assert len(report.results.model.revision) == 40


def test_siglips_zero_shot_scores_equal_its_pipelines(photos):
    name, classes = "google/siglip-base-patch16-224", ["a cat", "a cup of coffee", "an astronaut"]
    images = datasets.Dataset.from_dict({"image": photos, "label": classes})
    report = freqaudit.audit(name, images, probes=[Logits()], processes=1)
    pipeline = transformers.pipeline("zero-shot-image-classification", name, device="cpu")
    theirs = [
        sorted((guess["label"], guess["score"]) for guess in row) for row in pipeline(photos, candidate_labels=classes)
    ]
    expected = torch.tensor([[score for _, score in row] for row in theirs], dtype=torch.float64).logit()
    np.testing.assert_allclose(recorded_logits(report), expected, atol=1e-3)
    assert report.results.baseline.accuracy.value == 1


def test_open_clips_siglip_scores_equal_its_own(photos):
    name, classes = "timm/ViT-B-16-SigLIP", ["a cat", "a cup of coffee", "an astronaut"]
    images = datasets.Dataset.from_dict({"image": photos, "label": classes})
    report = freqaudit.audit(name, images, probes=[Logits()], processes=1)
    model, transform = open_clip.create_model_from_pretrained(f"hf-hub:{name}")
    folder = Path(hf_hub_download(name, "tokenizer.json")).parent
    texts = open_clip.get_tokenizer(f"local-dir:{folder}")([f"This is a photo of {own}." for own in classes])
    with torch.no_grad():
        expected, _ = model.eval().get_logits(torch.stack(list(map(transform, photos))), texts)
    np.testing.assert_allclose(recorded_logits(report), expected, atol=1e-3)
    assert report.results.baseline.accuracy.value == 1


def test_dinov2s_embedding_is_its_pipelines(photos):
    name, images = "facebook/dinov2-small", datasets.Dataset.from_dict({"image": photos})
    rows = freqaudit.audit(name, images, probes=[Embeddings()], processes=1).rows["embeddings"]
    theirs = torch.tensor(transformers.pipeline("image-feature-extraction", name, device="cpu")(photos, pool=True))[
        :, 0
    ]
    np.testing.assert_allclose(rows.filter(like="value_"), torch.nn.functional.normalize(theirs), atol=1e-4)


def test_a_detector_is_refused():
    with pytest.raises(freqaudit.InputError, match="an object detector"):
        freqaudit.audit("facebook/detr-resnet-50", processes=1)


def test_the_two_loaders_agree_on_the_same_weights_and_pixels(photos):
    pixels = torch.stack([torch.tensor(np.array(photo.resize((224, 224)))) for photo in photos]).permute(0, 3, 1, 2)
    logits = []
    for name in ("microsoft/resnet-50", "timm/resnet50.a1_in1k"):
        loaded, _ = load_model(ModelRequest(name))
        network = Network(loaded, Pipeline(loaded.transform), torch.device("cpu"))
        logits.append(network(network.faster, network.normaliser(pixels / 255), "fp32"))
    np.testing.assert_allclose(*logits, atol=1e-4)


def test_every_probe_has_something_to_show_on_the_built_in_sample(tmp_path):
    report = freqaudit.audit("timm/mobilenetv3_small_100.lamb_in1k", out=tmp_path)
    assert report.results.dataset.images == 21
    assert sum(file.stat().st_size for file in DEMO_FOLDER.iterdir()) < 3_000_000
    shortcuts, *others = report.results.probes.values()
    assert shortcuts.finding == "Not tested: it needs labels."
    for probe in others:
        assert probe.figures
        assert all(probe.metrics[headline.metric].low is not None for headline in probe.headlines)
    assert "This is a demonstration" in report.section
    assert "too narrow" not in report.section
    assert "freqaudit run timm/mobilenetv3_small_100.lamb_in1k --dataset " in report.section
    assert json.loads((tmp_path / "results.json").read_text())["dataset"]["labelled"] is False


def test_imagenet_photos_are_matched_to_a_nameless_head(real_data):
    report = freqaudit.audit("timm/resnet18.a1_in1k", real_data / "photos", limit=41, probes=[Logits()], processes=1)
    assert report.results.baseline.accuracy.value > 0.75
    assert "taken for ImageNet-1k" in report.results.notes[0]


def test_cifar_is_audited_at_32_pixels_and_only_without_its_labels(real_data):
    inputs = ("timm/resnet18.a1_in1k", real_data / "cifar10-lossless")
    with pytest.raises(freqaudit.InputError, match="--no-labels"):
        freqaudit.audit(*inputs)
    results = freqaudit.audit(*inputs, limit=41, no_labels=True, probes=[Logits()], processes=1).results
    assert (results.dataset.split, results.dataset.resolution) == ("test", 32)
    assert results.baseline.pipeline_agreement.value > 0.8
