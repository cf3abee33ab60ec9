"""timm classifiers."""

from typing import Any

import timm
from timm.data import resolve_model_data_config
from timm.layers import to_2tuple

from freqaudit.base.errors import InputError
from freqaudit.contract.loader import LoadedModel
from freqaudit.contract.location import Location
from freqaudit.contract.preprocessing import timm_geometry, timm_transform

_EMBEDDING_WIDTHS = (256, 384, 512, 640, 768, 1024, 1152, 1280)


def load(location: Location) -> LoadedModel:
    source = f"hf-hub:{location.name}@{location.commit}" if location.commit else f"local-dir:{location.name}"
    module = timm.create_model(source, pretrained=True)
    config = location.read_json("config.json") or {}
    saved = config.get("num_classes", config.get("pretrained_cfg", {}).get("num_classes", module.num_classes))
    if saved != module.num_classes:  # timm then puts in a random head, and says nothing.
        raise InputError(f"The model's config.json gives both {saved} and {module.num_classes} classes. Correct it.")
    return wrap(module, config.get("model_args", {}).get("img_size"))


def wrap(module: Any, built_size: Any = None) -> LoadedModel:
    """`built_size` is the `img_size` that the module was made with, if that is known."""
    if module.num_classes == 0:
        raise InputError("The checkpoint has no trained classifier: it is a backbone. Audit a fine-tuned model.")
    if _ends_in_a_projection(module):
        raise InputError(
            f"The checkpoint is the image tower of a CLIP model: a backbone, whose {module.num_classes} outputs are "
            "an embedding and not classes. Audit a fine-tuned model, or the whole CLIP model. If they are classes, "
            "name them in its config's label_names."
        )
    config = resolve_model_data_config(module)
    # timm leaves the pretrained size in the config of a model that was made for another.
    stated = tuple(config["input_size"])
    built_size = getattr(getattr(module, "patch_embed", None), "img_size", None) or built_size or stated[1:]
    config["input_size"] = (stated[0], *to_2tuple(built_size))
    patch = getattr(getattr(module, "patch_embed", None), "patch_size", None)
    return LoadedModel(
        module,
        "timm",
        timm_transform(config),
        config,
        geometry=timm_geometry(config),
        class_names=_class_names(module),
        patch_size=patch[0] if isinstance(patch, tuple | list) else patch,
        corrections=("input size",) if config["input_size"] != stated else (),
    )


def _ends_in_a_projection(module: Any) -> bool:
    """timm stores a CLIP tower's projection as its head. In its registry, only those have one of these widths."""
    config = module.pretrained_cfg
    if module.num_classes not in _EMBEDDING_WIDTHS or config.get("label_names"):
        return False
    registered = timm.list_pretrained(f"{config.get('architecture')}.*")
    return any(timm.get_pretrained_cfg(name).num_classes == module.num_classes for name in registered)


def _class_names(module: Any) -> list[str] | None:
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):  # timm allows gaps, for outputs that stand for no class.
        by_index = {int(index): name for index, name in names.items()}
        names = [by_index.get(index, f"LABEL_{index}") for index in range(module.num_classes)]
    return [str(name) for name in names] if names else None
