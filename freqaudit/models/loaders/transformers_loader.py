"""transformers image classifiers, backbones, and image-text models to use as either."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any

import torch
import transformers
from PIL.Image import Image

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.contract.loader import LoadedModel, ModelRequest
from freqaudit.contract.location import Location
from freqaudit.models.loaders import transformers_backbone, transformers_checks, zero_shot
from freqaudit.models.loaders.offline import passing_over_uncached_files

_PROCESSOR_SETTINGS = ("do_", "image_", "size", "crop_", "resample", "rescale_", "include_top")
_KINDS = {
    "ObjectDetection": "an object detector",
    "Segmentation": "a segmentation model",
    "DepthEstimation": "a depth model",
    "LM": "a text model",
    "SequenceClassification": "a text model",
    "TokenClassification": "a text model",
}


def load(location: Location, request: ModelRequest) -> LoadedModel:
    config = load_config(location, request)
    module = _load_backbone(location, config, request)
    if module is None:
        module, untrained = load_module(location, config, request)
        refuse_untrained(module.config, untrained)
    loaded = wrap(module, request.processor or location, request, location)
    if transformers_checks.is_from_unknown_class(config):
        return replace(loaded, assumptions=("stock class",))
    return loaded


def _load_backbone(location: Location, config: Any, request: ModelRequest) -> Any | None:
    """None if the checkpoint has a classifier, or says that it has."""
    if _is_zero_shot(config) or _is_custom_classifier(config) or not (kind := transformers_backbone.class_for(config)):
        return None
    module, untrained, spare = _from_pretrained(kind, location, config, request)
    if any(name.startswith("classifier.") for name in spare):
        return None
    if not request.weights_only:
        transformers_checks.refuse_unused_weights(module, config, spare)
    if lacking := transformers_backbone.drop_unused_weights(module, untrained):
        raise InputError(f"The checkpoint is a {_saved_as(config)}, but lacks {listing(sorted(lacking), 3)}.")
    return module


def load_config(location: Location, request: ModelRequest) -> Any:
    _refuse_custom_code(location.read_json("config.json"), request)
    config = transformers.AutoConfig.from_pretrained(location.name, **_pinned(location, request))
    saved_as = "".join(config.architectures or [])
    kind = next((words for part, words in _KINDS.items() if part in saved_as), None)
    has_class = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING or _is_zero_shot(config)
    if not _is_custom_classifier(config) and (kind or not (has_class or transformers_backbone.class_for(config))):
        raise InputError(
            f"The model is {kind or 'of another kind'}, {_saved_as(config)}, not an image classifier or a backbone."
        )
    if not (request.backbone or request.weights_only):
        _refuse_other_heads(config)
    return config


def load_module(location: Location, config: Any, request: ModelRequest, **options: Any) -> tuple[Any, set[str]]:
    """The module, and those of its weights that transformers, which only warns of it, filled at random."""
    kind = "AutoModelForZeroShotImageClassification" if _is_zero_shot(config) else "AutoModelForImageClassification"
    module, untrained, spare = _from_pretrained(getattr(transformers, kind), location, config, request, **options)
    if not request.weights_only:
        transformers_checks.refuse_unused_weights(module, config, spare)
    return module, untrained


def _from_pretrained(
    kind: Any, location: Location, config: Any, request: ModelRequest, **options: Any
) -> tuple[Any, set[str], set[str]]:
    """The module, the weights that the checkpoint lacks, and those that it has to spare."""
    module, loading = kind.from_pretrained(
        location.name,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        key_mapping={r"^(module\.)?_orig_mod\.(module\.)?": "", r"^module\.": ""},  # Saved while it was wrapped.
        **_pinned(location, request),
        **options,
    )
    lacking = {*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])}
    return module, {key for key in lacking if not key.endswith("num_batches_tracked")}, {*loading["unexpected_keys"]}


def refuse_untrained(config: Any, weights: Collection[str]) -> None:
    if weights:
        raise InputError(
            f"The checkpoint has no trained classifier: it is a {_saved_as(config)} and lacks "
            f"{listing(sorted(weights), 3)}. Audit a model that was saved whole, or the backbone that it began from."
        )


def wrap(module: Any, processor: Any, request: ModelRequest, location: Location | None = None) -> LoadedModel:
    config = module.config
    if not (request.backbone or request.weights_only):
        _refuse_other_heads(config)
    patch = getattr(getattr(config, "vision_config", config), "patch_size", None)
    loaded = _with_preprocessing(module, processor, request)
    loaded = replace(loaded, patch_size=patch if isinstance(patch, int) else None)
    if request.backbone or transformers_backbone.is_headless(module):
        return replace(loaded, embed=transformers_backbone.embed)
    if request.weights_only:
        return loaded
    if not hasattr(module, "get_text_features"):
        is_named = request.class_names is not None
        return loaded if is_named else replace(loaded, class_names=transformers_checks.class_names(config))
    template = request.template or zero_shot.DEFAULT_TEMPLATE
    tokenizer = _tokenizer([processor, location], request)
    return replace(loaded, template=template, zero_shot=partial(zero_shot.with_classes, tokenizer))


def _with_preprocessing(module: Any, processor: Any, request: ModelRequest) -> LoadedModel:
    if request.preprocessing is not None:
        return request.preprocessing.applied_to(module, "transformers")
    images = transformers.ViTImageProcessor() if request.weights_only else _image_processor(processor, request)
    settings = json.loads(images.to_json_string())
    vision = getattr(module.config, "vision_config", module.config)
    return LoadedModel(
        module,
        "transformers",
        partial(_process, images, "L" if getattr(vision, "num_channels", 3) == 1 else "RGB"),
        {key: value for key, value in settings.items() if key.startswith((*_PROCESSOR_SETTINGS, "data_config"))},
    )


def _pinned(location: Location, request: ModelRequest) -> dict[str, Any]:
    return {"revision": location.commit, "trust_remote_code": request.trust_remote_code}


def _saved_as(config: Any) -> str:
    return listing(config.architectures or [config.model_type])


def _is_custom_classifier(config: Any) -> bool:
    return "AutoModelForImageClassification" in getattr(config, "auto_map", {})


def _is_zero_shot(config: Any) -> bool:
    """CLIP's config serves its fine-tuned classifiers too."""
    has_head = any(name.endswith("ForImageClassification") for name in config.architectures or [])
    return type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING and not has_head


