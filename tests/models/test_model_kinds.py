"""Zero-shot models, adapters, checkpoints and custom code: the real classes, small and with random weights."""

import json
import sys

import numpy as np
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support import CLASSES, Embeddings, Logits, invoke, logits_of, recorded_logits, small_vit, textures
from zero_shot_models import NAMES, SQUARE, labelled, small_zero_shot

import freqaudit
from freqaudit import InputError
from freqaudit.data.labels.names import without_filing
from freqaudit.testing import image_dataset


def own_logits(model, processor, images):
    with torch.no_grad():
        return model.eval()(pixel_values=processor(list(images["image"]), return_tensors="pt").pixel_values).logits


@pytest.fixture(scope="module")
def clip_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    for part in small_zero_shot("CLIP"):
        part.save_pretrained(folder)
    return folder


class TestZeroShot:
    @pytest.mark.slow
    @pytest.mark.parametrize(("kind", "padding"), [("CLIP", "longest"), ("Siglip", "max_length")])
    def test_logits_equal_the_librarys_forward_pass(self, kind, padding, tmp_path):
        (model, processor), images = small_zero_shot(kind), labelled()
        model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
        prompts = ["a red fox.", "a green tea cup.", "a blue."]
        inputs = processor(text=prompts, images=list(images["image"]), padding=padding, return_tensors="pt")
        expected = model(**inputs).logits_per_image.detach()
        options = {"template": "a {}.", "allow_chance": True}
        np.testing.assert_allclose(logits_of(tmp_path, images, **options), expected, atol=1e-4)
        np.testing.assert_allclose(logits_of(model, images, processor=processor, **options), expected, atol=1e-4)

    def test_a_probes_own_prompts_are_scored_apart_from_the_datasets(self, clip_folder):
        class Asks(Logits):
            prompts = ("sun", "blue")

            def measure(self, batch, model):
                (own,) = model.each([batch.images], self.prompts)
                yield {f"logit_{n}": column for n, column in enumerate([*batch.clean_logits.T, *own.T])}

        found = recorded_logits(freqaudit.audit(clip_folder, labelled(), probes=[Asks()], allow_chance=True))
        expected = logits_of(clip_folder, labelled([*NAMES, "sun"]), allow_chance=True)
        np.testing.assert_allclose(found, expected[:, [0, 1, 2, 3, 2]], atol=1e-4)

    def test_its_image_tower_can_be_audited_as_a_backbone(self, clip_folder):
        (model, processor), images = small_zero_shot("CLIP"), labelled()
        report = freqaudit.audit(clip_folder, images, backbone=True, no_labels=True, probes=[Embeddings()])
        features = model.get_image_features(**processor(images=list(images["image"]), return_tensors="pt"))
        expected = torch.nn.functional.normalize(features.pooler_output).detach()
        np.testing.assert_allclose(report.rows["embeddings"].filter(like="value_"), expected, atol=1e-4)

    def test_filing_numbers_stay_out_of_the_prompts(self, clip_folder):
        numbered = labelled([f"{number:03}.{name}" for number, name in zip((1, 2, 17), NAMES, strict=True)])
        report = freqaudit.audit(clip_folder, numbered, probes=[Logits()], allow_chance=True)
        np.testing.assert_array_equal(recorded_logits(report), logits_of(clip_folder, labelled(), allow_chance=True))
        assert report.results.model.corrections == ["prompts"]

    @pytest.mark.parametrize(
        ("names", "words"),
        [
            (["0_cat", "1_dog"], ["cat", "dog"]),
            (["/a/airfield", "/b/bakery/shop"], ["airfield", "bakery shop"]),
            (["20_mph", "30_mph"], None),
            (["10_cents", "1_dollar"], None),
            (["1.5_litres", "2.5_litres"], None),
            (["7_up", "cola"], None),
        ],
    )
    def test_only_numbers_that_order_the_classes_are_filing(self, names, words):
        assert without_filing(names) == (words or names)

    def test_siglip_gets_lower_case_from_a_tokenizer_that_keeps_capitals(self):
        model, processor = small_zero_shot("Siglip")
        processor.tokenizer.backend_tokenizer.normalizer = None
        assert processor.tokenizer("Red").input_ids != processor.tokenizer("red").input_ids
        options = {"processor": processor, "allow_chance": True}
        np.testing.assert_array_equal(
            logits_of(model, labelled([name.title() for name in NAMES]), **options),
            logits_of(model, labelled(), template="this is a photo of {}.", **options),
        )

    def test_the_text_is_encoded_once_and_the_template_recorded(self, clip_folder, monkeypatch):
        texts, forward = [], transformers.CLIPTextModel.forward

        def counting(self, input_ids, **options):
            texts.append(len(input_ids))
            return forward(self, input_ids, **options)

        monkeypatch.setattr(transformers.CLIPTextModel, "forward", counting)
        report = freqaudit.audit(clip_folder, labelled(), probes=["band-importance"], allow_chance=True)
        assert texts == [3, 2]  # Each class, then the check against the model's own forward pass.
        assert report.results.model.template == "This is a photo of {}."
        assert "--template 'This is a photo of {}.'" in report.section
        assert "zero-shot over 3 classes" in report.section

    @pytest.mark.slow
    def test_classes_are_put_in_words(self, clip_folder):
        def logits(names, **options):
            return logits_of(clip_folder, labelled(names), allow_chance=True, **options)

        expected = logits(["goldfish, Carassius auratus", "Chihuahua"])
        np.testing.assert_array_equal(logits(["n01443537", "n02085620-Chihuahua"]), expected)
        np.testing.assert_array_equal(logits(["n01443537", "7"], label_map={7: "Chihuahua"}), expected)
        np.testing.assert_array_equal(logits(["n01443537", "Chihuahua", "chihuahua"]), expected)
        np.testing.assert_array_equal(logits(["n01443537", "Chihuahua"], no_labels=True), expected)
        with pytest.raises(InputError, match=r"in words.*--label-map"):
            logits(["0", "1"])

    def test_with_no_class_names_it_borrows_imagenets(self, clip_folder):
        results = freqaudit.audit(clip_folder, image_dataset(textures(2, (64, 64))), probes=[Logits()]).results
        assert results.model.classes == 1000
        assert "over ImageNet-1k's classes" in results.notes[0]

    def test_a_missing_tokenizer_is_refused(self, tmp_path):
        model, processor = small_zero_shot("CLIP")
        model.save_pretrained(tmp_path), processor.image_processor.save_pretrained(tmp_path)
        with pytest.raises(InputError, match="needs its tokenizer"):
            freqaudit.audit(tmp_path, labelled())

    def test_a_classifier_fine_tuned_from_clip_keeps_its_head(self, tmp_path):
        clip, processor = small_zero_shot("CLIP")
        model, images = transformers.CLIPForImageClassification(clip.config), image_dataset(textures(2, (64, 64)))
        model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
        np.testing.assert_allclose(logits_of(tmp_path, images), own_logits(model, processor, images), atol=1e-4)


