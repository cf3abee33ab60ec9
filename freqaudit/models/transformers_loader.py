"""transformers image classifiers."""

import json
from functools import partial
from typing import Any

import torch
from PIL.Image import Image
from transformers import (
    MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING,
    AutoConfig,
    AutoImageProcessor,
    AutoModelForImageClassification,
)

from freqaudit.errors import InputError, listing, refusing
from freqaudit.models.loaded import LoadedModel, Location

_PROCESSOR_SETTINGS = ("do_", "image_", "size", "crop_", "resample", "rescale_", "include_top")


def load(location: Location, processor: Any) -> LoadedModel:
    pinned = {"revision": location.commit, "trust_remote_code": False}
    config = AutoConfig.from_pretrained(location.name, **pinned)
    kind = listing(config.architectures or [config.model_type])
    if type(config) not in MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(f"The model is a {kind}, not an image classifier.")
    module, loading = AutoModelForImageClassification.from_pretrained(
        location.name, config=config, dtype=torch.float32, output_loading_info=True, **pinned
    )
    # transformers fills what a checkpoint lacks with random weights, and only warns.
    if missing := sorted(key for key in loading["missing_keys"] if not key.endswith("num_batches_tracked")):
        raise InputError(
            f"The checkpoint has no trained classifier: it is a {kind} and lacks {listing(missing, 3)}. "
            "Audit a model that was fine-tuned for image classification."
        )
    return wrap(module, processor or location)


def wrap(module: Any, processor: Any) -> LoadedModel:
    config = module.config
    if config.problem_type not in (None, "single_label_classification"):
        raise InputError(f"The model's head is for {config.problem_type}, and must predict one class an image.")
    if isinstance(processor, Location):
        with refusing("The model's image processor can't be loaded", "Name one with --processor."):
            processor = AutoImageProcessor.from_pretrained(
                processor.name, revision=processor.commit, trust_remote_code=False
            )
    settings = json.loads(processor.to_json_string())
    patch = getattr(config, "patch_size", None)
    return LoadedModel(
        module,
        "transformers",
        partial(_process, processor, "L" if getattr(config, "num_channels", 3) == 1 else "RGB"),
        {key: value for key, value in settings.items() if key.startswith((*_PROCESSOR_SETTINGS, "data_config"))},
        class_names=[str(config.id2label[index]) for index in sorted(config.id2label, key=int)],
        patch_size=patch if isinstance(patch, int) else None,
    )


def _process(processor: Any, mode: str, image: Image) -> torch.Tensor:
    pixel_values: torch.Tensor = processor(image.convert(mode), return_tensors="pt")["pixel_values"]
    return pixel_values[0]
