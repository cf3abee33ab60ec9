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

from freqaudit.base.errors import InputError, describe, unknown, warn
from freqaudit.contract import hookspecs

T = TypeVar("T")
_HOOKS = [name for name in vars(hookspecs) if name.startswith("freqaudit_")]


@dataclass(frozen=True)
class Plugin:
    package: str
    version: str
    """Of a single file, the start of its hash."""
    module: Any
    is_file: bool = False

    def __str__(self) -> str:
        return f"{self.package} {self.version}"

    def call(self, hook: str) -> list[Any]:
        manager = pluggy.PluginManager(hookspecs.GROUP)
        manager.add_hookspecs(hookspecs)
        manager.register(self.module)
        found = [name for name in dir(self.module) if manager.parse_hookimpl_opts(self.module, name)]
        for name in sorted(set(found) - set(_HOOKS)):
            raise unknown("hook", name, _HOOKS)
        if unmarked := [name for name in _HOOKS if hasattr(self.module, name) and name not in found]:
            raise InputError(f"{unmarked[0]} needs the decorator @hookimpl.")
        if not found and not self.is_file:
            raise InputError(f"It implements none of the hooks {', '.join(_HOOKS)}.")
        return [item for items in getattr(manager.hook, hook)() for item in items]


@dataclass(frozen=True)
class Provided(Generic[T]):
    item: T
    plugin: Plugin


def installed_plugins(entry_point: str | None = None) -> Iterator[Plugin]:
    """Ours go first, so that no plugin can take a built-in name. `entry_point` keeps only those with that name."""
    points = [(point.dist, point) for point in entry_points(group=hookspecs.GROUP) if point.dist]
    for dist, point in sorted(points, key=lambda pair: (pair[0].name != "freqaudit", pair[0].name)):
        if entry_point in (None, point.name):
            try:
                yield Plugin(dist.name, dist.version, point.load())
            except (Exception, SystemExit) as error:
                warn(f"The plugin {dist.name} was left out: {describe(error)}.")


def file_plugin(file: Path) -> Plugin:
    file = file.expanduser()
    if not file.is_file() or file.suffix != ".py":
        raise InputError(f"--plugin takes a Python file, and {file} is not one.")
    source = file.read_bytes()
    version = hashlib.sha256(source).hexdigest()[:12]
    name = f"_freqaudit_file_{re.sub('[^0-9A-Za-z]', '_', file.stem)}_{version}"
    if name not in sys.modules:
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = os.path.abspath(file)
        try:  # From the source, since cached bytecode can miss a quick edit.
            exec(compile(source, module.__file__, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            raise InputError(f"The plugin {file} can't be imported: {describe(error)}. --debug shows where.") from error
    return Plugin(file.name, version, sys.modules[name], is_file=True)


def all_plugins(files: Sequence[Path]) -> list[Plugin]:
    return [*installed_plugins(), *map(file_plugin, files)]


def provided(
    plugins: Sequence[Plugin], items_of: Callable[[Plugin], list[T]], name_of: Callable[[T], str]
) -> dict[str, Provided[T]]:
    """By name. `name_of` raises for a faulty item. An installed plugin's fault is reported, and a file's refused."""
    found: dict[str, Provided[T]] = {}
    for plugin in plugins:
        named = []
        try:
            named = [(name_of(item), item) for item in items_of(plugin)]
        except Exception as error:
            _report(plugin, f"The plugin {plugin.package}", error)
        for name, item in named:
            if (owner := found.setdefault(name, Provided(item, plugin))).item is not item:
                taken = InputError(f"{owner.plugin.package} has that name")
                _report(plugin, f"{name} from {plugin.package}", taken)
    return found


def _report(plugin: Plugin, subject: str, error: Exception) -> None:
    if plugin.is_file:
        raise InputError(f"{subject} is refused: {describe(error)}.") from error
    warn(f"{subject} was left out: {describe(error)}.")
