"""The built-in loaders. They come through the hook, by an entry point in pyproject.toml.

Each imports its library only when it loads a model.
"""

from freqaudit.base.quiet import quiet_libraries
from freqaudit.contract.hookspecs import hookimpl
from freqaudit.contract.loader import LoadedModel, ModelLoader, ModelRequest
from freqaudit.contract.location import Location


class Timm(ModelLoader):
    """Loads a model in timm's own format."""

    name = "timm"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        config = location.read_json("config.json") or {}
        return "architecture" in config and "model_type" not in config

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import timm_loader

        return timm_loader.load(location, request)


class Adapter(ModelLoader):
    """Loads a PEFT adapter, on the transformers model that it names."""

    name = "peft"
    files = ("adapter_config.json",)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import adapter_loader

        with quiet_libraries():
            settings = location.read_json("adapter_config.json") or {}
            return adapter_loader.load(location, settings, request)


class Transformers(ModelLoader):
    """Loads a transformers model, which may bring code of its own."""

    name = "transformers"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        config = location.read_json("config.json") or {}
        return "model_type" in config or "auto_map" in config

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import transformers_loader

        with quiet_libraries():
            return transformers_loader.load(location, request)


class OpenClip(ModelLoader):
    """Loads a model in open_clip's format."""

    name = "open-clip"
    files = ("open_clip_config.json",)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import open_clip_loader

        return open_clip_loader.load(location, request)


@hookimpl
def freqaudit_model_loaders() -> list[type[ModelLoader]]:
    """Return the loaders, in the order in which a model is offered to them."""
    return [Timm, Adapter, Transformers, OpenClip]
