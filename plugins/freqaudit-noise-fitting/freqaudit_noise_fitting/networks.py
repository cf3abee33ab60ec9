"""The architectures."""

from difflib import get_close_matches
from typing import Any

import timm
import torch
from timm.layers import ClassifierHead, ConvNormAct
from timm.models import register_model
from timm.models.byobnet import ByoBlockCfg, ByobNet, ByoModelCfg
from timm.models.densenet import DenseNet
from torch import nn

from freqaudit import InputError

_SMALL_IMAGES = 64


@register_model  # type: ignore[untyped-decorator]
def small_resnet8(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Three residual blocks, and no pooling in the stem, which would leave little of a 32-pixel image."""
    return _small_resnet(1, num_classes)


@register_model  # type: ignore[untyped-decorator]
def small_resnet14(num_classes: int = 1000, **_: Any) -> nn.Module:
    return _small_resnet(2, num_classes)


def _small_resnet(depth: int, classes: int) -> nn.Module:
    blocks = tuple(ByoBlockCfg(type="basic", d=depth, c=width, s=2) for width in (32, 64, 128))
    return ByobNet(ByoModelCfg(blocks, stem_type="3x3", stem_pool=None, stem_chs=16), num_classes=classes)


@register_model  # type: ignore[untyped-decorator]
def small_vgg(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Seven convolutions with batch norm, and max pooling before each that widens."""
    layers: list[nn.Module] = [ConvNormAct(3, 16, 3)]
    for width in (32, 64, 128):
        layers += [nn.MaxPool2d(2), ConvNormAct(width // 2, width, 3), ConvNormAct(width, width, 3)]
    return nn.Sequential(*layers, ClassifierHead(128, num_classes))


@register_model  # type: ignore[untyped-decorator]
def small_densenet(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Ten dense layers, after a stem like the small ResNets'."""
    network = DenseNet(growth_rate=16, block_config=(2, 4, 4), bn_size=2, num_classes=num_classes)
    network.features.conv0, network.features.pool0 = nn.Conv2d(3, 32, 3, 2, 1, bias=False), nn.Identity()
    return network


@register_model  # type: ignore[untyped-decorator]
def cifar_resnet18(num_classes: int = 1000, **_: Any) -> nn.Module:
    """ResNet-18 with the stem that is usual at 32 pixels, which keeps the whole resolution."""
    network = timm.create_model("resnet18", num_classes=num_classes)
    network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    return network


def default_architecture(resolution: int) -> str:
    return "small_resnet8" if resolution <= _SMALL_IMAGES else "resnet10t"


def build(architecture: str, classes: int, resolution: int) -> nn.Module:
    """With random weights."""
    config = timm.get_pretrained_cfg(architecture)
    size = {"img_size": resolution} if config and config.fixed_input_size else {}
    return timm.create_model(architecture, num_classes=classes, **size)


def check_name(architecture: str) -> None:
    if architecture not in (known := timm.list_models()):
        nearest = get_close_matches(architecture.rpartition("/")[2].partition(".")[0], known)
        hint = f" Did you mean {' or '.join(map(repr, nearest))}?" if nearest else ""
        raise InputError(f"--model takes a timm architecture to train from scratch, not {architecture!r}.{hint}")


def check_fits(architecture: str, classes: int, resolution: int) -> None:
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            build(architecture, classes, resolution)(torch.zeros(2, 3, resolution, resolution))
    except Exception as error:
        cause = " ".join(str(error).split())[:200].rstrip(".") or repr(error)
        raise InputError(
            f"{architecture} can't take {resolution}×{resolution} images: {cause}. Change --model or --resolution."
        ) from error
