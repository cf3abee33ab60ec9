"""A model is known by what it computes, as well as by its weights."""

import numpy as np
import pytest
import torch
from support import Logits, recorded_logits, textures
from torch import nn

from freqaudit import AuditError, InputError
from freqaudit.models.fixed_inputs import fingerprint_of, fixed_inputs
from freqaudit.testing import audit_pixels, image_dataset
from freqaudit.testing.known_answers import SmallNetwork

IMAGES = image_dataset(textures(5))


class Exported(nn.Module):
    """Like a wrapper of an ONNX session, it holds only the path of its weights."""

    def __init__(self, path):
        super().__init__()
        self.path = str(path)

    def forward(self, images):
        return images[:, :, :2, :2].flatten(1) @ torch.from_numpy(np.load(self.path))


@pytest.fixture
def audit_export(tmp_path):
    weights = np.random.default_rng(0).normal(size=(12, 3))

    def audit(gains=1, **options):
        np.save(tmp_path / "weights.npy", (weights * gains).astype(np.float32))
        options = {"probes": [Logits()], "out": tmp_path / "run"} | options
        return audit_pixels(Exported(tmp_path / "weights.npy"), IMAGES, **options)

    return audit


def test_another_export_at_the_same_path_is_another_model(audit_export):
    first = audit_export()
    with pytest.raises(InputError, match="another model"):
        audit_export([1, -1, 2])
    second = audit_export([1, -1, 2], overwrite=True)
    np.testing.assert_allclose(recorded_logits(second), recorded_logits(first) * [1, -1, 2], atol=1e-5)


def test_rows_are_reused_across_rounding_but_not_across_a_slight_change(audit_export):
    first, rounded, changed = audit_export(), audit_export(1 + 1e-5), audit_export(1.005)
    assert rounded.results.model.outputs != first.results.model.outputs
    assert [report.results.run.forward_passes for report in (first, rounded, changed)] == [5, 0, 5]
    np.testing.assert_allclose(recorded_logits(changed), 1.005 * recorded_logits(first), atol=1e-5)


def test_a_refused_model_leaves_no_rows_for_the_folders_own(audit_export):
    first = audit_export()
    with pytest.raises(AuditError, match="NaN"):
        audit_export(np.nan, overwrite=True)
    again = audit_export()
    assert again.results.run.forward_passes == 0
    np.testing.assert_array_equal(recorded_logits(again), recorded_logits(first))


@pytest.mark.slow
@pytest.mark.parametrize(
    "convert",
    [
        lambda module: torch.ao.quantization.quantize_dynamic(module, {nn.Linear}),
        lambda module: torch.jit.freeze(torch.jit.trace(module.eval(), torch.zeros(2, 3, 32, 32))),
    ],
    ids=["packed", "frozen"],
)
def test_weights_that_are_no_plain_tensors_are_hashed(convert):
    other = SmallNetwork()
    other.head.weight.data[0] *= 0.5
    modules = (SmallNetwork(), SmallNetwork(), other)
    first, same, changed = (audit_pixels(convert(m), IMAGES, probes=[Logits()]).results.model for m in modules)
    assert first.weights_hash == same.weights_hash != changed.weights_hash
    assert changed.outputs.contradicts(first.outputs)
    assert same.outputs.repeats(first.outputs)


def test_the_fixed_inputs_are_those_that_published_cards_rest_on():
    inputs = fixed_inputs(3, 20, 24)
    found = fingerprint_of(inputs, inputs[:, :, 7, 9], is_embedding=False)
    pinned = [0.117801, -0.0802087, -0.201123, 0.282423, -0.0941166, -0.150623, -0.296648, 0.518873]
    assert found.values == pytest.approx(pinned, rel=1e-5)
