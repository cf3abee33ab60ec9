"""Repositories in open_clip's format, as zero-shot classifiers or as backbones."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from freqaudit.base.errors import InputError, refusing
from freqaudit.base.quiet import quiet_libraries
from freqaudit.contract.loader import LoadedModel, ModelRequest
from freqaudit.contract.location import Location, locate
from freqaudit.models.loaders import zero_shot
from freqaudit.models.loaders.offline import passing_over_uncached_files

_CONFIG = "open_clip_config.json"
_WEIGHTS = ("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors", "open_clip_pytorch_model.bin")
_TOKENIZER_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "sentencepiece.bpe.model",
    "spiece.model",
)
_TEXT_LAYERS = ("text", "transformer", "token_embedding", "text_decoder")


def load(location: Location, request: ModelRequest) -> LoadedModel:
    """Return the model as a zero-shot classifier that still needs its classes or, if that is asked, as a backbone."""
    try:
        import open_clip
    except ImportError as error:
        raise InputError(
            "The model is in open_clip's format, which needs the extra `open-clip`: pip install open_clip_torch."
        ) from error
    if not location.commit:
        location = locate(location.name, "model", (_CONFIG,))
    # open_clip is given the local folder, since of a repository it would take the latest commit, not the pinned one.
    folder = f"local-dir:{_folder_with_weights(location)}"
    with quiet_libraries():
        module, transform = open_clip.create_model_from_pretrained(folder)
    loaded = LoadedModel(
        module=module,
        library="open_clip",
        transform=transform,
        preprocessing=dict(module.visual.preprocess_cfg),
        patch_size=_patch_size(module.visual),
    )
    if request.backbone or request.weights_only:
        return replace(loaded, embed=_embed)
    _fetch_tokenizer_files(location)
    with quiet_libraries():
        tokenizer = open_clip.get_tokenizer(folder)
    template = request.template or zero_shot.DEFAULT_TEMPLATE
    return replace(loaded, template=template, zero_shot=partial(_with_classes, tokenizer))


def _folder_with_weights(location: Location) -> Path:
    """Return the local folder that holds the model's config and weights, which are downloaded if need be."""
    config = location.file(_CONFIG)
    if config is None or (location.commit and not any(_fetch(location, name) for name in _WEIGHTS)):
        raise InputError(f"{location} lacks {_CONFIG} or {_WEIGHTS[0]}.")
    return config.parent


def _fetch_tokenizer_files(location: Location) -> None:
    """Download the files of a model's transformers tokenizer, if it uses one, and refuse if there are none.

    Without its files, transformers would make a tokenizer that knows no words.
    """
    config = location.read_json(_CONFIG) or {}
    if not config["model_cfg"].get("text_cfg", {}).get("hf_tokenizer_name"):
        return
    fetched = [name for name in _TOKENIZER_FILES if _fetch(location, name)]
    if not fetched:
        raise InputError("The model was saved without its tokenizer, which a zero-shot model needs.")


def _fetch(location: Location, name: str) -> bool:
    """Download one of the model's files if need be, and return whether it is there."""
    with passing_over_uncached_files():
        return location.file(name) is not None
    return False


def _patch_size(tower: Any) -> int | None:
    """Return the side of an image tower's patches, if it has any. A tower from timm holds them in its trunk."""
    trunk = getattr(tower, "trunk", None)
    holder = getattr(trunk, "patch_embed", tower)
    patch_shape = getattr(holder, "patch_size", None)
    return patch_shape[0] if patch_shape else None


def _embed(module: Any, inputs: Tensor) -> Tensor:
    return module.encode_image(inputs)


@torch.no_grad()
def _with_classes(
    tokenizer: Any, loaded: LoadedModel, names: list[str], device: torch.device
) -> tuple[LoadedModel, list[list[int]]]:
    """Return the model as a classifier among these names, without its text encoder, and the prompts' tokens."""
    model: Any = loaded.module.to(device)
    with refusing("The model can't be used for zero-shot classification"):
        tokens = tokenizer(zero_shot.prompts_for(loaded, names))
        texts = torch.cat([model.encode_text(batch.to(device)) for batch in tokens.split(zero_shot.PROMPTS_AT_ONCE)])
    zero_shot.refuse_equal_prompts(tokens)
    for name in _TEXT_LAYERS:  # The prompts are encoded, so the text layers are dropped and never copied.
        if hasattr(model, name):
            setattr(model, name, None)
    classifier = zero_shot.ZeroShot(model, _embed, texts)
    return replace(loaded, module=classifier, class_names=names, zero_shot=None), tokens.tolist()
