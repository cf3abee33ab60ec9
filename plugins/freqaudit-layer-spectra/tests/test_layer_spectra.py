"""layer-spectra: its measures of known maps, and the layers that it finds in real architectures."""

from collections import OrderedDict
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
import transformers
from freqaudit_layer_spectra import LayerSpectra, spectra
from torch import nn

import freqaudit
from freqaudit import InputError
from freqaudit.testing import audit_pixels, check_probe, image_dataset

SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
TOKENS = SIZES | {"image_size": 64, "patch_size": 8}
SWIN = {"embed_dim": 16, "depths": [2, 1], "num_heads": [2, 2], "window_size": 4}


def noise(count, shape):
    return image_dataset(np.random.default_rng(0).random((count, *shape, 3)))


def pixels_of(images):
    return torch.tensor(np.array(list(map(np.array, images["image"])))).permute(0, 3, 1, 2) / 255


def layers_of(module, images, **settings):
    report = audit_pixels(module, images, backbone=True, probes=[LayerSpectra(**settings)])
    assert not report.failures
    assert report.results.run.forward_passes == 2 * len(images)
    return report.results.probes["layer-spectra"].tables["layers"]


def blur():
    layer = nn.Conv2d(3, 3, 3, padding=1, padding_mode="circular", groups=3, bias=False)
    layer.weight.data[:] = torch.tensor(np.outer([1, 2, 1], [1, 2, 1]) / 16)
    return layer


@pytest.mark.slow
def test_it_is_sound():
    assert check_probe(LayerSpectra).results.probes["layer-spectra"].metrics["high_share_first"].n == 13


@pytest.mark.parametrize("shape", [(16, 16), (15, 24)])
def test_known_blurs_give_their_spectra(shape):
    """Each blur multiplies the spectrum by cos²(πu/H) cos²(πv/W)."""
    images = noise(5, shape)
    layers = layers_of(nn.Sequential(blur(), blur(), nn.Flatten()), images)
    u, v = np.meshgrid(*map(np.fft.fftfreq, shape), indexing="ij")
    spectrum = np.abs(np.fft.fft2(np.array(list(map(np.array, images["image"]))).transpose(0, 3, 1, 2) / 255))
    k = [-(-side // 2) - 1 for side in shape]
    for row in layers:
        spectrum = spectrum * (np.cos(np.pi * u) * np.cos(np.pi * v)) ** 2
        power, radius = (spectrum**2).sum(axis=1), np.hypot(u, v)
        high = power[:, radius > 0.25 + 1e-9].sum(axis=1) / power[:, radius > 0].sum(axis=1)
        assert row["high_share"] == pytest.approx(high.mean(), rel=1e-3)
        assert row["white_noise"] == pytest.approx((radius > 0.25 + 1e-9).sum() / (radius > 0).sum())
        if row is layers[0]:  # The second leaves less than float32's rounding there.
            logs = np.log(spectrum + 1e-6)
            assert row["log_amplitude"] == pytest.approx((logs[..., k[0], k[1]] - logs[..., 0, 0]).mean(), abs=0.02)
    assert [(row["layer"], row["size"]) for row in layers] == [(name, "{}×{}".format(*shape)) for name in "01"]


@pytest.mark.slow
@pytest.mark.parametrize(("side", "expected"), [(56, -3.94), (7, -1.85)])
def test_rectified_white_noise_has_the_reference_amplitude(side, expected):
    class Noise(nn.Module):
        def forward(self, images):
            return (
                torch.randn((1, 2000, side, side), generator=torch.Generator().manual_seed(0)).relu()
                * images[:, :1, :1, :1]
            )

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.noise = Noise()

        def forward(self, images):
            return self.noise(images).mean(dim=(2, 3))[:, :12] + images[:, 0, 0, :12]

    (row,) = layers_of(Model(), noise(2, (16, 16)))
    assert row["log_amplitude"] == pytest.approx(expected, abs=0.05)
    assert row["high_share"] == pytest.approx(row["white_noise"], abs=0.01)


def from_transformers(kind, **config):
    kind = getattr(transformers, kind)
    return kind(kind.config_class(**config))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "sides"),
    [
        (lambda: timm.create_model("test_resnet"), [16, 16, 8, 4]),
        (lambda: timm.create_model("test_convnext"), [16, 16, 8, 8, 4, 4, 4, 4]),
        (lambda: timm.create_model("test_vit", img_size=64, patch_size=8, depth=2, reg_tokens=4), [8] * 5),
        (lambda: timm.create_model("swin_tiny_patch4_window7_224", img_size=64, **SWIN), [16] * 5 + [8] * 2),
        (lambda: from_transformers("ResNetModel", hidden_sizes=[8, 16], depths=[2, 1]), [16, 16, 16, 8]),
        (
            lambda: from_transformers("ConvNextModel", hidden_sizes=[8, 16], depths=[2, 1], num_stages=2),
            [16, 16, 16, 8],
        ),
        (lambda: from_transformers("ViTForImageClassification", **TOKENS), [8] * 5),
        (lambda: from_transformers("Dinov2WithRegistersModel", **TOKENS), [8] * 5),
        (lambda: from_transformers("CLIPVisionModel", **TOKENS), [8] * 5),
        (lambda: from_transformers("SwinModel", image_size=64, **SWIN), [16] * 5 + [8] * 2),
    ],
)
def test_it_finds_the_stem_and_the_blocks(build, sides):
    torch.manual_seed(0)
    layers = layers_of(build().eval(), noise(3, (64, 64)))
    assert [row["size"] for row in layers] == [f"{side}×{side}" for side in sides]
    assert layers[0]["layer"] == "stem"


