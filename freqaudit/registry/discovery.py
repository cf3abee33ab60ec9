"""Loads plugins, installed or in single files, so that one's faults never reach the others."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Generic, TypeVar

import pluggy

from freqaudit.base.errors import InputError, describe, unknown_name_error, warn
from freqaudit.contract import hookspecs

T = TypeVar("T")
_HOOKS = [name for name in vars(hookspecs) if name.startswith("freqaudit_")]


@dataclass(frozen=True)
class Plugin:
    """A module that provides probes, model loaders or commands: an installed package's, or a single file."""

    package: str
    """The name of the package, or of the file."""
    version: str
    """The package's version, or the start of the file's hash."""
    module: Any
    is_file: bool = False

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def call(self, hook: str) -> list[Any]:
        """Return what this plugin provides through the hook, which is nothing if it does not implement it."""
        manager = pluggy.PluginManager(hookspecs.GROUP)
        manager.add_hookspecs(hookspecs)
        manager.register(self.module)
        self._check_hooks(manager)
        results = getattr(manager.hook, hook)()
        return [item for result in results for item in result]

    def _check_hooks(self, manager: pluggy.PluginManager) -> None:
        """Refuse a hook that is misspelt or lacks its decorator, and a package that implements none."""
        decorated = {name for name in dir(self.module) if manager.parse_hookimpl_opts(self.module, name)}
        misspelt = sorted(decorated - set(_HOOKS))
        if misspelt:
            raise unknown_name_error("hook", misspelt[0], _HOOKS)
        for name in _HOOKS:
            if hasattr(self.module, name) and name not in decorated:
                raise InputError(f"{name} needs the decorator @hookimpl.")
        if not decorated and not self.is_file:
            raise InputError(f"It implements none of the hooks {', '.join(_HOOKS)}.")


@dataclass(frozen=True)
class Provided(Generic[T]):
    """A probe, model loader or command, and the plugin that it came from."""

    item: T
    plugin: Plugin


def installed_plugins(entry_point: str | None = None) -> Iterator[Plugin]:
    """Import and yield the installed plugins, or only those whose entry point has this name.

    Ours go first, so that no plugin can take a built-in name. One that can't be imported is left out, with a warning.
    """
    packages_and_points = [(point.dist, point) for point in entry_points(group=hookspecs.GROUP) if point.dist]
    for package, point in sorted(packages_and_points, key=lambda pair: _ours_first(pair[0].name)):
        if entry_point is not None and point.name != entry_point:
            continue
        try:
            yield Plugin(package=package.name, version=package.version, module=point.load())
        except (Exception, SystemExit) as error:
            warn(f"The plugin {package.name} was left out: {describe(error)}.")


def _ours_first(package: str) -> tuple[bool, str]:
    """Return a key that sorts freqaudit first, and other packages by name."""
    return package != "freqaudit", package


def file_plugin(file: Path) -> Plugin:
    """Return the plugin in one Python file, which is imported once for each version of its contents."""
    file = file.expanduser()
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"--plugin takes a Python file, and {file} is not one.")
    source = file.read_bytes()
    version = hashlib.sha256(source).hexdigest()[:12]
    module_name = f"_freqaudit_file_{re.sub('[^0-9A-Za-z]', '_', file.stem)}_{version}"
    if module_name not in sys.modules:
        _import_source(source, file, module_name)
    return Plugin(package=file.name, version=version, module=sys.modules[module_name], is_file=True)


def _import_source(source: bytes, file: Path, module_name: str) -> None:
    """Run the file's source as a new module. Python's own import caches bytecode, and so can miss a quick edit."""
    module = ModuleType(module_name)
    module.__file__ = os.path.abspath(file)
    sys.modules[module_name] = module
    try:
        exec(compile(source, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        del sys.modules[module_name]
        raise InputError(f"The plugin {file} can't be imported: {describe(error)}. --debug shows where.") from error


def all_plugins(files: Sequence[Path]) -> list[Plugin]:
    """Return the installed plugins, and then those in these files."""
    return [*installed_plugins(), *map(file_plugin, files)]


def items_by_name(
    plugins: Sequence[Plugin], items_of: Callable[[Plugin], list[T]], name_of: Callable[[T], str]
) -> dict[str, Provided[T]]:
    """Return the items of all the plugins, by name. The first to use a name keeps it.

    `name_of` raises for a faulty item, and then none of that plugin's items is used. A fault or a name that is taken
    is a refusal for a plugin file, and a warning for an installed plugin.
    """
    by_name: dict[str, Provided[T]] = {}
    for plugin in plugins:
        try:
            named_items = [(name_of(item), item) for item in items_of(plugin)]
        except Exception as error:
            _refuse_or_warn(plugin, f"The plugin {plugin.package}", error)
            continue
        for name, item in named_items:
            first = by_name.setdefault(name, Provided(item, plugin))
            if first.item is not item:
                clash = InputError(f"{first.plugin.package} has that name")
                _refuse_or_warn(plugin, f"{name} from {plugin.package}", clash)
    return by_name


def _refuse_or_warn(plugin: Plugin, subject: str, error: Exception) -> None:
    """Raise for a fault in a plugin file, since the user asked for that file. For an installed plugin, only warn."""
    if plugin.is_file:
        raise InputError(f"{subject} is refused: {describe(error)}.") from error
    warn(f"{subject} was left out: {describe(error)}.")
