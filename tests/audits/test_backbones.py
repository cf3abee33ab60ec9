"""Backbones: which embedding is read, the few-shot head, and the shift."""

import json

import numpy as np
import pandas as pd
import pytest
import timm
import torch
import transformers
from freqaudit_critical_band import CriticalBand
from freqaudit_filter_curves import FilterCurves
from safetensors.torch import load_file, save_file
from scipy.spatial.distance import pdist
from support import (
    LIGHT,
    Embeddings,
    Logits,
    assert_same_audit,
    cosine,
    invoke,
    recorded_logits,
    save_image,
    small_vit,
    textures,
    write_folder,
)
from timm.models._hub import save_for_hf
from torch import nn
from torch.nn.functional import normalize

import freqaudit
from freqaudit import InputError, PerturbationProbe, Report, fourier
from freqaudit.models.few_shot import few_shot_head
from freqaudit.probes import BandImportance, FourierSensitivity
from freqaudit.testing import audit_pixels, check_probe, image_dataset, pretend_gpu

IMAGES = image_dataset(textures(7, (64, 64)))
SQUARE = {"height": 64, "width": 64}
SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
TOKENS = SIZES | {"image_size": 64, "patch_size": 16, "initializer_range": 0.2}
EDGES = {"band-importance": {"edges": [3, 6, 9, 14]}}


class ReadsOneBand(nn.Module):
    """Its embedding is the image's content at the radii 7 to 9."""

    def forward(self, images):
        rings = torch.tensor(fourier.rings(images.shape[2:]), device=images.device)
        return torch.fft.ifft2(torch.fft.fft2(images.mean(dim=1)) * ((rings >= 7) & (rings <= 9))).real.flatten(1)


class Darker(PerturbationProbe):
    """Scales the pixels."""

    name = "darker"
    level_name = "factor"

    def perturb(self, batch):
        for factor in (1, 0.8, 0.5):
            yield factor, factor * batch.images


def linear():
    torch.manual_seed(0)
    layer = nn.Linear(3 * 32 * 32, 24)
    layer.bias.data = -layer.weight.detach().sum(dim=1) / 2
    return nn.Sequential(nn.Flatten(), layer)


def stored_pixels(images):
    return torch.tensor(np.array([np.array(image) for image in images["image"]])).permute(0, 3, 1, 2) / 255


def assert_embeds(model, expected, **options):
    report = freqaudit.audit(model, IMAGES, probes=[Embeddings()], progress=False, **options)
    found = report.rows["embeddings"].filter(like="value_")
    np.testing.assert_allclose(found, normalize(expected.detach().flatten(1)), atol=1e-4)
    return report


