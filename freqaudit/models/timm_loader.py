"""timm classifiers."""

from typing import Any

import timm
from timm.data import resolve_model_data_config

from freqaudit.errors import InputError
from freqaudit.models.loaded import LoadedModel
from freqaudit.models.location import Location
from freqaudit.models.preprocessing import timm_geometry, timm_transform


def load(location: Location) -> LoadedModel:
    source = f"hf-hub:{location.name}@{location.commit}" if location.commit else f"local-dir:{location.name}"
    module = timm.create_model(source, pretrained=True)
    config = location.read_json("config.json") or {}
    saved = config.get("num_classes", config.get("pretrained_cfg", {}).get("num_classes", module.num_classes))
    if saved != module.num_classes:  # timm then puts in a random head, and says nothing.
        raise InputError(f"The model's config.json gives both {saved} and {module.num_classes} classes. Correct it.")
    return wrap(module)


def wrap(module: Any) -> LoadedModel:
    if module.num_classes == 0:
        raise InputError("The checkpoint has no trained classifier: it is a backbone. Audit a fine-tuned model.")
    config = resolve_model_data_config(module)
    patch = getattr(getattr(module, "patch_embed", None), "patch_size", None)
    return LoadedModel(
        module,
        "timm",
        timm_transform(config),
        config,
        geometry=timm_geometry(config),
        class_names=_class_names(module),
        patch_size=patch[0] if isinstance(patch, tuple | list) else patch,
    )


def _class_names(module: Any) -> list[str] | None:
    names = module.pretrained_cfg.get("label_names")
    if isinstance(names, dict):  # timm allows gaps, for outputs that stand for no class.
        by_index = {int(index): name for index, name in names.items()}
        names = [by_index.get(index, f"LABEL_{index}") for index in range(module.num_classes)]
    return [str(name) for name in names] if names else None
