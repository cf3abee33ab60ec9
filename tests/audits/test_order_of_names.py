"""Class names in the wrong order, and labels that are wrong in a sample too small to prove it."""

import json

import numpy as np
import pytest
import torch
from support import Logits, brightest_channel, textures
from torch import nn

from freqaudit import InputError
from freqaudit.audits.checks.label_matching import Answers, check_name_order
from freqaudit.testing import audit_pixels, image_dataset


def audit(labels, tints, module=None, **options):
    pixels = textures(len(labels), (8, 8)) + 0.3 * np.eye(3)[tints][:, None, None]
    return audit_pixels(module or brightest_channel(), image_dataset(pixels, labels), probes=[Logits()], **options)


def test_names_that_are_partly_exchanged_are_refused_with_the_map_that_sets_them_right():
    tints = [0] * 60 + [1, 2] * 10
    labels, names = [["red", "green", "blue"][tint] for tint in tints], ["red", "blue", "green"]
    with pytest.raises(InputError, match=r"wrong order: accuracy is 75\.0%, but 100\.0%") as refusal:
        audit(labels, tints, class_names=names)
    offer = json.loads(str(refusal.value).splitlines()[-1])
    assert audit(labels, tints, class_names=names, label_map=offer).results.baseline.accuracy.value == 1
    as_named = {name: name for name in offer}
    assert audit(labels, tints, class_names=names, label_map=as_named).results.baseline.accuracy.value == 0.75


@pytest.mark.parametrize("seed", range(5))
def test_a_weak_model_that_takes_one_class_for_another_is_not_refused(seed):
    rng = np.random.default_rng(seed)
    labels = rng.choice(5, 1000, p=[0.5, 0.05, 0.15, 0.15, 0.15])
    predictions = np.where(rng.random(1000) < 0.4, np.maximum(labels, 1), rng.integers(0, 5, 1000))
    names = list("abcde")
    assert check_name_order(Answers(labels, names, labels, predictions, dict(enumerate(names)))) is None


@pytest.mark.parametrize("offset", [0, 1])
def test_eight_labels_that_are_off_by_one_get_a_caution(offset):
    tints, head = [0, 1, 2, 0, 1, 2, 0, 1], nn.Linear(3, 100, bias=False)
    head.weight.data = torch.eye(100)[:, [0, 10, 20]]
    results = audit([10 * tint + offset for tint in tints], tints, nn.Sequential(brightest_channel(), head)).results
    assert results.baseline.accuracy.value == 1 - offset
    assert ["gets 0 of 8 images right" in caution for caution in results.cautions] == ([True] if offset else [])
