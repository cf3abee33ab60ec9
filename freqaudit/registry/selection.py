"""Finds the installed probes and applies the user's settings to them."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from freqaudit.base.errors import InputError, unknown_name_error
from freqaudit.base.records import NAME_PATTERN
from freqaudit.contract.probe import Probe
from freqaudit.registry.discovery import Plugin, Provided, all_plugins, items_by_name

CORE_PROBES = (
    "shortcuts",
    "image-quality",
    "band-importance",
    "fourier-sensitivity",
    "robust-ratio",
    "interpolation-spectrum",
)
"""The probes of the default audit. Those that most readers need come first."""
ALL = "all"
"""The name that stands for every installed probe."""

Installed = Provided[type[Probe]]


def discover(files: Sequence[Path] = ()) -> dict[str, Installed]:
    """Return the probes of the installed plugins and of these files, by name."""
    return items_by_name(all_plugins(files), _probes_of, _checked_name)


def probe_classes(files: Iterable[str | os.PathLike[str]] = ()) -> dict[str, type[Probe]]:
    """Return the classes of the probes that `discover` finds, by name."""
    probes = discover([Path(file) for file in files])
    return {name: probe.item for name, probe in probes.items()}


def _probes_of(plugin: Plugin) -> list[Any]:
    """Return a plugin's probes. A single file needs no hook: its probes are the named ones that it defines."""
    registered = plugin.call("freqaudit_probes")
    if registered or not plugin.is_file:
        return registered
    module = plugin.module
    defined = [item for item in vars(module).values() if _is_probe_class(item) and item.__module__ == module.__name__]
    if not defined and not plugin.call("freqaudit_model_loaders"):
        raise InputError("it defines no subclass of freqaudit.Probe, and registers no model loader")
    named = [probe for probe in defined if "name" in vars(probe)]
    if named:
        return named
    return defined  # None has a name of its own. They are passed on, so that `_checked_name` can refuse one without.


def _is_probe_class(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, Probe)


def _checked_name(probe: Any) -> str:
    """Return the name of a probe's class. Refuse anything else, and a name that can't be used."""
    if not _is_probe_class(probe):
        raise InputError(f"{probe!r} is not a subclass of freqaudit.Probe.")
    if not re.fullmatch(NAME_PATTERN, getattr(probe, "name", "")) or probe.name == ALL:
        raise InputError(f"{probe.__name__} needs a `name` of lower-case letters, digits and hyphens, other than all.")
    return probe.name


@dataclass(frozen=True)
class Selection:
    """The probes to report on, and the settings of every probe whose rows they may ask for."""

    names: list[str]
    """The probes to report on, in order."""
    configured: dict[str, Probe]
    """Those probes, and any other that the user gave settings for."""
    installed: dict[str, Installed]
    """Every probe that a plugin provides."""

    @property
    def prompts(self) -> list[str]:
        """Return the classes that the reported probes may ask a zero-shot model to score, each once."""
        prompts = [prompt for name in self.names for prompt in self.configured[name].prompts]
        return list(dict.fromkeys(prompts))


def select(
    probes: Sequence[str | Probe] | None,
    settings: Mapping[str, Mapping[str, Any]],
    *,
    demo: bool,
    files: Sequence[Path] = (),
) -> Selection:
    """Return the probes that were asked for, by name or as instances, with `settings` applied.

    If `probes` is None, they are the core probes and those in `files`. With `demo`, a probe that is not given as an
    instance starts from its `demo_settings`.
    """
    installed = discover(files)
    wanted = _wanted_probes(probes, installed)
    instances = _instances_by_name(wanted)
    names = list(dict.fromkeys(probe if isinstance(probe, str) else probe.name for probe in wanted))
    configured = {}
    for name in dict.fromkeys([*names, *settings]):
        if name in instances:
            probe_class = type(instances[name])
            defaults = _settings_given_to(instances[name])
        elif name in installed:
            probe_class = installed[name].item
            defaults = dict(probe_class.demo_settings) if demo else {}
        else:
            raise unknown_name_error("probe", name, installed)
        configured[name] = _configure(probe_class, defaults | dict(settings.get(name, {})))
    return Selection(names=names, configured=configured, installed=installed)


def _wanted_probes(asked: Sequence[str | Probe] | None, installed: dict[str, Installed]) -> list[str | Probe]:
    """Return the probes that were asked for, with the default and `all` spelt out."""
    if asked is None:
        in_files = [name for name, probe in installed.items() if probe.plugin.is_file]
        return [*CORE_PROBES, *in_files]
    wanted: list[str | Probe] = []
    for probe in asked:
        if probe == ALL:
            wanted.extend(installed)
        else:
            wanted.append(probe)
    if not wanted:
        raise InputError("Name at least one probe.")
    return wanted


def _instances_by_name(probes: Sequence[str | Probe]) -> dict[str, Probe]:
    """Return the probes that were given as instances. Refuse a class, and two instances of one name."""
    instances: dict[str, Probe] = {}
    for probe in probes:
        if isinstance(probe, str):
            continue
        if isinstance(probe, type):
            raise InputError(f"probes= takes a probe's name or an instance. Write {probe.__name__}().")
        _checked_name(type(probe))
        if instances.setdefault(probe.name, probe) is not probe:
            raise InputError(f"Two probes are called {probe.name!r}. Audit with one at a time.")
    return instances


def _settings_given_to(probe: Probe) -> dict[str, Any]:
    """Return the settings that the instance was made with, even those kept out of the record, such as a local path."""
    settings = probe.model_dump(exclude_unset=True)
    for field in probe.model_fields_set:
        if type(probe).model_fields[field].exclude:
            settings[field] = getattr(probe, field)
    return settings


def _configure(probe_class: type[Probe], settings: dict[str, Any]) -> Probe:
    """Return a probe with these settings. Refuse a setting that it lacks, and a value that it does not take."""
    for setting in settings:
        if setting not in probe_class.model_fields:
            raise unknown_name_error(f"{probe_class.name} setting", setting, probe_class.model_fields)
    try:
        return probe_class(**settings)
    except ValidationError as error:
        raise _refusal_of_settings(probe_class.name, settings, error) from error


def _refusal_of_settings(probe_name: str, settings: dict[str, Any], error: ValidationError) -> InputError:
    """Return the refusal of the first bad setting. If it may have several types, give the reason that each fails."""
    problems = error.errors()
    location = problems[0]["loc"][:1]  # The setting's name, or nothing if it is the combination that is refused.
    if location:
        setting = str(location[0])
        subject = f"{probe_name}.{setting}={settings.get(setting)}"
    else:
        subject = probe_name
    reasons = [problem["msg"].removeprefix("Value error, ") for problem in problems if problem["loc"][:1] == location]
    return InputError(f"{subject}: {'; or '.join(dict.fromkeys(reasons))}.")
