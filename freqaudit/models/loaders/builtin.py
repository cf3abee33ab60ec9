"""The built-in loaders. They come through the hook, by an entry point in pyproject.toml."""

from freqaudit.base.quiet import quiet_libraries
from freqaudit.contract.hookspecs import hookimpl
from freqaudit.contract.loader import LoadedModel, ModelLoader, ModelRequest
from freqaudit.contract.location import Location


class Timm(ModelLoader):
    name = "timm"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        config = location.read_json("config.json") or {}
        return "architecture" in config and "model_type" not in config

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import timm_loader

        return timm_loader.load(location, request)


class Adapter(ModelLoader):
    name = "peft"
    files = ("adapter_config.json",)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import adapter_loader

        with quiet_libraries():
            return adapter_loader.load(location, location.read_json("adapter_config.json") or {}, request)


class Transformers(ModelLoader):
    name = "transformers"
    files = ("config.json",)

    def accepts(self, location: Location) -> bool:
        return bool({"model_type", "auto_map"} & (location.read_json("config.json") or {}).keys())

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import transformers_loader

        with quiet_libraries():
            return transformers_loader.load(location, request)


class OpenClip(ModelLoader):
    name = "open-clip"
    files = ("open_clip_config.json",)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        from freqaudit.models.loaders import open_clip_loader

        return open_clip_loader.load(location, request)


@hookimpl
def freqaudit_model_loaders() -> list[type[ModelLoader]]:
    return [Timm, Adapter, Transformers, OpenClip]