class TestWhichEmbedding:
    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("kind", "config", "read"),
        [
            ("ViTModel", TOKENS, lambda output: output.last_hidden_state[:, 0]),
            ("Dinov2Model", TOKENS, lambda output: output.pooler_output),
            ("IJepaModel", TOKENS, lambda output: output.last_hidden_state.mean(dim=1)),
            ("CLIPVisionModelWithProjection", TOKENS | {"projection_dim": 8}, lambda output: output.image_embeds),
            ("SiglipVisionModel", TOKENS, lambda output: output.pooler_output),
            ("ResNetModel", {"hidden_sizes": [8, 16], "depths": [1, 1]}, lambda output: output.pooler_output),
            ("SwinModel", {"image_size": 64, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 4},
             lambda output: output.pooler_output),
        ],
    )  # fmt: skip
    def test_of_transformers(self, kind, config, read, tmp_path):
        torch.manual_seed(0)
        kind = getattr(transformers, kind)
        model, processor = kind(kind.config_class(**config)).eval(), transformers.ViTImageProcessor(size=SQUARE)
        model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
        expected = read(model(processor(list(IMAGES["image"]), return_tensors="pt").pixel_values))
        assert_embeds(tmp_path, expected)
        assert_embeds(model, expected, processor=processor)

    def test_a_pooler_that_was_never_saved_is_not_drawn_at_random(self, tmp_path):
        model, processor = small_vit().vit, transformers.ViTImageProcessor(size=SQUARE)
        model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
        expected = model(**processor(list(IMAGES["image"]), return_tensors="pt")).last_hidden_state[:, 0]
        first = assert_embeds(tmp_path, expected)
        torch.manual_seed(1)
        assert assert_embeds(tmp_path, expected).results.model.weights_hash == first.results.model.weights_hash

    def test_a_masked_autoencoder_sees_every_patch(self, tmp_path):
        decoder = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_num_attention_heads": 2}
        model = transformers.ViTMAEForPreTraining(transformers.ViTMAEConfig(**TOKENS, **decoder)).eval()
        processor = transformers.ViTImageProcessor(size=SQUARE)
        model.save_pretrained(tmp_path), processor.save_pretrained(tmp_path)
        model.config.mask_ratio = 0.0
        inputs = processor(list(IMAGES["image"]), return_tensors="pt")
        assert_embeds(tmp_path, model.vit(**inputs).last_hidden_state[:, 0])

    def test_of_a_classifier_on_request(self):
        model, processor = small_vit(), transformers.ViTImageProcessor(size=SQUARE)
        expected = model.vit(**processor(list(IMAGES["image"]), return_tensors="pt")).last_hidden_state[:, 0]
        assert_embeds(model, expected, processor=processor, backbone=True)

    def test_a_subclass_with_a_head_under_another_name_is_a_classifier(self):
        class Mine(transformers.ViTModel):
            def forward(self, pixel_values):
                return {"logits": super().forward(pixel_values).last_hidden_state[:, 0, :3]}

        options = {"processor": transformers.ViTImageProcessor(size=SQUARE), "class_names": ["a", "b", "c"]}
        assert freqaudit.audit(small_vit(Mine), IMAGES, probes=[Logits()], **options).results.model.backbone is None

    @pytest.mark.slow
    @pytest.mark.parametrize(("classes", "options"), [(0, {}), (5, {"backbone": True})])
    def test_of_timm(self, classes, options, tmp_path):
        model = timm.create_model("test_vit", num_classes=classes, img_size=64).eval()
        save_for_hf(model, tmp_path, model_args={"img_size": 64}, safe_serialization=True)
        transform = timm.data.create_transform(
            **timm.data.resolve_model_data_config(model) | {"input_size": (3, 64, 64)}
        )
        features = model.forward_features(torch.stack(list(map(transform, IMAGES["image"]))))
        for source in (model, tmp_path):
            assert_embeds(source, model.forward_head(features, pre_logits=True), **options)

    def test_of_a_module_whose_head_was_removed(self):
        model = nn.Sequential(nn.Conv2d(3, 6, 8), nn.AdaptiveMaxPool2d(1))
        preprocessing = freqaudit.Preprocessing(64, (0, 0, 0), (1, 1, 1))
        with pytest.raises(InputError, match="pass --backbone"):
            freqaudit.audit(model, IMAGES, preprocessing=preprocessing)
        model.fc = nn.Identity()
        assert_embeds(model, model(stored_pixels(IMAGES)), preprocessing=preprocessing)

    def test_unnamed_outputs_of_an_embeddings_width_are_not_taken_for_classes(self):
        model = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 384))
        with pytest.raises(InputError, match="backbone=True"):
            audit_pixels(model, IMAGES)
        names = [f"class {index}" for index in range(384)]
        assert audit_pixels(model, IMAGES, class_names=names, probes=[Logits()]).results.model.classes == 384

    @pytest.mark.slow
    @pytest.mark.parametrize("options", [{}, {"backbone": True}])
    def test_a_checkpoint_that_lacks_the_head_that_it_claims_is_refused(self, options, timm_folder, tmp_path):
        small_vit().save_pretrained(tmp_path / "vit")
        transformers.ViTImageProcessor(size=SQUARE).save_pretrained(tmp_path / "vit")
        (tmp_path / "timm").mkdir()
        (tmp_path / "timm/config.json").write_text((timm_folder / "config.json").read_text())
        for name, source, cause in (("vit", tmp_path / "vit", "no trained classifier"), ("timm", timm_folder, "fc")):
            weights = load_file(source / "model.safetensors")
            kept = {key: own.clone() for key, own in weights.items() if not key.startswith(("classifier.", "fc."))}
            save_file(kept, tmp_path / name / "model.safetensors", {"format": "pt"})
            with pytest.raises(InputError, match=cause):
                freqaudit.audit(tmp_path / name, IMAGES, **options)

    @pytest.mark.parametrize(
        ("change", "cause"),
        [
            (lambda images: images[:, 0, 0] * 0 + 1, "same embedding whatever"),
            (lambda images: torch.rand(len(images), 8), "another answer each time"),
            (lambda images: images, "one vector for each image"),
        ],
    )
    def test_what_is_no_embedding_is_refused(self, change, cause):
        class Changed(nn.Module):
            def forward(self, images):
                return change(images)

        with pytest.raises(InputError, match=cause):
            audit_pixels(Changed(), IMAGES, backbone=True)