class TestAdapters:
    processor = transformers.ViTImageProcessor(size=SQUARE)
    images = image_dataset(textures(3, (64, 64)))

    def adapt(self, tmp_path, base, labels=None, **options):
        base.save_pretrained(tmp_path / "base"), self.processor.save_pretrained(tmp_path / "base")
        head = {} if labels is None else {"num_labels": labels, "ignore_mismatched_sizes": True}
        model = transformers.AutoModelForImageClassification.from_pretrained(tmp_path / "base", **head)
        config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, **options)
        adapted = peft.get_peft_model(model, config)
        adapted.save_pretrained(tmp_path / "adapter")
        return adapted

    @pytest.mark.parametrize(
        ("base", "labels"),
        [
            (transformers.ViTForImageClassification, None),
            (transformers.ViTForImageClassification, 5),
            (transformers.ViTModel, 4),
        ],
        ids=["the base's head", "a new head", "on a backbone"],
    )
    def test_logits_equal_pefts_own(self, base, labels, tmp_path):
        adapted = self.adapt(tmp_path, small_vit(base), labels, modules_to_save=labels and ["classifier"])
        expected = own_logits(adapted, self.processor, self.images)
        report = freqaudit.audit(tmp_path / "adapter", self.images, probes=[Logits()])
        np.testing.assert_allclose(recorded_logits(report), expected, atol=1e-4)
        np.testing.assert_allclose(logits_of(adapted, self.images, processor=self.processor), expected, atol=1e-4)
        assert "an adapter on base;" in report.section
        with adapted.disable_adapter():
            assert (own_logits(adapted, self.processor, self.images) - expected).abs().max() > 0.01

    def test_a_new_head_does_not_inherit_the_bases_class_names(self, tmp_path):
        base = small_vit(id2label=dict(enumerate(CLASSES)))
        adapted = self.adapt(tmp_path, base, modules_to_save=["classifier"])
        options = {"probes": [Logits()], "allow_chance": True}
        assert (
            freqaudit.audit(tmp_path / "adapter", labelled(CLASSES), **options).results.dataset.label_matching
            == "index"
        )
        adapted.config.save_pretrained(tmp_path / "adapter")
        assert (
            freqaudit.audit(tmp_path / "adapter", labelled(CLASSES), **options).results.dataset.label_matching == "name"
        )

    def test_one_that_left_its_head_behind_is_refused(self, tmp_path):
        self.adapt(tmp_path, small_vit(transformers.ViTModel), 4)
        with pytest.raises(InputError, match="no trained classifier"):
            freqaudit.audit(tmp_path / "adapter")

    def test_weights_that_do_not_load_are_refused(self, tmp_path):
        self.adapt(tmp_path, small_vit())
        file = tmp_path / "adapter" / "adapter_model.safetensors"
        save_file(dict(list(load_file(file).items())[2:]), file)
        with pytest.raises(InputError, match="do not fit"):
            freqaudit.audit(tmp_path / "adapter")

    def test_without_the_extra_the_message_says_what_to_install(self, tmp_path, monkeypatch):
        self.adapt(tmp_path, small_vit())
        monkeypatch.setitem(sys.modules, "peft", None)
        with pytest.raises(InputError, match="pip install peft"):
            freqaudit.audit(tmp_path / "adapter")


