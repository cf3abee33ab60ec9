"""The hooks that a plugin can implement. A package names its plugin module in the entry-point group below."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import pluggy

if TYPE_CHECKING:
    from freqaudit.contract.loader import ModelLoader
    from freqaudit.contract.probe import Probe

GROUP = "freqaudit"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def freqaudit_probes() -> Iterable[type["Probe"]]:
    """Return the probe classes that this plugin provides."""
    raise NotImplementedError


@hookspec
def freqaudit_model_loaders() -> Iterable[type["ModelLoader"]]:
    """Return the classes that load other kinds of model."""
    raise NotImplementedError


@hookspec
def freqaudit_commands() -> Iterable[Callable[..., None]]:
    """Return Typer command functions. `fit_noise` becomes `freqaudit fit-noise`."""
    raise NotImplementedError