class TestShift:
    def test_it_is_the_cosine_distance_over_that_between_images(self):
        model, images = linear(), image_dataset(textures(9))
        report = audit_pixels(model, images, backbone=True, probes=[Darker()])
        pixels = stored_pixels(images)
        clean, usual = model(pixels).detach(), pdist(model(pixels).detach(), "cosine").mean()
        expected = [
            (1 - torch.cosine_similarity(model(k * pixels), clean)).mean().item() / usual for k in (1, 0.8, 0.5)
        ]
        section = report.results.probes["darker"]
        assert [row["shift"] for row in section.tables["levels"]] == pytest.approx(expected, rel=1e-4, abs=1e-6)
        assert section.finding.startswith("The embedding shifts most at factor 0.5")

    def test_a_backbone_that_reads_one_band_shifts_only_there(self):
        report = audit_pixels(ReadsOneBand(), image_dataset(textures(12)), backbone=True, settings=EDGES)
        for name in ("band-importance", "robust-ratio"):
            shifts = [row["shift"] for row in report.results.probes[name].tables["bands"]]
            assert shifts[2] > 0.4
            assert max(shifts[:2] + shifts[3:]) < 1e-9
        assert report.results.probes["robust-ratio"].metrics["peak_band"].value == 3
        assert "(7–9 cycles per image) shifts the embedding most" in report.results.probes["band-importance"].finding

    @pytest.mark.slow
    def test_the_map_shows_the_waves_that_it_reads(self):
        def shifts(directions):
            probe = FourierSensitivity(directions=directions, norm=0.5)
            report = audit_pixels(ReadsOneBand(), image_dataset(textures(24)), backbone=True, probes=[probe])
            cells = report.results.probes[probe.name].tables["map"]
            is_read = np.array([7 <= abs(cell["u"]) + abs(cell["v"]) <= 9 for cell in cells])
            return np.array([cell["shift"] for cell in cells]), is_read

        exact, is_read = shifts("all")
        assert exact[is_read].min() > 1000 * exact[~is_read].max()
        assert np.corrcoef(shifts(150)[0], exact)[0, 1] > 0.9

    def test_a_probe_with_a_summary_of_its_own_needs_no_change(self):
        report = audit_pixels(linear(), image_dataset(textures(5)), backbone=True, probes=[FilterCurves()])
        levels = report.results.probes["filter-curves"].tables["levels"]
        assert [(row["filter"], row["cutoff"]) for row in levels[:2]] == [("low-pass", 0.1), ("low-pass", 0.2)]
        assert levels[0]["shift"] > levels[8]["shift"] > 0

    def test_probes_that_need_classes_say_so_and_cost_nothing(self):
        class ByLabel(Darker):
            name = "by-label"

            def perturb(self, batch):
                yield 1, batch.images + batch.labels[:, None, None, None]

        needy = [ByLabel(), CriticalBand(), "shortcuts", "interpolation-spectrum"]
        report = audit_pixels(linear(), image_dataset(textures(5)), backbone=True, probes=[*needy, Darker()])
        assert ["needs classes" in probe.finding for probe in report.results.probes.values()] == [True] * 4 + [False]
        assert (report.results.run.forward_passes, report.failures) == (5 * (1 + 3), {})
        with pytest.raises(InputError, match="can't do without classes"):
            audit_pixels(linear(), image_dataset(textures(5)), backbone=True, probes=needy)

    def test_its_interval_allows_for_the_divisor(self):
        """Every image moves equally far here, so all of the error is the divisor's."""
        rng, held = np.random.default_rng(0), []
        for seed in range(100):
            points = rng.normal(size=(40, 3))
            apart = np.square(points[:, None] - points).sum(axis=(1, 2)) / 39
            rows = pd.DataFrame({"id": range(40), "apart": apart / apart.mean()})
            rows = rows.assign(shift=1 / apart.mean())
            rows.attrs = {"labelled": False, "shape": (8, 8), "seed": seed, "classes": 0}
            shift = freqaudit.RowsByImage(rows).shift
            held.append(shift.low[0] <= 1 / 6 <= shift.high[0])
        assert 0.9 <= np.mean(held) < 1

    @pytest.mark.slow
    def test_the_probes_are_sound(self):
        options = {"backbone": True, "no_labels": True}
        assert check_probe(BandImportance, **options).results.probes["band-importance"].metrics["max_shift"].n == 13


