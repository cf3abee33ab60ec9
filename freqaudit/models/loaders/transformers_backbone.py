"""The embedding of a transformers model."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor

from freqaudit.models.loaders import timm_loader, zero_shot

_HAS_A_TASK = re.compile(r"For(?!PreTraining|MaskedImageModeling)[A-Z]")


def class_for(config: Any) -> Any | None:
    """The class that loads a checkpoint which was saved without a classifier, if it takes images alone."""
    saved_as = config.architectures or []
    if not saved_as or any(map(_HAS_A_TASK.search, saved_as)):
        return None
    if "AutoModel" in getattr(config, "auto_map", {}):
        return transformers.AutoModel
    # AutoModel would drop a CLIP tower's projection.
    kind = getattr(transformers, saved_as[0], None) if "VisionModel" in saved_as[0] else None
    kind = kind or transformers.MODEL_MAPPING.get(type(config), None)
    return kind if getattr(kind, "main_input_name", None) == "pixel_values" else None


def is_headless(module: Any) -> bool:
    """A class of someone else's may have a head under any name, so it is a backbone only if its config says so."""
    kind = type(module)
    if not kind.__module__.startswith("transformers."):
        offered = getattr(module.config, "auto_map", {})
        return "AutoModelForImageClassification" not in offered and offered.get("AutoModel", "").endswith(kind.__name__)
    if kind.__name__.startswith("TimmWrapperFor"):
        return module.config.num_labels == 0
    return not (_HAS_A_TASK.search(kind.__name__) or hasattr(module, "get_text_features"))


def drop_unused_weights(module: Any, untrained: set[str]) -> set[str]:
    """Returns those of the weights that the checkpoint lacks which the embedding does need.

    Many checkpoints have no pooler, and transformers then draws one at random.
    """
    if any(name.startswith("pooler.") for name in untrained):
        module.pooler = None
    return {name for name in untrained if not name.startswith("pooler.") and not name.endswith("mask_token")}


def embed(module: Any, inputs: Tensor) -> Tensor:
    """A CLIP tower's projection; or what the model's classifier would read; or the mean over its tokens."""
    if hasattr(module, "get_text_features"):
        return zero_shot.image_features(module, inputs)
    if hasattr(module, "timm_model"):
        return timm_loader.before_the_head(module.timm_model, inputs)
    encoder = module if hasattr(module, "visual_projection") else getattr(module, "vision_model", module.base_model)
    output = encoder(inputs, **_without_masking(encoder, inputs))
    if isinstance(output, Tensor):
        return output
    if (projected := output.get("image_embeds")) is not None:
        return projected
    # ViT's dense pooler is there for another task, and its own classifier passes it by.
    if output.get("pooler_output") is not None and not hasattr(getattr(encoder, "pooler", None), "dense"):
        return output["pooler_output"]
    states = output.get("last_hidden_state")
    if states is None:
        return output
    if states.ndim == 4:
        return states.mean(dim=(2, 3))
    has_class_token = hasattr(getattr(encoder, "embeddings", None), "cls_token")
    return states[:, 0] if has_class_token else states.mean(dim=1)


def _without_masking(encoder: Any, inputs: Tensor) -> dict[str, Tensor]:
    """A masked autoencoder hides and shuffles patches even in evaluation mode."""
    if getattr(encoder.config, "model_type", None) != "vit_mae":
        return {}
    encoder.config.mask_ratio = 0.0
    patches = inputs[0, 0].numel() // encoder.config.patch_size**2
    return {"noise": torch.arange(patches, device=inputs.device).expand(len(inputs), -1).float()}