@pytest.mark.slow
def test_a_trainers_checkpoints_are_audited_and_told_apart(tmp_path):
    model, processor = small_vit(), transformers.ViTImageProcessor(size=SQUARE)
    images = image_dataset(textures(4, (64, 64)))
    pixels = processor(list(images["image"]), return_tensors="pt").pixel_values
    options = {"max_steps": 2, "save_steps": 1, "learning_rate": 0.01, "use_cpu": True, "report_to": []}
    transformers.Trainer(
        model,
        transformers.TrainingArguments(tmp_path, **options),
        train_dataset=[{"pixel_values": image, "labels": index % 3} for index, image in enumerate(pixels)],
        processing_class=processor,
    ).train()
    first, last = (freqaudit.audit(tmp_path / f"checkpoint-{step}", images, probes=[Logits()]) for step in (1, 2))
    np.testing.assert_allclose(recorded_logits(last), own_logits(model, processor, images), atol=1e-4)
    assert first.results.model.weights_hash != last.results.model.weights_hash


CUSTOM = """
import os
from pathlib import Path
from transformers import ViTForImageClassification

Path(os.environ["PROOF"]).touch()

class Doubled(ViTForImageClassification):
    def forward(self, pixel_values):
        return {"logits": 2 * super().forward(pixel_values).logits}
"""


def test_custom_code_runs_only_when_trusted(tmp_path, monkeypatch):
    model, processor, images = (
        small_vit(),
        transformers.ViTImageProcessor(size=SQUARE),
        image_dataset(textures(2, (64, 64))),
    )
    folder = tmp_path / "custom"
    model.save_pretrained(folder), processor.save_pretrained(folder)
    (folder / "doubled.py").write_text(CUSTOM)
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoModelForImageClassification": "doubled.Doubled"}
    (folder / "config.json").write_text(json.dumps(config))
    monkeypatch.setenv("PROOF", str(tmp_path / "ran"))
    done = invoke("run", folder)
    assert (done.exit_code, (tmp_path / "ran").exists()) == (2, False)
    assert "--trust-remote-code" in done.stderr
    report = freqaudit.audit(folder, images, probes=[Logits()], trust_remote_code=True)
    np.testing.assert_allclose(recorded_logits(report), 2 * own_logits(model, processor, images), atol=1e-4)
    assert "--trust-remote-code" in report.results.run.command