def striped(count, classes=3):
    labels = np.arange(count) % classes
    return textures(count) + np.array([0.04 * cosine(8 - label, label, (32, 32)) for label in labels]), labels


class TestFewShotHead:
    def test_logits_are_cosines_to_the_means_of_images_outside_the_sample(self):
        pixels, labels = striped(30)
        images = image_dataset(pixels, labels.tolist())
        report = audit_pixels(ReadsOneBand(), images, backbone=True, shots=4, probes=[Logits()])
        sampled, head = report.rows["logits"]["id"].tolist(), report.results.model.head
        others, embeddings = np.setdiff1d(range(30), sampled), normalize(ReadsOneBand()(stored_pixels(images)))
        assert np.bincount(labels[others]).tolist() == [4, 4, 4]
        means = normalize(torch.stack([embeddings[others[labels[others] == own]].mean(dim=0) for own in range(3)]))
        cosines, logits = (embeddings[sampled] @ means.T).numpy(), recorded_logits(report)
        np.testing.assert_allclose(logits / logits.max(), cosines / cosines.max(), atol=1e-4)
        assert (head.shots, head.images, report.results.run.forward_passes) == (4, 12, 30)
        assert report.results.baseline.accuracy.value == 1
        assert "a head made for this audit: 3 classes, from 12 other images" in report.section.partition("<details>")[0]

    def test_its_confidence_is_that_of_new_images(self):
        torch.manual_seed(0)
        centres, labels = torch.randn(10, 64), torch.arange(2100) % 10
        embeddings = normalize(centres[labels] + 2.5 * torch.randn(2100, 64))
        confidence, answers = (
            (embeddings[100:] @ few_shot_head(embeddings[:100], labels[:100])).softmax(dim=1).max(dim=1)
        )
        assert confidence.mean().item() == pytest.approx((answers == labels[100:]).float().mean().item(), abs=0.08)

    @pytest.mark.slow
    def test_every_probe_runs_under_it(self):
        pixels, labels = striped(96, classes=2)
        report = audit_pixels(
            ReadsOneBand(), image_dataset(pixels, labels.tolist()), backbone=True, settings=LIGHT | EDGES
        )
        drops = [row["drop"] for row in report.results.probes["band-importance"].tables["bands"]]
        assert drops[:2] + drops[3:] == [0] * 4
        assert drops[2] > 0.25
        assert not report.failures
        assert all(len(rows) for rows in report.rows.values())

    def test_a_small_sample_is_the_one_that_a_classifier_gets(self):
        pixels, labels = striped(150)
        images, options = image_dataset(pixels, labels.tolist()), {"limit": 20, "probes": [Logits()]}
        backbone = audit_pixels(ReadsOneBand(), images, backbone=True, **options)
        classifier = audit_pixels(
            nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten()), images, allow_chance=True, **options
        )
        assert backbone.results.dataset.content_hash == classifier.results.dataset.content_hash

    def test_no_group_is_on_both_sides(self):
        pixels, labels = striped(48)
        images = image_dataset(pixels, labels.tolist()).add_column("patient", [f"p{row % 12}" for row in range(48)])
        report = audit_pixels(ReadsOneBand(), images, backbone=True, group_column="patient", probes=[Logits()])
        assert (report.results.dataset.images, report.results.model.head.images) == (6, 6)

    def test_a_copy_of_a_sampled_image_stays_out_of_the_head(self):
        pixels, labels = striped(2, classes=2)
        images = image_dataset(np.repeat(pixels, 2, axis=0), np.repeat(labels, 2).tolist())
        with pytest.raises(InputError, match="is a copy"):
            audit_pixels(ReadsOneBand(), images, backbone=True)

    def test_classes_are_left_out_or_joined(self):
        pixels, labels = striped(25, classes=4)
        names = [*("abcd"[label] for label in labels[:-1]), "lone"]
        label_map = {"a": "either", "b": "either", "c": "none"}
        report = audit_pixels(
            ReadsOneBand(), image_dataset(pixels, names), backbone=True, label_map=label_map, probes=[Logits()]
        )
        assert report.rows["logits"]["class_name"].value_counts().to_dict() == {"either": 6, "d": 3}
        assert "Left out, since a head needs a second image of a class: 'lone'." in report.results.cautions

    @pytest.mark.parametrize(
        ("labels", "options", "cause"),
        [("abcdefg", {}, "two classes with two images"), (None, {"shots": 2}, "--shots needs labels")],
    )
    def test_it_is_refused_without_the_images(self, labels, options, cause):
        with pytest.raises(InputError, match=cause):
            audit_pixels(linear(), image_dataset(textures(7), labels), backbone=True, **options)


