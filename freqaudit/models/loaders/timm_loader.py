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
from freqaudit.contract.loader import Embed, LoadedModel, ModelRequest, output_as_embedding
from freqaudit.contract.location import Location
from freqaudit.contract.preprocessing import timm_geometry, timm_transform

# These are the widths of the embeddings into which the image towers of CLIP and its kin project.
_PROJECTION_WIDTHS = (256, 384, 512, 640, 768, 1024, 1152, 1280)
_CHECKPOINT_ENDINGS = (".pth.tar", ".pth", ".pt")


def load(location: Location, request: ModelRequest) -> LoadedModel:
    """Return the timm model in a folder or on the Hub."""
    source = f"hf-hub:{location.name}@{location.commit}" if location.commit else f"local-dir:{location.name}"
    module = timm.create_model(source, pretrained=True)
    config = location.read_json("config.json") or {}
    saved = config.get("pretrained_cfg", {}).get("num_classes", module.num_classes)
    saved = config.get("num_classes", saved)  # A count at the top of the config overrides that in `pretrained_cfg`.
    if saved != module.num_classes:  # timm then puts in a random head, and says nothing.
        raise InputError(f"The model's config.json gives both {saved} and {module.num_classes} classes. Correct it.")
    return wrap(module, request, built_size=config.get("model_args", {}).get("img_size"))


def wrap(module: Any, request: ModelRequest, built_size: Any = None) -> LoadedModel:
    """Return a timm module with its preprocessing and class names.

    `built_size` is the `img_size` that the module was made with, if that is known.
    """
    outputs = _count_outputs(module)
    if request.preprocessing is not None:
        loaded = request.preprocessing.applied_to(module, "timm")
    else:
        loaded = _with_stated_preprocessing(module, built_size)
        if outputs and _repeats_its_bases_preprocessing(module, outputs):
            loaded = replace(loaded, assumptions=("base preprocessing",))
    return replace(
        loaded,
        class_names=_class_names(module, outputs),
        patch_size=_patch_size(module),
        embed=_way_to_embed(module, request),
    )


def _patch_size(module: Any) -> int | None:
    patch_embed = getattr(module, "patch_embed", None)
    size = getattr(patch_embed, "patch_size", None)
    return size[0] if isinstance(size, tuple | list) else size


def _with_stated_preprocessing(module: Any, built_size: Any) -> LoadedModel:
    """Return the module with the preprocessing that its config states, at the size that it was made for."""
    config = resolve_model_data_config(module)
    _refuse_other_channels(module, config)
    # timm leaves the pretrained size in the config of a model that was made for another.
    stated = tuple(config["input_size"])
    channels = stated[0]
    true_size = _size_of_patch_grid(module) or built_size
    config["input_size"] = (channels, *to_2tuple(true_size)) if true_size else stated
    return LoadedModel(
        module=module,
        library="timm",
        transform=timm_transform(config),
        preprocessing=config,
        geometry=timm_geometry(config),
        corrections=("input size",) if config["input_size"] != stated else (),
    )


def _size_of_patch_grid(module: Any) -> Any:
    """Return the image size that the patch embedding was made for, or None if that says nothing of the weights."""
    patch_embed = getattr(module, "patch_embed", None)
    size = getattr(patch_embed, "img_size", None)
    # timm passes the config's size only to a model of fixed size. Any other keeps the default of its class.
    is_fixed = module.pretrained_cfg.get("fixed_input_size") or getattr(patch_embed, "strict_img_size", True)
    parameter = inspect.signature(type(module)).parameters.get("img_size")
    if not is_fixed and parameter is not None and size == to_2tuple(parameter.default):
        return None
    return size


def _repeats_its_bases_preprocessing(module: Any, outputs: int) -> bool:
    """Return whether the model has a new head, but the config of the pretrained one that timm made it from."""
    config = module.pretrained_cfg
    name = ".".join(part for part in (config.get("architecture"), config.get("tag")) if part)
    try:
        base = timm.get_pretrained_cfg(name)
    except RuntimeError:  # The tag is not one of timm's.
        return False
    if base is None or base.num_classes == outputs:
        return False
    return all(tuple(config.get(key) or ()) == tuple(getattr(base, key)) for key in ("input_size", "mean", "std"))


