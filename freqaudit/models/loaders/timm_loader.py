"""timm classifiers and backbones."""

import inspect
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import timm
import yaml
from timm.data import resolve_model_data_config
from timm.layers import to_2tuple
from torch import Tensor, nn

from freqaudit.base.errors import InputError
from freqaudit.contract.loader import Embed, LoadedModel, ModelRequest, own_output
from freqaudit.contract.location import Location
from freqaudit.contract.preprocessing import timm_geometry, timm_transform

_PROJECTION_WIDTHS = (256, 384, 512, 640, 768, 1024, 1152, 1280)


def load(location: Location, request: ModelRequest) -> LoadedModel:
    source = f"hf-hub:{location.name}@{location.commit}" if location.commit else f"local-dir:{location.name}"
    module = timm.create_model(source, pretrained=True)
    config = location.read_json("config.json") or {}
    saved = config.get("num_classes", config.get("pretrained_cfg", {}).get("num_classes", module.num_classes))
    if saved != module.num_classes:  # timm then puts in a random head, and says nothing.
        raise InputError(f"The model's config.json gives both {saved} and {module.num_classes} classes. Correct it.")
    return wrap(module, request, config.get("model_args", {}).get("img_size"))


def wrap(module: Any, request: ModelRequest, built_size: Any = None) -> LoadedModel:
    """`built_size` is the `img_size` that the module was made with, if that is known."""
    outputs = _count_outputs(module)
    if request.preprocessing is not None:
        loaded = request.preprocessing.applied_to(module, "timm")
    else:
        loaded = _with_stated_preprocessing(module, built_size)
        if outputs and _repeats_its_bases_preprocessing(module, outputs):
            loaded = replace(loaded, assumptions=("base preprocessing",))
    patch = getattr(getattr(module, "patch_embed", None), "patch_size", None)
    return replace(
        loaded,
        class_names=_class_names(module, outputs),
        patch_size=patch[0] if isinstance(patch, tuple | list) else patch,
        embed=embedding_of(module, request),
    )


def _with_stated_preprocessing(module: Any, built_size: Any) -> LoadedModel:
    config = resolve_model_data_config(module)
    _refuse_other_channels(module, config)
    # timm leaves the pretrained size in the config of a model that was made for another.
    stated = tuple(config["input_size"])
    config["input_size"] = (stated[0], *to_2tuple(_size_of_patch_grid(module) or built_size or stated[1:]))
    return LoadedModel(
        module,
        "timm",
        timm_transform(config),
        config,
        geometry=timm_geometry(config),
        corrections=("input size",) if config["input_size"] != stated else (),
    )


def _size_of_patch_grid(module: Any) -> Any:
    """Return the image size that the patch embedding was made for, or None if that says nothing of the weights."""
    patch_embed = getattr(module, "patch_embed", None)
    size = getattr(patch_embed, "img_size", None)
    # timm passes the config's size only to a model of fixed size. Any other keeps the default of its class.
    is_flexible = not (module.pretrained_cfg.get("fixed_input_size") or getattr(patch_embed, "strict_img_size", True))
    default = inspect.signature(type(module)).parameters.get("img_size")
    if is_flexible and default is not None and size == to_2tuple(default.default):
        return None
    return size


def _repeats_its_bases_preprocessing(module: Any, outputs: int) -> bool:
    """Return whether the model has a new head, but the config of the pretrained one that timm made it from."""
    config = module.pretrained_cfg
    name = ".".join(filter(None, [config.get("architecture"), config.get("tag")]))
    try:
        base = timm.get_pretrained_cfg(name)
    except RuntimeError:  # The tag is not one of timm's.
        return False
    if base is None or base.num_classes == outputs:
        return False
    return all(tuple(config.get(key) or ()) == tuple(getattr(base, key)) for key in ("input_size", "mean", "std"))


def embedding_of(module: Any, request: ModelRequest) -> Embed | None:
    if _count_outputs(module) == 0 or (_ends_in_a_projection(module) and request.class_names is None):
        return own_output
    return before_the_head if request.backbone else None


def before_the_head(module: Any, inputs: Tensor) -> Tensor:
    return module.forward_head(module.forward_features(inputs), pre_logits=True)


def refuse_a_training_checkpoint(path: Path, model_files: Iterable[str]) -> None:
    """What timm's train.py leaves is a pickle, which could run code, and does not say how its images were prepared."""
    files = (
        [path]
        if path.is_file()
        else []
        if any((path / name).exists() for name in model_files)
        else sorted(path.glob("*.pth.tar"), reverse=True)
    )
    if not (files and files[0].name.endswith((".pth.tar", ".pth", ".pt"))):
        return
    arguments: Any = {}
    with suppress(OSError, yaml.YAMLError):
        arguments = yaml.safe_load(files[0].with_name("args.yaml").read_bytes()) or {}
    architecture, classes = arguments.get("model", "ARCHITECTURE"), arguments.get("num_classes") or 1000
    raise InputError(
        f"{files[0].name} holds only weights. Load it in Python, and pass preprocessing= if you changed timm's own:\n"
        f"model = timm.create_model({architecture!r}, num_classes={classes!r}, checkpoint_path={str(files[0])!r})\n"
        "freqaudit.audit(model, DATASET, out=True)"
    )


def _count_outputs(module: Any) -> int | None:
    """`num_classes` does not follow a head that was replaced by hand."""
    head = module.get_classifier() if hasattr(module, "get_classifier") else None
    layers = head.modules() if isinstance(head, nn.Module) else ()
    widths = [len(layer.weight) for layer in layers if isinstance(layer, nn.Linear | nn.Conv2d)]
    return widths[-1] if widths else 0 if isinstance(head, nn.Identity) else module.num_classes


def _refuse_other_channels(module: Any, config: dict[str, Any]) -> None:
    """With `in_chans=1`, the config still has three means, so nothing says how the grey images were normalised."""
    first = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    if first is not None and first.in_channels == 1 and len(config["mean"]) != 1:
        side, crop = config["input_size"][1], config["crop_pct"]
        raise InputError(
            "The model takes one channel, but its config describes three. Load it in Python, and say how its images "
            "were normalised:\n"
            f"preprocessing = freqaudit.Preprocessing({side}, mean=(MEAN,), std=(STD,), crop_pct={crop})\n"
            "freqaudit.audit(model, DATASET, preprocessing=preprocessing, out=True)"
        )


def _ends_in_a_projection(module: Any) -> bool:
    """timm stores a CLIP tower's projection as its head. In its registry, only those have one of these widths."""
    config = module.pretrained_cfg
    if module.num_classes not in _PROJECTION_WIDTHS or config.get("label_names"):
        return False
    registered = timm.list_pretrained(f"{config.get('architecture')}.*")
    return any(timm.get_pretrained_cfg(name).num_classes == module.num_classes for name in registered)


def _class_names(module: Any, outputs: int | None) -> list[str] | None:
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):  # timm allows gaps, for outputs that stand for no class.
        by_index = {int(index): name for index, name in names.items()}
        names = [by_index.get(index, f"LABEL_{index}") for index in range(max(outputs or 0, max(by_index) + 1))]
    # A model that was fine-tuned from another keeps that one's names.
    return [str(name) for name in names] if names and outputs in (None, len(names)) else None
