"""transformers image classifiers, backbones, and image-text models to use as either."""

import json
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers
from PIL.Image import Image

from freqaudit.base.errors import InputError, listing, refusing
from freqaudit.contract.loader import LoadedModel, ModelRequest
from freqaudit.contract.location import Location
from freqaudit.models.loaders import transformers_backbone, transformers_checks, zero_shot
from freqaudit.models.loaders.offline import passing_over_uncached_files

_RECORDED_SETTINGS = ("do_", "image_", "size", "crop_", "resample", "rescale_", "include_top", "data_config")
"""A processor's setting goes into the record if its name begins with one of these."""
_WRAPPER_PREFIXES = {r"^(module\.)?_orig_mod\.(module\.)?": "", r"^module\.": ""}
"""What to strip from the weights' names of a model that was saved while it was compiled or parallel."""
_OTHER_KINDS_BY_CLASS_NAME = {
    "ObjectDetection": "an object detector",
    "Segmentation": "a segmentation model",
    "DepthEstimation": "a depth model",
    "LM": "a text model",
    "SequenceClassification": "a text model",
    "TokenClassification": "a text model",
}


class _Checkpoint(NamedTuple):
    """A module, and how the saved weights fitted it."""

    module: Any
    untrained: set[str]
    """The module's weights that were not saved. transformers fills them at random, and only warns of it."""
    unused: set[str]
    """The saved weights that the module has no place for."""


def load(location: Location, request: ModelRequest) -> LoadedModel:
    """Return the transformers model in a folder or on the Hub."""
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
    """Return the checkpoint as a backbone, or None if its config or its weights show it to be another kind of model."""
    if _is_zero_shot(config) or _is_custom_classifier(config):
        return None
    model_class = transformers_backbone.class_for(config)
    if model_class is None:
        return None
    module, untrained, unused = _from_pretrained(model_class, location, config, request)
    has_saved_classifier = any(name.startswith("classifier.") for name in unused)
    if has_saved_classifier:
        return None
    if not request.weights_only:
        transformers_checks.refuse_unused_weights(module, config, unused)
    lacking = transformers_backbone.drop_unused_weights(module, untrained)
    if lacking:
        raise InputError(f"The checkpoint is a {_saved_as(config)}, but lacks {listing(sorted(lacking), 3)}.")
    return module


def load_config(location: Location, request: ModelRequest) -> Any:
    """Return the model's config, or refuse a model that can't be audited."""
    _refuse_custom_code(location.read_json("config.json"), request)
    config = transformers.AutoConfig.from_pretrained(location.name, **_hub_options(location, request))
    if not _is_custom_classifier(config):
        _refuse_other_kinds(config)
    _refuse_other_heads(config, request)
    return config


def load_module(location: Location, config: Any, request: ModelRequest, **options: Any) -> tuple[Any, set[str]]:
    """Return the checkpoint as a classifier or a zero-shot model, and the names of the weights that it lacks."""
    if _is_zero_shot(config):
        model_class = transformers.AutoModelForZeroShotImageClassification
    else:
        model_class = transformers.AutoModelForImageClassification
    module, untrained, unused = _from_pretrained(model_class, location, config, request, **options)
    if not request.weights_only:
        transformers_checks.refuse_unused_weights(module, config, unused)
    return module, untrained


def _from_pretrained(
    model_class: Any, location: Location, config: Any, request: ModelRequest, **options: Any
) -> _Checkpoint:
    module, loading = model_class.from_pretrained(
        location.name,
        config=config,
        dtype=torch.float32,
        output_loading_info=True,
        key_mapping=dict(_WRAPPER_PREFIXES),
        **_hub_options(location, request),
        **options,
    )
    of_another_shape = [key for key, *_shapes in loading["mismatched_keys"]]
    lacking = {*loading["missing_keys"], *of_another_shape}
    untrained = {key for key in lacking if not key.endswith("num_batches_tracked")}
    return _Checkpoint(module, untrained=untrained, unused=set(loading["unexpected_keys"]))


def refuse_untrained(config: Any, weights: Collection[str]) -> None:
    """Raise if there are any `weights`, which are the names of those that the module needs and the checkpoint lacks."""
    if weights:
        raise InputError(
            f"The checkpoint has no trained classifier: it is a {_saved_as(config)} and lacks "
            f"{listing(sorted(weights), 3)}. Audit a model that was saved whole, or the backbone that it began from."
        )


def wrap(module: Any, processor: Any, request: ModelRequest, location: Location | None = None) -> LoadedModel:
    """Return a transformers module with its preprocessing, as a backbone, a zero-shot model or a classifier.

    `processor` is a processor or its `Location`. If it has no tokenizer, one is looked for at `location`.
    """
    _refuse_other_heads(module.config, request)
    patch_size = getattr(_vision_config(module), "patch_size", None)
    loaded = _with_preprocessing(module, processor, request)
    loaded = replace(loaded, patch_size=patch_size if isinstance(patch_size, int) else None)
    if request.backbone or transformers_backbone.is_headless(module):
        return replace(loaded, embed=transformers_backbone.embed)
    if request.weights_only:
        return loaded
    if hasattr(module, "get_text_features"):
        template = request.template or zero_shot.DEFAULT_TEMPLATE
        tokenizer = _first_tokenizer([processor, location], request)
        return replace(loaded, template=template, zero_shot=partial(zero_shot.with_classes, tokenizer))
    if request.class_names is not None:  # The user's names will be used, so id2label and label2id need not agree.
        return loaded
    return replace(loaded, class_names=transformers_checks.class_names(module.config))


