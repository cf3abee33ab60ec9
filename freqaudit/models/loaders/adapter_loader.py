"""PEFT adapters, on the transformers model that they name."""

import re
from dataclasses import replace
from typing import Any

from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.contract.loader import LoadedModel, ModelRequest
from freqaudit.contract.location import Location, locate
from freqaudit.models.loaders import transformers_loader

_HEAD = re.compile(r"(^|\.)(classifier(\.\d+)?|head(\.fc)?|fc)\.weight$")
_PREFIX = "base_model.model."
_ADAPTED_LAYER = re.compile(rf"{re.escape(_PREFIX)}(.*?)\.lora_")


def load(location: Location, settings: dict[str, Any], request: ModelRequest) -> LoadedModel:
    try:
        import peft
    except ImportError as error:
        raise InputError("The model is a PEFT adapter, which needs the extra `peft`: pip install peft.") from error
    if not (base_name := settings.get("base_model_name_or_path")):
        raise InputError("The adapter does not name its base model. Merge it into the base, and audit the result.")
    base = locate("@".join(filter(None, [base_name, settings.get("revision")])), "base model", ("config.json",))
    config = transformers_loader.load_config(base, request)
    saved = peft.load_peft_weights(location.name, device="cpu", revision=location.commit)
    shapes = {key.removeprefix(_PREFIX).replace(".base_layer", ""): value.shape for key, value in saved.items()}
    _name_classes(config, location, next((shape[0] for key, shape in shapes.items() if _HEAD.search(key)), None))
    module, untrained = transformers_loader.load_module(base, config, request, ignore_mismatched_sizes=True)
    transformers_loader.refuse_untrained(config, untrained - shapes.keys())

    adapter = peft.PeftConfig.from_pretrained(location.name, revision=location.commit)
    if adapter.is_prompt_learning:
        raise InputError(f"The adapter is for {adapter.peft_type.value}, which is a method for text models.")
    if (renamed := _in_todays_names(saved, module)).keys() != saved.keys():
        saved, layers = renamed, (_ADAPTED_LAYER.match(key) for key in renamed)
        adapter.target_modules, adapter.layers_to_transform = {found[1] for found in layers if found}, None
        for pattern in ("rank_pattern", "alpha_pattern"):
            if getattr(adapter, pattern, None):
                raise InputError(f"The adapter has a {pattern} for layers that transformers has since renamed.")
    adapted = peft.PeftModel(module, adapter)
    loading = peft.set_peft_model_state_dict(adapted, saved)
    # What fails to load leaves the base model as it was, whose numbers would pass for the adapter's.
    if misfits := [*loading.unexpected_keys, *(key for key in loading.missing_keys if _is_learnt(adapted, key))]:
        raise InputError(f"The adapter's weights do not fit {base_name}: see {listing(misfits, 3)}.")
    processor = request.processor
    if processor is None and not request.weights_only:
        processor = location if _has_processor(location) else base
    return replace(transformers_loader.wrap(adapted.get_base_model(), processor, request, base), base=str(base))


def _has_processor(location: Location) -> bool:
    """Return whether the adapter has its own. If that can't be found out, the base's must not stand in for it."""
    with refusing("The adapter's image processor can't be loaded"):
        return any(location.read_json(file) for file in ("preprocessor_config.json", "processor_config.json"))


def _in_todays_names(saved: dict[str, Any], module: Any) -> dict[str, Any]:
    """transformers 5 renamed many layers, and does so to the weights that it loads, but not to an adapter's."""
    renamings = [own for own in get_model_conversion_mapping(module) if isinstance(own, WeightRenaming)]
    layers = dict(module.named_modules())

    def renamed(key: str) -> str:
        if not (found := _ADAPTED_LAYER.match(key)) or found[1] in layers:
            return key
        name = f"{found[1]}.weight"
        for renaming in renamings:
            name = renaming.rename_source_key(name)[0]
        return key.replace(found[1], name.removesuffix(".weight"), 1)

    return {renamed(key): value for key, value in saved.items()}


def _name_classes(config: Any, location: Location, outputs: int | None) -> None:
    """An adapter with a head of its own has its own classes, which it names only if a config.json lies beside it."""
    with refusing("The adapter's config.json, which would name its classes, can't be loaded"):
        stated = location.read_json("config.json") or {}
    config.problem_type = stated.get("problem_type", None if outputs else config.problem_type)
    if outputs:
        names = {int(index): name for index, name in stated.get("id2label", {}).items()}
        config.id2label = names if len(names) == outputs else {index: f"LABEL_{index}" for index in range(outputs)}
        config.label2id = None


def _is_learnt(adapted: Any, key: str) -> bool:
    return ".default" in key and key in dict(adapted.named_parameters())
