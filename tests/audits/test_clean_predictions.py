"""The clean predictions must beat a blind model's, and show that the classes were matched rightly."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
import torch
from support import Logits, brightest_channel, textures
from torch import nn

from freqaudit import InputError
from freqaudit.audits.checks.chance import sign_of_blindness
from freqaudit.data.labels import imagenet
from freqaudit.testing import audit_pixels, image_dataset

NAMES = [str(index) for index in range(1000)]


class Constant(nn.Module):
    def forward(self, images):
        return torch.tensor([2.0, 0]) + 0 * images.mean(dim=(1, 2, 3))[:, None]


def audit(module, labels, tints=None, **options):
    pixels = textures(len(labels), (8, 8)) + (0 if tints is None else 0.3 * np.eye(3)[tints][:, None, None])
    return audit_pixels(module, image_dataset(pixels, labels), probes=[Logits()], check_sample=True, **options)


@pytest.mark.slow
@pytest.mark.parametrize("minority", [200, 5])
def test_one_answer_for_every_image_is_refused_however_often_it_is_right(minority):
    labels, options = ["normal"] * (500 - minority) + ["defect"] * minority, {"class_names": ["normal", "defect"]}
    with pytest.raises(InputError, match="chance level: the model gives them all the class 'normal'"):
        audit(Constant(), labels, **options)
    assert "no sign of a robust model" in audit(Constant(), labels, allow_chance=True, **options).section


def test_without_labels_a_model_that_ignores_its_input_is_refused_and_one_class_is_noted():
    with pytest.raises(InputError, match="same logits whatever the image"):
        audit(Constant(), [0] * 11, no_labels=True)
    notes = audit(brightest_channel(), [1] * 11, [1] * 11, no_labels=True).results.notes
    assert "gives every image the class 'LABEL_1'" in notes[-1]


def test_far_below_chance_the_names_may_be_swapped():
    tints = [0] * 42 + [1] * 19
    with pytest.raises(InputError, match=r"0\.0% .* far below .* names may be swapped"):
        audit(brightest_channel(), ["ab"[tint] for tint in tints], tints, class_names=["b", "a", "c"])


def test_labels_of_minus_one_and_one_are_two_classes():
    tints, head = [0, 1] * 6, nn.Linear(3, 2, bias=False)
    head.weight.data = torch.eye(2, 3)
    results = audit(nn.Sequential(brightest_channel(), head), [2 * tint - 1 for tint in tints], tints).results
    assert (results.dataset.images, results.baseline.accuracy.value) == (12, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shares", "count"), [([0.6, 0.4], 500), ([0.9, 0.1], 1000), ([0.1] * 10, 200), ([0.001] * 1000, 100)]
)
def test_blind_models_are_refused_and_weak_ones_are_not(shares, count):
    rng, refused = np.random.default_rng(0), {0: 0, 0.3: 0}
    for _ in range(10):
        labels, guesses = rng.choice(len(shares), (2, count), p=shares)
        for skill in refused:
            predictions = np.where(rng.random(count) < skill, labels, guesses)
            refused[skill] += sign_of_blindness(labels, predictions, NAMES[: len(shares)]) is not None
    assert refused == {0: 10, 0.3: 0}


@pytest.mark.parametrize("others", [0, 1, 30])
def test_a_good_model_on_images_of_nearly_one_class_is_not_refused(others):
    labels = np.array([7] * 500 + [8] * others)
    assert sign_of_blindness(labels, np.where(np.arange(len(labels)) % 5 == 1, 9, labels), NAMES) is None
    assert "chance level" in sign_of_blindness(labels, labels + 100, NAMES).text


class TestABareWord:
    """The model sees red as an airliner, green as a canoe and blue as a speedboat."""

    tints = (0,) * 7 + (1, 2) * 11

    def audit(self, first, **options):
        head = nn.Linear(3, 1000, bias=False)
        head.weight.data = torch.eye(1000)[:, [404, 472, 814]]
        labels = [[first, "canoe", "speedboat"][tint] for tint in self.tints]
        return audit(nn.Sequential(brightest_channel(), head), labels, list(self.tints), **options).results

    @pytest.mark.parametrize("names", [None, [lemma.split(",")[0] for lemma in imagenet.lemmas_1k()]])
    def test_that_means_something_else_is_refused_with_the_map_that_sets_it_right(self, names):
        with pytest.raises(InputError, match=r"'plane' .*carpenter's plane.* 0 of its 7 .*'airliner' for 7") as refusal:
            self.audit("plane", class_names=names)
        offer = json.loads(str(refusal.value).splitlines()[-1])
        assert self.audit("plane", class_names=names, label_map=offer).baseline.accuracy.value == 1

    @pytest.mark.parametrize("comes_close", [False, True])
    def test_on_three_images_is_refused_unless_its_output_comes_close(self, comes_close):
        head = nn.Linear(3, 1000, bias=False)
        head.weight.data = torch.eye(1000)[:, [404, 472, 814]]
        head.weight.data[726, 0] = 0.9 if comes_close else -1
        tints = list(self.tints[4:])
        labels = [["plane", "canoe", "speedboat"][tint] for tint in tints]
        with nullcontext() if comes_close else pytest.raises(InputError, match="0 of its 3 images"):
            assert audit(nn.Sequential(brightest_channel(), head), labels, tints).results.dataset.images == 25

    def test_that_is_only_a_synonym_is_shown(self):
        assert not [note for note in self.audit("airliner").notes if "synonym" in note]
        results = self.audit("plane", limit=2)  # Too few to tell that it is wrong.
        assert (
            "Classes matched by a synonym: 'plane' as \"plane, carpenter's plane, woodworking plane\"." in results.notes
        )
