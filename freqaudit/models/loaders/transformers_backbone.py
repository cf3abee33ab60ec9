"""The embedding of a transformers model."""

import re
from typing import Any

import torch
import transformers
from torch import Tensor

from freqaudit.models.loaders import timm_loader, zero_shot

# A class such as ViTForImageClassification has a head for a task. The two kinds for pre-training count as backbones.
_HAS_A_TASK = re.compile(r"For(?!PreTraining|MaskedImageModeling)[A-Z]")


def class_for(config: Any) -> Any | None:
    """Return the class that loads a checkpoint as a backbone.

    Return None if its config names no class, or one with a head, or if its main input is not images.
    """
    saved_as = config.architectures or []
    if not saved_as or any(_HAS_A_TASK.search(name) for name in saved_as):
        return None
    if "AutoModel" in getattr(config, "auto_map", {}):
        return transformers.AutoModel
    if "VisionModel" in saved_as[0] and hasattr(transformers, saved_as[0]):
        model_class = getattr(transformers, saved_as[0])  # AutoModel would drop a CLIP tower's projection.
    else:
        model_class = transformers.MODEL_MAPPING.get(type(config), None)
    takes_images = getattr(model_class, "main_input_name", None) == "pixel_values"
    return model_class if takes_images else None


def is_headless(module: Any) -> bool:
    """Return whether the module is a backbone: one with neither a head nor a text encoder."""
    class_name = type(module).__name__
    if not type(module).__module__.startswith("transformers."):
        # A class of someone else's may have a head under any name, so it is a backbone only if its config says so.
        auto_map = getattr(module.config, "auto_map", {})
        return "AutoModelForImageClassification" not in auto_map and auto_map.get("AutoModel", "").endswith(class_name)
    if class_name.startswith("TimmWrapperFor"):
        return module.config.num_labels == 0
    return not _HAS_A_TASK.search(class_name) and not hasattr(module, "get_text_features")


def drop_unused_weights(module: Any, untrained: set[str]) -> set[str]:
    """Remove the module's pooler if it is untrained, and return the untrained weights that the embedding does need.

    Many checkpoints have no pooler, and transformers then draws one at random.
    """
    if any(name.startswith("pooler.") for name in untrained):
        module.pooler = None
    return {name for name in untrained if not name.startswith("pooler.") and not name.endswith("mask_token")}


def embed(module: Any, inputs: Tensor) -> Tensor:
    """Return an embedding for each image.

    That is the projection of a CLIP tower. For any other model, it is what a classifier on top would read: the pooled
    output or the class token or, failing those, the mean over the tokens or the feature map.
    """
    if hasattr(module, "get_text_features"):
        return zero_shot.image_features(module, inputs)
    if hasattr(module, "timm_model"):
        return timm_loader.before_the_head(module.timm_model, inputs)
    encoder = _image_encoder(module)
    output = encoder(inputs, **_turn_off_masking(encoder, inputs))
    if isinstance(output, Tensor):
        return output
    return _pooled(encoder, output)


def _image_encoder(module: Any) -> Any:
    """Return the part of the module that ends in its embedding: all of a tower with a projection, or its encoder."""
    if hasattr(module, "visual_projection"):
        return module
    return getattr(module, "vision_model", module.base_model)


def _pooled(encoder: Any, output: Any) -> Tensor:
    """Return one vector for each image from the fields of an encoder's output."""
    if output.get("image_embeds") is not None:
        return output["image_embeds"]
    # ViT's dense pooler is there for another task, and its own classifier passes it by.
    has_dense_pooler = hasattr(getattr(encoder, "pooler", None), "dense")
    if output.get("pooler_output") is not None and not has_dense_pooler:
        return output["pooler_output"]
    states = output.get("last_hidden_state")
    if states is None:
        return output  # `Network` refuses an output that is no tensor, and names its type.
    if states.ndim == 4:  # A feature map has the shape (images, channels, height, width).
        return states.mean(dim=(2, 3))
    # Tokens have the shape (images, tokens, channels), and a class token comes first.
    has_class_token = hasattr(getattr(encoder, "embeddings", None), "cls_token")
    return states[:, 0] if has_class_token else states.mean(dim=1)


def _turn_off_masking(encoder: Any, inputs: Tensor) -> dict[str, Tensor]:
    """Make a masked autoencoder keep every patch, and return the keywords that keep its patches in order.

    It would hide and shuffle them even in evaluation mode. Any other encoder needs no keywords.
    """
    if getattr(encoder.config, "model_type", None) != "vit_mae":
        return {}
    encoder.config.mask_ratio = 0.0
    patches = inputs[0, 0].numel() // encoder.config.patch_size**2
    # The encoder sorts the patches by this "noise", so rising numbers leave them in order.
    return {"noise": torch.arange(patches, device=inputs.device).expand(len(inputs), -1).float()}
