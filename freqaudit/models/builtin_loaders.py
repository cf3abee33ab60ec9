"""The built-in loaders. They come through the hook, by an entry point in pyproject.toml."""

from freqaudit.hookspecs import hookimpl
from freqaudit.models import timm_loader
from freqaudit.models.loaded import LoadedModel
from freqaudit.models.loader import ModelLoader
from freqaudit.models.location import Location
from freqaudit.request import ModelRequest


class Timm(ModelLoader):
    name = "timm"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        config = location.read_json("config.json") or {}
        return "architecture" in config and "model_type" not in config

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        return timm_loader.load(location)


class Adapter(ModelLoader):
    name = "peft"
    files = ("adapter_config.json",)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models import adapter_loader  # transformers is slow to import, and timm models do without.

        return adapter_loader.load(location, location.read_json("adapter_config.json") or {}, request)


class Transformers(ModelLoader):
    name = "transformers"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        return bool({"model_type", "auto_map"} & (location.read_json("config.json") or {}).keys())

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models import transformers_loader

        return transformers_loader.load(location, request)


@hookimpl
def freqaudit_model_loaders() -> list[type[ModelLoader]]:
    return [Timm, Adapter, Transformers]
