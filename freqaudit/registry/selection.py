"""Finds the installed probes and applies the user's settings to them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from freqaudit.base.errors import InputError, unknown
from freqaudit.base.records import NAME_PATTERN
from freqaudit.contract.probe import Probe
from freqaudit.registry.discovery import Plugin, Provided, all_plugins, provided

CORE_PROBES = (
    "shortcuts", "image-quality", "band-importance", "fourier-sensitivity", "robust-ratio", "interpolation-spectrum",
)  # fmt: skip
"""The default audit, with what most readers need first."""
ALL = "all"

Installed = Provided[type[Probe]]


def discover(files: Sequence[Path] = ()) -> dict[str, Installed]:
    """The probes of the installed plugins and of these files, by name."""
    return provided(all_plugins(files), _probes_of, _checked_name)


def _probes_of(plugin: Plugin) -> list[Any]:
    """A single file needs no hook: its probes are the named ones that it defines."""
    probes = plugin.call("freqaudit_probes")
    if probes or not plugin.is_file:
        return probes
    own = [item for item in vars(plugin.module).values() if getattr(item, "__module__", "") == plugin.module.__name__]
    probes = [item for item in own if isinstance(item, type) and issubclass(item, Probe)]
    if not probes and not plugin.call("freqaudit_model_loaders"):
        raise InputError("it defines no subclass of freqaudit.Probe, and registers no model loader")
    return [probe for probe in probes if "name" in vars(probe)] or probes


def probe_classes(files: Iterable[str | os.PathLike[str]] = ()) -> dict[str, type[Probe]]:
    return {name: found.item for name, found in discover(list(map(Path, files))).items()}


def _checked_name(probe: Any) -> str:
    if not (isinstance(probe, type) and issubclass(probe, Probe)):
        raise InputError(f"{probe!r} is not a subclass of freqaudit.Probe.")
    if not re.fullmatch(NAME_PATTERN, getattr(probe, "name", "")) or probe.name == ALL:
        raise InputError(f"{probe.__name__} needs a `name` of lower-case letters, digits and hyphens, other than all.")
    return probe.name


@dataclass(frozen=True)
class Selection:
    """The probes to report on, and the settings of every probe whose rows they may ask for."""

    names: list[str]
    configured: dict[str, Probe]
    installed: dict[str, Installed]

    @property
    def prompts(self) -> list[str]:
        return list(dict.fromkeys(prompt for name in self.names for prompt in self.configured[name].prompts))


def select(
    probes: Sequence[str | Probe] | None,
    settings: Mapping[str, Mapping[str, Any]],
    *,
    demo: bool,
    files: Sequence[Path] = (),
) -> Selection:
    installed = discover(files)
    default = [*CORE_PROBES, *(name for name, found in installed.items() if found.plugin.is_file)]
    asked: Sequence[str | Probe] = default if probes is None else probes
    wanted = [each for probe in asked for each in (list(installed) if probe == ALL else [probe])]
    if not wanted:
        raise InputError("Name at least one probe.")
    objects: dict[str, Probe] = {}
    for probe in wanted:
        if not isinstance(probe, str):
            if isinstance(probe, type):
                raise InputError(f"probes= takes a probe's name or an instance. Write {probe.__name__}().")
            _checked_name(type(probe))
            if objects.setdefault(probe.name, probe) is not probe:
                raise InputError(f"Two probes are called {probe.name!r}. Audit with one at a time.")
    names = list(dict.fromkeys(probe if isinstance(probe, str) else probe.name for probe in wanted))
    configured = {}
    for name in dict.fromkeys([*names, *settings]):
        if name in objects:
            kind, base = type(own := objects[name]), own.model_dump(exclude_unset=True)
            # Such as a local path, which stays out of the record.
            base |= {field: getattr(own, field) for field in own.model_fields_set if kind.model_fields[field].exclude}
        elif name in installed:
            kind = installed[name].item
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
