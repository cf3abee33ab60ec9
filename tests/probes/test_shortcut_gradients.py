"""shortcuts tells a model without a gradient from a fault in the backward pass, and says what it could not search."""

import numpy as np
import pytest
import torch
from support import textures
from torch import nn

from freqaudit.testing import audit_pixels, image_dataset

LABELS = np.arange(66) % 2
IMAGES = image_dataset(textures(66, (16, 16)) + 0.2 * np.eye(3)[LABELS][:, None, None], LABELS.tolist())


class Through(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.step = step

    def forward(self, images):
        return 50 * self.step(images).mean(dim=(2, 3))[:, :2]


class FailsOnTheGpu(torch.autograd.Function):
    @staticmethod
    def forward(context, images):
        return images.clone()

    @staticmethod
    def backward(context, gradient):
        raise RuntimeError("Expected mha_graph.execute(handle, variant_pack, workspace_ptr.get()).is_good() to be true")


class ForwardOnly(torch.autograd.Function):
    @staticmethod
    def forward(context, images):
        return images.clone()


def audit(step):
    return audit_pixels(Through(step), IMAGES, probes=["shortcuts"])


def test_a_fault_in_the_backward_pass_is_a_failure():
    assert "mha_graph" in str(audit(FailsOnTheGpu.apply).failures["shortcuts"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "step",
    [
        torch.detach,
        ForwardOnly.apply,
        lambda images: torch.from_numpy(images.numpy()),
        lambda images: (255 * images).round() / 255,
        lambda images: images + (images - images).sqrt(),
        lambda images: images + 0 * torch.special.zeta(images.abs() + 2, 1),
        lambda images: images.mul(1).exp().sub_(1),
    ],
    ids=["detached", "no backward", "numpy", "zero", "NaN", "no derivative", "in place"],
)
def test_a_model_without_a_usable_gradient_is_only_partly_tested(step):
    report = audit(step)
    assert not report.failures
    finding = report.results.probes["shortcuts"].finding
    assert finding.startswith("Only partly tested")
    assert report.results.probes["shortcuts"].is_incomplete
    assert "for up to 100% of a class's searched images" in finding


def test_a_model_with_one_is_wholly_tested():
    assert audit(torch.clone).results.probes["shortcuts"].finding.startswith("None found in 2 classes")