def _with_preprocessing(module: Any, processor: Any, request: ModelRequest) -> LoadedModel:
    """Return the module with the request's preprocessing, or else with that of the processor."""
    if request.preprocessing is not None:
        return request.preprocessing.applied_to(module, "transformers")
    # A model that is only to be recognised sees no image, so any processor will do.
    image_processor = transformers.ViTImageProcessor() if request.weights_only else _image_processor(processor, request)
    settings = json.loads(image_processor.to_json_string())
    channels = getattr(_vision_config(module), "num_channels", 3)
    return LoadedModel(
        module=module,
        library="transformers",
        transform=partial(_process, image_processor, "L" if channels == 1 else "RGB"),
        preprocessing={key: value for key, value in settings.items() if key.startswith(_RECORDED_SETTINGS)},
    )


def _vision_config(module: Any) -> Any:
    """Return the config of an image-text model's image tower, or the whole config of any other model."""
    return getattr(module.config, "vision_config", module.config)


def _hub_options(location: Location, request: ModelRequest) -> dict[str, Any]:
    """Return the keywords of `from_pretrained` that pin the commit, and say whether its code may run."""
    return {"revision": location.commit, "trust_remote_code": request.trust_remote_code}


def _saved_as(config: Any) -> str:
    """Return the class that saved the checkpoint, or else its type of model, for a message."""
    return listing(config.architectures or [config.model_type])


def _is_custom_classifier(config: Any) -> bool:
    return "AutoModelForImageClassification" in getattr(config, "auto_map", {})


def _is_zero_shot(config: Any) -> bool:
    """Return whether the config is that of an image-text model with no classifier.

    Its type does not tell, since CLIP's config serves its fine-tuned classifiers too.
    """
    has_head = any(name.endswith("ForImageClassification") for name in config.architectures or [])
    return type(config) in transformers.MODEL_FOR_ZERO_SHOT_IMAGE_CLASSIFICATION_MAPPING and not has_head


def _refuse_custom_code(settings: dict[str, Any] | None, request: ModelRequest) -> None:
    """Raise if a model's or a processor's settings name code of its own that the user has not trusted.

    Left to itself, transformers would use its own class of the same name, which may compute something else.
    """
    if settings and "auto_map" in settings and not request.trust_remote_code:
        raise InputError("The model brings code of its own. Read it, and pass --trust-remote-code if you trust it.")


def _refuse_other_kinds(config: Any) -> None:
    """Raise unless the config is that of an image classifier, an image-text model or a backbone."""
    class_names = "".join(config.architectures or [])
    for part_of_name, kind in _OTHER_KINDS_BY_CLASS_NAME.items():
        if part_of_name in class_names:
            raise InputError(f"The model is {kind}, {_saved_as(config)}, not an image classifier or a backbone.")
    can_classify = type(config) in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING or _is_zero_shot(config)
    if not can_classify and transformers_backbone.class_for(config) is None:
        raise InputError(f"The model is of another kind, {_saved_as(config)}, not an image classifier or a backbone.")


def _refuse_other_heads(config: Any, request: ModelRequest) -> None:
    """Raise if the model's head is to be used, and does not predict one class an image."""
    if request.backbone or request.weights_only:
        return
    problem = getattr(config, "problem_type", None)
    is_binary = problem == "multi_label_classification" and config.num_labels == 1
    if problem not in (None, "single_label_classification") and not is_binary:
        kind = "multi-label classification" if problem == "multi_label_classification" else problem
        raise InputError(f"The model's head is for {kind} ({problem}), and must predict one class an image.")


def _image_processor(processor: Any, request: ModelRequest) -> Any:
    """Return the part of a processor that prepares images. One that is given as a `Location` is loaded."""
    if not isinstance(processor, Location):
        return getattr(processor, "image_processor", processor)
    settings = _json_if_cached(processor, "preprocessor_config.json")
    if not settings:
        settings = _json_if_cached(processor, "processor_config.json").get("image_processor", {})
    _refuse_custom_code(settings, request)
    # A timm model needs no such settings, since its config.json, which has an "architecture", holds them.
    if not settings and "architecture" not in _json_if_cached(processor, "config.json"):
        with refusing("The model's image processor can't be loaded"):
            # Offline, the file may exist and just not be cached. This then raises, so that the message says so.
            processor.file("preprocessor_config.json")
        raise InputError("The model was saved without its image processor. Name one with --processor.")
    with refusing("The model's image processor can't be loaded", "Name one with --processor."):
        return transformers.AutoImageProcessor.from_pretrained(processor.name, **_hub_options(processor, request))


def _json_if_cached(location: Location, name: str) -> dict[str, Any]:
    """Return a JSON file's contents, or an empty dict if it does not exist, or is not cached and can't be fetched."""
    with passing_over_uncached_files():
        return location.read_json(name) or {}
    return {}


def _first_tokenizer(sources: list[Any], request: ModelRequest) -> Any:
    """Return the tokenizer of the first of these processors or locations that has one."""
    for source in sources:
        if hasattr(source, "tokenizer"):
            return source.tokenizer
        # Without its files, transformers would make a tokenizer that knows no words.
        if isinstance(source, Location) and source.read_json("tokenizer_config.json") is not None:
            return transformers.AutoTokenizer.from_pretrained(source.name, **_hub_options(source, request))
    raise InputError("A zero-shot model needs its tokenizer. Name a processor that has it with --processor.")


def _process(processor: Any, mode: str, image: Image) -> torch.Tensor:
    """Return the module's input for one image, which is first converted to this mode of Pillow's."""
    pixel_values: torch.Tensor = processor(image.convert(mode), return_tensors="pt")["pixel_values"]
    return pixel_values[0]
