"""shape-bias and human-filters, on models whose answers are known. Downloads come from a local server."""

import io
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import product

import numpy as np
import pytest
import torch
from freqaudit_human_reference import HumanFilters, ShapeBias, people
from freqaudit_human_reference.categories import CATEGORIES, INDICES, category_of
from freqaudit_human_reference.curves import FILTERS
from freqaudit_human_reference.filters import blur_matrix, filtered
from freqaudit_human_reference.stimuli import Stimuli, digest_of, images_in
from PIL import Image
from torch import nn

import freqaudit
from freqaudit import InputError, LoadedModel, ModelLoader, Preprocessing
from freqaudit.testing import audit_pixels, check_probe, image_dataset

SHOWN = ("cat", "dog", "knife")
UNCHANGED = {"preprocessing": Preprocessing(224, (0, 0, 0), (1, 1, 1)), "check_sample": False}
PLAIN = image_dataset(np.random.default_rng(0).random((3, 32, 32, 3)))


class ByCategory(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("owners", torch.full((1000,), len(CATEGORIES)))
        for category, members in enumerate(INDICES):
            self.owners[members] = category

    def as_imagenet(self, scores):
        """Each category's score, for all of its classes."""
        return nn.functional.pad(scores, (0, 1), value=-1000)[:, self.owners]


class ReadsACorner(ByCategory):
    """A stimulus has its shape's number in its red corner, and its texture's in its green. Only dogs go by shape."""

    def forward(self, images):
        shape, texture = (255 * images[:, channel, 0, 0] / 10 for channel in (0, 1))
        chosen = torch.where((shape - CATEGORIES.index("dog")).abs() < 0.5, shape, texture)
        # A dog's 109 classes would outweigh a knife's one, if probabilities were summed and not averaged.
        return self.as_imagenet(-(chosen[:, None] - torch.arange(16, device=images.device)).abs().clamp(max=1))


@pytest.fixture
def stimuli(tmp_path):
    for shape, texture, number, paint in product(SHOWN, SHOWN, (1, 2), (1, 2)):
        file = (
            tmp_path
            / "repository/stimuli/style-transfer-preprocessed-512"
            / shape
            / f"{shape}{number}-{texture}{paint}.png"
        )
        file.parent.mkdir(parents=True, exist_ok=True)
        image = Image.new("RGB", (64, 64))
        image.paste((10 * CATEGORIES.index(shape), 10 * CATEGORIES.index(texture), 0), (0, 0, 6, 6))
        image.save(file)
    return file.parents[1]


@pytest.fixture
def hashed(monkeypatch):
    """The number of files in each set that the probe hashes."""
    counts = []

    def counting(files):
        counts.append(len(files))
        return digest_of(files)

    monkeypatch.setattr("freqaudit_human_reference.stimuli.digest_of", counting)
    return counts


def probe_for(folder, archive="", **settings):
    known = Stimuli(archive, digest_of(images_in(folder)))

    class Small(ShapeBias):
        source = known

    return Small(**settings)


def audit_shapes(probe, module=None, **options):
    preprocessing = Preprocessing(32, (0, 0, 0), (1, 1, 1), crop_pct=0.5)  # This crop would cut the corner off.
    return freqaudit.audit(module or ReadsACorner(), PLAIN, probes=[probe], preprocessing=preprocessing, **options)


class TestShapeBias:
    def test_it_counts_the_decisions_on_whole_images(self, stimuli, tmp_path):
        report = audit_shapes(probe_for(stimuli, stimuli=tmp_path / "repository"), out=tmp_path / "run")
        result = report.results.probes["shape-bias"]
        assert {name: metric.value for name, metric in result.metrics.items()} == pytest.approx(
            {"shape_bias": 1 / 3, "shape_decisions": 8, "texture_decisions": 16}
        )
        assert result.metrics["shape_bias"].n == 6
        assert "chose the shape 33% of the time (8 against 16), and people 96% (from 92% to 99%)" in result.finding
        assert "repository" not in (tmp_path / "run/results.json").read_text() + report.section

    def test_a_label_map_does_not_change_it(self, stimuli):
        images = image_dataset(np.random.default_rng(0).random((4, 32, 32, 3)), ["a", "b"] * 2)
        options = {"label_map": {"a": ["1", "2"], "b": "3"}, "restrict_classes": True, "allow_chance": True}
        report = audit_pixels(ReadsACorner(), images, probes=[probe_for(stimuli, stimuli=stimuli)], **options)
        assert report.results.probes["shape-bias"].metrics["shape_decisions"].value == 8

    def test_a_zero_shot_model_scores_the_sixteen_names(self, stimuli, tmp_path):
        class Words(nn.Module):
            def __init__(self, names):
                super().__init__()
                self.places = [CATEGORIES.index(name) if name in CATEGORIES else -5 for name in names]

            def forward(self, images):
                return -(255 * images[:, :1, 0, 0] / 10 - torch.tensor(self.places)).abs()

        def with_classes(loaded, names, device):
            return Preprocessing(32, (0,) * 3, (1,) * 3).applied_to(Words(names), "words", names), [[0]] * len(names)

        class Loader(ModelLoader):
            def load(self, location, request):
                loaded = Preprocessing(32, (0,) * 3, (1,) * 3).applied_to(nn.Identity())
                return LoadedModel(**vars(loaded) | {"zero_shot": with_classes, "template": "{}"})

        images = image_dataset(np.random.default_rng(0).random((4, 32, 32, 3)), ["sun", "moon"] * 2)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("freqaudit.models.loaders.builtin.Timm.load", Loader.load)
            report = freqaudit.audit(
                "timm:words", images, probes=[probe_for(stimuli, stimuli=stimuli)], allow_chance=True
            )
        assert report.results.probes["shape-bias"].metrics["shape_bias"].value == 1
        assert report.results.model.classes == 2

    def test_other_images_are_refused(self, stimuli):
        probe = probe_for(stimuli, stimuli=stimuli)
        Image.new("RGB", (64, 64)).save(stimuli / "cat/cat1-dog1.png")
        with pytest.raises(InputError, match="36 images that differ"):
            audit_shapes(probe)

    def test_the_images_are_hashed_once_until_one_changes(self, stimuli, hashed):
        probe = probe_for(stimuli, stimuli=stimuli)
        audit_shapes(probe)
        audit_shapes(probe)
        assert hashed == [36]
        Image.new("RGB", (64, 64)).save(stimuli / "cat/cat1-dog1.png")
        with pytest.raises(InputError, match="36 images that differ"):
            audit_shapes(probe)
        assert hashed == [36, 36]

    @pytest.mark.slow
    def test_it_is_sound(self, stimuli):
        options = {"preprocessing": Preprocessing(32, (0, 0, 0), (1, 1, 1))}
        report = check_probe(probe_for(stimuli, stimuli=stimuli), ReadsACorner(), PLAIN, **options)
        assert len(report.rows["shape-bias"]) == 24


class TestDownload:
    @pytest.fixture
    def served(self, stimuli, tmp_path, monkeypatch):
        """The archive's address, and the requests that it got."""
        monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", tmp_path / "cache", raising=False)
        monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", tmp_path / "cache")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with tarfile.open(tmp_path / "commit.tar.gz", "w:gz") as archive:
            archive.add(tmp_path / "repository", "repository")
            archive.addfile(
                tarfile.TarInfo("repository/stimuli/style-transfer-preprocessed-512/../up.png"), io.BytesIO()
            )
        requests = []

        class Handler(SimpleHTTPRequestHandler):
            def log_request(self, *_):
                requests.append(self.path)

        with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}/commit.tar.gz", requests
            server.shutdown()

    def test_it_happens_once_and_is_hashed_once(self, served, stimuli, tmp_path, hashed):
        for _ in range(2):
            assert len(audit_shapes(probe_for(stimuli, served[0])).rows["shape-bias"]) == 24
        assert (served[1], len(list((tmp_path / "cache").rglob("*.png")))) == (["/commit.tar.gz"], 36)
        assert hashed == [36]

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("fault", "cause"), [("other", "known hashes"), ("cut", "can't download"), ("gone", "404")]
    )
    def test_a_bad_one_leaves_nothing(self, fault, cause, served, stimuli, tmp_path):
        archive = tmp_path / "commit.tar.gz"
        if fault == "other":
            (stimuli / "cat/cat1-dog1.png").unlink()
        elif fault == "cut":
            archive.write_bytes(archive.read_bytes()[:200])
        else:
            archive.unlink()
        with pytest.raises(InputError, match=f"{cause}.*shape-bias.stimuli=FOLDER"):
            audit_shapes(probe_for(stimuli, served[0]))
        assert not list((tmp_path / "cache").rglob("*.png"))

    def test_a_model_without_the_classes_costs_nothing(self, served, stimuli):
        module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        report = audit_pixels(module, PLAIN, probes=[probe_for(stimuli, served[0]), HumanFilters()])
        assert {probe.finding for probe in report.results.probes.values()} == {
            "Not measured: it needs a zero-shot model, or one with ImageNet's classes."
        }
        assert (report.results.run.forward_passes, served[1]) == (len(PLAIN), [])