def _refuse_custom_code(settings: dict[str, Any] | None, request: ModelRequest) -> None:
    """Left to itself, transformers would use its own class of the same name, which may compute something else."""
    if settings and "auto_map" in settings and not request.trust_remote_code:
        raise InputError("The model brings code of its own. Read it, and pass --trust-remote-code if you trust it.")


def _refuse_other_heads(config: Any) -> None:
    problem = getattr(config, "problem_type", None)
    is_binary = problem == "multi_label_classification" and config.num_labels == 1
    if problem not in (None, "single_label_classification") and not is_binary:
        kind = "multi-label classification" if problem == "multi_label_classification" else problem
        raise InputError(f"The model's head is for {kind} ({problem}), and must predict one class an image.")


def _image_processor(processor: Any, request: ModelRequest) -> Any:
    if not isinstance(processor, Location):
        return getattr(processor, "image_processor", processor)
    settings = _json_if_cached(processor, "preprocessor_config.json")
    settings = settings or _json_if_cached(processor, "processor_config.json").get("image_processor", {})
    _refuse_custom_code(settings, request)
    if not settings and "architecture" not in _json_if_cached(processor, "config.json"):  # timm's has it all.
        with refusing("The model's image processor can't be loaded"):
            processor.file("preprocessor_config.json")  # This raises if it may only be missing from the cache.
        raise InputError("The model was saved without its image processor. Name one with --processor.")
    with refusing("The model's image processor can't be loaded", "Name one with --processor."):
        return transformers.AutoImageProcessor.from_pretrained(processor.name, **_pinned(processor, request))


def _json_if_cached(location: Location, name: str) -> dict[str, Any]:
    """Return the file's contents. They are empty if there is no such file, or no network to ask for it."""
    with passing_over_uncached_files():
        return location.read_json(name) or {}
    return {}


def _tokenizer(sources: list[Any], request: ModelRequest) -> Any:
    for source in sources:
        if hasattr(source, "tokenizer"):
            return source.tokenizer
        # Without its files, transformers would make a tokenizer that knows no words.
        if isinstance(source, Location) and source.read_json("tokenizer_config.json") is not None:
            return transformers.AutoTokenizer.from_pretrained(source.name, **_pinned(source, request))
    raise InputError("A zero-shot model needs its tokenizer. Name a processor that has it with --processor.")


def _process(processor: Any, mode: str, image: Image) -> torch.Tensor:
    pixel_values: torch.Tensor = processor(image.convert(mode), return_tensors="pt")["pixel_values"]
    return pixel_values[0]
