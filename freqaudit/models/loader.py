"""The contract between a model loader and the engine."""

from typing import ClassVar

from freqaudit.models.loaded import LoadedModel
from freqaudit.models.location import Location
from freqaudit.request import ModelRequest


class ModelLoader:
    """Loads one kind of model. `freqaudit run NAME:ANYTHING` hands ANYTHING to the loader called NAME."""

    name: ClassVar[str]
    files: ClassVar[tuple[str, ...]] = ()
    """A folder or Hub repository with one of these is offered to it, unless a built-in loader takes it."""

    def accepts(self, location: Location) -> bool:
        return any(location.file(name) for name in self.files)

    def load(self, location: Location, request: ModelRequest) -> LoadedModel:
        raise NotImplementedError(f"{type(self).__name__} must define load")
