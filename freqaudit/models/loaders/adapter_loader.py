"""PEFT adapters, on the transformers model that they name."""

import re
from dataclasses import replace
from typing import Any

from torch import Size
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.contract.loader import LoadedModel, ModelRequest
from freqaudit.contract.location import Location, locate
from freqaudit.models.loaders import transformers_loader

_HEAD_WEIGHT = re.compile(r"(^|\.)(classifier(\.\d+)?|head(\.fc)?|fc)\.weight$")
_PREFIX = "base_model.model."
_LORA_WEIGHT = re.compile(rf"{re.escape(_PREFIX)}(?P<layer>.*?)\.lora_")


def load(location: Location, settings: dict[str, Any], request: ModelRequest) -> LoadedModel:
    """Return the adapter's base model with the adapter applied. `settings` is its adapter_config.json."""
    peft = _import_peft()
    base = _locate_base(settings)
    config = transformers_loader.load_config(base, request)
    weights = peft.load_peft_weights(location.name, device="cpu", revision=location.commit)
    shapes = {_name_in_base(key): weight.shape for key, weight in weights.items()}
    _name_classes(config, location, _outputs_of_head(shapes))
    module, untrained = transformers_loader.load_module(base, config, request, ignore_mismatched_sizes=True)
    in_neither_base_nor_adapter = untrained - shapes.keys()
    transformers_loader.refuse_untrained(config, in_neither_base_nor_adapter)

    adapter_config = peft.PeftConfig.from_pretrained(location.name, revision=location.commit)
    if adapter_config.is_prompt_learning:
        raise InputError(f"The adapter is for {adapter_config.peft_type.value}, which is a method for text models.")
    renamed_weights = _in_todays_names(weights, module)
    if renamed_weights.keys() != weights.keys():
        _target_renamed_layers(adapter_config, renamed_weights)
    adapted = peft.PeftModel(module, adapter_config)
    loading = peft.set_peft_model_state_dict(adapted, renamed_weights)
    _refuse_misfits(adapted, loading, settings["base_model_name_or_path"])

    processor = request.processor
    if processor is None and not request.weights_only:
        processor = location if _has_processor(location) else base
    loaded = transformers_loader.wrap(adapted.get_base_model(), processor, request, base)
    return replace(loaded, base=str(base))


def _import_peft() -> Any:
    try:
        import peft
    except ImportError as error:
        raise InputError("The model is a PEFT adapter, which needs the extra `peft`: pip install peft.") from error
    return peft


def _locate_base(settings: dict[str, Any]) -> Location:
    """Return where the base model is, at the revision that the adapter names, if it names one."""
    name = settings.get("base_model_name_or_path")
    if not name:
        raise InputError("The adapter does not name its base model. Merge it into the base, and audit the result.")
    if settings.get("revision"):
        name = f"{name}@{settings['revision']}"
    return locate(name, "base model", ("config.json",))


def _name_in_base(key: str) -> str:
    """Return the name that one of the adapter's weights has in the model without PEFT's wrappers."""
    return key.removeprefix(_PREFIX).replace(".base_layer", "")


def _outputs_of_head(shapes: dict[str, Size]) -> int | None:
    """Return how many outputs the adapter's own head has, or None if it brings no head."""
    for name, shape in shapes.items():
        if _HEAD_WEIGHT.search(name):
            return shape[0]
    return None


def _name_classes(config: Any, location: Location, head_outputs: int | None) -> None:
    """Put the adapter's classes into the base model's config.

    An adapter with a head of its own has its own classes, which it names only if a config.json lies beside it.
    """
    with refusing("The adapter's config.json, which would name its classes, can't be loaded"):
        stated = location.read_json("config.json") or {}
    if not head_outputs:
        config.problem_type = stated.get("problem_type", config.problem_type)
        return
    config.problem_type = stated.get("problem_type")
    names = {int(index): name for index, name in stated.get("id2label", {}).items()}
    if len(names) != head_outputs:
        names = {index: f"LABEL_{index}" for index in range(head_outputs)}
    config.id2label = names
    config.label2id = None


def _in_todays_names(weights: dict[str, Any], module: Any) -> dict[str, Any]:
    """Return the adapter's weights under the names that their layers have in `module`.

    transformers 5 renamed many layers. It renames a model's weights as it loads them, but not an adapter's.
    """
    renamings = [step for step in get_model_conversion_mapping(module) if isinstance(step, WeightRenaming)]
    layers = dict(module.named_modules())

    def renamed(key: str) -> str:
        layer = _adapted_layer(key)
        if layer is None or layer in layers:
            return key
        name = f"{layer}.weight"
        for renaming in renamings:
            name = renaming.rename_source_key(name)[0]
        return key.replace(layer, name.removesuffix(".weight"), 1)

    return {renamed(key): weight for key, weight in weights.items()}


def _adapted_layer(key: str) -> str | None:
    """Return the name of the layer that a LoRA weight adapts, or None for a weight of any other kind."""
    match = _LORA_WEIGHT.match(key)
    return match["layer"] if match else None


def _target_renamed_layers(adapter_config: Any, weights: dict[str, Any]) -> None:
    """Make the adapter's config name exactly the layers that it has weights for, as its old names match no longer."""
    adapter_config.target_modules = {_adapted_layer(key) for key in weights} - {None}
    adapter_config.layers_to_transform = None
    for pattern in ("rank_pattern", "alpha_pattern"):
        if getattr(adapter_config, pattern, None):
            raise InputError(f"The adapter has a {pattern} for layers that transformers has since renamed.")


def _refuse_misfits(adapted: Any, loading: Any, base_name: str) -> None:
    """Raise if any of the adapter's weights found no place, or any of its places no weight.

    What fails to load leaves the base model as it was, whose numbers would pass for the adapter's.
    """
    parameters = dict(adapted.named_parameters())
    # PEFT calls the adapter "default". The other missing weights are the base model's.
    unfilled = [key for key in loading.missing_keys if ".default" in key and key in parameters]
    misfits = [*loading.unexpected_keys, *unfilled]
    if misfits:
        raise InputError(f"The adapter's weights do not fit {base_name}: see {listing(misfits, 3)}.")


def _has_processor(location: Location) -> bool:
    """Return whether the adapter has an image processor of its own.

    Raise if that can't be found out, since the base model's might then wrongly stand in for it.
    """
    with refusing("The adapter's image processor can't be loaded"):
        return any(location.read_json(file) for file in ("preprocessor_config.json", "processor_config.json"))
