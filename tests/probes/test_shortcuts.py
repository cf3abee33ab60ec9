"""`shortcuts`, on models that do or do not read a faint stripe."""

import io
import re

import numpy as np
import pandas as pd
import pytest
import torch
from gpu_checks import assert_same_on_a_gpu_with_no_wait_for_each_batch
from PIL import Image
from support import cosine, invoke, textures
from torch import nn

import freqaudit
from freqaudit.probes import Shortcuts
from freqaudit.testing import audit_pixels, check_probe, image_dataset

SHAPE, NAMES = (32, 32), ["cat", "deer", "dog"]


class ReadsColour(nn.Module):
    """Each class has a tint. A model that cheats ignores the last one's, and looks for a wave instead."""

    def __init__(self, wave=None, classes=3, gradient=True):
        super().__init__()
        self.wave, self.classes, self.gradient = wave, classes, gradient

    def forward(self, images):
        images = images if self.gradient else images.detach()
        logits = 50 * images.mean(dim=(2, 3))[:, : self.classes]
        if self.wave is None:
            return logits
        found = 2 * torch.fft.fft2(images.mean(dim=1), norm="forward")[:, self.wave[0], self.wave[1]].abs()
        return torch.cat([logits[:, :-1], logits[:, :-1].amax(dim=1, keepdim=True) + 500 * found[:, None] - 4], dim=1)


def images(wave=(0, 10), each=60, classes=3, grey_levels=4):
    labels = np.arange(each * classes) % classes
    pixels = textures(len(labels)) + 0.25 * cosine(1, 0, SHAPE) + 0.08 * np.eye(3)[labels][:, None, None, :]
    if wave:
        pixels[labels == classes - 1] += grey_levels / 255 * cosine(*wave, SHAPE)
    return image_dataset(pixels, [NAMES[-classes:][label] for label in labels])


def audited(model, dataset, **options):
    return audit_pixels(model, dataset, class_names=NAMES[-model.classes :], **{"probes": ["shortcuts"]} | options)


def classes_of(report):
    return pd.DataFrame(report.results.probes["shortcuts"].tables["classes"]).set_index("class")


@pytest.fixture(scope="module")
def cheating(tmp_path_factory):
    return audited(ReadsColour((0, 10)), images(), out=tmp_path_factory.mktemp("cheating"))


@pytest.fixture(scope="module")
def honest():
    return audited(ReadsColour(), images())


def test_the_class_is_flagged_with_its_frequency_in_under_five_passes(cheating):
    table = classes_of(cheating)
    assert table["verdict"].tolist() == ["none found", "none found", "relied on"]
    assert table.loc["dog", ["u", "v"]].tolist() == [0, 10]
    assert min(table.loc["dog", ["lost", "gained"]]) > 0.9
    assert cheating.results.run.forward_passes <= 180 * (1 + 5)


def test_the_section_opens_with_the_class_the_pattern_the_recalls_and_the_next_step(cheating):
    heading, warning = cheating.section.split("\n\n")[1:3]
    assert heading.startswith("## ")
    assert re.fullmatch(
        r"> \*\*Warning.\*\* The class “dog” .* vertical stripes 3.2 pixels apart, of about ±4 grey levels. "
        r"Its recall is 100% with the pattern and \d% without.* retrain .*",
        warning,
    )


def test_the_page_shows_the_pattern_amplified(cheating):
    real, amplified = [item for item in cheating.examples if item.kind == "exhibit"][:2]
    grey = np.asarray(Image.open(io.BytesIO(amplified.webp)).convert("L")) / 255
    assert np.corrcoef(grey.ravel(), cosine(0, 10, SHAPE).ravel())[0, 1] > 0.9
    assert grey.std() > 0.1
    assert real.id in (cheating.folder / "report.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("wave", "words", "options"),
    [
        ((7, -7), "diagonal stripes", {}),
        ((16, 16), "a checkerboard of 1-pixel squares, of about ±4", {}),
        ((12, 0), "horizontal stripes", {"classes": 2}),
        ((0, 10), "vertical stripes", {"gradient": False}),
    ],
    ids=["diagonal", "checkerboard", "two classes", "no gradient"],
)
def test_only_the_class_with_the_pattern_is_named(wave, words, options):
    report = audited(ReadsColour(wave, **options), images(wave, classes=options.get("classes", 3)))
    warnings = report.results.probes["shortcuts"].warnings
    assert list(warnings) == ["dog"]
    assert words in warnings["dog"]


def test_stripes_that_are_plain_to_see_and_off_the_grid_are_flagged_too():
    report = audited(ReadsColour((0, 10)), images((0, 10.4), grey_levels=25))
    assert list(report.results.probes["shortcuts"].warnings) == ["dog"]


@pytest.mark.slow
def test_a_pattern_that_the_model_ignores_is_only_in_the_data(honest):
    assert classes_of(honest)["verdict"].tolist() == ["none found", "none found", "in the data"]
    assert "Warning" not in honest.section
    assert "“dog” share vertical stripes 3.2 pixels apart" in honest.section
    assert set(classes_of(audited(ReadsColour(), images(None)))["verdict"]) == {"none found"}


@pytest.mark.parametrize(
    ("options", "need"), [({"limit": 60}, "30 images of a class"), ({"no_labels": True}, "labels")]
)
def test_where_it_cannot_test_it_costs_nothing_and_says_what_it_needs(options, need):
    results = audited(ReadsColour((0, 10)), images(), **options).results
    assert results.run.forward_passes == results.dataset.images
    assert f"it needs {need}" in results.probes["shortcuts"].finding


@pytest.mark.slow
def test_a_new_shortcut_fails_the_gate_and_an_old_one_does_not(honest, cheating, tmp_path):
    old = honest.save(tmp_path / "old").folder
    done = invoke("compare", old, cheating.folder, "--fail-if-worse", "--out", tmp_path / "compared")
    assert done.exit_code == 1
    assert "shortcuts: The class “dog”" in done.stdout
    assert (tmp_path / "compared" / "comparison.md").read_text().split("\n\n")[1].startswith("> **Warning for")
    assert freqaudit.compare([old, cheating]).regressions("accuracy") == []
    assert freqaudit.compare([cheating, cheating.folder]).regressions() == []
    assert freqaudit.compare([cheating, old]).regressions() == []


@pytest.mark.slow
def test_it_is_sound_on_batches_ranks_and_a_gpu():
    unchanged = freqaudit.Preprocessing(32, (0, 0, 0), (1, 1, 1))
    report = check_probe(Shortcuts(), ReadsColour((0, 10)), images(each=31), preprocessing=unchanged, class_names=NAMES)
    assert "control" in report.rows["shortcuts"]


@pytest.mark.usefixtures("one_write_a_sweep")
@pytest.mark.slow
def test_a_gpu_does_not_wait_for_each_batch():
    options = {"preprocessing": freqaudit.Preprocessing(32, (0, 0, 0), (1, 1, 1)), "class_names": NAMES[1:]}
    model, dataset = ReadsColour((0, 10), classes=2), images(each=30, classes=2)
    assert_same_on_a_gpu_with_no_wait_for_each_batch(model, dataset, probes=["shortcuts"], **options)
