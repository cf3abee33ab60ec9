"""Picks the loader for a model on the Hub, on disk or in memory."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from freqaudit.base.errors import InputError, listing, refusing, unknown_name_error
from freqaudit.base.quiet import quiet_libraries
from freqaudit.base.records import NAME_PATTERN
from freqaudit.contract.loader import LoadedModel, ModelLoader, ModelRequest, output_as_embedding
from freqaudit.contract.location import Location, locate
from freqaudit.contract.results import Origin
from freqaudit.models.loaders import timm_loader
from freqaudit.models.loaders.copying import independent_copy
from freqaudit.models.loaders.offline import passing_over_uncached_files
from freqaudit.registry.discovery import Provided, all_plugins, items_by_name

PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")

# This matches LOADER:ANYTHING, but neither a Windows drive such as C: nor an address such as https://host.
_NAMES_ITS_LOADER = re.compile(r"(?P<loader>[a-z0-9-]{2,}):(?!//)(?P<model>.+)")
_NAMES_OF_HEADS = ("fc", "head", "heads", "classifier")

_Loader = Provided[type[ModelLoader]]


@dataclass(frozen=True)
class ModelSource:
    """Where a model came from, for the record."""

    id: str
    origin: Origin
    revision: str | None
    processor: Location | None
    """Where the processor is stored, if the user named one."""
    loader: str | None = None
    """The plugin whose loader opened it. A live module has none."""
    is_located: bool = False
    """Whether it was found as a folder or on the Hub, rather than handed to a loader by name."""


def load_model(request: ModelRequest, plugins: Sequence[Path] = ()) -> tuple[LoadedModel, ModelSource]:
    """Return the model that a request names or holds, and where it came from."""
    if isinstance(request.processor, str | os.PathLike):
        request = replace(request, processor=locate(os.fspath(request.processor), "processor", PROCESSOR_FILES))
    if isinstance(request.model, nn.Module):
        loaded, source = _load_live(request)
    elif isinstance(request.model, str | os.PathLike):
        loaded, source = _load_stored(request, plugins)
    else:
        raise InputError(f"The model must be a Hub id, a folder or a torch module, not a {type(request.model)}.")
    if request.backbone and not loaded.embed:
        loaded = replace(loaded, embed=output_as_embedding, zero_shot=None, template=None)
    _refuse_options_of_other_models(request, loaded)
    if request.class_names is not None:
        loaded = replace(loaded, class_names=list(request.class_names))
    return loaded, source


def loaders(plugins: Sequence[Path] = ()) -> dict[str, _Loader]:
    """Return the loaders of the installed plugins and of these plugin files, by name."""
    return items_by_name(all_plugins(plugins), lambda plugin: plugin.call("freqaudit_model_loaders"), _checked_name)


def model_files(plugins: Sequence[Path] = ()) -> tuple[str, ...]:
    """Return the names of the files by which any loader knows a model."""
    return tuple(dict.fromkeys(file for loader in loaders(plugins).values() for file in loader.item.files))


def holds_a_model(folder: Path, plugins: Sequence[Path] = ()) -> bool:
    return any((folder / file).is_file() for file in model_files(plugins))


def _checked_name(loader: Any) -> str:
    """Return the name of what a plugin offers as a loader, or refuse it."""
    if not (isinstance(loader, type) and issubclass(loader, ModelLoader)):
        raise InputError(f"{loader!r} is not a subclass of freqaudit.ModelLoader.")
    if not re.fullmatch(NAME_PATTERN, getattr(loader, "name", "")):
        raise InputError(f"{loader.__name__} needs a `name` of lower-case letters, digits and hyphens.")
    return loader.name


def _refuse_options_of_other_models(request: ModelRequest, loaded: LoadedModel) -> None:
    """Raise if the request has an option that would do nothing for this kind of model."""
    if request.processor is not None and loaded.library != "transformers":
        raise InputError("--processor is for transformers models. This one has its own preprocessing.")
    if request.template is not None and not loaded.zero_shot:
        if loaded.embed:
            raise InputError("--template is for zero-shot models such as CLIP. This one is audited as a backbone.")
        raise InputError("--template is for zero-shot models such as CLIP. This one has a classifier of its own.")
    if request.class_names is not None and loaded.embed:
        raise InputError("class_names= names a model's outputs, but this is a backbone. Its classes are the dataset's.")


def _stored_processor(request: ModelRequest) -> Location | None:
    return request.processor if isinstance(request.processor, Location) else None


def _load_stored(request: ModelRequest, plugins: Sequence[Path]) -> tuple[LoadedModel, ModelSource]:
    """Load a model that is named by a folder, a Hub id or LOADER:ANYTHING."""
    if request.preprocessing is not None:
        raise InputError(
            "preprocessing= is for a live module. A stored model brings its own: load it, and pass the module."
        )
    timm_loader.refuse_a_training_checkpoint(Path(request.model).expanduser(), model_files(plugins))
    name = os.fspath(request.model)
    with quiet_libraries(), refusing(f"The model {request.model} can't be loaded"):
        known = loaders(plugins)
        match = _NAMES_ITS_LOADER.fullmatch(name)
        if match and not os.path.exists(name):
            if match["loader"] not in known:
                raise unknown_name_error("model loader", match["loader"], known)
            location = Location(match["model"])
            loader = known[match["loader"]]
            is_located = False
        else:
            location = locate(name, "model", model_files(plugins))
            loader = _first_to_accept(name, location, known)
            is_located = True
        source = ModelSource(
            id=location.name if location.commit else str(location),
            origin="hub" if location.commit else "local",
            revision=location.commit,
            processor=_stored_processor(request),
            loader=str(loader.plugin),
            is_located=is_located,
        )
        return loader.item().load(location, request), source


def _first_to_accept(name: str, location: Location, known: dict[str, _Loader]) -> _Loader:
    """Return the first loader that accepts the model, or refuse it by the name that the user gave."""
    for loader in known.values():
        with passing_over_uncached_files():
            if loader.item().accepts(location):
                return loader
    raise InputError(f"{name} is not a model that any of the loaders {listing(known)} knows. Check its config.json.")


def _load_live(request: ModelRequest) -> tuple[LoadedModel, ModelSource]:
    """Wrap a copy of a module that is in memory."""
    module = independent_copy(request.model)
    loaded = _wrap_live(module, request)
    # A TorchScript module keeps the name of the class that it was made from in `original_name`.
    class_name = getattr(module, "original_name", type(module).__name__)
    return loaded, ModelSource(id=class_name, origin="memory", revision=None, processor=_stored_processor(request))


def _wrap_live(module: nn.Module, request: ModelRequest) -> LoadedModel:
    """Wrap a module as one of transformers, one of timm, or a plain one.

    `request.preprocessing` replaces only a library's transform. The rest, such as class names, comes from its config.
    """
    config = getattr(module, "config", None)
    has_processor = request.processor is not None and config is not None
    is_from_transformers = hasattr(config, "id2label") and hasattr(module, "base_model")
    if has_processor or (is_from_transformers and request.preprocessing is not None):
        from freqaudit.models.loaders import transformers_loader

        return transformers_loader.wrap(module, request.processor, request)
    if hasattr(module, "pretrained_cfg"):
        return timm_loader.wrap(module, request)
    if request.preprocessing is not None:
        loaded = request.preprocessing.applied_to(module)
        is_backbone = _head_was_removed(module) and not request.class_names
        return replace(loaded, embed=output_as_embedding if is_backbone else None)
    raise InputError(
        "A live module does not say how its images are prepared. Pass processor= for a transformers model, "
        "or preprocessing=freqaudit.Preprocessing(size, mean, std)."
    )


def _head_was_removed(module: nn.Module) -> bool:
    """Return whether the module's last layer is a head that was replaced, as in `model.fc = nn.Identity()`."""
    children = list(module.named_children())
    if not children:
        return False
    name, last_layer = children[-1]
    return name in _NAMES_OF_HEADS and isinstance(last_layer, nn.Identity)