def high_share(maps):
    power = np.abs(np.fft.fft2((maps - maps.mean(dim=(2, 3), keepdim=True)).detach())) ** 2
    radius = np.hypot(*np.meshgrid(*map(np.fft.fftfreq, maps.shape[2:]), indexing="ij"))
    return (power[..., radius > 0.25 + 1e-9].sum(axis=(1, 2)) / power.sum(axis=(1, 2, 3))).mean()


@pytest.mark.parametrize(
    ("name", "options", "shape"),
    [
        ("test_vit", {"patch_size": 8, "depth": 2, "reg_tokens": 4}, (48, 64)),
        ("swin_tiny_patch4_window7_224", SWIN | {"depths": [1, 1]}, (64, 64)),
    ],
)
def test_maps_are_those_that_timm_lays_out(name, options, shape):
    """Swin's first maps are 16×16×16 here, so their shape does not tell which axis holds the channels."""
    torch.manual_seed(0)
    module, images = timm.create_model(name, img_size=shape, **options).eval(), noise(3, shape)
    pixels = pixels_of(images)
    expected = map(high_share, module.forward_intermediates(pixels, intermediates_only=True))
    shares = [row["high_share"] for row in layers_of(module, images)[2::2]]
    assert shares == pytest.approx(list(expected), rel=1e-4)


def test_the_sum_after_attention_is_read():
    torch.manual_seed(0)
    module, images = (
        timm.create_model("test_vit", img_size=64, patch_size=8, depth=1, init_values=1).eval(),
        noise(3, (64, 64)),
    )
    pixels = pixels_of(images)
    tokens, block = module._pos_embed(module.patch_embed(pixels)), module.blocks[0]
    maps = (tokens + block.attn(block.norm1(tokens)))[:, 1:].unflatten(1, (8, 8)).permute(0, 3, 1, 2)
    row = layers_of(module, images)[1]
    assert (row["layer"], row["high_share"]) == ("blocks.0 attention", pytest.approx(high_share(maps), rel=1e-4))


