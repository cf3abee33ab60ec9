"""The hooks that a plugin can implement. A package names its plugin module in the entry-point group below."""

from collections.abc import Iterable

import pluggy

from freqaudit.probe import Probe

GROUP = "freqaudit"

hookspec = pluggy.HookspecMarker(GROUP)
hookimpl = pluggy.HookimplMarker(GROUP)


@hookspec
def freqaudit_probes() -> Iterable[type[Probe]]:
    """Return the probe classes that this plugin provides."""
    raise NotImplementedError
