"""Picks the loader for a model on the Hub, on disk or in memory."""

import copy
import hashlib
import os
from dataclasses import dataclass, replace

import torch
from torch import nn

from freqaudit.errors import InputError, refusing
from freqaudit.models import timm_loader
from freqaudit.models.loaded import LoadedModel
from freqaudit.models.location import Location, locate
from freqaudit.models.preprocessing import timm_geometry, timm_transform
from freqaudit.request import ModelRequest
from freqaudit.results import Origin

MODEL_FILES = ("config.json", "adapter_config.json")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class ModelSource:
    id: str
    origin: Origin
    revision: str | None
    processor: Location | None


def load_model(request: ModelRequest) -> tuple[LoadedModel, ModelSource]:
    if isinstance(request.processor, str | os.PathLike):
        request = replace(request, processor=locate(os.fspath(request.processor), "processor", PROCESSOR_FILES))
    stored_processor = request.processor if isinstance(request.processor, Location) else None
    if isinstance(request.model, nn.Module):
        # A copy, so that the caller's module keeps its mode, device and gradients.
        with refusing("The model can't be copied"):
            module = copy.deepcopy(request.model)
        loaded = _wrap_live(module, request)
        source = ModelSource(type(request.model).__name__, "memory", None, stored_processor)
    elif isinstance(request.model, str | os.PathLike):
        if request.preprocessing is not None:
            raise InputError("preprocessing= is for a live module. A stored model brings its own.")
        location = locate(os.fspath(request.model), "model", MODEL_FILES)
        with refusing(f"The model {request.model} can't be loaded"):
            loaded = _load_stored(location, request)
        name = location.name if location.commit else str(location)
        source = ModelSource(name, "hub" if location.commit else "local", location.commit, stored_processor)
    else:
        raise InputError(f"The model must be a Hub id, a folder or a torch module, not a {type(request.model)}.")
    if request.processor is not None and loaded.library != "transformers":
        raise InputError("--processor is for transformers models. This one has its own preprocessing.")
    if request.template is not None and not loaded.zero_shot:
        raise InputError("--template is for zero-shot models such as CLIP. This one has a classifier of its own.")
    if request.class_names is not None:
        loaded = replace(loaded, class_names=list(request.class_names))
    return loaded, source


def _load_stored(location: Location, request: ModelRequest) -> LoadedModel:
    config = location.read_json("config.json") or {}
    if "architecture" in config and "model_type" not in config:
        return timm_loader.load(location)
    from freqaudit.models import adapter_loader, transformers_loader  # Slow to import, and timm models do without.

    if adapter := location.read_json("adapter_config.json"):
        return adapter_loader.load(location, adapter, request)
    return transformers_loader.load(location, request)


def _wrap_live(module: nn.Module, request: ModelRequest) -> LoadedModel:
    if request.processor is not None and hasattr(module, "config"):
        from freqaudit.models import transformers_loader

        return transformers_loader.wrap(module, request.processor, request)
    if request.preprocessing is not None:
        config = request.preprocessing.config()
        return LoadedModel(module, "torch", timm_transform(config), config, geometry=timm_geometry(config))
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