def test_only_the_reported_layers_are_transformed(monkeypatch):
    """Each block's input is captured, and two parts after its attention, in case they run first."""
    transform = Mock(wraps=torch.fft.rfft2)
    monkeypatch.setattr(torch.fft, "rfft2", transform)
    module = timm.create_model("test_vit", img_size=64, patch_size=8, depth=3).eval()
    report = audit_pixels(module, noise(4, (64, 64)), backbone=True, probes=[LayerSpectra()])
    assert len(report.results.probes["layer-spectra"].tables["layers"]) == 7
    assert sum(len(call.args[0]) for call in transform.call_args_list) == 4 * 7


def test_the_weights_of_the_ranges_are_built_once_for_each_size_of_map():
    spectra._range_weights.cache_clear()
    layers = layers_of(timm.create_model("test_resnet").eval(), noise(3, (64, 64)))
    assert [row["size"] for row in layers] == ["16×16", "16×16", "8×8", "4×4"]
    assert spectra._range_weights.cache_info().misses == 3


class BlurBlock(nn.Sequential):
    def __init__(self):
        super().__init__(blur())


def test_a_first_block_that_runs_twice_leaves_the_stem_to_the_next():
    repeated, images = BlurBlock(), noise(3, (16, 16))
    module = nn.Sequential(repeated, repeated, BlurBlock(), nn.Flatten())
    report = audit_pixels(module, images, backbone=True, probes=[LayerSpectra()])
    stem, block = report.results.probes["layer-spectra"].tables["layers"]
    assert (stem["layer"], block["layer"]) == ("stem", "2")
    assert stem["high_share"] == pytest.approx(high_share(module[:2](pixels_of(images))), rel=1e-3)


@pytest.mark.slow
def test_layers_can_be_named():
    module, images = timm.create_model("test_resnet").eval(), noise(3, (64, 64))
    assert [row["layer"] for row in layers_of(module, images, layers="layer2, bn1")] == ["bn1", "layer2"]
    with pytest.raises(InputError, match=r"no layer 'layer22'\. Did you mean 'layer2'"):
        layers_of(module, images, layers="layer22")
    report = freqaudit.audit(module, images, probes=[LayerSpectra(layers="fc")], allow_chance=True)
    assert "gives no map" in str(report.failures["layer-spectra"])


@pytest.mark.slow
def test_overlapping_patches_are_laid_out_from_the_real_stem():
    torch.manual_seed(0)
    module, images = timm.create_model("pit_ti_224").eval(), noise(2, (224, 224))
    layers = layers_of(module, images)
    assert list(dict.fromkeys(row["size"] for row in layers)) == ["27×27", "14×14", "7×7"]
    pixels = pixels_of(images)
    assert layers[0]["high_share"] == pytest.approx(high_share(module.patch_embed(pixels) + module.pos_embed), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options", "a_map"),
    [
        ("nest_tiny", {"img_size": 64}, "levels.0"),
        ("mobilevitv2_050", {}, "stages.1"),
    ],
)
def test_groups_of_patches_are_not_taken_for_maps(name, options, a_map):
    module, images = timm.create_model(name, **options).eval(), noise(2, (64, 64))
    report = audit_pixels(module, images, backbone=True, probes=[LayerSpectra()])
    assert "can't be laid on a grid" in str(report.failures["layer-spectra"])
    assert [row["size"] for row in layers_of(module, images, layers=a_map)] == ["16×16"]


def test_an_unknown_block_whose_shape_fits_no_grid_is_refused():
    class WindowBlock(nn.Sequential):
        def forward(self, images):
            return super().forward(images).reshape(len(images), 8, 32, 3)

    module = nn.Sequential(WindowBlock(blur()), nn.Flatten())
    report = audit_pixels(module, noise(2, (16, 16)), backbone=True, probes=[LayerSpectra()])
    assert "the layer '0' gives can't be laid on the image's grid" in str(report.failures["layer-spectra"])


def test_a_block_that_is_named_stem_is_told_from_its_input():
    module = nn.Sequential(OrderedDict(stem=BlurBlock(), body=BlurBlock(), head=nn.Flatten()))
    assert [row["layer"] for row in layers_of(module, noise(3, (16, 16)))] == ["stem", "stem output", "body"]
