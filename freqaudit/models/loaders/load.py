"""Picks the loader for a model on the Hub, on disk or in memory."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from freqaudit.base.errors import InputError, listing, refusing, unknown
from freqaudit.base.quiet import quiet_libraries
from freqaudit.base.records import NAME_PATTERN
from freqaudit.contract.loader import LoadedModel, ModelLoader, ModelRequest, own_output
from freqaudit.contract.location import Location, locate
from freqaudit.contract.results import Origin
from freqaudit.models.loaders import timm_loader
from freqaudit.models.loaders.copying import independent_copy
from freqaudit.models.loaders.offline import passing_over_uncached_files
from freqaudit.registry.discovery import Provided, all_plugins, provided

_LOADER_FIRST = re.compile(r"(?P<loader>[a-z0-9-]{2,}):(?!//)(?P<rest>.+)")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


@dataclass(frozen=True)
class ModelSource:
    id: str
    origin: Origin
    revision: str | None
    processor: Location | None
    loader: str | None = None
    is_located: bool = False
    """Whether it was found as a folder or on the Hub, rather than handed to a loader by name."""


def load_model(request: ModelRequest, plugins: Sequence[Path] = ()) -> tuple[LoadedModel, ModelSource]:
    if isinstance(request.processor, str | os.PathLike):
        request = replace(request, processor=locate(os.fspath(request.processor), "processor", PROCESSOR_FILES))
    stored_processor = request.processor if isinstance(request.processor, Location) else None
    if isinstance(request.model, nn.Module):
        loaded = _wrap_live(module := independent_copy(request.model), request)
        source = ModelSource(getattr(module, "original_name", type(module).__name__), "memory", None, stored_processor)
    elif isinstance(request.model, str | os.PathLike):
        if request.preprocessing is not None:
            raise InputError(
                "preprocessing= is for a live module. A stored model brings its own: load it, and pass the module."
            )
        timm_loader.refuse_a_training_checkpoint(Path(request.model).expanduser(), model_files(plugins))
        with quiet_libraries(), refusing(f"The model {request.model} can't be loaded"):
            loaded, source = _load_stored(os.fspath(request.model), request, plugins)
    else:
        raise InputError(f"The model must be a Hub id, a folder or a torch module, not a {type(request.model)}.")
    if request.processor is not None and loaded.library != "transformers":
        raise InputError("--processor is for transformers models. This one has its own preprocessing.")
    if request.backbone and not loaded.embed:
        loaded = replace(loaded, embed=own_output, zero_shot=None, template=None)
    if request.template is not None and not loaded.zero_shot:
        own = "is audited as a backbone" if loaded.embed else "has a classifier of its own"
        raise InputError(f"--template is for zero-shot models such as CLIP. This one {own}.")
    if request.class_names is not None and loaded.embed:
        raise InputError("class_names= names a model's outputs, but this is a backbone. Its classes are the dataset's.")
    if request.class_names is not None:
        loaded = replace(loaded, class_names=list(request.class_names))
    return loaded, source


def loaders(plugins: Sequence[Path] = ()) -> dict[str, Provided[type[ModelLoader]]]:
    return provided(all_plugins(plugins), lambda plugin: plugin.call("freqaudit_model_loaders"), _checked_name)


def model_files(plugins: Sequence[Path] = ()) -> tuple[str, ...]:
    return tuple(dict.fromkeys(file for loader in loaders(plugins).values() for file in loader.item.files))


def holds_a_model(folder: Path, plugins: Sequence[Path] = ()) -> bool:
    return any((folder / file).is_file() for file in model_files(plugins))


def has_a_loader(folder: Path) -> bool:
    return any(loader.item().accepts(Location(str(folder))) for loader in loaders().values())


def _checked_name(loader: Any) -> str:
    if not (isinstance(loader, type) and issubclass(loader, ModelLoader)):
        raise InputError(f"{loader!r} is not a subclass of freqaudit.ModelLoader.")
    if not re.fullmatch(NAME_PATTERN, getattr(loader, "name", "")):
        raise InputError(f"{loader.__name__} needs a `name` of lower-case letters, digits and hyphens.")
    return loader.name


def _load_stored(name: str, request: ModelRequest, plugins: Sequence[Path]) -> tuple[LoadedModel, ModelSource]:
    known, processor = loaders(plugins), request.processor if isinstance(request.processor, Location) else None
    if (named := _LOADER_FIRST.fullmatch(name)) and not os.path.exists(name):
        if named["loader"] not in known:
            raise unknown("model loader", named["loader"], known)
        location, offered, is_located = Location(named["rest"]), known.get(named["loader"]), False
    else:
        location, is_located = locate(name, "model", model_files(plugins)), True
        offered = _first_to_accept(location, known.values())
    if not offered:
        raise InputError(
            f"{name} is not a model that any of the loaders {listing(known)} knows. Check its config.json."
        )
    shown = location.name if location.commit else str(location)
    source = ModelSource(
        shown, "hub" if location.commit else "local", location.commit, processor, str(offered.plugin), is_located
    )
    return offered.item().load(location, request), source


def _first_to_accept(
    location: Location, known: Iterable[Provided[type[ModelLoader]]]
) -> Provided[type[ModelLoader]] | None:
    for loader in known:
        with passing_over_uncached_files():
            if loader.item().accepts(location):
                return loader
    return None


def _wrap_live(module: nn.Module, request: ModelRequest) -> LoadedModel:
    """`preprocessing` replaces a library's transform, and nothing else that its config says."""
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
        return replace(loaded, embed=own_output if _head_was_removed(module) and not request.class_names else None)
    raise InputError(
        "A live module does not say how its images are prepared. Pass processor= for a transformers model, "
        "or preprocessing=freqaudit.Preprocessing(size, mean, std)."
    )


def _head_was_removed(module: nn.Module) -> bool:
    """As in `model.fc = nn.Identity()`."""
    name, last = [("", None), *module.named_children()][-1]
    return name in ("fc", "head", "heads", "classifier") and isinstance(last, nn.Identity)
