"""Finds a model on the Hub, on disk or in memory, and picks its loader."""

import copy
import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from freqaudit.errors import InputError, refusing
from freqaudit.models import timm_loader
from freqaudit.models.loaded import LoadedModel, Location
from freqaudit.models.preprocessing import timm_transform
from freqaudit.request import ModelRequest
from freqaudit.results import Origin


@dataclass(frozen=True)
class ModelSource:
    id: str
    origin: Origin
    revision: str | None
    processor: Location | None


def load_model(request: ModelRequest) -> tuple[LoadedModel, ModelSource]:
    processor = request.processor
    if isinstance(processor, str | os.PathLike):
        processor, _ = _locate(os.fspath(processor), "preprocessor_config.json")
    stored_processor = processor if isinstance(processor, Location) else None
    if isinstance(request.model, nn.Module):
        # A copy, so that the caller's module keeps its mode, device and gradients.
        loaded = _wrap_live(copy.deepcopy(request.model), processor, request.preprocessing)
        source = ModelSource(type(request.model).__name__, "memory", None, stored_processor)
    else:
        if request.preprocessing is not None:
            raise InputError("preprocessing= is for a live module. A stored model brings its own.")
        location, config_file = _locate(os.fspath(request.model), "config.json")
        with refusing(f"The model {request.model} can't be loaded"):
            loaded = _load_stored(location, json.loads(config_file.read_bytes()), processor)
        name = location.name if location.commit else Path(location.name).name
        source = ModelSource(name, "hub" if location.commit else "local", location.commit, stored_processor)
    if processor is not None and loaded.library != "transformers":
        raise InputError("--processor is for transformers models. This one has its own preprocessing.")
    if request.class_names is not None:
        loaded = replace(loaded, class_names=list(request.class_names))
    return loaded, source


def _locate(name: str, config_name: str) -> tuple[Location, Path]:
    """Where `name` is, with a Hub revision pinned to its commit, and its configuration file."""
    path = Path(name).expanduser()
    if path.exists() or name.startswith((".", "/", "~")):
        if not (path / config_name).is_file():
            raise InputError(f"{name} is not a folder with a {config_name}. Name a saved model or a Hub id.")
        return Location(os.path.abspath(path)), path / config_name
    repo, _, revision = name.partition("@")
    with refusing(
        f"{name} is not a folder, and its {config_name} can't be had from the Hub",
        "Check the id (OWNER/NAME) and the network; for a private or gated model, run `hf auth login`.",
    ):
        config_file = Path(hf_hub_download(repo, config_name, revision=revision or None))
    return Location(repo, commit=config_file.parent.name), config_file


def _load_stored(location: Location, config: dict[str, Any], processor: Any) -> LoadedModel:
    if "architecture" in config and "model_type" not in config:
        return timm_loader.load(location)
    from freqaudit.models import transformers_loader  # Slow to import, and timm models do without.

    return transformers_loader.load(location, processor)


def _wrap_live(module: nn.Module, processor: Any, preprocessing: Any) -> LoadedModel:
    if processor is not None and hasattr(module, "config"):
        from freqaudit.models import transformers_loader

        return transformers_loader.wrap(module, processor)
    if preprocessing is not None:
        config = preprocessing.config()
        return LoadedModel(module, "torch", timm_transform(config), config)
    if hasattr(module, "pretrained_cfg"):
        return timm_loader.wrap(module)
    raise InputError(
        "A live module does not say how its images are prepared. Pass processor= for a transformers model, "
        "or preprocessing=freqaudit.Preprocessing(size, mean, std)."
    )


def weights_hash(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(module.state_dict().items()):
        if isinstance(tensor, torch.Tensor):
            digest.update(f"{name}{tuple(tensor.shape)}".encode())
            digest.update(tensor.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return f"sha256:{digest.hexdigest()}"
