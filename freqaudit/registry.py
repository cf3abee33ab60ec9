"""Finds the installed probes and applies the user's settings to them."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import pluggy
from pydantic import ValidationError

from freqaudit import hookspecs
from freqaudit.errors import InputError, describe, unknown
from freqaudit.probe import Probe
from freqaudit.section import NAME_PATTERN

CORE_PROBES = ("band-importance", "robust-ratio", "interpolation-spectrum", "fourier-sensitivity")

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Installed:
    probe: type[Probe]
    package: str
    version: str


def discover() -> dict[str, Installed]:
    """The installed probes by name. A broken plugin is reported and left out."""
    found: dict[str, Installed] = {}
    plugins = [(p.dist.name, p.dist.version, p) for p in entry_points(group=hookspecs.GROUP) if p.dist]
    # Ours go first, so that no plugin can take a core probe's name.
    for package, version, point in sorted(plugins, key=lambda plugin: (plugin[0] != "freqaudit", plugin[0])):
        try:
            probes = _probes_of(point)
        except Exception as error:
            log.warning("The plugin %s was left out: %s", package, describe(error))
            continue
        for probe in probes:
            owner = found.setdefault(probe.name, Installed(probe, package, version))
            if owner.probe is not probe:
                log.warning("%s from %s was left out: %s has that name", probe.name, package, owner.package)
    return found


def _probes_of(point: EntryPoint) -> list[type[Probe]]:
    # A manager for each plugin keeps one plugin's faults from the others.
    manager = pluggy.PluginManager(hookspecs.GROUP)
    manager.add_hookspecs(hookspecs)
    manager.register(point.load(), name=point.name)
    manager.check_pending()
    probes = [probe for provided in manager.hook.freqaudit_probes() for probe in provided]
    for probe in probes:
        _check_class(probe)
    return probes


def _check_class(probe: Any) -> None:
    if not (isinstance(probe, type) and issubclass(probe, Probe)):
        raise InputError(f"{probe!r} is not a subclass of freqaudit.Probe.")
    if not re.fullmatch(NAME_PATTERN, getattr(probe, "name", "")):
        raise InputError(f"{probe.__name__} needs a `name` of lower-case letters, digits and hyphens.")


@dataclass(frozen=True)
class Selection:
    """The probes to report on, and the settings of every probe whose rows they may ask for."""

    names: list[str]
    configured: dict[str, Probe]
    installed: dict[str, Installed]


def select(probes: Sequence[str | Probe] | None, settings: Mapping[str, Mapping[str, Any]], *, demo: bool) -> Selection:
    installed = discover()
    wanted = list(CORE_PROBES if probes is None else probes)
    if not wanted:
        raise InputError("Name at least one probe.")
    objects: dict[str, Probe] = {}
    for probe in wanted:
        if not isinstance(probe, str):
            _check_class(type(probe))
            if objects.setdefault(probe.name, probe) is not probe:
                raise InputError(f"Two probes are called {probe.name!r}. Audit with one at a time.")
    names = list(dict.fromkeys(probe if isinstance(probe, str) else probe.name for probe in wanted))
    configured = {}
    for name in dict.fromkeys([*names, *settings]):
        if name in objects:
            kind, base = type(objects[name]), objects[name].model_dump(exclude_unset=True)
        elif name in installed:
            kind = installed[name].probe
            base = dict(kind.demo_settings) if demo else {}
        else:
            raise unknown("probe", name, installed)
        configured[name] = _configure(kind, base | dict(settings.get(name, {})))
    return Selection(names, configured, installed)


def _configure(kind: type[Probe], values: dict[str, Any]) -> Probe:
    for setting in values.keys() - kind.model_fields.keys():
        raise unknown(f"{kind.name} setting", setting, kind.model_fields)
    try:
        return kind(**values)
    except ValidationError as error:
        problems = error.errors()
        location = problems[0]["loc"][:1]
        subject = f"{kind.name}.{location[0]}={values.get(str(location[0]))}" if location else kind.name
        reasons = [p["msg"].removeprefix("Value error, ") for p in problems if p["loc"][:1] == location]
        raise InputError(f"{subject}: {'; or '.join(dict.fromkeys(reasons))}.") from error
