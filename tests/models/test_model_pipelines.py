"""The wrapper against each library's own pipeline, on small models with random weights."""

import json
import shutil

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from support import Logits, brightest_channel, logits_of, recorded_logits, small_vit, textures
from timm.data import create_transform, resolve_model_data_config
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.models.enlargement import fit_enlargement, keeps_aspect
from freqaudit.models.pipeline import Pipeline
from freqaudit.testing import audit_pixels, image_dataset

SIZE = {"height": 64, "width": 64}
PROCESSORS = {
    "squash": lambda: transformers.ViTImageProcessor(size=SIZE),
    "crop": lambda: transformers.ConvNextImageProcessor(size={"shortest_edge": 64}, crop_pct=0.875),
    "bgr": lambda: transformers.MobileViTImageProcessor(size={"shortest_edge": 72}, crop_size=SIZE),
    "normalised twice": lambda: transformers.EfficientNetImageProcessor(size=SIZE, include_top=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("processor", PROCESSORS)
def test_a_transformers_folder_gives_its_processors_logits(processor, tmp_path):
    model, processor, images = small_vit(), PROCESSORS[processor](), image_dataset(textures(3, (70, 95)))
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    expected = model(**processor(list(images["image"]), return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(logits_of(tmp_path, images), expected, atol=1e-4)
    np.testing.assert_allclose(logits_of(model, images, processor=processor), expected, atol=1e-4)


@pytest.mark.parametrize("input_size", [(3, 48, 48), (3, 33, 47), (1, 48, 48)])
def test_a_live_timm_model_gives_its_transforms_logits(input_size):
    channels = input_size[0]
    model = timm.create_model("test_resnet", num_classes=3, in_chans=channels).eval()
    model.pretrained_cfg |= {"input_size": input_size, "mean": (0.4,) * channels, "std": (0.2,) * channels}
    transform, images = create_transform(**resolve_model_data_config(model)), image_dataset(textures(3, (70, 95)))
    inputs = torch.stack([transform(image.convert("L" if channels == 1 else "RGB")) for image in images["image"]])
    np.testing.assert_allclose(logits_of(model, images), model(inputs).detach(), atol=1e-5)


def test_half_precision_weights_are_computed_in_fp32(tmp_path):
    model, processor, images = small_vit().half(), PROCESSORS["squash"](), image_dataset(textures(2, (64, 64)))
    model.save_pretrained(tmp_path / "model")
    processor.save_pretrained(tmp_path / "processor")
    with pytest.raises(InputError, match="--processor"):
        logits_of(tmp_path / "model", images)
    expected = model.float()(**processor(list(images["image"]), return_tensors="pt")).logits.detach()
    np.testing.assert_allclose(
        logits_of(tmp_path / "model", images, processor=tmp_path / "processor"), expected, atol=1e-4
    )


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: small_vit(problem_type="multi_label_classification"), "multi-label"),
        (lambda: small_vit(problem_type="regression", num_labels=1), "is for regression"),
        (lambda: small_vit(num_labels=1), "regression head"),
        (lambda: transformers.YolosConfig(architectures=["YolosForObjectDetection"]), "an object detector"),
        (
            lambda: transformers.BertConfig(architectures=["BertForMaskedLM"]),
            "a text model, 'BertForMaskedLM', not an image classifier",
        ),
    ],
)
def test_other_kinds_of_model_are_refused(build, cause, tmp_path):
    build().save_pretrained(tmp_path)
    PROCESSORS["squash"]().save_pretrained(tmp_path)
    with pytest.raises(InputError, match=cause):
        freqaudit.audit(tmp_path)


def test_a_bare_module_must_name_its_preprocessing():
    with pytest.raises(InputError, match="preprocessing="):
        freqaudit.audit(brightest_channel())


def test_preprocessing_that_depends_on_the_image_is_refused():
    def standardise(image):
        pixels = torch.tensor(np.array(image.resize((32, 32)))).permute(2, 0, 1) / 255
        return (pixels - pixels.mean()) / (pixels.std() + 0.1)

    with pytest.raises(InputError, match="more than a resize"):
        Pipeline(standardise)


def test_nan_logits_are_an_error_that_names_the_probe():
    class RootOfDarkest(nn.Module):  # Unclipped filters take some pixels below zero.
        def forward(self, images):
            return (images.amin(dim=(2, 3)) + 1e-4).sqrt()

    report = audit_pixels(RootOfDarkest(), image_dataset(textures(3) > 0.5), probes=["band-importance"])
    assert "the model gave NaN" in str(report.failures["band-importance"])
    assert not report.results.probes["band-importance"].metrics


def test_a_timm_config_is_read_at_its_default_size_and_a_head_that_it_would_replace_is_refused(timm_folder, tmp_path):
    folder = shutil.copytree(timm_folder, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["pretrained_cfg"] |= {"test_input_size": [3, 48, 48], "test_crop_pct": 0.9, "classifier": "fc"}
    (folder / "config.json").write_text(json.dumps(config))
    recorded = freqaudit.audit(folder, probes=[Logits()]).results.model.preprocessing
    assert (tuple(recorded["input_size"]), recorded["crop_pct"]) == ((3, 32, 32), 1.0)
    (folder / "config.json").write_text(json.dumps(config | {"model_args": {"num_classes": 5}}))
    with pytest.raises(InputError, match="both 3 and 5 classes"):
        freqaudit.audit(folder)


def test_a_module_that_views_its_activations_works():
    class Viewer(nn.Module):
        def forward(self, images):
            return images.view(len(images), -1)[:, :2]

    pixels = np.round(textures(3) * 255) / 255
    report = audit_pixels(Viewer(), image_dataset(pixels), probes=[Logits()])
    np.testing.assert_allclose(recorded_logits(report), pixels[:, 0, :2, 0], atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(16, 16), (15, 22)])
@pytest.mark.parametrize("processor", PROCESSORS)
def test_enlargement_is_the_models_own_kernel_and_crop(processor, shape):
    process = PROCESSORS[processor]()
    pipeline = Pipeline(lambda image: process(image, return_tensors="pt")["pixel_values"][0])
    levels = np.round(textures(1, shape, seed=5)[0] * 255).astype(np.uint8)
    ours = fit_enlargement(pipeline, shape)(torch.tensor(levels).permute(2, 0, 1).float())
    assert np.abs(ours.numpy() - pipeline.pixels(Image.fromarray(levels))).max() < 1.5  # Two roundings to 8 bits.
    assert keeps_aspect(pipeline) == (processor in ("crop", "bgr"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sizes", "asked", "expected"),
    [
        ([(48, 48)] * 3, None, (64, 64)),
        ([(47, 47)] * 3, None, (47, 47)),
        ([(20, 30), (20, 30), (24, 36)], None, (20, 30)),
        ([(20, 30), (30, 20), (20, 30)], None, (20, 20)),
        ([(20, 20)] * 3, 64, (64, 64)),
        ([(90, 90)] * 3, 32, (32, 32)),
    ],
)
def test_probes_work_at_the_native_size_of_small_images(sizes, asked, expected):
    class Shape(Logits):
        def measure(self, batch, model):
            yield {"height": batch.images.shape[2], "width": batch.images.shape[3]}

    images = image_dataset(textures(3)).map(
        lambda row, i: {"image": row["image"].resize(sizes[i][::-1])}, with_indices=True
    )
    report = freqaudit.audit(small_vit(), images, processor=PROCESSORS["crop"](), probes=[Shape()], resolution=asked)
    assert report.results.dataset.shape == expected
    assert set(report.rows["logits"][["height", "width"]].itertuples(index=False)) == {expected}
    assert (report.results.baseline.pipeline_agreement is None) == (expected == (64, 64))
