"""A model must be a function of one image."""

import pytest
import torch
from support import Logits, brightest_channel, textures
from torch import nn
from torch.nn import functional

from freqaudit import InputError
from freqaudit.testing import audit_pixels, image_dataset
from freqaudit.testing.known_answers import SmallNetwork

IMAGES = image_dataset(textures(5))


class Altered(SmallNetwork):
    def __init__(self, alter):
        super().__init__()
        self.alter = alter

    def forward(self, images):
        features = self.features(4 * images - 2)
        return self.head(getattr(self, "alter", nn.Identity())(features).flatten(1))


@pytest.mark.parametrize("backbone", [False, True])
@pytest.mark.parametrize(
    "alter",
    [
        lambda features: functional.dropout(features, 0.01),
        lambda features: features + 0.01 * torch.randn_like(features),
    ],
    ids=["dropout", "noise"],
)
def test_a_model_that_is_random_in_eval_mode_is_refused(alter, backbone):
    with pytest.raises(InputError, match="another answer each time"):
        audit_pixels(Altered(alter), IMAGES, probes=["band-importance"], backbone=backbone)


@pytest.mark.parametrize("batch_size", [None, 1])
@pytest.mark.parametrize(
    "alter",
    [nn.BatchNorm2d(4, track_running_stats=False), nn.Softmax(dim=0), lambda features: features.flip(0)],
    ids=["batch statistics", "wrong axis", "wrong order"],
)
def test_a_model_that_depends_on_its_batch_is_refused(alter, batch_size):
    with pytest.raises(InputError, match="depends on the other images in its batch"):
        audit_pixels(Altered(alter), IMAGES, probes=[Logits()], batch_size=batch_size)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Altered(nn.Dropout(0.5)),
        lambda: Altered(nn.InstanceNorm2d(4)),
        lambda: Altered(lambda features: features.bfloat16().float()),
        lambda: nn.Sequential(nn.ReLU(inplace=True), nn.LeakyReLU(inplace=True), brightest_channel()),
        lambda: torch.ao.quantization.quantize_dynamic(SmallNetwork(), {nn.Linear}),
    ],
    ids=["dropout layer", "instance norm", "16 bits", "in place", "quantised"],
)
def test_honest_models_are_audited(build):
    assert len(audit_pixels(build(), IMAGES, probes=[Logits()]).rows["logits"]) == 5


def test_a_model_for_one_image_at_a_time_needs_that_batch_size():
    model = Altered(lambda features: features.reshape(1, 4 * 15 * 15))
    with pytest.raises(InputError, match=r"fails on a batch of two.*--batch-size 1"):
        audit_pixels(model, IMAGES, probes=[Logits()])
    assert len(audit_pixels(model, IMAGES, probes=[Logits()], batch_size=1).rows["logits"]) == 5
