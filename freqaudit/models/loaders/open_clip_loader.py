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
    "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "vocab.json", "vocab.txt", "merges.txt",
    "sentencepiece.bpe.model", "spiece.model",
)  # fmt: skip


def load(location: Location, request: ModelRequest) -> LoadedModel:
    try:
        import open_clip
    except ImportError as error:
        raise InputError(
            "The model is in open_clip's format, which needs the extra `open-clip`: pip install open_clip_torch."
        ) from error
    location = location if location.commit else locate(location.name, "model", (_CONFIG,))
    # By its folder, since open_clip would take a repository's latest commit and not the pinned one.
    folder = f"local-dir:{_folder_with_weights(location)}"
    with quiet_libraries():
        module, transform = open_clip.create_model_from_pretrained(folder)
    patch = getattr(getattr(getattr(module.visual, "trunk", None), "patch_embed", module.visual), "patch_size", None)
    loaded = LoadedModel(
        module, "open_clip", transform, dict(module.visual.preprocess_cfg), patch_size=patch[0] if patch else None
    )
    if request.backbone or request.weights_only:
        return replace(loaded, embed=_embed)
    # Without its files, transformers would make a tokenizer that knows no words. Looking for them downloads them.
    needs_files = (location.read_json(_CONFIG) or {})["model_cfg"].get("text_cfg", {}).get("hf_tokenizer_name")
    if needs_files and not [name for name in _TOKENIZER_FILES if _has_file(location, name)]:
        raise InputError("The model was saved without its tokenizer, which a zero-shot model needs.")
    with quiet_libraries():
        tokenizer = open_clip.get_tokenizer(folder)
    template = request.template or zero_shot.DEFAULT_TEMPLATE
    return replace(loaded, template=template, zero_shot=partial(_with_classes, tokenizer))


def _folder_with_weights(location: Location) -> Path:
    config = location.file(_CONFIG)
    if config is None or (location.commit and not any(_has_file(location, name) for name in _WEIGHTS)):
        raise InputError(f"{location} lacks {_CONFIG} or {_WEIGHTS[0]}.")
    return config.parent


def _has_file(location: Location, name: str) -> bool:
    with passing_over_uncached_files():
        return location.file(name) is not None
    return False


def _embed(module: Any, inputs: Tensor) -> Tensor:
    return module.encode_image(inputs)


@torch.no_grad()
def _with_classes(
    tokenizer: Any, loaded: LoadedModel, names: list[str], device: torch.device
) -> tuple[LoadedModel, list[list[int]]]:
    model: Any = loaded.module.to(device)
    with refusing("The model can't be used for zero-shot classification"):
        tokens = tokenizer(zero_shot.prompts_for(loaded, names))
        texts = torch.cat([model.encode_text(own.to(device)) for own in tokens.split(zero_shot.PROMPTS_AT_ONCE)])
    zero_shot.refuse_equal_prompts(tokens)
    for name in ("text", "transformer", "token_embedding", "text_decoder"):  # So that they stay off the faster copy.
        if hasattr(model, name):
            setattr(model, name, None)
    classifier = zero_shot.ZeroShot(model, _embed, texts)
    return replace(loaded, module=classifier, class_names=names, zero_shot=None), tokens.tolist()