class ReadsStripes(ByCategory):
    """A cat has upright stripes of 4 cycles and a dog has lying ones, if they are above 0.05. All else is a knife."""

    def forward(self, images):
        spectrum = 2 * torch.fft.rfft2(images.mean(dim=1), norm="forward").abs()
        scores = [torch.zeros_like(spectrum[:, 0, 0])] * 16
        scores[7], scores[10], scores[13] = spectrum[:, 0, 4], spectrum[:, 4, 0], scores[0] + 0.05
        return self.as_imagenet(100 * torch.stack(scores, dim=1))


def cats_and_dogs(cats=5, dogs=16, dog_contrast=0.2):
    wave = np.broadcast_to(np.cos(2 * np.pi * 4 * np.arange(224) / 224)[None, :, None], (224, 224, 3))
    pixels = np.array([0.2 * wave] * cats + [dog_contrast * wave.transpose(1, 0, 2)] * dogs + [0 * wave])
    pixels = pixels + 0.44 + np.random.default_rng(0).normal(0, 0.003, pixels.shape)
    return image_dataset(pixels, ["n02123045"] * cats + ["n02085782"] * dogs + ["n07753592"])


class TestHumanFilters:
    @pytest.mark.parametrize(
        ("sigma", "is_high_pass", "expected"),
        [
            (1, False, [0.49877, 0.14517, 0.61622, 0.75699]),
            (7, False, [0.49317, 0.09699, 0.50327, 0.64694]),
            (3, True, [0.44230, 0.14273, 0.80959, 0.65001]),
            (0.4, True, [0.44230, 0.01158, 0.48618, 0.45841]),
        ],
    )
    def test_the_filters_give_the_reference_values(self, sigma, is_high_pass, expected):
        row, column = 2 * np.pi * np.indices((224, 224)) / 224
        image = torch.tensor(0.5 + 0.2 * np.cos(4 * column) + 0.2 * np.cos(56 * row))
        found = filtered(image, torch.tensor(blur_matrix(sigma)), is_high_pass=is_high_pass).numpy()
        assert [found.mean(), found.std(), found[0, 0], found[112, 112]] == pytest.approx(expected, abs=1e-5)

    @pytest.mark.slow
    def test_a_known_model_has_its_thresholds(self):
        """A blur of 15 leaves 0.2 × 0.24 of the stripes, which is too little, and any high-pass filter leaves less."""
        report = audit_pixels(ReadsStripes(), cats_and_dogs(), probes=[HumanFilters()], allow_chance=True)
        result, share = report.results.probes["human-filters"], (1 - 17 / 32)
        assert [row["accuracy"] for row in result.tables["low_pass"]] == pytest.approx([1] * 6 + [0] * 2)
        assert result.metrics["low_pass_threshold"].value == pytest.approx(10 * 1.5**share)
        assert result.metrics["high_pass_threshold"].value == pytest.approx(3 / share)
        assert result.tables["low_pass"][0]["people"] == pytest.approx((0.817 + 0.733) / 2, abs=1e-3)
        assert report.results.run.forward_passes == 22 + 21 * 15

    @pytest.mark.slow
    def test_categories_weigh_equally(self):
        images = cats_and_dogs(dog_contrast=0.02)
        report = audit_pixels(ReadsStripes(), images, probes=[HumanFilters()], allow_chance=True)
        assert report.results.probes["human-filters"].metrics["grey_accuracy"].value == pytest.approx(0.5)

    def test_peoples_thresholds_are_the_published_ones(self):
        thresholds = []
        for kind in FILTERS:
            curve = [np.mean(observed.by_category) / 60 for observed in kind.observed.values()]
            thresholds.append(kind.threshold(np.array([curve]))[0])
        assert thresholds == pytest.approx([7.4, 0.66], rel=0.01)
        assert [people.SHAPE_BIAS, *people.SHAPE_BIAS_RANGE] == pytest.approx([0.9587, 0.9191, 0.9866], abs=1e-4)

    def test_a_class_is_put_in_its_category_by_name(self):
        names = ["dog", "golden_retriever", "tabby, tabby cat", "Tabby", "banana"]
        assert list(map(category_of, names)) == [10, 10, 7, 7, None]

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("options", "reason"), [({"no_labels": True}, "needs labels"), ({"limit": 12}, "needs 20 images")]
    )
    def test_it_says_what_it_lacks_at_no_cost(self, options, reason):
        report = audit_pixels(ReadsStripes(), cats_and_dogs(), probes=[HumanFilters()], allow_chance=True, **options)
        assert reason in report.results.probes["human-filters"].finding
        assert report.results.run.forward_passes == report.results.dataset.images

    @pytest.mark.slow
    def test_it_is_sound(self):
        report = check_probe(HumanFilters, ReadsStripes(), cats_and_dogs(dogs=15), **UNCHANGED)
        assert len(report.rows["human-filters"]) == 20 * 15
