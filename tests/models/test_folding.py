"""The faster copy of a model computes what the model does, or is not used."""

from contextlib import contextmanager

import pytest
import timm
import torch
from support import Logits, small_vit
from torch import nn

import freqaudit
from freqaudit.models.folding import folded


@pytest.mark.skipif(not torch.backends.mkl.is_available(), reason="without MKL there is no faster copy")
def test_a_transformers_faster_copy_has_its_logits_and_gradients():
    module, inputs = small_vit().requires_grad_(False), torch.rand(3, 3, 64, 64, requires_grad=True)
    with torch.no_grad():
        twin = folded(module, lambda network: network(inputs[:1]).logits)
        assert twin is not module
        torch.testing.assert_close(twin(inputs).logits, module(inputs).logits)
    assert type(module.classifier) is nn.Linear
    torch.testing.assert_close(*(torch.autograd.grad(each(inputs).logits.sum(), inputs) for each in (twin, module)))


class TestFolding:
    inputs = torch.rand(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))

    @contextmanager
    def trained(self, module):
        with torch.no_grad():
            module.train()(3 * self.inputs)
            yield module.eval()

    @pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "tf_mobilenetv3_small_minimal_100"])
    def test_leaves_the_logits_and_the_original_as_they_were(self, name):
        with self.trained(timm.create_model(name)) as module:
            expected = module(self.inputs.flip(2))
            twin = folded(module, lambda network: network(self.inputs))
            assert not [layer for layer in twin.modules() if isinstance(layer, nn.BatchNorm2d)]
            torch.testing.assert_close(twin(self.inputs.flip(2)), expected, atol=1e-5, rtol=1e-3)
            assert torch.equal(module(self.inputs.flip(2)), expected)

    def test_is_dropped_where_a_convolutions_output_has_another_use(self):
        class Forked(nn.Sequential):
            def forward(self, images):
                return (self[1](features := self[0](images)) + features).mean(dim=(2, 3))

        with self.trained(Forked(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4))) as module:
            assert folded(module, lambda network: network(self.inputs)) is module

    def test_gives_way_to_a_probe_that_hooks_the_module(self, timm_folder, images_folder):
        class Silenced(Logits):
            def measure(self, batch, model):
                with model.module.bn1.register_forward_hook(lambda _, inputs, output: 0 * output):
                    yield {"top": model(batch.images).amax(dim=1)}

        assert freqaudit.audit(timm_folder, images_folder, probes=[Silenced()]).rows["logits"]["top"].std() < 1e-5
