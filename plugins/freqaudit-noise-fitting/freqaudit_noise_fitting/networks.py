"""Builds and checks the networks to train. It adds some small architectures to timm's, for images of 32 pixels."""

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

_LARGEST_SMALL_SIDE = 64


@register_model  # type: ignore[untyped-decorator]
def small_resnet8(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Return a ResNet of three blocks."""
    return _small_resnet(blocks_a_stage=1, classes=num_classes)


@register_model  # type: ignore[untyped-decorator]
def small_resnet14(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Return a ResNet of six blocks."""
    return _small_resnet(blocks_a_stage=2, classes=num_classes)


def _small_resnet(*, blocks_a_stage: int, classes: int) -> nn.Module:
    """Return a ResNet of three stages. Its stem has no pooling, which would leave little of a 32-pixel image."""
    stages = tuple(ByoBlockCfg(type="basic", d=blocks_a_stage, c=width, s=2) for width in (32, 64, 128))
    return ByobNet(ByoModelCfg(stages, stem_type="3x3", stem_pool=None, stem_chs=16), num_classes=classes)


@register_model  # type: ignore[untyped-decorator]
def small_vgg(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Return a VGG of seven convolutions with batch norm, and max pooling before each that widens."""
    layers: list[nn.Module] = [ConvNormAct(3, 16, 3)]
    for width in (32, 64, 128):
        layers += [nn.MaxPool2d(2), ConvNormAct(width // 2, width, 3), ConvNormAct(width, width, 3)]
    return nn.Sequential(*layers, ClassifierHead(128, num_classes))


@register_model  # type: ignore[untyped-decorator]
def small_densenet(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Return a DenseNet of ten dense layers, after a stem like the small ResNets'."""
    network = DenseNet(growth_rate=16, block_config=(2, 4, 4), bn_size=2, num_classes=num_classes)
    network.features.conv0 = nn.Conv2d(3, 32, kernel_size=3, stride=2, padding=1, bias=False)
    network.features.pool0 = nn.Identity()
    return network


@register_model  # type: ignore[untyped-decorator]
def cifar_resnet18(num_classes: int = 1000, **_: Any) -> nn.Module:
    """Return ResNet-18 with the stem that is usual at 32 pixels, which keeps the whole resolution."""
    network = timm.create_model("resnet18", num_classes=num_classes)
    network.conv1 = nn.Conv2d(3, 64, kernel_size=3, padding=1, bias=False)
    network.maxpool = nn.Identity()
    return network


def default_architecture(resolution: int) -> str:
    return "small_resnet8" if resolution <= _LARGEST_SMALL_SIDE else "resnet10t"


def build(architecture: str, classes: int, resolution: int) -> nn.Module:
    """Return a network with random weights, for square images of this side."""
    config = timm.get_pretrained_cfg(architecture)
    if config and config.fixed_input_size:
        return timm.create_model(architecture, num_classes=classes, img_size=resolution)
    return timm.create_model(architecture, num_classes=classes)


def check_name(architecture: str) -> None:
    """Refuse a name that is not one of timm's architectures, such as the id of trained weights."""
    known = timm.list_models()
    if architecture in known:
        return
    without_owner = architecture.rpartition("/")[2]
    without_tag = without_owner.partition(".")[0]
    sentences = [f"--model takes a timm architecture to train from scratch, not {architecture!r}."]
    nearest = get_close_matches(without_tag, known)
    if nearest:
        sentences.append(f"Did you mean {' or '.join(map(repr, nearest))}?")
    raise InputError(" ".join(sentences))


def check_fits(architecture: str, classes: int, resolution: int) -> None:
    """Refuse an architecture that can't take images of this side."""
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            build(architecture, classes, resolution)(torch.zeros(2, 3, resolution, resolution))
    except Exception as error:
        one_line = " ".join(str(error).split())
        cause = one_line[:200].rstrip(".") or repr(error)
        raise InputError(
            f"{architecture} can't take {resolution}×{resolution} images: {cause}. Change --model or --resolution."
        ) from error