def _way_to_embed(module: Any, request: ModelRequest) -> Embed | None:
    """Return the function that gives the module's embeddings, or None if it is to be audited as a classifier."""
    # A user who names the outputs says that they are classes, even if the head looks like a projection.
    if _count_outputs(module) == 0 or (_ends_in_a_projection(module) and request.class_names is None):
        return output_as_embedding
    return before_the_head if request.backbone else None


def before_the_head(module: Any, inputs: Tensor) -> Tensor:
    """Return the pooled features that a timm module's classifier would read."""
    return module.forward_head(module.forward_features(inputs), pre_logits=True)


def refuse_a_training_checkpoint(path: Path, model_files: Iterable[str]) -> None:
    """Raise if the path is or holds a checkpoint of timm's train.py. The message gives code that loads it.

    Such a checkpoint is a pickle, which could run code, and it does not say how its images were prepared.
    """
    checkpoint = _training_checkpoint(path, model_files)
    if checkpoint is None:
        return
    arguments: Any = {}
    with suppress(OSError, yaml.YAMLError):
        arguments = yaml.safe_load(checkpoint.with_name("args.yaml").read_bytes()) or {}
    architecture = arguments.get("model", "ARCHITECTURE")
    classes = arguments.get("num_classes") or 1000
    raise InputError(
        f"{checkpoint.name} holds only weights. Load it in Python, and pass preprocessing= if you changed timm's own:\n"
        f"model = timm.create_model({architecture!r}, num_classes={classes!r}, checkpoint_path={str(checkpoint)!r})\n"
        "freqaudit.audit(model, DATASET, out=True)"
    )


def _training_checkpoint(path: Path, model_files: Iterable[str]) -> Path | None:
    """Return the file of bare weights that the path is, or that it holds in place of a model, if there is one."""
    if path.is_file():
        return path if path.name.endswith(_CHECKPOINT_ENDINGS) else None
    if any((path / name).exists() for name in model_files):
        return None
    return max(path.glob("*.pth.tar"), default=None)  # By name, model_best.pth.tar comes last.


def _count_outputs(module: Any) -> int | None:
    """Return how many outputs the module's head has, or 0 if it has no head.

    It looks at the head itself, since `num_classes` does not follow one that was replaced by hand.
    """
    head = module.get_classifier() if hasattr(module, "get_classifier") else None
    if isinstance(head, nn.Identity):
        return 0
    if isinstance(head, nn.Module):
        widths = [len(layer.weight) for layer in head.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        if widths:
            return widths[-1]
    return module.num_classes


def _refuse_other_channels(module: Any, config: dict[str, Any]) -> None:
    """Raise if the module takes one channel, and its config describes three.

    With `in_chans=1`, the config still has three means, so nothing says how the grey images were normalised.
    """
    first_conv = next((layer for layer in module.modules() if isinstance(layer, nn.Conv2d)), None)
    if first_conv is not None and first_conv.in_channels == 1 and len(config["mean"]) != 1:
        side = config["input_size"][1]
        crop = config["crop_pct"]
        raise InputError(
            "The model takes one channel, but its config describes three. Load it in Python, and say how its images "
            "were normalised:\n"
            f"preprocessing = freqaudit.Preprocessing({side}, mean=(MEAN,), std=(STD,), crop_pct={crop})\n"
            "freqaudit.audit(model, DATASET, preprocessing=preprocessing, out=True)"
        )


def _ends_in_a_projection(module: Any) -> bool:
    """Return whether the module's head is a CLIP tower's projection, which timm stores as if it were a classifier.

    In timm's registry, only such heads have one of `_PROJECTION_WIDTHS`. So a head without class names is taken for
    one if it has such a width, and a registered model of the same architecture has that width too.
    """
    config = module.pretrained_cfg
    if module.num_classes not in _PROJECTION_WIDTHS or config.get("label_names"):
        return False
    registered = timm.list_pretrained(f"{config.get('architecture')}.*")
    return any(timm.get_pretrained_cfg(name).num_classes == module.num_classes for name in registered)


def _class_names(module: Any, outputs: int | None) -> list[str] | None:
    """Return the class names in the module's config, or None if it has none that fit its outputs."""
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):  # timm allows gaps, for outputs that stand for no class.
        by_index = {int(index): name for index, name in names.items()}
        count = max(outputs or 0, max(by_index) + 1)
        names = [by_index.get(index, f"LABEL_{index}") for index in range(count)]
    if not names:
        return None
    if outputs is not None and outputs != len(names):  # A fine-tuned model may still have its base model's names.
        return None
    return [str(name) for name in names]