@pytest.fixture(scope="module")
def headless_folder(timm_folder, tmp_path_factory):
    folder, config = (
        tmp_path_factory.mktemp("models") / "headless",
        json.loads((timm_folder / "config.json").read_text()),
    )
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"num_classes": 0, "label_names": None}))
    weights = load_file(timm_folder / "model.safetensors")
    save_file({name: own for name, own in weights.items() if not name.startswith("fc.")}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("no_labels", [False, True])
class TestLikeAnyAudit:
    @pytest.mark.slow
    def test_it_resumes_and_verifies(self, no_labels, headless_folder, images_folder, tmp_path):
        options = {"no_labels": no_labels, "settings": LIGHT, "out": tmp_path / "run"}
        first, again = (freqaudit.audit(headless_folder, images_folder, **options) for _ in range(2))
        assert (again.results.run.forward_passes, first.failures) == (0, {})
        assert_same_audit(first, Report.load(tmp_path / "run"))
        assert "This is a backbone" in first.section.partition("<details>")[0]
        assert no_labels != ("accuracy" in first.section.partition("Method, sample")[0])
        card = tmp_path / "README.md"
        card.write_text("# Mine\n")
        assert invoke("card", tmp_path / "run", "--into", card).exit_code == 0
        verify = ("verify", card, "--model", headless_folder, "--dataset", images_folder)
        assert invoke(*verify).exit_code == 0
        row = next(line for line in card.read_text().splitlines() if "with JPEG quality 30 |" in line)
        card.write_text(card.read_text().replace(row, f"{row.split(' | ')[0]} | 47.1% | 46.0% to 48.0% |"))
        assert invoke(*verify).exit_code == 1

    @pytest.mark.slow
    def test_it_compares(self, no_labels, headless_folder, cropping_folder, images_folder, tmp_path):
        options = {"no_labels": no_labels, "settings": LIGHT, "out": tmp_path, "resolution": 32}
        if no_labels:
            with pytest.raises(InputError, match="pass --backbone"):
                freqaudit.audit([headless_folder, cropping_folder], images_folder, **options)
        comparison = freqaudit.audit([headless_folder, cropping_folder], images_folder, backbone=no_labels, **options)
        metric = "shift_blur_1" if no_labels else "accuracy_blur_1"
        assert comparison.difference("headless", "cropping-resnet", "image-quality", metric).paired
        runs = (tmp_path / "headless", tmp_path / "headless")
        assert invoke("compare", *runs, "--fail-if-worse", "--out", tmp_path / "gate").exit_code == (
            2 if no_labels else 0
        )

    @pytest.mark.slow
    def test_it_can_be_planned(self, no_labels, headless_folder, images_folder):
        options = {"no_labels": no_labels, "probes": ["image-quality", "shortcuts"]}
        plan = freqaudit.audit(headless_folder, images_folder, dry_run=True, **options)
        report = freqaudit.audit(headless_folder, images_folder, **options)
        assert sum(plan.passes.values()) == report.results.run.forward_passes

    @pytest.mark.slow
    def test_two_ranks_and_a_gpu_give_the_same(self, no_labels, headless_folder, images_folder):
        options = {"no_labels": no_labels, "settings": LIGHT}
        alone = freqaudit.audit(headless_folder, images_folder, **options)
        assert_same_audit(alone, freqaudit.audit(headless_folder, images_folder, processes=2, **options))
        with pretend_gpu() as gpu:
            on_gpu = freqaudit.audit(headless_folder, images_folder, device=str(gpu.device), **options)
        assert_same_audit(alone, on_gpu)


@pytest.mark.slow
def test_other_images_for_the_head_do_not_make_a_card_false(headless_folder, tmp_path):
    labels = np.arange(12) % 3
    folder = write_folder(tmp_path / "data", textures(12) + 0.08 * np.eye(3)[labels][:, None, None], map(str, labels))
    report = freqaudit.audit(headless_folder, folder, probes=["band-importance"], out=tmp_path / "run")
    sampled = {folder / name for name in report.rows["band-importance"]["id"]}
    save_image(min(set(folder.rglob("*.png")) - sampled), textures(1, seed=5)[0])
    result = invoke("verify", tmp_path / "run/section.md", "--model", headless_folder, "--dataset", folder)
    assert (result.exit_code, "backbone's head" in " ".join(result.output.split())) == (2, True)
